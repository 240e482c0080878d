"""Ops in which no element meets another along a padded axis."""

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.errors import UnsupportedOpError
from converter.runtime import mlir
from converter.runtime.native import marking
from converter.runtime.padding.padder import Padded, Padder, number
from converter.runtime.padding.rules.registry import again, pads


@pads("acos acosh asin asinh atan atanh cosh digamma erf erfc erf_inv is_inf lgamma sinh square tan", "chlo")
@pads("""abs add and atan2 cbrt ceil clamp compare complex convert cosine count_leading_zeros divide exponential
    exponential_minus_one floor imag is_finite log log_plus_one logistic maximum minimum multiply negate not or popcnt
    power real reduce_precision remainder round_nearest_afz round_nearest_even rsqrt select shift_left
    shift_right_arithmetic shift_right_logical sign sine sqrt subtract tan tanh xor""")
def elementwise(p: Padder, op: ir.Operation, *operands: Padded) -> list[Padded]:
    tensors = p.alike([x for x in operands if x.shape])
    each = iter(tensors)
    values, shape = [(next(each) if x.shape else x).value for x in operands], tensors[0].shape
    if op.name in ("stablehlo.divide", "stablehlo.remainder") and mlir.dtype_of(values[1].type).kind in "iu":
        # Some compilers let the processor trap on a division by zero.
        values[1] = p.masked(tensors[1], range(len(shape)), number(1, values[1]))
    return again(p, op, values, shape)


@pads("bitcast_convert fft")
def along_last_axes(p: Padder, op: ir.Operation, x: Padded) -> list[Padded]:
    declared = mlir.declared_shape(op.result.type)
    lengths = list(mlir.attribute(op, "fft_length")) if "fft_length" in op.attributes else []
    kept = min(len(x.shape), len(declared)) - len(lengths)
    if None in declared[kept:]:
        raise UnsupportedOpError("it works along an axis of dynamic size")
    x = p.conform(x, [*x.shape[:kept], *map(p.assume.pinned, x.shape[kept:])])
    return again(p, op, [x.value], [*x.shape[:kept], *op.result.type.shape[kept:]])


@pads("get_dimension_size")
def true_size(p: Padder, op: ir.Operation, x: Padded) -> Padded:
    return Padded(stablehlo.convert(op.result.type, p.scalar(x.shape[mlir.attribute(op, "dimension").value])), ())


@pads("dynamic_iota")
def iota(p: Padder, op: ir.Operation, sizes: Padded) -> Padded:
    shape = tuple(p.arithmetic.sizes(sizes.value))
    return Padded(stablehlo.iota(p.type_like(op.result, shape), mlir.attribute(op, "iota_dimension")), shape)


@pads("rng")
def random(p: Padder, op: ir.Operation, first: Padded, second: Padded, sizes: Padded) -> list[Padded]:
    shape = p.arithmetic.sizes(sizes.value)
    bounds = mlir.constant(p.bounds(shape), sizes.value.type)
    return again(p, op, [first.value, second.value, bounds], shape)


@pads("optimization_barrier")
def barrier(p: Padder, op: ir.Operation, *operands: Padded) -> list[Padded]:
    """One that marks a composite also tells its kernel the true sizes, and the two parts of a cache."""
    first = marking.result_count(op) if marking.is_marker(op) else len(operands)
    joins = {port: p.joins[x.value] for port, x in enumerate(operands) if port >= first and x.value in p.joins}
    parts = [part for join in joins.values() for part in (join.past, join.new)]
    tensors = [p.conform(x, list(map(p.assume.simplest, x.shape))) for x in (*operands, *parts)]
    copy = stablehlo.OptimizationBarrierOp([x.value for x in tensors]).operation
    for name in op.attributes:
        copy.attributes[name] = op.attributes[name]
    if marking.is_marker(op):
        marking.note_padding(copy, [p.places(x) for x in tensors], {port: join.axis for port, join in joins.items()})
    return [Padded(result, x.shape) for result, x in zip(copy.results, tensors[: len(operands)], strict=False)]
