"""Computes, at conversion time, what depends only on constants and shapes.

Shape arithmetic is done on symbolic sizes. Moving elements and IEEE arithmetic are NumPy's; all else is onnxruntime's,
so that a folded constant is the one that the source model would have computed.
"""

import math
import operator
from collections.abc import Callable, Hashable
from functools import partial
from hashlib import sha256
from typing import Any

import numpy as np

from converter import dims
from converter.dims import Dim, Size
from converter.graph import evaluate
from converter.graph.data import ArrayData, Data, FileData, LazyData
from converter.graph.inference import ShapeError
from converter.graph.ir import Graph, Node, Value, active_sink
from converter.graph.shapes.movement import slice_range

MOST_FOLDED_BYTES = 256 << 10
"""A node that reads or makes a larger tensor stays in the graph."""
MOST_DEFERRED_BYTES = 32 << 20
"""Arithmetic on a weight up to this size is done while the weight is written."""

_LARGEST_UNSHARED = 64
_MOST_SYMBOLIC_ELEMENTS = 64
_MOST_REMEMBERED = 512
_MOST_DEFERRED_STEPS = 32
_RESHAPES = {"Reshape", "Flatten", "Squeeze", "Unsqueeze"}
_BOUNDED_BY_INPUT = {"NonZero", "Unique", "Compress"}
RANDOM_OPS = frozenset(
    {"Bernoulli", "Dropout", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
# Back ends recognise quantised weights by these nodes.
_NEVER_FOLDED = RANDOM_OPS | {"QuantizeLinear", "DequantizeLinear"}
_SIZE_TYPES = (np.dtype(np.int64), np.dtype(np.int32))
_IEEE_TYPES = (np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64))
_IEEE: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Neg": np.negative,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
}

_remembered: dict[tuple[object, ...], list[np.ndarray] | None] = {}


class _UndecidedError(Exception):
    """The answer depends on the value of a symbol."""


def fold(node: Node) -> list[Value] | None:
    operands = node.operands
    if not operands or node.op_type in _NEVER_FOLDED or any(v.data is None and v.sizes is None for v in operands):
        return None
    if any(value.dtype is None for value in node.outputs):
        return None
    if any(value.sizes is not None for value in operands):
        return _fold_sizes(node)
    result, first = node.output, operands[0]
    steps = 1 + sum(value.data.steps for value in operands if value.data is not None)
    if steps > _MOST_DEFERRED_STEPS:
        return None
    if node.op_type in _RESHAPES and first.data is not None:
        return [Value.of(first.data.reshaped(_static_shape(result)), first.name)]

    largest = max(operands, key=_bytes)
    made = 0 if node.op_type in _BOUNDED_BY_INPUT else sum(map(_bytes, node.outputs))
    is_small = max(_bytes(largest), made) <= MOST_FOLDED_BYTES
    deferrable = node.op_type in {*_IEEE, "Transpose"} and _numpy_computes(node)
    if not is_small and not (deferrable and made <= _bytes(largest) <= MOST_DEFERRED_BYTES):
        return None

    budget, keys = active_sink.get().budget, [value and value.data and _identity(value.data) for value in node.inputs]
    key = _operation(node), *keys
    if key in budget.folds:
        return budget.folds[key]
    read = {own: int(_bytes(value)) for own, value in zip(keys, node.inputs, strict=True) if value}
    if not budget.may_fold(int(made), read, in_memory=is_small):
        return None
    if is_small:
        arrays = [_compute(node)] if _numpy_computes(node) else _ask_runtime(node)
        results = None if arrays is None else [Value.of(array) for array in arrays]
    else:
        assert result.dtype is not None
        results = [
            Value.of(LazyData(result.dtype, _static_shape(result), partial(_compute, node), steps), largest.name)
        ]
    if made > _LARGEST_UNSHARED:
        budget.folds[key] = results
    return results


def _identity(data: Data) -> Hashable:
    """Equal for constants that have the same elements, as far as that shows without reading a weight."""
    if isinstance(data, FileData):
        return data.dtype, data.shape, data.path, data.offset
    if isinstance(data, ArrayData) and data.nbytes <= MOST_FOLDED_BYTES and not data.dtype.hasobject:
        contents = data.array().tobytes()
        return data.dtype, data.shape, contents if len(contents) <= _LARGEST_UNSHARED else sha256(contents).digest()
    return data


def _operation(node: Node) -> Hashable:
    attrs = ((name, (a.dtype, a.tobytes()) if isinstance(a, np.ndarray) else repr(a)) for name, a in node.attrs.items())
    return node.op_type, len(node.outputs), *attrs


def _static_shape(value: Value) -> tuple[int, ...]:
    return tuple(size for size in value.shape or () if not isinstance(size, Dim))


def _bytes(value: Value) -> float:
    known = value.dtype is not None and dims.is_static(value.shape)
    return math.prod(_static_shape(value)) * value.dtype.itemsize if known and value.dtype is not None else math.inf


def _numpy_computes(node: Node) -> bool:
    return node.op_type in _MOVES or (node.op_type in _IEEE and node.output.dtype in _IEEE_TYPES)


def _compute(node: Node) -> np.ndarray:
    arrays = [value and (value.sizes if value.data is None else value.constant) for value in node.inputs]
    try:
        with np.errstate(all="ignore"):
            moves = _MOVES.get(node.op_type)
            found = moves(node, *arrays) if moves else _IEEE[node.op_type](*arrays)
    except (IndexError, ValueError) as error:
        raise ShapeError(str(error)) from None
    symbolic = any(value.sizes is not None for value in node.operands)
    return np.asarray(found, object if symbolic else node.output.dtype)


def _slice(node: Node, x: np.ndarray, starts: np.ndarray, ends: np.ndarray, axes: Any = None, steps: Any = None) -> Any:
    for i in range(starts.size):
        axis, step = i if axes is None else axes.item(i), 1 if steps is None else int(steps.item(i))
        taken = slice_range(x.shape[axis], int(starts.item(i)), int(ends.item(i)), step)
        x = x.take(np.array(taken, np.intp), axis)
    return x


_MOVES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_RESHAPES, lambda node, x, *_: x.reshape(node.output.shape)),
    "Concat": lambda node, *parts: np.concatenate(parts, node.attrs["axis"]),
    "ConstantOfShape": lambda node, _: np.broadcast_to(np.ravel(node.attrs.get("value", 0))[0], node.output.shape),
    "Expand": lambda node, x, _: np.broadcast_to(x, node.output.shape),
    "Gather": lambda node, x, indices: x.take(indices, node.attrs["axis"]),
    "Slice": _slice,
    "Transpose": lambda node, x: x.transpose(node.attrs["perm"]),
    "Where": lambda node, condition, a, b: np.where(condition, a, b),
}


def _ask_runtime(node: Node) -> list[np.ndarray] | None:
    """None if onnxruntime lacks the op or rejects the operands: the node then stays for the back end."""
    arrays = [value.constant if value else None for value in node.inputs]
    if any(array is not None and array.dtype == object for array in arrays):
        return None
    if node.op_type == "Div" and _overflows(*arrays):
        return None
    operands = (None if a is None else (a.dtype.name, a.shape, a.tobytes()) for a in arrays)
    key = (_operation(node), *operands)
    if key not in _remembered:
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        try:
            results = evaluate.evaluate(Graph([], [node], node.outputs), [])
            # onnxruntime hands back some small float types as their bits.
            typed = all(array.dtype == value.dtype for array, value in zip(results, node.outputs, strict=True))
            _remembered[key] = results if typed else None
        except evaluate.EvaluationError:
            _remembered[key] = None
    return _remembered[key]


def _overflows(dividend: Any, divisor: Any) -> bool:
    """The processor traps on the least integer over -1, and onnxruntime lets that end the process."""
    return dividend.dtype.kind == "i" and bool(np.any((dividend == np.iinfo(dividend.dtype).min) & (divisor == -1)))


def _at_most(left: Size, right: Size) -> bool:
    if dims.at_most(left, right):
        return True
    if dims.at_most(right + 1, left):
        return False
    raise _UndecidedError


def _equal(left: Size, right: Size) -> bool:
    if left != right and not dims.at_most(left + 1, right) and not dims.at_most(right + 1, left):
        raise _UndecidedError
    return left == right


def _of_naturals(function: Callable[[Size, Size], Size]) -> Callable[[Size, Size], Size]:
    """Truncating and flooring division agree only where nothing is negative."""

    def checked(left: Size, right: Size) -> Size:
        if right == 0 or not (dims.at_most(0, left) and dims.at_most(0, right)):
            raise _UndecidedError
        return function(left, right)

    return checked


_ON_SIZES: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Div": _of_naturals(operator.floordiv),
    "Mod": _of_naturals(operator.mod),
    "Min": dims.minimum,
    "Max": dims.maximum,
    "Abs": lambda size: dims.maximum(size, -size),
    "Cast": lambda size: size,
    "Equal": _equal,
    "LessOrEqual": _at_most,
    "GreaterOrEqual": lambda left, right: _at_most(right, left),
    "Less": lambda left, right: not _at_most(right, left),
    "Greater": lambda left, right: not _at_most(left, right),
}


def _fold_sizes(node: Node) -> list[Value] | None:
    result, operands = node.output, node.operands
    most = _MOST_SYMBOLIC_ELEMENTS * 8
    if len(node.outputs) > 1 or any(_bytes(value) > most for value in (result, *operands)):
        return None
    arrays = [np.array(value.elements, object).reshape(_static_shape(value)) for value in operands]
    if node.op_type in _MOVES and result.dtype in _SIZE_TYPES:
        selectors = {"Concat": [], "Where": operands[:1]}.get(node.op_type, operands[1:])
        found = _compute(node) if all(value.is_constant for value in selectors) else None
    elif node.op_type == "ReduceProd" and operands[0].rank == 1 and _bytes(result) < _bytes(operands[0]):
        found = np.full(_static_shape(result), dims.product(arrays[0]), object)
    elif node.op_type in _ON_SIZES and len(arrays) <= 2 and (node.op_type != "Cast" or result.dtype in _SIZE_TYPES):
        try:
            found = np.frompyfunc(_ON_SIZES[node.op_type], len(arrays), 1)(*arrays)
        except _UndecidedError:
            return None
    else:
        return None
    if found is None or not all(_is_manageable(size, result.dtype) for size in np.ravel(found)):
        return None
    return [active_sink.get().sizes(found, result.dtype)]


def _is_manageable(size: Size, dtype: Any) -> bool:
    """Sizes are exact, so arithmetic that wraps around, as on a slice's open end, is left to the back end."""
    if dims.is_unwieldy(size):
        return False
    numbers = size.terms.values() if isinstance(size, Dim) else [size]
    limit = 2 ** (8 * dtype.itemsize - 1)
    return all(-limit <= int(number) < limit for number in numbers)
