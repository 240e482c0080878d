"""What ONNX's schemas say about an op, in the form that the graph uses."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto, defs, helper, numpy_helper

from converter.errors import InvalidProgramError, suggestion

NEWEST_OPSET = defs.onnx_opset_version()
STANDARD_DOMAINS = ("", "ai.onnx")

_PYTHON_TYPES: dict[int, Any] = {
    AttributeProto.INT: int | np.integer,
    AttributeProto.FLOAT: float | int | np.number,
    AttributeProto.STRING: str | bytes,
    AttributeProto.TENSOR: np.ndarray,
}
_ITEM_KINDS: dict[int, int] = {
    AttributeProto.INTS: AttributeProto.INT,
    AttributeProto.FLOATS: AttributeProto.FLOAT,
    AttributeProto.STRINGS: AttributeProto.STRING,
}


@dataclass(frozen=True)
class Schema:
    onnx: Any
    """The `onnx.defs.OpSchema`, whose published type lacks the methods for function bodies."""
    defaults: Mapping[str, Any]
    attribute_types: Mapping[str, int]
    input_types: tuple[str, ...]
    """The type parameter of each input. The last one also covers any further, variadic inputs."""
    output_types: tuple[str, ...]
    homogeneous: bool
    """Whether inputs that share a type parameter have one type."""
    integer_types: frozenset[str]
    """The type parameters that admit only integers: those of indices, axes and shapes."""
    required_inputs: tuple[int, ...]
    required_attrs: tuple[str, ...]

    def input_type(self, port: int) -> str:
        return self.input_types[min(port, len(self.input_types) - 1)]

    def output_type(self, port: int) -> str:
        return self.output_types[min(port, len(self.output_types) - 1)]

    def require_complete(self, inputs: Sequence[object], attrs: Container[str], outputs: int) -> None:
        """Raises InvalidProgramError unless a node has the op's required parts, and no more ports than the op has."""
        op, last = self.onnx, len(self.input_types) - 1
        for port in range(max(len(inputs), op.min_input)):
            if min(port, last) in self.required_inputs and (port >= len(inputs) or inputs[port] is None):
                raise InvalidProgramError(f"input {op.inputs[min(port, last)].name!r} is missing")
        if len(inputs) > op.max_input or not 1 <= outputs <= op.max_output:
            raise InvalidProgramError(f"it cannot have {len(inputs)} inputs and {outputs} outputs")
        for name in self.required_attrs:
            if name not in attrs:
                raise InvalidProgramError(f"attribute {name!r} is missing")

    def require_attributes(self, attrs: Mapping[str, Any]) -> None:
        """Raises InvalidProgramError for an attribute that the op lacks, or that holds another kind of value."""
        for name, value in attrs.items():
            if (kind := self.attribute_types.get(name)) is None:
                inputs = [formal.name for formal in self.onnx.inputs]
                advice = f"It is an input: give {', '.join(inputs)} in this order." if name in inputs else ""
                raise InvalidProgramError(
                    f"it has no attribute {name!r}. {advice or suggestion(name, self.attribute_types)}"
                )
            if not is_of_kind(value, kind):
                wanted = AttributeProto.AttributeType.Name(kind).lower()
                raise InvalidProgramError(f"attribute {name!r} takes {wanted}, not {value!r}")

    def allows(self, port: int, kind: np.dtype | str) -> bool:
        """Whether an input may have this element type, or be this kind of container, such as "sequence_type"."""
        start = kind[:3] if isinstance(kind, str) else f"tensor({TensorProto.DataType.Name(onnx_type(kind)).lower()})"
        return any(name.startswith(start) for name in self.onnx.inputs[min(port, len(self.input_types) - 1)].types)


def is_of_kind(value: Any, kind: int) -> bool:
    """Whether a Python value can be written as an attribute of this `AttributeProto` type."""
    if kind in _ITEM_KINDS:
        return isinstance(value, tuple | list | range) and all(is_of_kind(item, _ITEM_KINDS[kind]) for item in value)
    return isinstance(value, _PYTHON_TYPES.get(kind, object))


@cache
def schema_of(op_type: str, domain: str = "", opset: int = NEWEST_OPSET) -> Schema | None:
    if not defs.has(op_type, opset, domain):
        return None
    schema: Any = defs.get_schema(op_type, opset, domain)
    if domain and schema.deprecated:
        # Exporters still write the tree ensembles that the newest opset of ai.onnx.ml has dropped.
        return schema_of(op_type, domain, schema.since_version - 1)
    attributes = schema.attributes
    optional = defs.OpSchema.FormalParameterOption.Optional
    return Schema(
        schema,
        {name: attribute_value(a.default_value) for name, a in attributes.items() if a.default_value.type},
        {name: int(a.type) for name, a in attributes.items()},
        tuple(formal.type_str for formal in schema.inputs),
        tuple(formal.type_str for formal in schema.outputs),
        all(formal.is_homogeneous for formal in schema.inputs),
        frozenset(formal.type_str for formal in schema.inputs if all("int" in name for name in formal.types)),
        tuple(port for port, formal in enumerate(schema.inputs) if formal.option != optional and formal.is_homogeneous),
        tuple(name for name, a in attributes.items() if a.required),
    )


def attribute_value(attribute: AttributeProto) -> Any:
    """Numbers, strings, tuples of them, or an array. Graphs and types stay protobuf messages."""
    value = helper.get_attribute_value(attribute)
    match attribute.type:
        case AttributeProto.STRING:
            return value.decode(errors="surrogateescape")
        case AttributeProto.STRINGS:
            return tuple(item.decode(errors="surrogateescape") for item in value)
        case AttributeProto.TENSOR:
            return numpy_helper.to_array(value)
    return tuple(value) if isinstance(value, list) else value


def onnx_attributes(
    attrs: Mapping[str, Any], schema: Schema | None, *, defaults_too: bool = False
) -> list[AttributeProto]:
    """Defaults are normally left out, so that the node is also valid in opsets that lack the attribute."""
    made = []
    for name, value in attrs.items():
        if schema and not defaults_too and name in schema.defaults and schema.defaults[name] == value:
            continue
        kind: Any = schema.attribute_types.get(name) if schema else None
        if isinstance(value, np.ndarray):
            value = numpy_helper.from_array(value)
        elif isinstance(value, str):
            value = value.encode(errors="surrogateescape")
        elif isinstance(value, tuple | list) and value and isinstance(value[0], str):
            value = [item.encode(errors="surrogateescape") for item in value]
        elif kind == AttributeProto.FLOAT:
            value = float(value)
        elif kind is None and value == ():
            kind = AttributeProto.INTS
        made.append(helper.make_attribute(name, value, attr_type=kind))
    return made


@cache
def numpy_type(onnx_type: int) -> np.dtype:
    try:
        return helper.tensor_dtype_to_np_dtype(onnx_type)
    except KeyError:
        raise InvalidProgramError(f"{onnx_type!r} is not an element type") from None


@cache
def onnx_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@cache
def is_float(dtype: np.dtype | None) -> bool:
    """Also true for the float types of ml-dtypes, which NumPy does not count as floating."""
    return dtype is not None and "float" in dtype.name
