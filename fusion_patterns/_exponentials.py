"""Finds softmax and log-softmax, whole or spelled out."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from converter import fused
from converter.graph import Node, Value, is_float
from converter.scope import ScopeGraph
from fusion_patterns._algebra import EXPONENTIAL, POINTWISE, SUMS, Algebra, calls, summed_axes
from fusion_patterns._rewrite import Plan, Rewrite
from fusion_patterns._walk import downstream, shape_of, upstream, wider_type, with_casts

_INSIDE = POINTWISE | SUMS | EXPONENTIAL
_MOST_INPUTS = 8
_MOST_OUTPUTS = 16


class Softmax(NamedTuple):
    """`output` is the softmax of `x` over `axes`, or its logarithm."""

    x: Value
    output: Value
    axes: tuple[int, ...]


def softmax_at(anchor: Node, graph: ScopeGraph, *, logarithm: bool = False) -> Softmax | None:
    """The block around an exponential. Of several inputs that differ by a shift, the earliest is taken."""
    if anchor.op_type in ("Softmax", "LogSoftmax"):
        x = anchor.operands[0]
        whole = Softmax(x, anchor.output, (anchor.attrs["axis"] % len(shape_of(x)),))
    else:
        whole = None
    found = whole
    for x in upstream(anchor.operands[0], POINTWISE | EXPONENTIAL | SUMS, graph, _MOST_INPUTS):
        if x.shape != anchor.operands[0].shape or not is_float(x.dtype):
            continue
        algebra = Algebra(x, graph)
        if algebra.foreign(algebra[anchor.operands[0]]):
            continue
        if whole is None:
            found = _spelled_out(algebra, anchor, graph, logarithm) or found
        elif _is_shifted(algebra, whole):
            found = whole._replace(x=x)
    return found


def softmax_rewrites(anchor: Node, graph: ScopeGraph, *, logarithm: bool) -> Iterator[Rewrite]:
    if found := softmax_at(anchor, graph, logarithm=logarithm):
        x, output = with_casts(found.x, found.output, graph)
        composite = partial(fused.log_softmax if logarithm else fused.softmax, axes=found.axes)
        yield Rewrite({output: Plan.of(x).cast(wider_type(x, output)).then(composite)})


def _is_shifted(algebra: Algebra, softmax: Softmax) -> bool:
    """Whether the input of a softmax is the algebra's x less its maximum."""
    shift = algebra.variable - algebra[softmax.x]
    return any(
        peak.parameter == softmax.axes and shift.single and shift.single[1] == 1 for peak in calls(shift, "Peak")
    )


def _spelled_out(algebra: Algebra, anchor: Node, graph: ScopeGraph, logarithm: bool) -> Softmax | None:
    x, exponentials = algebra.variable, algebra.exp(algebra.variable)
    for output in downstream(anchor.output, _INSIDE, graph, _MOST_OUTPUTS):
        if output.shape != algebra.x.shape:
            continue
        formula = algebra[output]
        for summed in [call.argument for call in calls(formula, "Log")] if logarithm else [formula]:
            for axes in summed_axes(summed):
                total = algebra.sum(exponentials, axes)
                if not formula.minus(x - algebra.log(total) if logarithm else exponentials / total, 1e-6).terms:
                    return Softmax(algebra.x, output, axes)
    return None
