"""Gives products in half precision float32 factors, for processors that have no faster way.

The weights are then converted once, at load, and the product kernel can take them.
"""

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.runtime import mlir


def widen_products(module: ir.Module) -> None:
    """Before inlining. Attention rounds its weights only for the sake of the product, so here it need not."""
    composites = (each for each in mlir.nested_operations(module.operation) if each.name == "stablehlo.composite")
    attentions = {
        mlir.attribute(each, "decomposition").value
        for each in composites
        if mlir.attribute(each, "name").value == "hlir.attention"
    }
    for function in (view.operation for view in module.body.operations):
        _widen(
            function,
            skips_rounding=function.name == "func.func" and mlir.attribute(function, "sym_name").value in attentions,
        )


def _widen(function: ir.Operation, *, skips_rounding: bool) -> None:
    def factor(x: ir.Value) -> ir.Value:
        rounding = mlir.producer(x, "stablehlo.convert") if skips_rounding else None
        return (
            rounding.operands[0]
            if rounding and rounding.operands[0].type == _wide(x.type)
            else stablehlo.convert(_wide(x.type), x)
        )

    for product in mlir.nested_operations(function):
        if product.name not in ("stablehlo.dot_general", "stablehlo.convolution") or "algorithm" in product.attributes:
            continue
        if all(isinstance(x.type.element_type, ir.F16Type | ir.BF16Type) for x in product.operands):
            result = product.result.type
            with ir.InsertionPoint(product), product.location:
                factors = list(map(factor, product.operands))
                sums = mlir.copy_with(product, factors, _wide(result)).result
                product.result.replace_all_uses_with(sums if sums.type == result else stablehlo.convert(result, sums))
            product.erase()


def _wide(tensor: ir.RankedTensorType) -> ir.Type:
    is_double = isinstance(tensor.element_type, ir.F64Type)
    return tensor if is_double else ir.RankedTensorType.get(tensor.shape, ir.F32Type.get())
