"""Chooses the opset of the written model."""

from collections.abc import Iterator

from converter.graph import Node
from converter.graph.ir import BASE_OPSET, Graph, Model
from converter.graph.schemas import onnx_attributes, schema_of

_OLDER_OPSET = 21
_NO_LATER_KERNEL = (
    *("Bernoulli", "GlobalLpPool", "MaxRoiPool", "Multinomial", "RoiAlign"),
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
)
"""Opset 22 gave these bfloat16, and onnxruntime has no kernel for that version of them."""
_LATER_TYPES = ("bfloat16", "float4_e2m1fn")
_ONLY_AS_FUNCTIONS = {
    "float64": "Elu HardSigmoid HardSwish LeakyRelu Mish PRelu Selu Softplus Softsign ThresholdedRelu".split(),
    "int32": ["PRelu"],
    "int64": ["PRelu", "Relu"],
}
"""onnxruntime has no kernel for these types, and spells the op out only in opset 18."""


def lacks_kernel(node: Node) -> bool:
    return not node.domain and node.op_type in _ONLY_AS_FUNCTIONS.get(str(node.output.dtype), ())


def opset_for(model: Model) -> int:
    """The model's own, unless onnxruntime could run it only in an older one that can express it."""
    nodes = list(_standard_nodes(model.graph))
    needs_older = model.opsets[""] == BASE_OPSET and any(node.op_type in _NO_LATER_KERNEL for node in nodes)
    return _OLDER_OPSET if needs_older and all(map(_fits_older, nodes)) else model.opsets[""]


def _standard_nodes(graph: Graph) -> Iterator[Node]:
    for node in graph.walk():
        if node.body is not None:
            yield from _standard_nodes(node.body)
        elif not node.domain:
            yield node


def _fits_older(node: Node) -> bool:
    schema = schema_of(node.op_type, "", _OLDER_OPSET)
    plain = {name: attr for name, attr in node.attrs.items() if not isinstance(attr, Graph)}
    written = {attribute.name for attribute in onnx_attributes(plain, schema_of(node.op_type))}
    has_later_type = any(str(value.dtype) in _LATER_TYPES for value in (*node.operands, *node.outputs))
    return schema is not None and written <= schema.attribute_types.keys() and not has_later_type
