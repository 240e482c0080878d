"""Applies the rules to a stage."""

from collections.abc import Sequence

from jaxlib.mlir import ir

from converter.dims import Dim, Shape, Size
from converter.errors import UnsupportedOpError
from converter.runtime import mlir
from converter.runtime.padding.assumptions import Assumptions, UnsuitedSizesError
from converter.runtime.padding.rules import RULES as PADDING_RULES
from converter.runtime.padding.rules.pointwise import elementwise
from converter.runtime.rewrites.iree_dynamic.rules import RULES
from converter.runtime.rewrites.iree_dynamic.writer import Shaped, Writer, new_op, tensor_type
from converter.runtime.rewrites.iree_functions import spell_out_functions
from converter.runtime.stages.dataflow import takes_sizes
from converter.runtime.unpadded.sizes import Sizes

_AS_THEY_ARE = {
    *(name for name, rule in PADDING_RULES.items() if rule is elementwise),
    *(f"stablehlo.{name}" for name in "transpose reverse reduce sort optimization_barrier".split()),
}
_TAKE_EMPTY = ("concatenate", "get_dimension_size", "pad", "dynamic_pad")


def dynamic_form(module: ir.Module, given: Sequence[Shape], assumptions: Assumptions) -> tuple[bytes, list[Shape]]:
    """For arguments of these shapes: the module as text, since jaxlib lacks its dialects, and its results' shapes.

    It is right for all sizes that meet the assumptions, to which it adds.
    """
    spell_out_functions(module)
    function = mlir.main_function(module)
    block = mlir.body(function)
    operations, end = [view.operation for view in block.operations][:-1], mlir.terminator(block)
    chosen = [op for op in operations if takes_sizes(op) or not all(map(_is_static, (*op.operands, *op.results)))]
    for op in (op for op in chosen if op.name not in _AS_THEY_ARE and op.name not in RULES):
        source = f" at {op.location.name_str!r}" if isinstance(op.location, ir.NameLoc) else ""
        raise UnsupportedOpError(f"it has no dynamic form of {op.name}{source}")
    sizes = Sizes(module, given, assumptions)
    results = list(map(sizes.shape, end.operands))
    # The formulas are read while the ops are still those that they were derived for.
    amounts = [_amounts(op, sizes) for op in chosen]
    shapes = {value: sizes.shape(value) for op in chosen for value in (*op.operands, *op.results)}
    arguments = list(map(Shaped, block.arguments, given))
    allowed, module.context.allow_unregistered_dialects = module.context.allow_unregistered_dialects, True
    try:
        writer = Writer(sizes, arguments)
        for value in block.arguments:
            value.set_type(tensor_type(sizes.shape(value), value.type.element_type))
        for op, own in zip(chosen, amounts, strict=True):
            with ir.InsertionPoint(op), op.location:
                _replace(writer, op, shapes, own)
        mlir.update_signature(function)
        return mlir.text(module, enable_debug_info=True, print_generic_op_form=True).encode(), results
    finally:
        module.context.allow_unregistered_dialects = allowed


def _amounts(op: ir.Operation, sizes: Sizes) -> list[list[Size]]:
    """The sizes that an op takes, apart from the shape of its result."""
    first = {"stablehlo.real_dynamic_slice": 1, "stablehlo.dynamic_pad": 2, "stablehlo.dynamic_gather": 2}.get(op.name)
    return [sizes.elements(value) for value in list(op.operands)[first:]] if first else []


def _replace(w: Writer, op: ir.Operation, shapes: dict[ir.Value, Shape], amounts: list[list[Size]]) -> None:
    operands, shape = [Shaped(value, shapes[value]) for value in op.operands], shapes[op.results[0]]
    if 0 in shape and len(op.results) == 1:
        nothing = [w.index(size) for size in shape if isinstance(size, Dim)]
        made = Shaped(new_op("tensor.empty", nothing, tensor_type(shape, op.result.type.element_type)), shape)
    elif any(0 in x.shape for x in operands) and op.name.removeprefix("stablehlo.") not in _TAKE_EMPTY:
        raise UnsuitedSizesError
    elif op.name in RULES:
        made = w.reshaped(RULES[op.name](w, op, shape, amounts, *operands), shape)
    else:
        for result in op.results:
            result.set_type(tensor_type(shapes[result], result.type.element_type))
        return
    shapes[made.value] = shape
    op.result.replace_all_uses_with(made.value)
    op.erase()


def _is_static(value: ir.Value) -> bool:
    return not isinstance(value.type, ir.RankedTensorType) or value.type.has_static_shape
