"""The arguments of `@main`, as a consumer that compiles the module whole must have them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.runtime import mlir
from converter.runtime.signature import Signature

_TRIAL_SIZES = (16, 64, 224, 2, 1)


def is_native(dtype: np.dtype) -> bool:
    return dtype.isbuiltin == 1 or dtype.name == "bfloat16"


def stored_type(dtype: np.dtype) -> np.dtype:
    return dtype if is_native(dtype) else np.dtype(np.uint8)


def read_narrow_weights(main: ir.Operation, signature: Signature) -> None:
    """Weights of the 8-bit floats and of narrower types arrive as bytes, one for each element."""
    block, byte = mlir.body(main), ir.IntegerType.get_unsigned(8)
    for argument in (block.arguments[at] for at, info in signature.weights.items() if not is_native(info.dtype)):
        wanted, readers = argument.type, [(use.owner, use.operand_number) for use in argument.uses]
        argument.set_type(ir.RankedTensorType.get(wanted.shape, byte))
        with ir.InsertionPoint.at_block_begin(block):
            bits = ir.RankedTensorType.get(wanted.shape, ir.IntegerType.get_unsigned(wanted.element_type.width))
            value = stablehlo.bitcast_convert(wanted, stablehlo.convert(bits, argument))
        for reader, position in readers:
            reader.operands[position] = value
    results = mlir.attribute(main, "function_type").value.results
    main.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(block.arguments.types, results))


def trial_shapes(signature: Signature) -> Iterator[list[tuple[int, ...]]]:
    """Shapes of the inputs that a model is likely to take. In the first, axes with different names differ."""
    names = list(dict.fromkeys(name for info in signature.inputs for name in info.dims if name))
    for spread, size in ((spread, size) for spread in (1, 0) for size in _TRIAL_SIZES):
        sizes: dict[Any, int] = {name: size + spread * index * min(size, 32) for index, name in enumerate(names)}
        for name in (name for name in names if "+" in name or "total" in name):
            # Exporters call the mask of a decoder so. It covers the past and the new tokens.
            sizes[name] = sum(sizes[n] for n in names if n != name and "seq" in n and "+" not in n) or sizes[name]
        yield [
            tuple(_within(sizes.get(name, size), *bounds) for name, bounds in zip(info.dims, info.bounds, strict=True))
            for info in signature.inputs
        ]


def with_weights(signature: Signature, shapes: Sequence[Any]) -> list[Any]:
    """The shapes of all arguments, from those of the inputs."""
    whole = list(shapes)
    for position, info in signature.weights.items():
        whole.insert(position, info.shape)
    return whole


def _within(size: int, least: int, most: int | None) -> int:
    return max(size if most is None else min(size, most), least)
