"""Recognises a formula in one tensor and its sums, by comparing polynomials with those of a definition."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from converter.dims import Shape
from converter.errors import InvalidParameterError
from converter.graph import Node, Value, is_float
from converter.match.axes import alike, reduced_axes
from converter.match.casts import slack
from converter.match.definitions import Definition, name_of, parameters, traced
from converter.match.formula.affine import Affine, affine_parts, applied_outside
from converter.match.formula.algebra import EXPONENTIAL, POINTWISE, REDUCTIONS, SUMS, Algebra
from converter.match.formula.polynomial import Polynomial, calls, sums_in
from converter.match.formula.unification import solves, with_found_roots
from converter.match.walks import downstream, made_by, upstream
from converter.scope import BindingFeature, Bound, Declined, ScopeGraph

ROOTS = ("Sqrt", "Pow", "ReduceL2")
"""The op types that may take a square root: the anchors of a norm."""

_FARTHEST_SUM = 16
_MOST_INPUTS = 8
_MOST_OUTPUTS = 24
_MOST_NODES = 48


class _Wanted(NamedTuple):
    """A definition with its choices and axes filled in."""

    definition: Definition
    attrs: dict[str, Any]
    formula: Polynomial
    takes_means: bool

    @property
    def sums_under_root(self) -> int:
        return len({call for root in calls(self.formula, "Group") for call in sums_in(root.argument)})


class _Reading(NamedTuple):
    wanted: _Wanted
    x: Value
    output: Value
    numbers: dict[str, float]
    affine: Affine


class Formula(BindingFeature):
    """The nodes around an op of the types `around` equal this definition, up to algebra.

    It binds the operand and the attributes: `axes`, those with choices, and numbers such as an epsilon. If `scaled`,
    the nodes may also multiply the result by a `scale` and add a `bias`. Where they can be read as several definitions,
    list those in `among`: the feature then matches only if its own is the best reading.
    """

    def __init__(
        self,
        definition: Definition,
        *,
        around: str | Iterable[str],
        scaled: bool = False,
        among: Sequence[Definition] = (),
    ) -> None:
        self.anchors = around
        self._definition, self._scaled = definition, scaled
        self._among = tuple(among) if definition in among else (*among, definition)
        self._operands = parameters(definition, {}).operands

    def bind(self, bound: Bound, graph: ScopeGraph) -> Iterator[Bound]:
        search = _Search(bound.anchor, graph, self._among, self._scaled)
        name = name_of(self._definition)
        if self._definition not in search.definitions:
            raise Declined(f"a root of the sums that {name} takes", f"{len(search.sums)} sums under it", quiet=True)
        if (best := search.best()) is None:
            quiet = search.resembled() is not self._definition
            raise Declined(search.expected.format(name), search.obstacle, quiet=quiet)
        if best.wanted.definition is not self._definition:
            raise Declined(f"the formula of {name}", f"that of {name_of(best.wanted.definition)}", quiet=True)
        for reading in (best, *search.twins(best)):
            found = bound.at(reading.output).updated(**{self._operands[0]: reading.x}, **reading.wanted.attrs)
            found = found.updated(**reading.numbers, **reading.affine.drafted(reading.output))
            yield found if {"scale", "bias"} <= set(self._operands) else applied_outside(found)


class _Search:
    """Tries the tensors before one anchor as x, and those after it as the result."""

    def __init__(self, anchor: Node, graph: ScopeGraph, among: Sequence[Definition], scaled: bool) -> None:
        self._anchor, self._graph, self._scaled = anchor, graph, scaled
        self._is_root = anchor.op_type in ROOTS
        self._before = POINTWISE | SUMS if self._is_root else POINTWISE | SUMS | EXPONENTIAL
        self._after = POINTWISE if self._is_root else self._before
        self.sums = self._sums_under_root() if self._is_root else []
        self._start = (self.sums[0] if self.sums else anchor).operands[0]
        self.definitions = [
            each
            for each in among
            if not self._is_root or (self.sums and self._plain(each).sums_under_root <= len(self.sums))
        ]
        self.expected, self.obstacle = "the formula of {}", "another"
        """If no block is found: how far the search got. The name of a definition goes into the braces."""

    def best(self) -> _Reading | None:
        """The shortest block, unless an earlier x takes in a further reduction: a centring, or a softmax's shift."""
        best, reductions = None, -1
        shape = self._start.shape
        earlier = [x for x in upstream(self._start, self._before, self._graph, _MOST_INPUTS) if is_float(x.dtype)]
        # Sums may be taken in several steps, or of a flattened view, so x may have another shape than what is summed.
        for x in sorted(earlier, key=lambda x: x.shape != shape):
            nodes = self._graph.between([x], [self._anchor.output], _MOST_NODES)
            if nodes is None or not (self._is_root or x.shape == shape):
                continue
            count = sum(node.op_type in REDUCTIONS for node in nodes)
            if count > reductions and (found := _plainest(self._readings(x))):
                best, reductions = found, count
        return best

    def twins(self, first: _Reading) -> list[_Reading]:
        """Further blocks that share the root, such as two norms of one tensor with different weights."""
        found = [first]
        inner = upstream(first.output, POINTWISE, self._graph, _FARTHEST_SUM) if self._is_root else ()
        if any(value.shape == self._anchor.output.shape and len(self._graph.readers(value)) > 1 for value in inner):
            for other in (other for readings in self._readings(first.x) for other in readings):
                sources = set(upstream(other.output, POINTWISE, self._graph, _MOST_OUTPUTS))
                if other.wanted is first.wanted and not any(earlier.output in sources for earlier in found):
                    found.append(other)
        return found[1:]

    def resembled(self) -> Definition | None:
        """The one definition whose pass reports a root that is part of no block."""

        def likeness(definition: Definition) -> tuple[int, bool]:
            wanted = self._plain(definition)
            return wanted.sums_under_root, wanted.takes_means == (self.sums[0].op_type == "ReduceMean")

        return max(self.definitions, key=likeness) if self._is_root else None

    def _plain(self, definition: Definition) -> _Wanted:
        """A definition on any small tensor, for what does not depend on the shape."""
        rank = max(1, len(self._start.known_shape))
        return _wanted(definition, (2,) * rank, (rank - 1,))[0]

    def _sums_under_root(self) -> list[Node]:
        """Nearest first. There are none under a power that is no root."""
        if self._anchor.op_type == "Pow" and abs(self._anchor.operands[1].scalar or 0) != 0.5:
            return []
        values = upstream(self._anchor.output, self._before, self._graph, _FARTHEST_SUM)
        nodes = filter(None, (made_by(value, SUMS, self._graph) for value in values))
        return [node for node in nodes if node.op_type != "Einsum" or reduced_axes(node)]

    def _readings(self, x: Value) -> Iterator[list[_Reading]]:
        """For each result, the shortest block first: the ways to read it, in the order of the definitions."""
        algebra = Algebra(x, self._graph, regroups=x.shape != self._start.shape)
        if foreign := algebra.foreign(algebra[self._anchor.output]):
            self.obstacle = f"one with the tensor {foreign[0].type_text}" if x is self._start else self.obstacle
            return
        if self._is_root and not self._root_fits(algebra):
            return
        for output in downstream(self._anchor.output, self._after, self._graph, _MOST_OUTPUTS):
            candidates = self._candidates(algebra, output) if alike(output.shape, x.shape) else ()
            if readings := [reading for wanted in candidates if (reading := self._read(wanted, algebra, output))]:
                yield readings

    def _candidates(self, algebra: Algebra, value: Value) -> list[_Wanted]:
        """The definitions, over each set of axes that a value has a sum over."""
        choices, shape = sorted({call.parameter for call in sums_in(algebra[value])}), algebra.x.known_shape
        return [w for each in self.definitions for axes in choices or [()] for w in _wanted(each, shape, axes)]

    def _root_fits(self, algebra: Algebra) -> bool:
        root = self._anchor.output
        for wanted in self._candidates(algebra, root):
            numbers: dict[str, float] = {}
            if with_found_roots(wanted.formula, algebra[root], numbers, slack(algebra.x)):
                self.expected = f"the root used as in {{}}, with {' and '.join(numbers) or 'nothing else'} under it"
                self.obstacle = "another use of it"
                return True
        return False

    def _read(self, wanted: _Wanted, algebra: Algebra, output: Value) -> _Reading | None:
        numbers: dict[str, float] = {}
        found, allowed = algebra[output], slack(algebra.x, output) / 20
        if (unit := with_found_roots(wanted.formula, found, numbers, slack(algebra.x))) is None:
            return None
        if self._scaled:
            affine = affine_parts(algebra, found, unit, allowed)
        else:
            affine = Affine() if solves(unit, found, numbers, allowed) else None
        return affine and _Reading(wanted, algebra.x, output, numbers, affine)


def _plainest(readings: Iterator[list[_Reading]]) -> _Reading | None:
    """The shortest block, read so that it needs no number as a factor, if it can be.

    x / sqrt(sum(x²)) is an L2 norm, not an RMS norm times 1 / sqrt(n). If it is then multiplied by sqrt(n), it is one.
    """
    if (first := next(readings, None)) is None:
        return None
    plain = next((reading for reading in first if not reading.affine.has_factor), first[0])
    longer = (later[0] for later in (readings if plain is not first[0] else ()))
    return next((other for other in longer if other.wanted is first[0].wanted and not other.affine.has_factor), plain)


@lru_cache(maxsize=1024)
def _wanted(definition: Definition, shape: Shape, axes: tuple[int, ...]) -> list[_Wanted]:
    """One for each variant. A definition with the attribute `axes` has none unless some are given."""
    _, variants, unknowns = parameters(definition, {})
    numbers, found = tuple(name for name in unknowns if name != "axes"), []
    for variant in variants if axes or numbers == unknowns else ():
        attrs = variant if numbers == unknowns else {**variant, "axes": axes}
        body = traced(definition, shape, attrs, numbers)
        algebra = Algebra(body.inputs[0], graph := ScopeGraph(body), unknowns=body.inputs[1:])
        if not algebra.foreign(formula := algebra[body.outputs[0]]):
            found.append(_Wanted(definition, attrs, formula, bool(graph.find("ReduceMean"))))
    if not found and (axes or numbers == unknowns):
        raise InvalidParameterError(
            f"{name_of(definition)} has ops that Formula cannot read. Give it a plainer function."
        )
    return found
