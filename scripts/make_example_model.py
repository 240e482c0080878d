"""Writes models/tiny_transformer.onnx: a two-layer encoder with seeded random weights.

Its norms, GELUs and attention are spelled out in elementary ops, with scoped node names, as exporters write them.
"""

import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

VOCABULARY, POSITIONS, WIDTH, HEADS, LAYERS = 500, 128, 48, 4, 2


class Encoder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.counts: Counter[tuple[str, str]] = Counter()
        self.random = np.random.default_rng(0)

    def op(self, scope: str, op_type: str, *inputs: Any, **attrs: Any) -> str:
        """Inputs that are not names become float32 or int64 constants."""
        earlier = self.counts[scope, op_type]
        self.counts[scope, op_type] += 1
        name = f"{scope}/{op_type}" + (f"_{earlier}" if earlier else "")
        names = [x if isinstance(x, str) else self.constant(f"{name}_constant_{i}", x) for i, x in enumerate(inputs)]
        self.nodes.append(helper.make_node(op_type, names, [f"{name}_output"], name, **attrs))
        return f"{name}_output"

    def constant(self, name: str, elements: Any) -> str:
        array = np.asarray(elements)
        self.weights.append(numpy_helper.from_array(array.astype(np.float32) if array.dtype == float else array, name))
        return name

    def weight(self, scope: str, name: str, *shape: int, mean: float = 0.0) -> str:
        return self.constant(f"{scope[1:].replace('/', '.')}.{name}", self.random.normal(mean, 0.15, shape))

    def dense(self, scope: str, x: str, rows: int = WIDTH, columns: int = WIDTH) -> str:
        product = self.op(scope, "MatMul", x, self.weight(scope, "weight", rows, columns))
        return self.op(scope, "Add", product, self.weight(scope, "bias", columns))

    def norm(self, scope: str, x: str) -> str:
        centred = self.op(scope, "Sub", x, self.op(scope, "ReduceMean", x, axes=[-1]))
        variance = self.op(scope, "ReduceMean", self.op(scope, "Pow", centred, 2.0), axes=[-1])
        normal = self.op(scope, "Div", centred, self.op(scope, "Sqrt", self.op(scope, "Add", variance, 1e-5)))
        scaled = self.op(scope, "Mul", normal, self.weight(scope, "weight", WIDTH, mean=1.0))
        return self.op(scope, "Add", scaled, self.weight(scope, "bias", WIDTH))

    def gelu(self, scope: str, x: str) -> str:
        gate = self.op(scope, "Add", self.op(scope, "Erf", self.op(scope, "Div", x, 2**0.5)), 1.0)
        return self.op(scope, "Mul", self.op(scope, "Mul", x, gate), 0.5)

    def attention(self, scope: str, x: str, bias: str) -> str:
        def heads(name: str, order: list[int]) -> str:
            split = self.op(scope, "Reshape", self.dense(f"{scope}/{name}", x), [0, 0, HEADS, WIDTH // HEADS])
            return self.op(scope, "Transpose", split, perm=order)

        scores = self.op(scope, "MatMul", heads("query", [0, 2, 1, 3]), heads("key", [0, 2, 3, 1]))
        scores = self.op(scope, "Add", self.op(scope, "Div", scores, (WIDTH // HEADS) ** 0.5), bias)
        mixed = self.op(scope, "MatMul", self.op(scope, "Softmax", scores, axis=-1), heads("value", [0, 2, 1, 3]))
        merged = self.op(scope, "Reshape", self.op(scope, "Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, WIDTH])
        return self.dense(f"{scope}/output", merged)

    def embeddings(self, scope: str, ids: str) -> str:
        length = self.op(scope, "Gather", self.op(scope, "Shape", ids), [1])
        positions = self.op(scope, "Slice", self.weight(scope, "positions", POSITIONS, WIDTH), [0], length, [0])
        words = self.op(scope, "Gather", self.weight(scope, "words", VOCABULARY, WIDTH), ids)
        return self.norm(f"{scope}/norm", self.op(scope, "Add", words, positions))

    def layer(self, scope: str, x: str, bias: str) -> str:
        x = self.norm(
            f"{scope}/attention_norm", self.op(scope, "Add", x, self.attention(f"{scope}/attention", x, bias))
        )
        hidden = self.gelu(f"{scope}/mlp/act", self.dense(f"{scope}/mlp/up", x, columns=4 * WIDTH))
        down = self.dense(f"{scope}/mlp/down", hidden, rows=4 * WIDTH)
        return self.norm(f"{scope}/mlp_norm", self.op(scope, "Add", x, down))


def build(layers: int = LAYERS) -> onnx.ModelProto:
    encoder = Encoder()
    visible = encoder.op(
        "/mask", "Cast", encoder.op("/mask", "Unsqueeze", "attention_mask", [1, 2]), to=TensorProto.FLOAT
    )
    bias = encoder.op("/mask", "Mul", encoder.op("/mask", "Sub", 1.0, visible), -1e4)
    x = encoder.embeddings("/embeddings", "input_ids")
    for index in range(layers):
        x = encoder.layer(f"/encoder/layer.{index}", x, bias)
    encoder.nodes[-1].output[0] = "hidden_state"
    shape = ["batch", "sequence"]
    inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, shape) for name in ("input_ids", "attention_mask")]
    output = helper.make_tensor_value_info("hidden_state", TensorProto.FLOAT, [*shape, WIDTH])
    graph = helper.make_graph(encoder.nodes, "tiny_transformer", inputs, [output], encoder.weights)
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8, producer_name="scopefuse"
    )


if __name__ == "__main__":
    onnx.save(
        build(), sys.argv[1] if sys.argv[1:] else Path(__file__).parent.parent / "models" / "tiny_transformer.onnx"
    )
