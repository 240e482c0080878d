"""Keeps track of composites while they are inlined, cut into stages and given static shapes.

Whether a kernel takes a use depends on its shapes, so the decomposition has to stay until they are known. The marker is
an optimization_barrier on the composite's results and operands: shape refinement sees through it, and leaves it alone.
"""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.runtime import mlir
from converter.runtime.rewrites.inlining import inline_into

_MARK = "scopefuse.composite"


class Use(NamedTuple):
    """One composite in a static module."""

    marker: ir.Operation
    name: str
    attributes: dict[str, Any]
    operand_names: tuple[str, ...] | None
    decomposition: str
    """A module of its own, which may have dynamic shapes."""
    operands: list[ir.Value]
    decomposed: list[ir.Value]
    """The results as the inlined decomposition computes them."""

    def resolve(self, results: Collection[ir.Value]) -> None:
        """Removes the marker. Its readers get `results`."""
        for marked, value in zip(self.marker.results, [*results, *self.operands], strict=True):
            marked.replace_all_uses_with(value)
        self.marker.erase()


def name_of(operation: ir.Operation) -> str:
    return mlir.attribute(operation, "name").value if operation.name == "stablehlo.composite" else operation.name


def mark(module: ir.Module, names: Collection[str]) -> None:
    """Marks the composites that have one of these names."""
    operations = mlir.nested_operations(module.operation) if names else ()
    composites = [each for each in operations if each.name == "stablehlo.composite" and name_of(each) in names]
    callees = [mlir.attribute(composite, "decomposition").value for composite in composites]
    decompositions = {callee: _alone(module, callee) for callee in dict.fromkeys(callees)}
    for composite, callee in zip(composites, callees, strict=True):
        given = composite.attributes
        note = {
            "name": given["name"],
            "attributes": given["composite_attributes"] if "composite_attributes" in given else ir.DictAttr.get({}),
            "decomposition": ir.StringAttr.get(decompositions[callee]),
            "results": ir.IntegerAttr.get(ir.IntegerType.get_signless(64), len(composite.results)),
        }
        with ir.InsertionPoint(composite), composite.location:
            copy = composite.clone()
            marker = stablehlo.OptimizationBarrierOp([*copy.results, *composite.operands]).operation
        marker.attributes[_MARK] = ir.DictAttr.get(note)
        for result, marked in zip(composite.results, marker.results, strict=False):
            result.replace_all_uses_with(marked)
        composite.erase()


def uses(module: ir.Module) -> Iterator[Use]:
    """Each is read when its turn comes, since resolving one changes the operands of the next."""
    barriers = (each for each in mlir.nested_operations(module.operation) if each.name.endswith("optimization_barrier"))
    return map(_read, [barrier for barrier in barriers if _MARK in barrier.attributes])


def _read(marker: ir.Operation) -> Use:
    note = mlir.attribute(marker, _MARK)
    attributes, values, count = _plain(note["attributes"]), list(marker.operands), note["results"].value
    names = attributes.pop("operands", None)
    return Use(
        marker, note["name"].value, attributes, names, note["decomposition"].value, values[count:], values[:count]
    )


def _alone(module: ir.Module, name: str) -> str:
    """The text of a module whose @main is the function `name`, with its callees inlined."""
    symbols, alone = ir.SymbolTable(module.operation), ir.Module.create()
    copy = symbols[name].operation.clone(ip=ir.InsertionPoint(alone.body)).operation
    ir.SymbolTable.set_symbol_name(copy, "main")
    copy.attributes["sym_visibility"] = ir.StringAttr.get("public")
    inline_into(copy, symbols, (name,))
    return mlir.text(alone)


def _plain(attribute: Any) -> Any:
    """An attribute as the definition of a fused op takes it."""
    if isinstance(attribute, int | float):
        return attribute
    if not hasattr(attribute, "__len__"):
        return getattr(attribute, "value", str(attribute))
    items = list(attribute)
    if isinstance(attribute, ir.DictAttr):
        return {entry.name: _plain(entry.attr) for entry in items}
    return tuple(map(_plain, items))
