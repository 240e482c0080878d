"""Functions that a model does not spell out itself, or that stand for a fused op."""

import json
from collections.abc import Sequence
from typing import Any

from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto

from converter.errors import InvalidProgramError
from converter.graph.inference import type_proto
from converter.graph.ir import FUSED_ATTRIBUTES_KEY, FUSED_DOMAIN, Value
from converter.graph.schemas import NEWEST_OPSET, Schema


def function_body(
    schema: Schema,
    attributes: Sequence[AttributeProto],
    inputs: Sequence[Value | None],
    outputs: int,
    opset: int = NEWEST_OPSET,
) -> FunctionProto | None:
    """The newest definition for this use of the op up to `opset`, or None if ONNX has none."""
    op, body = schema.onnx, b""
    if op.has_context_dependent_function:
        call = NodeProto(
            op_type=op.name,
            domain=op.domain,
            input=[f"in{port}" if value else "" for port, value in enumerate(inputs)],
            output=[f"out{port}" for port in range(outputs)],
            attribute=attributes,
        )
        types = [(type_proto(value, {}) if value else TypeProto()).SerializeToString() for value in inputs]
        version = max(v for v in op.context_dependent_function_opset_versions if v <= opset)
        body = op.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), types)
    elif op.has_function:
        body = op.get_function_with_opset_version(max(v for v in op.function_opset_versions if v <= opset))
    function = FunctionProto.FromString(body)
    return function if function.node else None


def fused_attributes(function: FunctionProto) -> dict[str, Any] | None:
    """The attributes of the fused op that a function was exported for, or None for any other function."""
    text = next((entry.value for entry in function.metadata_props if entry.key == FUSED_ATTRIBUTES_KEY), None)
    if text is None or function.domain != FUSED_DOMAIN:
        return None
    try:
        return {name: tuple(value) if isinstance(value, list) else value for name, value in json.loads(text).items()}
    except (ValueError, AttributeError):
        raise InvalidProgramError(f"the metadata {FUSED_ATTRIBUTES_KEY!r} of its function is damaged") from None
