"""Lowers a whole model, after refusing at once whatever HLIR cannot hold."""

from collections.abc import Iterator
from typing import NamedTuple

from converter import dims, hlir
from converter.errors import InvalidParameterError, Unsupported, UnsupportedDataTypeError, UnsupportedOpError
from converter.graph.advice import flag
from converter.graph.data import Data
from converter.graph.ir import Graph, Model, Node, Value
from converter.hlir import Builder, Op, Type
from converter.lowering.emitter import Emitter
from converter.lowering.registry import CustomLowerings, Lowering, built_in
from converter.lowering.weights import Weights

_WAYS_OUT = "Use --emit onnx, or cut the model with --in-nodes or --out-nodes"
_MOST_CUTS = 16


class Lowered(NamedTuple):
    builder: Builder
    weights: dict[str, Data]
    """By the keys that the module's arguments name. Nothing has read them yet."""


def can_lower(node: Node, custom: CustomLowerings | None = None) -> bool:
    """Whether its op has a lowering. That may still refuse the node's attributes or operands."""
    if node.is_fused or node.is_sizes or (node.domain, node.op_type) in (custom or {}):
        return True
    return not node.domain and node.op_type in built_in()


def lower(model: Model, custom: CustomLowerings | None = None) -> Lowered:
    _require_support(model, custom)
    lowerings = {("", op_type): lowering for op_type, lowering in built_in().items()}
    lowerings |= {key: Lowering(function) for key, function in (custom or {}).items()}
    weights = Weights()
    with Builder(model.name or "model", model.attributes) as builder:
        inputs = [builder.input(value.name, _input_type(value)) for value in model.graph.inputs]
        results = Emitter(lowerings, weights).inline(model.graph, inputs)
        for name, result in dict(zip(model.output_names, results, strict=True)).items():
            builder.output(name, result, dimensions=_dimension_names(model, name, result))
    return Lowered(builder, {key: weights.data[key] for key in builder.weight_keys})


def _dimension_names(model: Model, name: str, result: Op) -> list[str]:
    """Those that the source declares for an output, or else those of the inputs that have the same sizes."""
    given = {str(dims.labelled(size)) for value in model.graph.inputs for size in value.shape or ()}
    own = [text if (text := str(dims.labelled(size))) in given else "?" for size in result.shape]
    for info in model.header.graph.output if model.header else ():
        if info.name == name and len(declared := info.type.tensor_type.shape.dim) == len(own):
            return [dim.dim_param or text for dim, text in zip(declared, own, strict=True)]
    return own


def _input_type(value: Value) -> Type:
    if value.dtype is None:
        raise UnsupportedDataTypeError(f"input {value.name!r} declares no element type. {_WAYS_OUT}.")
    if value.shape is None:
        raise InvalidParameterError(
            f"input {value.name!r} declares no rank. Give an example with --inputs FILE.npz, or -1 for each of its "
            f"axes, as in {flag('--input-shape', f'{value.name}:-1,-1')}."
        )
    return Type.tensor(value.shape, value.dtype)


def _nodes(graph: Graph, seen: set[Graph]) -> Iterator[Node]:
    for node in graph.walk():
        yield node
        if node.body is not None and node.body not in seen:
            seen.add(node.body)
            yield from _nodes(node.body, seen)


def _require_support(model: Model, custom: CustomLowerings | None) -> None:
    missing: dict[str, list[Node]] = {}
    values = dict.fromkeys([*model.graph.inputs, *model.graph.outputs])
    for node in _nodes(model.graph, set()):
        values.update(dict.fromkeys(node.operands))
        if not can_lower(node, custom):
            missing.setdefault(f"{node.domain}.{node.op_type}".lstrip("."), []).append(node)
    names = dict(zip(model.graph.outputs, model.output_names, strict=True))
    faults = [f"{names.get(value, value.name)!r} is {fault}" for value in values if (fault := _type_fault(value))]
    held = f"HLIR cannot hold every value of this model: {faults[0]}" if faults else ""
    if missing:
        ops = [
            Unsupported(name, len(nodes), nodes[0].name, nodes[0].obstacle) for name, nodes in sorted(missing.items())
        ]
        is_custom = any(nodes[0].domain for nodes in missing.values())
        advice = f"{_WAYS_OUT}{', or load a lowering with --plugin' if is_custom else ''}.{_cuts(model, custom)}"
        lines = ["these ops are not supported:", *(f"  {each}" for each in ops), held, advice]
        error = UnsupportedOpError("\n".join(filter(None, lines)))
        error.unsupported = ops
        raise error
    if faults:
        raise UnsupportedDataTypeError(f"{held}. {_WAYS_OUT}.{_cuts(model, custom)}")


def _cuts(model: Model, custom: CustomLowerings | None) -> str:
    """Lines with the flags that keep what lies before the unsupported nodes, and what lies after them."""

    def is_unsupported(node: Node) -> bool:
        inner = list(_nodes(Graph([], [node], []), set()))
        return any(not can_lower(n, custom) or any(map(_type_fault, (*n.operands, *n.outputs))) for n in inner)

    graph, lines = model.graph, []
    unsupported = set(filter(is_unsupported, graph.nodes))
    late, early = set(unsupported), set(unsupported)
    for node in graph.nodes:
        if any(value.producer in late for value in node.operands):
            late.add(node)
    for node in reversed(graph.nodes):
        if node in early:
            early.update(value.producer for value in node.operands if value.producer)
    read_late = [*graph.outputs, *(v for node in graph.nodes if node in late for v in node.operands)]
    read_after = [v for node in graph.nodes if node not in early for v in node.operands]
    names = {value: name for name, value in model.source_names.items()}
    for name, side, cut in (
        ("--out-nodes", "before", [v for v in read_late if v.producer and v.producer not in late and v.sizes is None]),
        ("--in-nodes", "after", [v for v in read_after if v.producer in early and v.producer in late]),
    ):
        tensors = dict.fromkeys(names.get(value, "") for value in cut)
        if 0 < len(tensors) <= _MOST_CUTS and all(tensors):
            lines.append(f"\nTo keep what lies {side} them: {flag(name, ';'.join(tensors))}")
    return "".join(lines)


def _type_fault(value: Value) -> str | None:
    if value.container is not None:
        return f"of {str(value.container.WhichOneof('value')).replace('_', ' ')}"
    try:
        return "a tensor of strings" if value.dtype is not None and hlir.kind_of(value.dtype) == "string" else None
    except UnsupportedDataTypeError:
        return f"a tensor of {value.dtype}"
