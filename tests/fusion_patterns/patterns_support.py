"""Fuses a graph given as the lines of its body, and holds the result to the source's numbers."""

from typing import NamedTuple

import numpy as np

from converter import frontend
from converter.fusion import FusionLog, fuse
from converter.graph.evaluate import evaluate
from converter.graph.ir import Model
from converter.scope import load_passes
from tests.support import run_onnx, save_model

BUILT_IN = load_passes()


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def ints(*numbers):
    return np.array(numbers, np.int64)


class Fused(NamedTuple):
    model: Model
    log: FusionLog

    @property
    def ops(self):
        return [node.op_type for node in self.model.graph.nodes if not node.is_sizes]

    @property
    def composites(self):
        return [node.op_type for node in self.model.graph.nodes if node.is_fused]

    def node(self, op_type):
        (node,) = (node for node in self.model.graph.nodes if node.op_type == op_type)
        return node

    def attrs(self, op_type, *names):
        return tuple(self.node(op_type).attrs[name] for name in names)


def write_graph(folder, body, feeds, *, outputs="float y", opset=18, symbolic=(), **weights):
    """Python floats among `weights` become float32. `symbolic` gives names to the leading axes of the inputs."""
    types = {"float32": "float", "float64": "double"}

    def declared(name, array):
        shape = [*symbolic[: array.ndim], *array.shape[len(symbolic) :]]
        sizes = f"[{','.join(map(str, shape))}]" if shape else ""
        return f"{types.get(array.dtype.name, array.dtype.name)}{sizes} {name}"

    results = ", ".join(output.strip().replace(" ", "[] ") for output in outputs.split(","))
    text = f"g ({', '.join(map(declared, feeds, feeds.values()))}) => ({results}) {{ {body.replace(';', chr(10))} }}"
    return save_model(folder, text, opset, {k: np.float32(v) if type(v) is float else v for k, v in weights.items()})


def assert_same(found, expected, tolerance=2e-5):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * float(size))


def fused_and_checked(folder, body, feeds, *, tolerance=2e-5, enable=(), **options):
    path = write_graph(folder, body, feeds, **options)
    model = frontend.load(path, frontend.ImportOptions())
    log = fuse(model, load_passes(enable=enable) if enable else BUILT_IN)
    assert not [refusal for refusal in log.refusals if refusal.stage in ("error", "validation")], log.refusals
    found = evaluate(model.graph, [feeds[value.name] for value in model.graph.inputs])
    for array, expected in zip(found, run_onnx(path, feeds).values(), strict=True):
        assert_same(array, expected, tolerance)
    return Fused(model, log)
