"""HLIR as a parsed module, which the formats of other toolchains start from, and how they refuse its ops."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from converter.errors import Unsupported, UnsupportedOpError
from converter.graph.data import Data
from converter.graph.ir import Model
from converter.lowering import lower
from converter.runtime import mlir
from converter.runtime.attributes import scope_of
from converter.runtime.mlir import ir
from converter.runtime.stages.dataflow import Dataflow, walk

FIX_THE_SIZE = "Make what the size comes from constant with --freeze, or use --emit hlir."


@contextmanager
def lowered(
    model: Model, lowerings: Mapping[tuple[str, str], Callable[..., Any]]
) -> Iterator[tuple[ir.Module, dict[str, Data]]]:
    """The module, and the weights that it names."""
    builder, weights = lower(model, lowerings)
    with mlir.parsed(builder.text) as module:
        yield module, weights


def refusal(consumer: str, found: Iterable[tuple[str, str, str]], advice: str) -> UnsupportedOpError:
    """`found` has the name, the scope and the reason of each op that is refused."""
    scopes: dict[tuple[str, str], list[str]] = {}
    for name, scope, reason in found:
        scopes.setdefault((name, reason), []).append(scope)
    ops = [Unsupported(name, len(places), places[0], reason) for (name, reason), places in sorted(scopes.items())]
    error = UnsupportedOpError("\n".join([f"{consumer} cannot run these ops:", *(f"  {op}" for op in ops), advice]))
    error.unsupported = ops
    return error


def require_sizes_from_shapes(module: ir.Module, consumer: str) -> None:
    """Refuses a module without calls in which a size depends on the elements of a tensor."""
    flow, found = Dataflow(mlir.main_function(module)), []
    for node in (node for node in walk(flow.body.nodes) if node.sizes):
        makers = map(flow.producers.get, flow.needed_as_numbers([node]) if not node.regions else ())
        if any(maker is None or maker.reads_data for maker in makers):
            found.append((node.name, scope_of(node.operation), "a size depends on data"))
    if found:
        raise refusal(consumer, found, FIX_THE_SIZE)


def require_no_custom_calls(module: ir.Module, consumer: str) -> None:
    """Only a plugin's lowering makes one, for a function that it registers with this process's XLA."""
    calls = (op for op in mlir.nested_operations(module.operation) if op.name == "stablehlo.custom_call")
    found = [(mlir.attribute(op, "call_target_name").value, scope_of(op), "a custom call") for op in calls]
    if found := [each for each in found if each[0] != "shape_assertion"]:
        raise refusal(consumer, found, "Lower them to StableHLO's own ops, or use --emit hlir.")
