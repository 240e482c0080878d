"""Turns a dynamic stage into a static one on padded tensors."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.dims import Shape, Size
from converter.errors import UnsupportedOpError
from converter.runtime import mlir
from converter.runtime.padding.assumptions import Assumptions, UnsuitedSizesError
from converter.runtime.padding.padder import Padded, Padder, integers, resized
from converter.runtime.padding.ports import Cache
from converter.runtime.padding.rules import RULES
from converter.runtime.stages.dataflow import takes_sizes


class ObstacleError(UnsupportedOpError):
    """An op cannot be padded."""


class Rewritten(NamedTuple):
    module: bytes
    """It takes the operands, and then a vector of the sizes `passed`."""
    passed: list[Size]
    results: list[Shape]
    stacks: list[list[int]]
    """The caches of one shape, by their index. The first one's result is what is new of all, along a further axis.

    The other results of such caches are left out of the module.
    """


def rewrite(
    module: ir.Module,
    shapes: Sequence[Shape],
    numbers: Sequence[Sequence[Size]],
    caches: Sequence[Cache],
    assumptions: Assumptions,
) -> Rewritten:
    """For operands of these true shapes, and numbers with these elements. Caches return only what is new."""
    function = mlir.main_function(module)
    block, p = mlir.body(function), Padder(function, assumptions)
    operations, end = [view.operation for view in block.operations][:-1], mlir.terminator(block)
    _take(p, list(block.arguments)[: len(shapes)], shapes)
    for elements in numbers:
        argument = block.arguments[len(shapes)]
        with ir.InsertionPoint(operations[0] if operations else end):
            vector = stablehlo.concatenate([mlir.reshaped(p.scalar(size), [1]) for size in (*elements, 0)], 0)
            value = mlir.reshaped(resized(vector, [len(elements)]), argument.type.shape)
            argument.replace_all_uses_with(stablehlo.convert(argument.type, value))
        block.erase_argument(len(shapes))
    _rewrite_all(p, operations)
    for cache in caches:
        if (join := p.joins.get(end.operands[cache.result])) is None:
            raise UnsuitedSizesError
        end.operands[cache.result], p.shapes[join.new.value] = join.new.value, join.new.shape

    results = [p.tensor(value).shape for value in end.operands]
    alike: dict[object, list[int]] = {}
    for index, (operand, result, axis) in enumerate(caches):
        alike.setdefault((end.operands[result].type, results[result], shapes[operand], axis), []).append(index)
    returned: dict[int, ir.Value] = dict(enumerate(end.operands))
    with ir.InsertionPoint(end):
        for first, *others in ([caches[index].result for index in stack] for stack in alike.values()):
            parts = [returned[first], *map(returned.pop, others)]
            returned[first] = stablehlo.concatenate([mlir.reshaped(x, [1, *x.type.shape]) for x in parts], 0)
        ir.Operation.create(end.name, operands=list(returned.values()))
    end.erase()
    p.vector.set_type(integers([max(1, len(p.passed))]))
    mlir.update_signature(function)
    mlir.run_passes(module, "trivial-dce,cse")
    return Rewritten(mlir.bytecode(module), list(p.passed) or [0], results, list(alike.values()))


def _take(p: Padder, values: Sequence[ir.Value], shapes: Sequence[Shape]) -> None:
    """Gives arguments, or the results of control flow, their padded types."""
    for value, shape in zip(values, shapes, strict=True):
        if _is_dynamic(value):
            value.set_type(p.type_like(value, shape))
            p.shapes[value] = tuple(shape)


def _rewrite_all(p: Padder, operations: Sequence[ir.Operation]) -> None:
    for op in operations:
        if op.name in ("stablehlo.while", "stablehlo.if", "stablehlo.case"):
            _control_flow(p, op)
        elif any(x in p.shapes for x in op.operands) or any(map(_is_dynamic, op.results)) or takes_sizes(op):
            with ir.InsertionPoint(op), op.location:
                _replace(p, op)
        elif op.name == "stablehlo.get_dimension_size":
            axis = mlir.attribute(op, "dimension").value
            p.arithmetic.known[op.result] = [op.operands[0].type.shape[axis]]


def _replace(p: Padder, op: ir.Operation) -> None:
    try:
        if op.name not in RULES:
            raise UnsupportedOpError("it has no padded form")
        made = RULES[op.name](p, op, *map(p.tensor, op.operands))
        for result, x in zip(op.results, [made] if isinstance(made, Padded) else made, strict=True):
            x = _apart_from(op.operands, p, _as_declared(p, x, result))
            if _is_dynamic(result):
                p.shapes[x.value] = x.shape
            result.replace_all_uses_with(x.value)
    except UnsupportedOpError as error:
        source = f" at {op.location.name_str!r}" if isinstance(op.location, ir.NameLoc) else ""
        raise ObstacleError(f"{op.name}{source} cannot be padded, since {error}") from None
    op.erase()


def _apart_from(operands: Iterable[ir.Value], p: Padder, x: Padded) -> Padded:
    """A slice within the same bounds is its operand again, whose other readers must keep their true shape."""
    if x.value in list(operands):
        before, after = (list(map(p.assume.simplest, shape)) for shape in (p.tensor(x.value).shape, x.shape))
        if before != after:
            return Padded(stablehlo.reshape(x.value.type, x.value), x.shape)
    return x


def _as_declared(p: Padder, x: Padded, like: ir.Value) -> Padded:
    """Sizes that the module gives as static stay so."""
    declared = mlir.declared_shape(like.type)
    return p.conform(x, [own if size is None else size for own, size in zip(x.shape, declared, strict=True)])


def _control_flow(p: Padder, op: ir.Operation) -> None:
    """All iterations, or all branches, must give the same shapes."""
    is_loop = op.name == "stablehlo.while"
    shapes = [p.tensor(value).shape if _is_tensor(value) else () for value in op.operands] if is_loop else None
    for position, block in enumerate(region.blocks[0] for region in op.regions):
        _take(p, list(block.arguments), shapes if is_loop and shapes else [])
        _rewrite_all(p, [view.operation for view in block.operations][:-1])
        if is_loop and position == 0:
            continue
        end = mlir.terminator(block)
        shapes = shapes or [p.tensor(value).shape if _is_tensor(value) else () for value in end.operands]
        with ir.InsertionPoint(end), op.location:
            for port, (value, shape) in enumerate(zip(list(end.operands), shapes, strict=True)):
                end.operands[port] = p.conform(p.tensor(value), shape).value if shape else value
    _take(p, list(op.results), shapes or [])


def _is_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType)


def _is_dynamic(value: ir.Value) -> bool:
    return isinstance(kind := value.type, ir.RankedTensorType) and not kind.has_static_shape
