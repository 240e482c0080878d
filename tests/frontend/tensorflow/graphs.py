"""Writes TensorFlow graphs for the tests, and compares their imports with TensorFlow."""

import numpy as np
import tensorflow as tf

from converter.frontend.options import ImportOptions
from converter.frontend.tensorflow.importer import load
from converter.graph.evaluate import evaluate

v1 = tf.compat.v1


def floats(*shape, low=-2.0, high=2.0, dtype=np.float32):
    return np.random.default_rng([len(shape), *shape]).uniform(low, high, shape).astype(dtype)


def ints(*values, dtype=np.int32):
    return np.array(values, dtype)


def write_graph(path, function, inputs, *, open_axes=(), old_control_flow=False):
    """Saves the graph of `function` on placeholders x0, x1... with outputs y0, y1... Returns TensorFlow's results."""
    if old_control_flow:
        v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            shapes = ([None if axis in open_axes else size for axis, size in enumerate(x.shape)] for x in inputs)
            given = [
                v1.placeholder(x.dtype, shape, f"x{i}") for i, (x, shape) in enumerate(zip(inputs, shapes, strict=True))
            ]
            results = [tf.identity(y, f"y{i}") for i, y in enumerate(tf.nest.flatten(function(*given)))]
    finally:
        v1.enable_control_flow_v2()
    path.write_bytes(graph.as_graph_def().SerializeToString())
    with v1.Session(graph=graph) as session:
        return session.run(results, dict(zip(given, inputs, strict=True)))


def imported(path, count=1, **options):
    return load(path, ImportOptions(out_nodes=[f"y{i}" for i in range(count)], **options))


def run(model, inputs):
    return evaluate(model.graph, [inputs[int(value.name[1:])] for value in model.graph.inputs])


def assert_same(got, wanted):
    for mine, theirs in zip(got, wanted, strict=True):
        np.testing.assert_allclose(np.asarray(mine), np.asarray(theirs), rtol=1e-4, atol=2e-5, strict=True)


def compare(folder, function, *inputs, **options):
    """Asserts that the import of `function` computes what TensorFlow does, and returns it."""
    wanted = write_graph(folder / "model.pb", function, inputs, **options)
    model = imported(folder / "model.pb", len(wanted))
    assert_same(run(model, inputs), wanted)
    for value, array in zip(model.graph.outputs, wanted, strict=True):
        assert value.dtype == array.dtype
        assert all(size == real for size, real in zip(value.shape, array.shape, strict=True) if isinstance(size, int))
    return model


def op_types(model):
    return [node.op_type for node in model.graph.walk() if not node.is_sizes]
