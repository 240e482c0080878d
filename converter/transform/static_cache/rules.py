"""What each op does about the unused slots of its operands. An op without a rule may not touch them.

A rule gets the node, whose shapes are the true ones, and the stored operands. It returns the stored results, or None if
the op can stay as it is.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, TypeAlias, TypeVar

import numpy as np

from converter import dims, fused
from converter.dims import Shape, Size
from converter.errors import UnsupportedOpError
from converter.graph import Node, Value, constant, is_float, op
from converter.graph.einsum import einsum_labels
from converter.graph.replay import Replay
from converter.transform.static_cache.slots import Slots
from converter.transform.static_cache.tying import APPEND

Results: TypeAlias = Value | Sequence[Value] | None
Rule = TypeVar("Rule", bound=Callable[..., Results])

_RULES: dict[str, Callable[..., Results]] = {}


def stored_results(slots: Slots, node: Node, inputs: list[Value | None]) -> Results:
    """None if the node has nothing to do with the cache."""
    grows = any(slots.growing(value.shape) for value in (*node.operands, *node.outputs))
    if not grows and not any(map(slots.is_counted, node.operands)):
        return None
    operands = [old and new and slots.operand(old, new) for old, new in zip(node.inputs, inputs, strict=True)]
    if (node.domain, node.op_type) == APPEND:
        operands[0] = inputs[0]
    rule = _RULES.get(f"{node.domain}.{node.op_type}".lstrip("."))
    if node.is_fused and node.definition is not getattr(fused, node.op_type, False):
        rule = None
    _require(rule is not None or not (grows or node.subgraphs), "it reads or makes an axis that grows with the cache")
    return (rule and rule(slots, node, *operands)) or _again(node, *operands)


def _again(node: Node, *operands: Value | None) -> Results:
    return None if node.subgraphs else Replay().copy(node, list(operands))


def _rule(op_types: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(op_types.split(), rule))
        return rule

    return register


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise UnsupportedOpError(f"{otherwise}, which a static cache does not support")


def _require_aligned(slots: Slots, shapes: Iterable[Shape], result: Shape, *, or_one: bool = True) -> None:
    """Sizes that only happen to agree when the model runs would not agree as they are stored."""
    for shape in shapes:
        for size, other in zip(reversed(shape), reversed(result), strict=False):
            fits = size == other or (or_one and size == 1) or not (slots.grows(size) or slots.grows(other))
            _require(fits, f"it matches an axis of {size} with one of {other}")


def _require_fixed(slots: Slots, node: Node, axes: Iterable[int]) -> None:
    shapes = [value.known_shape for value in (node.operands[0], *node.outputs)]
    _require(not any(slots.grows(shape[axis]) for axis in axes for shape in shapes), "it works along the cache's axis")


def _known(value: Value | None, default: Iterable[Size]) -> list[Any]:
    elements = list(default) if value is None else value.elements
    _require(elements is not None, "its axes or limits depend on data")
    return elements or []


def _shapes(node: Node) -> list[Shape]:
    return [value.known_shape for value in node.operands]


@_rule(".".join(APPEND))
def append(slots: Slots, node: Node, cache: Value, new: Value, starts: Value | None) -> Value:
    _require(node.attrs["axis"] > 0, "the cache grows along its first axis")
    starts = starts or op.Expand(slots.position, [cache.known_shape[0]])
    return op.TensorScatter(cache, new, starts, axis=node.attrs["axis"])


@_rule("If")
def branch(slots: Slots, node: Node, condition: Value) -> None:
    for graph in node.subgraphs:
        for given, result in zip(graph.outputs, node.outputs, strict=True):
            is_cut = given.producer is None and slots.lengths.past in (given.shape or ())
            _require(not is_cut and not slots.is_counted(given), "a branch returns the past or its length")
            if slots.growing(given.shape):
                _require_aligned(slots, [given.known_shape], result.known_shape, or_one=False)


@_rule(
    "Abs Add And BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil Clip Cos Elu Equal Erf Exp Floor Gelu Greater "
    "GreaterOrEqual IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Min Mul Neg Not Or Pow Reciprocal Relu Round "
    "Sigmoid Sign Sin Softplus Sqrt Sub Sum Tanh Trilu Where Xor hlir.gelu hlir.hard_swish hlir.mish hlir.silu"
)
def elementwise(slots: Slots, node: Node, *operands: Value | None) -> None:
    _require_aligned(slots, _shapes(node), node.output.known_shape)


@_rule("Div Mod")
def division(slots: Slots, node: Node, x: Value, divisor: Value) -> Results:
    elementwise(slots, node)
    return None if is_float(x.dtype) else _again(node, x, slots.filled(divisor, _shapes(node)[1], 1))


@_rule("Transpose")
def transpose(slots: Slots, node: Node, x: Value) -> None:
    return None


@_rule("Split")
def split(slots: Slots, node: Node, *operands: Value | None) -> None:
    _require_fixed(slots, node, [node.attrs["axis"]])


@_rule("Tile")
def tile(slots: Slots, node: Node, x: Value, repeats: Value) -> None:
    _require_fixed(slots, node, [axis for axis, times in enumerate(_known(node.inputs[1], ())) if times != 1])


@_rule("hlir.layer_norm hlir.rms_norm hlir.l2_norm hlir.rotary_embedding")
def along_features(slots: Slots, node: Node, *operands: Value) -> None:
    _require_fixed(slots, node, node.attrs.get("axes", [-1]))
    elementwise(slots, node)


@_rule("Expand")
def expand(slots: Slots, node: Node, x: Value, target: Value) -> Value:
    _require_aligned(slots, [_shapes(node)[0], tuple(_known(node.inputs[1], ()))], node.output.known_shape)
    return op.Expand(x, slots.stored(node.output.known_shape))


@_rule("ConstantOfShape")
def constant_of_shape(slots: Slots, node: Node, target: Value) -> Value:
    return op.ConstantOfShape(slots.stored(node.output.known_shape), **node.attrs)


@_rule("Range")
def range_(slots: Slots, node: Node, start: Value, limit: Value, delta: Value) -> Value:
    return op.Cast(slots.indices(node.output.known_shape, 0), to=start.dtype) * delta + start


@_rule("Reshape Flatten Squeeze Unsqueeze")
def reshape(slots: Slots, node: Node, x: Value, *target: Value | None) -> Value:
    before, after = _shapes(node)[0], node.output.known_shape

    def places(shape: Shape) -> list[tuple[Size, Size]]:
        return [(dims.product(shape[:axis]), shape[axis]) for axis in slots.growing(shape)]

    if places(before) == places(after):
        return op.Reshape(x, slots.stored(after), allowzero=1)
    _require(dims.product(before) == dims.product(after), f"it reshapes {list(before)} to {list(after)}")
    # The unused slots would end up among the true elements, so each element is fetched from where it is stored.
    strides = (slots.true(dims.product(after[axis + 1 :])) for axis in range(len(after)))
    rest = reduce(op.Add, (slots.indices(after, axis) * stride for axis, stride in enumerate(strides)))
    offsets = []
    for axis in reversed(range(len(before))):
        size = op.Max(slots.true(before[axis]), 1)
        offsets.append(op.Mod(rest, size) * dims.product(slots.stored(before[axis + 1 :])))
        rest = rest / size
    return op.Gather(op.Reshape(x, [-1]), reduce(op.Add, offsets))


@_rule("Slice")
def slice_(slots: Slots, node: Node, x: Value, *limits: Value | None) -> Value:
    before, after = _shapes(node)[0], node.output.known_shape
    starts, ends = _known(node.inputs[1], ()), _known(node.inputs[2], ())
    axes, steps = _known(node.input(3), range(len(starts))), _known(node.input(4), [1] * len(starts))
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        (room, count), is_from_end = slots.stored([before[axis], after[axis]]), dims.at_most(start, -1)
        if not any(map(slots.grows, (before[axis], start, end, step))):
            x = op.Slice(x, [start], [end], [axis], [step])
        elif (start, step) == (0, 1):
            x = op.Slice(x, [0], [count], [axis])
        else:
            _require(dims.at_most(1, step) and (is_from_end or dims.at_most(0, start)), "it may slice backwards")
            first = dims.maximum(before[axis] + start, 0) if is_from_end else start
            picked = slots.indices((after[axis],), 0) * slots.true(step) + slots.true(first)
            x = op.Gather(x, op.Min(picked, room - 1), axis=axis)
    return x


@_rule("Concat")
def concat(slots: Slots, node: Node, *parts: Value) -> Results:
    after, shapes = node.output.known_shape, _shapes(node)
    axis = node.attrs["axis"] % len(after)
    _require_aligned(slots, [(*shape[:axis], after[axis], *shape[axis + 1 :]) for shape in shapes], after, or_one=False)
    if not any(slots.grows(shape[axis]) for shape in shapes[:-1]):
        return None
    picked = own = slots.indices((after[axis],), 0)
    end: Size = 0
    for size in (shape[axis] for shape in shapes[:-1]):
        end += size
        picked = op.Where(own < slots.true(end), picked, own + slots.true(slots.lengths.largest(end) - end))
    return op.Gather(op.Concat(*parts, axis=axis), op.Min(picked, slots.lengths.largest(after[axis]) - 1), axis=axis)


def _from_front(slots: Slots, indices: Value, shape: Shape, sizes: Value) -> Value:
    """Indices of this true shape, none of which is negative or left over."""
    indices = op.Cast(slots.filled(indices, shape, 0), to=np.int64)
    return op.Max(op.Min(op.Where(indices < 0, indices + sizes, indices), sizes - 1), 0)


@_rule("Gather")
def gather(slots: Slots, node: Node, x: Value, indices: Value) -> Results:
    source, shape = _shapes(node)
    return _again(node, x, _from_front(slots, indices, shape, slots.true(source[node.attrs["axis"]])))


@_rule("ScatterND")
def scatter(slots: Slots, node: Node, x: Value, indices: Value, updates: Value) -> Value:
    target, (*batch, depth), given = _shapes(node)
    _require(isinstance(depth, int) and node.attrs["reduction"] == "none", "it combines or has an open index")
    assert isinstance(depth, int)
    _require_aligned(slots, [given], (*batch, *target[depth:]), or_one=False)
    sizes = op.Concat(*(op.Reshape(slots.true(size), [1]) for size in target[:depth]), axis=0)
    # What lies in unused slots is written to a spare row.
    rows = x.known_shape[0]
    spare = constant([rows, *[0] * (depth - 1)])
    indices = slots.filled(_from_front(slots, indices, (*batch, depth), sizes), (*batch, depth), spare)
    larger = op.Concat(x, op.Slice(x, [0], [1], [0]), axis=0)
    return op.Slice(op.ScatterND(larger, indices, updates), [0], [rows], [0])


@_rule("CumSum")
def cumulative_sum(slots: Slots, node: Node, x: Value, axis: Value) -> Results:
    return _again(node, slots.filled(x, _shapes(node)[0], 0), axis)


@_rule("ReduceL1 ReduceL2 ReduceLogSum ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare")
def reduction(slots: Slots, node: Node, x: Value, given: Value | None = None) -> Results:
    shape, every = _shapes(node)[0], range(0 if node.attrs["noop_with_empty_axes"] else len(x.known_shape))
    axes = _known(node.input(1), ()) or every
    neutral = _neutral(node.op_type, x.dtype)
    if node.op_type != "ReduceMean" or not any(slots.grows(shape[axis]) for axis in axes):
        return _again(node, slots.filled(x, shape, neutral, axes), given)
    wide = op.Cast(x, to=np.float32) if is_float(x.dtype) and x.dtype != np.float64 else x
    total = op.ReduceSum(slots.filled(wide, shape, 0, axes), given, **node.attrs)
    return op.Cast(total / op.Cast(slots.true(dims.product(shape[a] for a in axes)), to=wide.dtype), to=x.dtype)


def _neutral(op_type: str, dtype: Any) -> Any:
    if op_type not in ("ReduceMax", "ReduceMin"):
        return int(op_type == "ReduceProd")
    limits = (0, 1) if dtype.kind == "b" else (-math.inf, math.inf) if is_float(dtype) else _integer_range(dtype)
    return limits[op_type == "ReduceMin"]


def _integer_range(dtype: Any) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


@_rule("Softmax LogSoftmax hlir.softmax hlir.log_softmax")
def softmax(slots: Slots, node: Node, x: Value) -> Results:
    return _again(node, slots.filled(x, _shapes(node)[0], -math.inf, node.attrs.get("axes") or [node.attrs["axis"]]))


@_rule("MatMul")
def matmul(slots: Slots, node: Node, a: Value, b: Value) -> Value:
    left, right = _shapes(node)
    inner = max(len(right) - 2, 0)
    _require_aligned(slots, [left[-1:]], (right[inner],), or_one=False)
    _require_aligned(slots, [left[:-2], right[:-2]], dims.broadcast_shapes(left[:-2], right[:-2]))
    # Both, because 0 * NaN is NaN.
    return slots.filled(a, left, 0, [-1]) @ slots.filled(b, right, 0, [inner])


@_rule("Einsum")
def einsum(slots: Slots, node: Node, *operands: Value) -> Results:
    shapes = _shapes(node)
    terms, _ = einsum_labels(node.attrs["equation"], list(map(len, shapes)))
    sizes: dict[str, Size] = {}
    for label, size in zip("".join(terms), (size for shape in shapes for size in shape), strict=True):
        _require_aligned(slots, [(size,)], (sizes.setdefault(label, size),), or_one=False)
    return _again(node, *(slots.filled(x, shape, 0) for x, shape in zip(operands, shapes, strict=True)))


@_rule("hlir.attention")
def attention(slots: Slots, node: Node, *operands: Value) -> Value:
    """An unused slot gets the score -inf, so that it has no weight even in a row whose true keys are all masked."""
    attrs = dict(node.attrs)
    names = attrs.pop("operands")
    given, shapes = dict(zip(names, operands, strict=True)), dict(zip(names, _shapes(node), strict=True))
    keys = (length := shapes["key"][2],)
    for name, shape in shapes.items():
        axis = {"query": None, "key": 2, "value": 2}.get(name, len(shape) - 1)
        _require(slots.growing(shape) in ([], [axis]), f"another axis of its {name} than the keys' grows")
        if axis is not None and shape:
            _require_aligned(slots, [(shape[axis],)], (length,), or_one=name != "value")

    used, bias, mask = slots.used(keys, 0), given.get("bias"), given.get("mask")
    given["value"] = slots.filled(given["value"], shapes["value"], 0)
    if mask is None and not attrs["causal"]:
        attrs["mask_value"] = -math.inf
    if attrs["mask_value"] == -math.inf and (bias is None or not attrs["bias_after_mask"]):
        return fused.attention(**given | {"mask": used if mask is None else mask & used}, **attrs)
    given["bias"] = op.Where(used, bias or np.zeros((), given["query"].dtype), -math.inf)
    if bias is None or attrs["bias_after_mask"]:
        given["mask"], attrs["bias_after_mask"] = used if mask is None else mask & used, True
    else:
        _require(mask is not None and not attrs["causal"], "it masks later keys with a finite score, after a bias")
        given["key"], given["mask"] = slots.filled(given["key"], shapes["key"], 0), op.Or(mask, ~used)
    return fused.attention(**given, **attrs)
