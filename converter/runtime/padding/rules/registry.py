"""The table of rules."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from jaxlib.mlir import ir

from converter.dims import Size
from converter.runtime.padding.padder import Padded, Padder

Rule = TypeVar("Rule", bound=Callable[..., Padded | Sequence[Padded]])

RULES: dict[str, Callable[..., Any]] = {}


def pads(names: str, dialect: str = "stablehlo") -> Callable[[Rule], Rule]:
    """Registers `rule(padder, op, *operands)`, which builds the op's results anew. The names are split at spaces."""

    def register(rule: Rule) -> Rule:
        RULES.update({f"{dialect}.{name}": rule for name in names.split()})
        return rule

    return register


def again(
    p: Padder,
    op: ir.Operation,
    operands: Sequence[ir.Value],
    shape: Sequence[Size],
    bounds: Sequence[int] | None = None,
) -> list[Padded]:
    """A copy of the op on other operands. Its results have this true shape, and by default the bounds of that."""
    copy = op.clone().operation
    for position, operand in enumerate(operands):
        copy.operands[position] = operand
    for result in copy.results:
        result.set_type(ir.RankedTensorType.get(list(bounds or p.bounds(shape)), result.type.element_type))
    return [Padded(result, tuple(shape)) for result in copy.results]
