"""Ops that combine or order the elements along axes. They compute in the element type that they are given."""

from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from converter import dims
from converter.dims import Dim, Shape, Size
from converter.hlir.builder import emit_many, region, reject
from converter.hlir.control import while_
from converter.hlir.elementwise import add, equal, maximum, minimum, multiply, not_equal, same_type, select
from converter.hlir.indexing import Combine, dynamic_slice
from converter.hlir.linear import window_count
from converter.hlir.op import Block, Op
from converter.hlir.shapes import expand_dims, iota, normalize_axes, pad, reverse, scalar_for, slice_axis, with_size
from converter.hlir.sizes import PREDICATE, constant
from converter.hlir.types import Type, kind_of, merge_shapes

Axes = int | Sequence[int] | None


def value_range(dtype: Any) -> tuple[Any, Any]:
    """The least and the greatest element of a type: infinities where it has them."""
    match kind_of(dtype):
        case "bool":
            return False, True
        case "int" | "uint":
            return ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max
    if np.isinf(np.array(np.inf).astype(dtype)):
        return -np.inf, np.inf
    return float(ml_dtypes.finfo(dtype).min), float(ml_dtypes.finfo(dtype).max)


def _common_shape(name: str, xs: Sequence[Op]) -> Shape:
    shape = xs[0].shape
    for x in xs:
        if (merged := merge_shapes(shape, x.shape)) is None:
            reject(name, xs, "the shapes differ")
        shape = merged
    return shape


def _reducer(name: str, x: Any, initial: Any, combine: Callable[..., Any]) -> tuple[list[Op], list[Op], Block]:
    xs, initials = ([x], [initial]) if isinstance(x, Op) else (list(x), initial)
    xs = [same_type(name, [op])[0] for op in xs]
    scalars = [scalar_for(name, op, value) for op, value in zip(xs, initials, strict=True)]
    types = [scalar.type for scalar in scalars]
    body = region(types * 2, combine)
    if [result.type for result in body.results] != types:
        reject(name, xs, f"the combining function must return {types}")
    return xs, scalars, body


def reduce(x: Any, initial: Any, axes: Axes, combine: Callable[..., Any]) -> Any:
    """Folds axes (None for all) with an associative function, of which `initial` is the identity.

    For a list of tensors, `combine(*left, *right)` returns a list, and so does this.
    """
    xs, scalars, body = _reducer("reduce", x, initial, combine)
    reduced = sorted(normalize_axes("reduce", xs[0], range(xs[0].rank) if axes is None else axes))
    shape = tuple(size for axis, size in enumerate(_common_shape("reduce", xs)) if axis not in reduced)
    types = [Type(shape, op.dtype) for op in xs]
    results = emit_many("reduce", [*xs, *scalars], types, [body], dimensions=reduced) if reduced else xs
    return results[0] if isinstance(x, Op) else results


def _reduction(combine: Combine, identity: Callable[[np.dtype], Any]) -> Callable[..., Op]:
    def apply(x: Op, axes: Axes = None, *, keepdims: bool = False) -> Op:
        reduced = normalize_axes("reduce", x, range(x.rank) if axes is None else axes)
        result = reduce(x, identity(x.dtype), reduced, combine)
        return expand_dims(result, reduced) if keepdims else result

    return apply


reduce_sum = _reduction(add, lambda _: 0)
reduce_product = _reduction(multiply, lambda _: 1)
reduce_max = _reduction(maximum, lambda dtype: value_range(dtype)[0])
reduce_min = _reduction(minimum, lambda dtype: value_range(dtype)[1])


def argmax(x: Op, axis: int, *, last: bool = False) -> Op:
    """The int64 position of the first (or last) greatest element. NaN counts as the greatest."""
    return _position_of(reduce_max, x, axis, last)


def argmin(x: Op, axis: int, *, last: bool = False) -> Op:
    """The int64 position of the first (or last) least element. NaN counts as the least."""
    return _position_of(reduce_min, x, axis, last)


def _position_of(extreme: Callable[..., Op], x: Op, axis: int, last: bool) -> Op:
    is_nan = not_equal(x, x)
    has_nan = reduce_max(is_nan, axis, keepdims=True)
    found = equal(x, extreme(x, axis, keepdims=True))
    found = select(has_nan, is_nan, found) if kind_of(x.dtype) == "float" else found
    positions = select(found, iota(x.shape, axis), 0 if last else x.shape[axis])
    return (reduce_max if last else reduce_min)(positions, axis)


def reduce_window(
    x: Any,
    initial: Any,
    combine: Callable[..., Any],
    window: Sequence[int],
    *,
    strides: Sequence[int] | None = None,
    padding: Sequence[Sequence[Size]] | None = None,
    dilations: Sequence[int] | None = None,
) -> Any:
    """`reduce` over each sliding window. Every list has an entry for each axis, and padding is filled by `initial`."""
    xs, scalars, body = _reducer("reduce_window", x, initial, combine)
    sizes = _common_shape("reduce_window", xs)
    ones = [1] * len(sizes)
    strides, dilations, padding = strides or ones, dilations or ones, padding or [(0, 0)] * len(sizes)
    if any(len(given) != len(sizes) for given in (window, strides, dilations, padding)):
        reject("reduce_window", xs, f"the window, strides, padding and dilations need {len(sizes)} entries each")
    if not dims.is_static(window) or min([1, *window, *strides, *dilations]) < 1:
        reject("reduce_window", xs, "the window, strides and dilations must be positive integers")
    shape = tuple(map(window_count, sizes, window, strides, dilations, padding))
    if not all(map(dims.is_static, padding)):
        xs = [pad(op, scalar, *zip(*padding, strict=True)) for op, scalar in zip(xs, scalars, strict=True)]
        padding = [(0, 0)] * len(sizes)
    results = emit_many(
        "reduce_window",
        [*xs, *scalars],
        [Type(shape, op.dtype) for op in xs],
        [body],
        window_dimensions=window,
        window_strides=strides,
        window_dilations=dilations,
        padding=np.array(padding, np.int64).reshape(-1, 2),
    )
    return results[0] if isinstance(x, Op) else results


def cumulative(x: Op, axis: int, combine: Combine = add, initial: Any = 0, *, backwards: bool = False) -> Op:
    """The running reduction along an axis, each element included: a cumulative sum unless told."""
    (axis,) = normalize_axes("cumulative", x, axis)
    length, zeros = x.shape[axis], (0,) * x.rank
    if length == 0:
        return x
    if backwards:
        return reverse(cumulative(reverse(x, axis), axis, combine, initial), axis)
    if not isinstance(length, Dim):
        padding = [(length - 1 if a == axis else 0, 0) for a in range(x.rank)]
        return reduce_window(x, initial, combine, [before + 1 for before, _ in padding], padding=padding)

    # A window must be static, so each round here doubles the span that an element covers.
    def double(span: Op, total: Op) -> list[Op]:
        padded = pad(total, initial, with_size(zeros, axis, length), zeros)
        earlier = dynamic_slice(padded, [length - span if a == axis else 0 for a in range(x.rank)], x.shape)
        return [span * 2, combine(earlier, total)]

    return while_(lambda span, _: span < length, double, [constant(1), x])[1]


def sort(xs: Sequence[Op], axis: int = -1, before: Callable[..., Op] | None = None) -> list[Op]:
    """Sorts tensors together, stably: by the first, ascending with NaN last, unless `before` is given.

    `before(a0, b0, a1, b1, ...)` takes two elements of each tensor, and says whether the `a`s come first.
    """

    def ascending(a: Op, b: Op, *_: Op) -> Op:
        return (a < b) | (equal(a, a) & not_equal(b, b)) if kind_of(a.dtype) == "float" else a < b

    (axis,) = normalize_axes("sort", xs[0], axis)
    _common_shape("sort", xs)
    body = region([Type((), x.dtype) for x in xs for _ in range(2)], before or ascending)
    if [result.type for result in body.results] != [PREDICATE]:
        reject("sort", xs, "the comparison must return one bool")
    return emit_many("sort", xs, [x.type for x in xs], [body], dimension=axis, is_stable=True)


def greater_first(a: Op, b: Op, *_: Op) -> Op:
    """A `before` for `sort`, to which NaN is the greatest."""
    return (a > b) | not_equal(a, a) & equal(b, b)


def top_k(x: Op, k: Size) -> list[Op]:
    """The `k` greatest elements of the last axis, and their int32 positions. Of equal ones, the first comes first."""
    if not x.rank or dims.bounds(x.shape[-1] - k)[1] < 0 or dims.bounds(k)[1] < 0:
        reject("top_k", [x], f"the last axis does not have {k} elements")
    if isinstance(k, Dim) or x.type.is_dynamic or k == 0:
        ordered = sort([x, iota(x.shape, -1, np.int32)], -1, greater_first)
        return [slice_axis(op, -1, 0, k) for op in ordered]
    shape = with_size(x.shape, -1, k)
    return emit_many("chlo.top_k", [x], [Type(shape, x.dtype), Type.tensor(shape, np.int32)], k=k)
