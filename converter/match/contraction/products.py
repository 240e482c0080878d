"""A block between two products: the first makes its scores, and the second sums its weights over one axis."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import ml_dtypes

from converter import dims
from converter.dims import Shape
from converter.graph import Node, Value
from converter.match.axes import alike, reduced_axes
from converter.match.casts import is_float_cast
from converter.match.contraction.heads import Role, beside_scores, operands
from converter.match.contraction.labels import CONTRACTIONS, Order, first_product, lead_of, second_product
from converter.match.drafting import cast, item_size, reshaped, times, transposed
from converter.match.walks import RESHAPES, data_operands, is_one_of, made_by, only_reader, upstream
from converter.scope import BindingFeature, Bound, Declined, ScopeGraph

_MOVES = RESHAPES | {"Transpose", "Cast"}
_ON_SCORES = _MOVES | {"Mul", "Div", "Neg", "Add", "Sub", "Sum", "Tanh", "Where", "Max", "Clip"}
_ON_WEIGHTS = _MOVES | {"Where", "Mul", "Div"}
_MOST_STEPS = 12


class Step(NamedTuple):
    """A node on the way from one product to the other, and the operand by which the way enters it."""

    node: Node
    source: Value
    arrange: Callable[[Value], Value] = lambda operand: operand
    """Brings another of its operands into [batch, heads, queries, keys]."""


class BetweenProducts(BindingFeature):
    """The bound `x` comes from `query @ keyᵀ * scale`, and the block's result goes into a product with `value`.

    It binds these four in place of `x`, the tensors as [batch, heads, sequence, width], whatever ops and layouts the
    products have. The keys run along the bound `axes`, or else the last axis. What else is done to the scores and the
    weights is bound as `score_steps` and `weight_steps`.
    """

    def bind(self, bound: Bound, graph: ScopeGraph) -> Iterator[Bound]:
        division = bound.get("division")
        bound = bound if division else _unflattened(bound, graph)
        scores = bound["x"]
        rank = len(scores.known_shape)
        *others, axis = bound.get("axes") or [rank - 1]
        later = [Step(bound["product"], bound.output)] if division else _steps_to_product(bound.output, graph)
        if others or not later:
            raise Declined("weights over one axis that go into a product", "no such product", quiet=True)
        block = bound.at((division or later[-1].node).output).updated(x=None, axes=None)
        refusal = Declined("scores that come from a product", "no such product", quiet=True)
        for product, key_axis, earlier in _steps_from_product(scores, axis - rank, graph):
            try:
                yield from _readings(block, product, key_axis, earlier, later, graph)
            except Declined as declined:
                refusal = declined if refusal.quiet else refusal
        raise refusal


class UnnormalisedSoftmax(BindingFeature):
    """The softmax of flash attention, for `BetweenProducts`: its sum divides the result of the second product."""

    anchors = "Exp"

    def bind(self, bound: Bound, graph: ScopeGraph) -> Iterator[Bound]:
        exp = bound.anchor
        readers = {node.op_type: node for node in graph.readers(exp.output)}
        total, product = readers.get("ReduceSum"), next(filter(None, map(readers.get, CONTRACTIONS)), None)
        if not (total and product and (axes := reduced_axes(total))):
            return
        if (division := only_reader(product.output, ("Div", "Mul"), graph)) is None:
            return
        scores, is_shifted = exp.operands[0], False
        if (shift := made_by(scores, ("Sub",), graph)) and (peak := made_by(shift.operands[1], ("ReduceMax",), graph)):
            scores, is_shifted = shift.operands[0], peak.operands[0] is shift.operands[0] and reduced_axes(peak) == axes
        for node in (graph.between([total.output, product.output], [division.output]) or [])[:-1]:
            if not _keeps_total(node, is_shifted):
                raise Declined("a result that is divided by the sum of the weights itself", f"a {node.op_type} on it")
        yield bound.at(exp.output).updated(x=scores, axes=axes, product=product, division=division)


def _keeps_total(node: Node, is_shifted: bool) -> bool:
    """Whether a node only moves or inverts the sum. A probe's sums are near 1, where an epsilon would not show."""
    first, *others = (value.scalar for value in node.operands)
    if node.op_type in {*_MOVES, "Expand", "Reciprocal"} or (node.op_type == "Div" and first == 1):
        return True
    # After the shift the sum is at least 1, and an addend below its last bit does nothing to it.
    addend = first or (others and others[0]) or math.inf
    return is_shifted and node.op_type == "Add" and abs(addend) < float(ml_dtypes.finfo(node.output.dtype).eps) / 4


def _unflattened(block: Bound, graph: ScopeGraph) -> Bound:
    """Older frameworks have a softmax only for matrices, so [2, 4, 7, 7] goes to [56, 7] and back."""
    x = block["x"]
    flatten, restore = made_by(x, RESHAPES, graph), only_reader(block.output, RESHAPES, graph)
    if flatten and restore and x.rank == 2 and block.get("axes") in (None, (1,)):
        shape = flatten.operands[0].known_shape
        if alike(shape, restore.output.shape) and shape[-1:] == x.known_shape[-1:]:
            return block.at(restore.output).updated(x=flatten.operands[0], axes=None)
    return block


def _steps_from_product(
    scores: Value, key_axis: int, graph: ScopeGraph, left: int = _MOST_STEPS
) -> Iterator[tuple[Node, int, list[Step]]]:
    """Each product that the scores may come from, with its axis of the keys, counted from the end."""
    if product := made_by(scores, CONTRACTIONS, graph):
        yield product, key_axis, []
    if not left or (node := made_by(scores, _ON_SCORES, graph)) is None:
        return
    if node.op_type == "Transpose":
        key_axis = node.attrs["perm"][key_axis] - len(scores.known_shape)
    sources = {"Where": node.operands[1:], "Div": node.operands[:1]}.get(node.op_type, data_operands(node))
    for source in sources:
        if alike(source.shape, scores.shape) or node.op_type in _MOVES:
            for product, axis, steps in _steps_from_product(source, key_axis, graph, left - 1):
                yield product, axis, [*steps, Step(node, source)]


def _steps_to_product(weights: Value, graph: ScopeGraph) -> list[Step]:
    """The steps from the softmax up to and including a product. There are none if it leads to no product."""
    steps: list[Step] = []
    is_shared = False
    while len(steps) < _MOST_STEPS:
        readers = [node for node in graph.readers(weights) if node.op_type != "IsNaN"]
        is_shared |= len(readers) > 1 or graph.is_output(weights)
        ahead = [node for kinds in (CONTRACTIONS, _ON_WEIGHTS) for node in readers if is_one_of(node, kinds)]
        if not ahead:
            break
        steps.append(Step(ahead[0], weights))
        if ahead[0].op_type in CONTRACTIONS:
            if is_shared:
                raise Declined("weights that only the values need", "another reader, so they would be computed twice")
            return steps
        weights = ahead[0].output
    return []


def _readings(
    block: Bound, product: Node, key_axis: int, earlier: list[Step], later: list[Step], graph: ScopeGraph
) -> Iterator[Bound]:
    """With the operands that take in most of the graph, and then with those that the products read."""
    order, (query, query_role), (key, key_role) = first_product(product, key_axis)
    if key.is_constant and key.rank == 2:
        raise Declined("keys that are computed", "a layer's weight matrix")
    *later, (second, weights, _) = later
    roles = [Role(order, lead_of(product.output, order))]
    for node, source, _ in (*earlier, *later):
        order = _order_after(node, source, order)
        roles.append(Role(order, lead_of(node.output, order)))
    value, value_role, output_order = second_product(second, weights, order)
    frame, output = _frame([role.lead for role in roles], query, graph), block.output

    arranges = (partial(beside_scores, role, frame) for role in roles)
    score_steps, weight_steps = (
        [
            step._replace(arrange=arrange)
            for step, arrange in zip(steps, arranges, strict=False)
            if step.node.op_type not in _MOVES
        ]
        for steps in (earlier, later)
    )
    block = block.updated(score_steps=score_steps, weight_steps=weight_steps)
    block = block.followed_by(partial(_laid_out, output, output_order, second.attrs.get("alpha", 1.0)))
    choices = [
        operands(query, query_role, frame, output, graph, grouped=False),
        operands(key, key_role, frame, output, graph, grouped=True),
        # A number on the values has no place in the composite.
        [choice for choice in operands(value, value_role, frame, output, graph, grouped=True) if choice.scale == 1],
    ]
    best, nearest = [min(found, key=lambda choice: choice.cost) for found in choices], [found[0] for found in choices]
    for chosen in [best] if nearest == best else [best, nearest]:
        dtype = max((output, *(operand.tensor for operand in chosen)), key=item_size).dtype
        query, key, value = (cast(operand.tensor, dtype) for operand in chosen)
        scale = product.attrs.get("alpha", 1.0) * chosen[0].scale * chosen[1].scale
        yield block.updated(query=query, key=key, value=value, scale=scale)


def _laid_out(like: Value, order: Order, gain: float, result: Value) -> Value:
    """A result of [batch, heads, queries, width] as the second product gave it."""
    shape = tuple(like.known_shape[axis] for axis in order)
    result = times(result, gain)
    result = result if alike(result.shape, shape) else reshaped(result, shape)
    return transposed(result, [order.index(axis) for axis in range(len(order))])


def _order_after(node: Node, source: Value, order: Order) -> Order:
    before, after = source.known_shape, node.output.known_shape
    if node.op_type == "Transpose":
        return tuple(map(node.attrs["perm"].index, order))
    if node.op_type not in RESHAPES and alike(before, after) and (node.op_type != "Cast" or is_float_cast(node)):
        return order
    # A reshape may regroup the leading axes, as from [24, 7, 7] to [2, 12, 7, 7].
    lead = tuple(range(len(before) - 2))
    if node.op_type in RESHAPES and order[:-2] == lead and alike(before[-2:], after[-2:]):
        return (*range(len(after) - 2), *(axis + len(after) - len(before) for axis in order[-2:]))
    raise Declined("scores that keep their rows and columns", f"{node.op_type} to {node.output.type_text}")


def _frame(leads: list[Shape], query: Value, graph: ScopeGraph) -> Shape:
    """The leading sizes, of which the first is the batch and the others are the heads.

    Where heads are folded into the batch, as in [24, 7, 7], a tensor nearby may still show them apart: [2, 12, 7, 64].
    """
    if len(leads[0]) == 1:
        nearby = (value.known_shape for value in upstream(query, RESHAPES | {"Mul", "Div"}, graph, 4))
        leads = [*leads, *(shape[:2] for shape in nearby if len(shape) == 4 and dims.product(shape[:2]) == leads[0][0])]
    return next((lead for lead in leads if len(lead) == 2), leads[0] or (1,))
