"""Runs the convolutions of a static module, and what lies between them, with the channels last.

XLA's CPU convolutions take only that layout. XLA transposes around each one, and cancels few of those transposes.
"""

from collections.abc import Sequence

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.runtime import mlir
from converter.runtime.rewrites.convolutions import axis_orders, has_channels_last, renumber
from converter.runtime.rewrites.transposes import inverse, transposed, transposition

_ELEMENTWISE = {"chlo.erf"} | {
    f"stablehlo.{name}"
    for name in [
        *("add", "subtract", "multiply", "divide", "power", "maximum", "minimum", "clamp", "compare", "select"),
        *("negate", "abs", "sign", "sqrt", "rsqrt", "exponential", "exponential_minus_one", "log", "log_plus_one"),
        *("tanh", "logistic", "sine", "cosine", "floor", "ceil", "round_nearest_even", "convert", "and", "or", "not"),
    ]
}
# The attributes that hold something for each axis.
_BY_AXIS = {
    "stablehlo.concatenate": (),
    "stablehlo.pad": ("edge_padding_low", "edge_padding_high", "interior_padding"),
    "stablehlo.reduce_window": ("window_dimensions", "window_strides", "base_dilations", "window_dilations", "padding"),
    "stablehlo.slice": ("start_indices", "limit_indices", "strides"),
}


def put_channels_last(module: ir.Module) -> None:
    """Each result that changes its layout is transposed back, and a reader that can do without that skips it."""
    restored: set[ir.Value] = set()
    for operation in list(mlir.nested_operations(module.operation)):
        is_convolution = operation.name == "stablehlo.convolution"
        if not is_convolution and (
            len(operation.results) != 1 or not restored or restored.isdisjoint(operation.operands)
        ):
            continue
        with ir.InsertionPoint(operation), operation.location:
            result = _convolution(operation) if is_convolution else _follower(operation, restored)
        if result is not None:
            operation.result.replace_all_uses_with(result)
            if transposition(result) is not None:
                restored.add(result)
    mlir.run_passes(module, "trivial-dce,cse")


def _convolution(operation: ir.Operation) -> ir.Value | None:
    if has_channels_last(operation):
        return None
    read, written = axis_orders(operation)
    plain = list(range(len(read)))
    copy = _copy(operation, [_in_order(operation.operands[0], read), operation.operands[1]], written)
    axes = {"batch_dimension": 0, "spatial_dimensions": plain[1:-1], "feature_dimension": plain[-1]}
    changes = {f"{side}_{name}": axis for side in ("input", "output") for name, axis in axes.items()}
    renumber(copy, **changes)
    return transposed(copy.result, inverse(written))


def _follower(operation: ir.Operation, restored: set[ir.Value]) -> ir.Value | None:
    first = next(value for value in operation.operands if value in restored)
    order = inverse(transposition(first) or ())
    if operation.name == "stablehlo.transpose":
        return transposed(first, transposition(operation.result) or ())
    if operation.name == "stablehlo.reduce":
        return _reduction(operation, order)
    if operation.name not in _ELEMENTWISE and operation.name not in _BY_AXIS:
        return None
    operands = [_in_order(value, order) if value.type.rank else value for value in operation.operands]
    copy = _copy(operation, operands, order)
    for name in (name for name in _BY_AXIS.get(operation.name, ()) if name in copy.attributes):
        items = np.array(mlir.attribute(copy, name), np.int64)[list(order)]
        copy.attributes[name] = (
            mlir.dense(items, np.int64) if items.ndim > 1 else ir.DenseI64ArrayAttr.get(items.tolist())
        )
    if operation.name == "stablehlo.concatenate":
        axis = mlir.attribute(copy, "dimension")
        copy.attributes["dimension"] = ir.IntegerAttr.get(axis.type, order.index(axis.value))
    return transposed(copy.result, inverse(order))


def _reduction(operation: ir.Operation, order: Sequence[int]) -> ir.Value:
    reduced = list(mlir.attribute(operation, "dimensions"))
    kept = [axis for axis in order if axis not in reduced]
    result_order = [sorted(kept).index(axis) for axis in kept]
    copy = _copy(operation, [_in_order(operation.operands[0], order), operation.operands[1]], result_order)
    copy.attributes["dimensions"] = ir.DenseI64ArrayAttr.get(sorted(map(order.index, reduced)))
    return transposed(copy.result, inverse(result_order))


def _in_order(value: ir.Value, order: Sequence[int]) -> ir.Value:
    """Like `transposed`, but a broadcast is made in the new order at once."""
    if (owner := mlir.producer(value, "stablehlo.broadcast_in_dim")) is None:
        return transposed(value, order)
    axes = [order.index(axis) for axis in mlir.attribute(owner, "broadcast_dimensions")]
    return stablehlo.broadcast_in_dim(_permuted(value.type, order), owner.operands[0], axes)


def _copy(operation: ir.Operation, operands: Sequence[ir.Value], order: Sequence[int]) -> ir.Operation:
    return mlir.copy_with(operation, operands, _permuted(operation.result.type, order))


def _permuted(tensor: ir.RankedTensorType, order: Sequence[int]) -> ir.RankedTensorType:
    return ir.RankedTensorType.get([tensor.shape[axis] for axis in order], tensor.element_type)
