"""Copies some ops of a function into a module of their own."""

import hashlib
from collections.abc import Sequence
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func

from converter.runtime import mlir
from converter.runtime.stages.dataflow import Dataflow, Node, Slot
from converter.runtime.stages.steps import Stage


def outline(
    flow: Dataflow, nodes: Sequence[Node], operands: Sequence[Slot], numbers: Sequence[Slot], results: Sequence[Slot]
) -> Stage:
    """The stage of `nodes`, which read nothing but each other, `operands` and `numbers`."""
    arguments = [*operands, *numbers]
    module = ir.Module.create()
    with ir.InsertionPoint(module.body):
        function = func.FuncOp("main", ([flow.types[s] for s in arguments], [flow.types[s] for s in results]))
    block = function.body.blocks.append(*(flow.types[slot] for slot in arguments))
    copies: dict[Slot, ir.Value] = dict(zip(arguments, block.arguments, strict=True))
    with ir.InsertionPoint(block):
        for node in nodes:
            copy = node.operation.clone().operation
            for index, slot in enumerate(node.operands):
                copy.operands[index] = copies[slot]
            for inner in mlir.nested_operations(copy) if node.regions else ():
                for index, value in enumerate(list(inner.operands)):
                    if value in flow.slots:
                        inner.operands[index] = copies[flow.slots[value]]
            copies.update(zip(node.results, copy.results, strict=True))
        func.ReturnOp([copies[slot] for slot in results])
    shapes: list[Any] = [mlir.declared_shape(flow.types[slot]) for slot in operands]
    return Stage(
        mlir.bytecode(module),
        # Of the text, because bytecode names the release that wrote it.
        hashlib.sha256(mlir.text(module, print_generic_op_form=True).encode()).hexdigest(),
        tuple(operands),
        tuple(numbers),
        tuple(results),
        tuple(mlir.dtype_of(flow.types[slot]) for slot in results),
        dynamic=any(node.dynamic for node in nodes),
        static_shapes=tuple(None if None in shape else shape for shape in shapes),
    )
