"""Random ops are tested by their distributions. Each bound is more than five standard errors wide."""

import numpy as np
from onnx import TensorProto, parser

from converter.backend.adapter import compile_model
from tests.single_op import one_node_model, run_op

COUNT = 40_000


def test_normal():
    (y,) = run_op("RandomNormalLike", [np.zeros(COUNT, np.int32)], mean=3.0, scale=2.0, dtype=1, symbolic=[COUNT])
    assert (y.dtype, y.shape) == (np.float32, (COUNT,))
    np.testing.assert_allclose([y.mean(), y.std()], [3, 2], atol=0.06)


def test_uniform():
    (y,) = run_op("RandomUniform", [], shape=[COUNT], low=-1.0, high=3.0, dtype=TensorProto.DOUBLE)
    assert y.dtype == np.float64
    np.testing.assert_allclose([y.min(), y.mean(), y.max()], [-1, 1, 3], atol=0.04)


def test_bernoulli():
    (y,) = run_op("Bernoulli", [np.tile(np.float32([0, 0.2, 1]), (COUNT, 1))])
    np.testing.assert_allclose(y.mean(0), [0, 0.2, 1], atol=0.012)


def test_multinomial():
    (y,) = run_op("Multinomial", [np.float32([[-np.inf, 500, 500 + np.log(3)]])], sample_size=COUNT)
    np.testing.assert_allclose(np.bincount(y[0]) / COUNT, [0, 0.25, 0.75], atol=0.012)


def test_equal_nodes_draw_different_numbers():
    text = "g () => (float[8] y) { a = RandomUniform<shape = [8]>()  b = RandomUniform<shape = [8]>()  y = Sub(a, b) }"
    assert compile_model(parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {text}')).run({})["y"].all()


def test_each_run_draws_anew():
    executor = compile_model(one_node_model("RandomNormal", [], shape=[8])[0])
    assert not np.array_equal(executor.run({})["y0"], executor.run({})["y0"])
