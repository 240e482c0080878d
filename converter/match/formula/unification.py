"""Compares the polynomial of a definition with that of a region, and solves for the definition's unknown numbers."""

from converter.match.formula.polynomial import Call, Polynomial, Unknown, calls


def with_found_roots(
    wanted: Polynomial, found: Polynomial, numbers: dict[str, float], slack: float
) -> Polynomial | None:
    """`wanted`, with what stands under each root written as a multiple of what stands under one of `found`.

    With s for the sum of 8 squares, (s / 8 + epsilon) ** -0.5 against (s + 0.08) ** -0.5 gives
    8 ** 0.5 * (s + 0.08) ** -0.5, and puts epsilon = 0.01 into `numbers`. None if some root has no counterpart.
    """
    for call in calls(wanted, "Group", "Floor"):
        for other in calls(found, call.function):
            trial = dict(numbers)
            if share := _share(call, other, trial, slack):
                numbers.update(trial)
                wanted = _substituted(wanted, call, other, share)
                break
        else:
            return None
    return wanted


def solves(wanted: Polynomial, found: Polynomial, numbers: dict[str, float], slack: float) -> bool:
    """Whether the two are equal for some unknowns that are not negative. Adds those to `numbers`."""
    known = Polynomial({monomial: factor for monomial, factor in wanted.terms.items() if not _unknowns(monomial)})
    rest = dict(found.minus(known, slack).terms)
    for monomial in wanted.terms.keys() - known.terms.keys():
        (unknown, power), *others = _unknowns(monomial)
        number = rest.pop(monomial - {(unknown, power)}, 0.0) / wanted.terms[monomial]
        if others or number < 0 or (power < 0 and not number):
            return False
        number **= 1 / power
        if abs(numbers.setdefault(unknown.name, number) - number) > slack * number:
            return False
    return not rest


def _share(call: Call, other: Call, numbers: dict[str, float], slack: float) -> float | None:
    """The positive number by which `call` must be multiplied to give `other`, if there is one."""
    if (inner := with_found_roots(call.argument, other.argument, numbers, slack)) is None:
        return None
    lead = next((monomial for monomial in inner.terms if monomial and not _unknowns(monomial)), frozenset())
    share = other.argument.terms.get(lead, 0) / inner.terms.get(lead, 1)
    # 1 / 768 as a float32, times 768, is meant to be 1.
    share = 1 if abs(share - 1) <= slack / 20 else share
    parts = [(inner, other.argument), *([(call.parameter, other.parameter)] if call.function == "Floor" else [])]
    return share if share > 0 and all(solves(a * share, b, numbers, slack) for a, b in parts) else None


def _substituted(formula: Polynomial, call: Call, other: Call, share: float) -> Polynomial:
    terms = []
    for monomial, factor in formula.terms.items():
        power = dict(monomial).get(call, 0)
        terms.append((frozenset((other if atom == call else atom, p) for atom, p in monomial), factor / share**power))
    return Polynomial.total(terms)


def _unknowns(monomial: frozenset) -> list[tuple[Unknown, float]]:
    return [(atom, power) for atom, power in monomial if isinstance(atom, Unknown)]
