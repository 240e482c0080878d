"""Constants, and the two ways between sizes and tensors.

A `Dim` becomes a tensor through `get_dimension_size` and those integer ops that StableHLO's shape refinement folds.
An element of a tensor becomes a new symbol; where a shape uses that, the runtime ends a stage.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from converter import dims
from converter.dims import Atom, Dim, Size, Symbol
from converter.errors import InvalidParameterError
from converter.hlir.attributes import Attribute, enumeration
from converter.hlir.builder import active_builder, emit, fresh_dimension, once, reject
from converter.hlir.op import Op
from converter.hlir.types import Type, element_type, kind_of

INDEX = Type.scalar(np.int64)
PREDICATE = Type.scalar(bool)

_MOST_SIZES = 16_384


def constant(value: Any, dtype: Any = None) -> Op:
    """A tensor written into the module. Python's floats become float32 and its integers int64 unless told."""
    array = np.asarray(value)
    if array.dtype == object and not dims.is_static(array.ravel()):
        return from_sizes(array, np.int64 if dtype is None else dtype)
    if dtype is None and array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic):
        dtype = np.float32
    with np.errstate(over="ignore"):
        array = array.astype(element_type(array.dtype if dtype is None else dtype))

    def make() -> Op:
        op = emit("constant", (), Type(array.shape, array.dtype), value=Attribute.dense(array))
        op._known = lambda: array
        return op

    return once((array.dtype, array.shape, array.tobytes()), make)


def from_sizes(sizes: Any, dtype: Any = np.int64) -> Op:
    """A tensor of integers and `Dim`s: one size, or nested sequences of them."""
    array = np.array(sizes, dtype=object)
    if dims.is_static(array.ravel()):
        return constant(array.astype(np.int64), dtype)
    op = _scalar(array.item()) if array.ndim == 0 else _vector(tuple(array.ravel()))
    if array.ndim > 1:
        op = emit("reshape", [op], Type(array.shape, op.dtype))
    if element_type(dtype) != op.dtype:
        op = emit("convert", [op], Type(array.shape, element_type(dtype)))
    return Op(op._operation, op._index, op.type, (lambda: array) if kind_of(op.dtype) == "int" else None)


def to_size(x: Op, lower: float = 0, upper: float = math.inf) -> Size:
    """The size that a tensor of one integer holds. The caller vouches for the inclusive bounds."""
    if x.type.size != 1:
        reject("to_size", [x], "it takes one element")
    return to_sizes(x, lower, upper)[0]


def to_sizes(x: Op, lower: float = 0, upper: float = math.inf) -> list[Size]:
    """The flat elements of an integer tensor of static shape. Each that depends on data becomes a new symbol."""
    count = x.type.size
    if kind_of(x.dtype) not in ("int", "uint", "bool") or isinstance(count, Dim):
        reject("to_sizes", [x], "it takes integers, and a static shape")
    if (known := x.elements) is not None:
        return known
    if count > _MOST_SIZES:
        reject("to_sizes", [x], f"it takes at most {_MOST_SIZES:,} sizes that depend on data")
    block, sizes = active_builder()._block, []
    for index in range(count):

        def read(index: int = index) -> Op:
            element = emit("reshape", [x], Type((count,), x.dtype))
            window = {"start_indices": [index], "limit_indices": [index + 1], "strides": [1]}
            element = emit("reshape", [emit("slice", [element], Type((1,), x.dtype), **window)], Type((), x.dtype))
            size = fresh_dimension(lower, upper)
            scalar = block.made[size] = emit("convert", [element], INDEX)
            scalar._known = lambda: np.array(size, dtype=object)
            return scalar

        sizes += once((x._operation, x._index, index, lower, upper), read).elements or []
    return sizes


def measured(x: Op, axis: int) -> Dim:
    """A new symbol for the size of an axis, whatever is known of that."""
    size = fresh_dimension()
    active_builder()._block.carriers[size] = x, axis
    return size


def is_readable(size: Size) -> bool:
    """Whether `from_sizes` can compute a size where ops are being added."""
    reach = list(active_builder()._block.reach())
    parts = map(dims.from_atom, dims.symbols(size))
    return all(any(part in block.carriers or part in block.made for block in reach) for part in parts)


def compare(direction: str, left: Op, right: Op) -> Op:
    """Of two operands of one type."""
    attribute = enumeration("comparison_direction", direction)
    return emit("compare", [left, right], Type(left.shape, PREDICATE.dtype), comparison_direction=attribute)


def _vector(sizes: Sequence[Size]) -> Op:
    def single(size: Size) -> Op:
        if not isinstance(size, Dim):
            return constant([size], np.int64)
        return once((size,), lambda: emit("reshape", [_scalar(size)], Type((1,), INDEX.dtype)))

    if len(sizes) == 1:
        return single(sizes[0])
    type_ = Type((len(sizes),), INDEX.dtype)
    return once(sizes, lambda: emit("concatenate", [single(size) for size in sizes], type_, dimension=0))


def _scalar(size: Size) -> Op:
    return once(size, lambda: _compute(size)) if isinstance(size, Dim) else constant(size, np.int64)


def _compute(size: Dim) -> Op:
    for block in active_builder()._block.reach():
        if size in block.carriers:
            carrier, axis = block.carriers[size]
            return _apply("convert", emit("get_dimension_size", [carrier], Type.scalar(np.int32), dimension=axis))
    if (atom := size.atom) is not None:
        return _compute_atom(atom)
    terms = []
    # Sorted, so that equal sizes give equal text however they were arrived at.
    for monomial, factor in sorted(size.terms.items(), key=str):
        factors: list[Size] = [*map(dims.from_atom, monomial), *([] if factor == 1 and monomial else [factor])]
        terms.append(reduce(lambda a, b: _apply("multiply", a, b), map(_scalar, factors)))
    return reduce(lambda a, b: _apply("add", a, b), terms)


def _compute_atom(atom: Atom) -> Op:
    if isinstance(atom, Symbol):
        raise InvalidParameterError(f"no input of this function has the dimension {atom.name!r}")
    left, right, zero, one = map(_scalar, (atom.left, atom.right, 0, 1))
    match atom.function:
        case "min" | "max":
            return _apply(f"{atom.function}imum", left, right)
        case "broadcast":
            return _apply("select", compare("EQ", left, one), right, left)
    least_divisor = dims.bounds(atom.right)[0]
    if least_divisor < 1:
        # Empty tensors lead here, and StableHLO leaves a division by zero undefined.
        right = _apply("select", compare("EQ", right, zero), one, right)
    quotient = _apply("divide", left, right)
    if dims.bounds(atom.left)[0] >= 0 and least_divisor >= 0:
        return quotient
    excess = _apply("multiply", _apply("sign", _apply("remainder", left, right)), _apply("sign", right))
    return _apply("add", quotient, _apply("minimum", excess, zero))


def _apply(name: str, *operands: Op) -> Op:
    return emit(name, operands, INDEX)
