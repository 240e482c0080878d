"""Refuses nodes whose attributes or operand types ONNX does not allow."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from onnx import AttributeProto

from converter.errors import InvalidProgramError
from converter.graph.ir import Value
from converter.graph.schemas import Schema, schema_of

_VALUE_FIELDS = {
    "f": AttributeProto.FLOAT,
    "i": AttributeProto.INT,
    "s": AttributeProto.STRING,
    "t": AttributeProto.TENSOR,
    "g": AttributeProto.GRAPH,
    "floats": AttributeProto.FLOATS,
    "ints": AttributeProto.INTS,
    "strings": AttributeProto.STRINGS,
}
_SWITCH_NAMES = """align_corners allowzero antialias ceil_mode center_point_box count_include_pad exclude_outside
    do_rotary exclusive fmod interleaved inverse is_causal keepdims largest layout new_axis noop_with_empty_axes
    onesided periodic reverse rotary_interleaved select_last_index sorted storage_order training_mode unidirectional"""
_SWITCHES = frozenset(_SWITCH_NAMES.split())


def require_switches(attrs: Mapping[str, Any]) -> None:
    """Some runtimes take only 1 for true and others anything but 0, so another number has no one meaning."""
    for name in _SWITCHES & attrs.keys():
        if attrs[name] not in (0, 1):
            raise InvalidProgramError(f"attribute {name!r} must be 0 or 1, not {attrs[name]!r}")
    # Some take a negative cap for none.
    if isinstance(cap := attrs.get("softcap"), float) and cap < 0:
        raise InvalidProgramError(f"attribute 'softcap' must be positive, or 0 for none, not {cap}")


def require_sound_attributes(attributes: Sequence[AttributeProto]) -> None:
    """A value in another field than its type names would be read as zero or empty."""
    names = set()
    for attribute in attributes:
        if attribute.name in names:
            raise InvalidProgramError(f"it has two attributes {attribute.name!r}")
        names.add(attribute.name)
        if not attribute.type and not attribute.ref_attr_name:
            raise InvalidProgramError(f"attribute {attribute.name!r} has no type")
        if any(_VALUE_FIELDS.get(field.name, attribute.type) != attribute.type for field, _ in attribute.ListFields()):
            raise InvalidProgramError(f"attribute {attribute.name!r} holds a value of another type than it declares")


def require_operand_types(op_type: str, source: Schema, inputs: Sequence[Value | None]) -> None:
    """A type passes if the file's opset or the newest allows it. Of a container, only the kind is compared."""
    for port, value in enumerate(inputs[: source.onnx.max_input]):
        if value is None or (value.dtype is None and value.container is None):
            continue
        kind = str(value.container.WhichOneof("value")) if value.container else value.dtype
        formal = min(port, len(source.input_types) - 1)
        if not _allows(op_type, source.onnx.since_version, formal, kind):
            found = str(kind).replace("_", " ") if value.container else value.type_text
            raise InvalidProgramError(f"input {source.onnx.inputs[formal].name!r} cannot be of {found}")


@cache
def _allows(op_type: str, opset: int, port: int, kind: Any) -> bool:
    schemas = (schema_of(op_type, "", opset), schema_of(op_type))
    return any(schema.allows(port, kind) for schema in schemas if schema and port < len(schema.input_types))
