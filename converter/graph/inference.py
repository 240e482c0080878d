"""Gives each new node's outputs their element types and symbolic shapes.

Shapes that a file declares for inner values are not used: exporters leave stale ones, and a wrong shape would be folded
into the model.
"""

import math
import re
from functools import cache

import numpy as np
import onnx
from onnx import TypeProto, helper, numpy_helper

from converter.dims import Dim, Shape, Size, is_unwieldy
from converter.errors import InvalidProgramError
from converter.graph import shapes
from converter.graph.ir import Node, Value
from converter.graph.schemas import NEWEST_OPSET, Schema, numpy_type, onnx_attributes, onnx_type, schema_of
from converter.graph.shapes import fresh_size
from converter.graph.shapes.rules import LONGEST_SHAPE

_LARGEST_OPERAND_READ = 64
_MOST_ELEMENTS = 2**56


class ShapeError(InvalidProgramError):
    """The shapes of a node's operands contradict its op. That is no fault in a branch that is not taken."""


def infer(node: Node) -> None:
    """Raises InvalidProgramError if the operands contradict the op. Outputs of a custom op stay untyped."""
    schema = schema_of(node.op_type, node.domain)
    if schema is None:
        return
    dtypes = _element_types(node, schema)
    try:
        found = shapes.output_shapes(node) if all(dtype is not None for dtype in dtypes) else None
    except (InvalidProgramError, ValueError, IndexError, ArithmeticError) as error:
        raise ShapeError(f"{error} (its inputs are {_described(node)})") from None
    if found is None:
        _ask_onnx(node, schema)
    for port, value in enumerate(node.outputs):
        if found is not None:
            value.shape = found[port]
        if value.dtype is None and value.container is None:
            value.dtype = dtypes[port]
        if value.shape:
            require_possible(value.shape)
            if any(map(is_unwieldy, value.shape)):
                value.shape = tuple(fresh_size() if is_unwieldy(size) else size for size in value.shape)


def require_possible(shape: Shape) -> None:
    """Raises InvalidProgramError for a shape that no runtime could index."""
    if len(shape) > LONGEST_SHAPE:
        raise InvalidProgramError(f"a shape of {len(shape)} dimensions is past the limit of {LONGEST_SHAPE}")
    static = [size for size in shape if size and not isinstance(size, Dim)]
    if static and (min(static) < 0 or math.prod(static) > _MOST_ELEMENTS):
        raise InvalidProgramError(f"no tensor can have the shape {list(shape)}")


def type_proto(value: Value, names: dict[Dim, str]) -> TypeProto:
    """The ONNX type of a value. A symbolic size that `names` lacks is left unknown."""
    if value.container is not None:
        return value.container
    if value.dtype is None:
        return TypeProto()
    shape = None if value.shape is None else [names.get(s) if isinstance(s, Dim) else s for s in value.shape]
    return helper.make_tensor_type_proto(onnx_type(value.dtype), shape)


def declare(value: Value, declared: TypeProto, sizes: dict[str, Size]) -> None:
    """Types a value from ONNX's description. Dimensions that `sizes` does not name become new symbols."""
    kind = declared.WhichOneof("value")
    if kind != "tensor_type":
        value.container = declared if kind else None
        return
    tensor = declared.tensor_type
    value.dtype = numpy_type(tensor.elem_type) if tensor.elem_type else None
    if tensor.HasField("shape"):
        value.shape = tuple(
            dim.dim_value
            if dim.HasField("dim_value") and dim.dim_value >= 0
            else sizes[dim.dim_param]
            if dim.dim_param in sizes
            else fresh_size()
            for dim in tensor.shape.dim
        )


def _described(node: Node) -> str:
    return ", ".join(value.type_text for value in node.operands)


def _element_types(node: Node, schema: Schema) -> list[np.dtype | None]:
    bound: dict[str, np.dtype] = {}
    for port, value in enumerate(node.inputs):
        if value is None or value.dtype is None or not schema.homogeneous:
            continue
        if (
            schema.input_type(port) in schema.integer_types
            and value.dtype.kind not in "iu"
            and "int" not in value.dtype.name
        ):
            raise InvalidProgramError(f"input {port} must hold integers, but is {value.type_text}")
        if bound.setdefault(schema.input_type(port), value.dtype) != value.dtype:
            raise InvalidProgramError(f"its inputs must have one element type, but are {_described(node)}")
    if node.op_type == "Cast":
        return [numpy_type(node.attrs["to"])]
    if node.op_type == "ConstantOfShape":
        return [node.attrs["value"].dtype if "value" in node.attrs else np.dtype(np.float32)]
    parameters = (schema.output_type(port) for port in range(len(node.outputs)))
    return [bound.get(parameter, _only_type(node.op_type, node.domain, parameter)) for parameter in parameters]


@cache
def _only_type(op_type: str, domain: str, parameter: str) -> np.dtype | None:
    schema = schema_of(op_type, domain)
    assert schema is not None
    constraints = {c.type_param_str: c.allowed_type_strs for c in schema.onnx.type_constraints}
    match = re.fullmatch(r"tensor\((\w+)\)", " ".join(constraints.get(parameter, [parameter])))
    return numpy_type(onnx.TensorProto.DataType.Value(match[1].upper())) if match else None


def _ask_onnx(node: Node, schema: Schema) -> None:
    present = {f"in{port}": value for port, value in enumerate(node.inputs) if value is not None}
    if any(value.dtype is None and value.container is None for value in present.values()):
        return
    symbolic = dict.fromkeys(size for value in present.values() for size in value.shape or () if isinstance(size, Dim))
    names = {size: f"size{index}" for index, size in enumerate(symbolic)}
    inputs = [f"in{port}" if value else "" for port, value in enumerate(node.inputs)]
    proto = helper.make_node(node.op_type, inputs, [f"out{port}" for port in range(len(node.outputs))])
    proto.domain = node.domain
    proto.attribute.extend(onnx_attributes(node.attrs, schema))
    known = {
        name: numpy_helper.from_array(value.data.array(), name)
        for name, value in present.items()
        if value.data is not None and value.data.size <= _LARGEST_OPERAND_READ
    }
    types = {name: type_proto(value, names) for name, value in present.items()} | {"": TypeProto()}
    opsets = [helper.make_opsetid(node.domain, schema.onnx.since_version if node.domain else NEWEST_OPSET)]
    try:
        found = onnx.shape_inference.infer_node_outputs(schema.onnx, proto, types, known, opset_imports=opsets)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        if node.domain:
            # Such ops are not upgraded, so the node may be right in its own opset.
            return
        raise ShapeError(f"{error} (its inputs are {_described(node)})") from None
    for name, value in zip(proto.output, node.outputs, strict=True):
        if name in found:
            declare(value, found[name], {text: size for size, text in names.items()})
