"""StableHLO's ops on `jax.lax`. A rule takes the type of the result, the operands, and the attributes as keywords."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax


class Result(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype


Rule = Callable[..., Any]
Axes = Sequence[int]

_SAME_NAME = """abs sign sqrt rsqrt cbrt log tan tanh logistic floor ceil is_finite real imag complex atan2 clamp
    shift_left shift_right_arithmetic shift_right_logical chlo.asin chlo.acos chlo.atan chlo.asinh chlo.acosh chlo.atanh
    chlo.sinh chlo.cosh chlo.erf chlo.erfc chlo.erf_inv chlo.lgamma chlo.digamma"""
COMBINERS: dict[str, Rule] = {
    "add": lax.add,
    "multiply": lax.mul,
    "maximum": lax.max,
    "minimum": lax.min,
    "and": lax.bitwise_and,
    "or": lax.bitwise_or,
}
_ELEMENTWISE: dict[str, Rule] = {
    **{name: getattr(lax, name.removeprefix("chlo.")) for name in _SAME_NAME.split()},
    **COMBINERS,
    "subtract": lax.sub,
    "divide": lax.div,
    "remainder": lax.rem,
    "negate": lax.neg,
    "exponential": lax.exp,
    "exponential_minus_one": lax.expm1,
    "log_plus_one": lax.log1p,
    "sine": lax.sin,
    "cosine": lax.cos,
    "xor": lax.bitwise_xor,
    "not": lax.bitwise_not,
    "popcnt": lax.population_count,
    "select": lax.select,
    "round_nearest_even": lambda x: lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN),
    "round_nearest_afz": lambda x: lax.round(x, lax.RoundingMethod.AWAY_FROM_ZERO),
    "optimization_barrier": lambda *xs: lax.optimization_barrier(xs),
    "tuple": lambda *members: [members],
}
_COMPARISONS = {"EQ": lax.eq, "NE": lax.ne, "LT": lax.lt, "LE": lax.le, "GT": lax.gt, "GE": lax.ge}
_SCATTERS = {
    "replace": lax.scatter,
    "add": lax.scatter_add,
    "multiply": lax.scatter_mul,
    "maximum": lax.scatter_max,
    "minimum": lax.scatter_min,
}


def _elementwise(function: Rule) -> Rule:
    return lambda _, *operands: function(*operands)


def _power(result: Result, x: Any, y: Any) -> Any:
    if not jnp.issubdtype(result.dtype, jnp.integer):
        return lax.pow(x, y)
    # By squaring, over all bits of the exponent. A negative one leaves only the powers of 1 and -1.
    total, square = jnp.ones_like(x), x
    for bit in range(8 * result.dtype.itemsize):
        total, square = jnp.where((y >> bit) & 1, total * square, total), square * square
    return jnp.where((y < 0) & (abs(x) != 1), 0, total)


def _broadcast_in_dim(result: Result, x: Any, *, broadcast_dimensions: Axes) -> Any:
    order = np.argsort(broadcast_dimensions).tolist()
    return lax.broadcast_in_dim(lax.transpose(x, order), result.shape, sorted(broadcast_dimensions))


def _pad(
    _: Result, x: Any, fill: Any, *, edge_padding_low: Axes, edge_padding_high: Axes, interior_padding: Axes
) -> Any:
    return lax.pad(x, fill, list(zip(edge_padding_low, edge_padding_high, interior_padding, strict=True)))


def _dot_general(result: Result, x: Any, y: Any, *, dot_dimension_numbers: Any) -> Any:
    axes = dot_dimension_numbers
    summed = axes.lhs_contracting_dimensions, axes.rhs_contracting_dimensions
    batch = axes.lhs_batching_dimensions, axes.rhs_batching_dimensions
    return lax.dot_general(x, y, (summed, batch), preferred_element_type=result.dtype)


def _convolution(result: Result, x: Any, kernel: Any, *, dimension_numbers: Any, **window: Any) -> Any:
    axes, spatial = dimension_numbers, x.ndim - 2
    numbers = lax.ConvDimensionNumbers(
        (axes.input_batch_dimension, axes.input_feature_dimension, *axes.input_spatial_dimensions),
        (axes.kernel_output_feature_dimension, axes.kernel_input_feature_dimension, *axes.kernel_spatial_dimensions),
        (axes.output_batch_dimension, axes.output_feature_dimension, *axes.output_spatial_dimensions),
    )
    strides, padding = window.pop("window_strides", [1] * spatial), window.pop("padding", [(0, 0)] * spatial)
    return lax.conv_general_dilated(
        x, kernel, strides, padding, dimension_numbers=numbers, preferred_element_type=result.dtype, **window
    )


def _narrowed(indices: Any) -> Any:
    """JAX builds a gradient after `apply` has returned, where it may refuse 64 bits. No axis needs them."""
    if indices.dtype.itemsize < 8:
        return indices
    return jnp.clip(indices, -1 if indices.dtype.kind == "i" else 0, np.iinfo(np.int32).max).astype(np.int32)


def _index_vectors(indices: Any, axis: int) -> Any:
    """JAX has the components of an index on the last axis."""
    return _narrowed(indices[..., None] if axis == indices.ndim else jnp.moveaxis(indices, axis, -1))


def _gather(_: Result, x: Any, indices: Any, *, dimension_numbers: Any, slice_sizes: Axes, **hints: Any) -> Any:
    axes = dimension_numbers
    numbers = lax.GatherDimensionNumbers(
        *map(tuple, (axes.offset_dims, axes.collapsed_slice_dims, axes.start_index_map))
    )
    return lax.gather(x, _index_vectors(indices, axes.index_vector_dim), numbers, slice_sizes, mode="clip")


def _scatter(
    _: Result, x: Any, indices: Any, updates: Any, *, combiner: str, scatter_dimension_numbers: Any, **hints: Any
) -> Any:
    axes = scatter_dimension_numbers
    numbers = lax.ScatterDimensionNumbers(
        *map(tuple, (axes.update_window_dims, axes.inserted_window_dims, axes.scattered_dims_to_operand_dims))
    )
    scatter = _SCATTERS[{"or": "maximum", "and": "minimum"}.get(combiner, combiner) if x.dtype == bool else combiner]
    return scatter(x, _index_vectors(indices, axes.index_vector_dim), updates, numbers, mode="drop")


RULES: dict[str, Rule] = {
    **{name: _elementwise(function) for name, function in _ELEMENTWISE.items()},
    "constant": lambda _, *, value: value,
    "iota": lambda result, *, iota_dimension: lax.broadcasted_iota(result.dtype, result.shape, iota_dimension),
    "compare": lambda _, x, y, *, comparison_direction, **kind: _COMPARISONS[comparison_direction](x, y),
    "convert": lambda result, x: lax.convert_element_type(jnp.asarray(x), result.dtype),
    "bitcast_convert": lambda result, x: lax.bitcast_convert_type(x, result.dtype),
    "reduce_precision": lambda _, x, **bits: lax.reduce_precision(x, **bits),
    "power": _power,
    "reshape": lambda result, x: lax.reshape(x, result.shape),
    "broadcast_in_dim": _broadcast_in_dim,
    "transpose": lambda _, x, *, permutation: lax.transpose(x, permutation),
    "reverse": lambda _, x, *, dimensions: lax.rev(x, dimensions),
    "concatenate": lambda _, *parts, dimension: lax.concatenate(parts, dimension),
    "pad": _pad,
    "slice": lambda _, x, **window: lax.slice(x, **window),
    "dynamic_slice": lambda result, x, *starts, slice_sizes: lax.dynamic_slice(
        x, list(map(_narrowed, starts)), slice_sizes, allow_negative_indices=False
    ),
    "dynamic_update_slice": lambda _, x, update, *starts: lax.dynamic_update_slice(
        x, update, list(map(_narrowed, starts)), allow_negative_indices=False
    ),
    "gather": _gather,
    "scatter": _scatter,
    "dot_general": _dot_general,
    "convolution": _convolution,
    "fft": lambda _, x, *, fft_type, fft_length: lax.fft(x, lax.FftType[fft_type], tuple(fft_length)),
    "chlo.top_k": lambda _, x, *, k: lax.top_k(x, k),
    "get_tuple_element": lambda _, members, *, index: [members[index]],
}
