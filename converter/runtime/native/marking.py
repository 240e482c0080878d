"""Keeps track of composites while they are inlined, cut into stages and given static shapes.

Whether a kernel takes a use depends on its shapes, so the decomposition has to stay until they are known. The marker is
an optimization_barrier on the composite's results and operands: shape refinement sees through it, and leaves it alone.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.runtime import mlir
from converter.runtime.rewrites.inlining import inline_into

_MARK = "scopefuse.composite"
_PLACES, _JOINS = "scopefuse.true_sizes", "scopefuse.joins"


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
    places: list[list[int]]
    """As `note_padding` takes them. Empty in a stage without padding."""
    joins: dict[int, int]
    """The axis of each operand that is a concatenation of two tensors."""
    parts: dict[int, tuple[int, int]]
    """The positions of those two among the marker's operands."""

    def depends_on_true_sizes(self) -> bool:
        """If not, the op means the same on its padded operands."""
        seen, pending, sizes = {*self.operands}, list(self.decomposed), true_sizes_vector(self.marker)
        while pending and sizes not in seen:
            if (value := pending.pop()) not in seen:
                seen.add(value)
                if not isinstance(owner := value.owner, ir.Block):
                    pending += [x for op in (owner, *mlir.nested_operations(owner.operation)) for x in op.operands]
        return sizes in seen

    def resolve(self, results: Collection[ir.Value]) -> None:
        """Removes the marker. Its readers get `results`."""
        for marked, value in zip(
            self.marker.results, [*results, *list(self.marker.operands)[len(results) :]], strict=True
        ):
            marked.replace_all_uses_with(value)
        self.marker.erase()


def is_marker(operation: ir.Operation) -> bool:
    return _MARK in operation.attributes


def result_count(marker: ir.Operation) -> int:
    """The composite's results are the marker's first operands."""
    return mlir.attribute(marker, _MARK)["results"].value


def note_padding(
    operation: ir.Operation, places: Sequence[Sequence[int]], joins: Mapping[int, int] | None = None
) -> None:
    """Tells a kernel what it may skip.

    `places` has, for each result and axis, where the true size is in the stage's vector of them, or -1. `joins` has the
    axis of each of a marker's operands that is a concatenation, whose two parts follow the other operands.
    """
    operation.attributes[_PLACES] = ir.ArrayAttr.get([ir.DenseI64ArrayAttr.get(list(each)) for each in places])
    if joins:
        operation.attributes[_JOINS] = mlir.dense(list(joins.items()), np.int64)


def places_of(operation: ir.Operation) -> list[list[int]]:
    return [list(each) for each in mlir.attribute(operation, _PLACES)] if _PLACES in operation.attributes else []


def is_padded(places: Sequence[Sequence[int]]) -> bool:
    return any(place >= 0 for own in places for place in own)


def true_sizes_vector(operation: ir.Operation) -> ir.Value:
    """The last argument of the padded stage that holds the op."""
    while operation.name != "func.func" and operation.parent is not None:
        operation = operation.parent
    arguments = mlir.body(operation).arguments
    return arguments[len(arguments) - 1]


def true_sizes(operation: ir.Operation, places: Sequence[int]) -> ir.Value:
    """A vector of those at these places, at the current insertion point."""
    vector = true_sizes_vector(operation)
    return stablehlo.concatenate([stablehlo.slice(vector, [place], [place + 1], [1]) for place in places], 0)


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
    return map(_read, [barrier for barrier in barriers if is_marker(barrier)])


def _read(marker: ir.Operation) -> Use:
    note = mlir.attribute(marker, _MARK)
    attributes, values, count = _plain(note["attributes"]), list(marker.operands), result_count(marker)
    names = attributes.pop("operands", None)
    joins = {at - count: axis for at, axis in mlir.setting(marker, _JOINS, [])}
    end = len(values) - 2 * len(joins)
    parts = {at: (end + 2 * n, end + 2 * n + 1) for n, at in enumerate(joins)}
    described = note["name"].value, attributes, names, note["decomposition"].value
    return Use(marker, *described, values[count:end], values[:count], places_of(marker), joins, parts)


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
