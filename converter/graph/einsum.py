"""Reads the equation of an Einsum."""

from collections import Counter

from converter.errors import InvalidProgramError


def einsum_labels(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with each ellipsis spelled out in labels of its own."""
    left, arrow, right = "".join(equation.split()).partition("->")
    given = left.split(",")
    extras = [rank - len(term.replace("...", "")) for term, rank in zip(given, ranks, strict=False)]
    spare = "".join(chr(0x100 + index) for index in range(max(extras)))
    labels = [term.replace("...", spare[len(spare) - extra :]) for term, extra in zip(given, extras, strict=False)]
    counts = Counter("".join(labels))
    once = sorted(label for label, count in counts.items() if count == 1 and label not in spare)
    wanted = right.replace("...", spare) if arrow else spare + "".join(once)
    fits = len(given) == len(ranks) and list(map(len, labels)) == ranks and "." not in counts
    if not fits or not set(wanted) <= set(counts) or len(set(wanted)) < len(wanted):
        raise InvalidProgramError(f"the equation {equation!r} does not fit operands of the ranks {ranks}")
    return labels, wanted
