"""What graphs for inference often leave open: dropout, the number of channels, and a rank."""

import numpy as np
import pytest
import tensorflow as tf

import converter
from converter.errors import UnsupportedOpError
from tests.frontend.tensorflow.graphs import assert_same, compare, floats, imported, op_types, run, v1, write_graph
from tests.support import run_hlir


def floored(x, keep):
    return x / keep * tf.floor(keep + (tf.random.uniform(tf.shape(x)) * 1.0 + 0.0))


def multiplied(x, keep):
    return x * (1 / keep) * tf.cast(tf.random.uniform(tf.shape(x)) >= 1 - keep, x.dtype)


@pytest.mark.parametrize("open_axes", [(), (0,)])
@pytest.mark.parametrize("dropout", [floored, multiplied, lambda x, keep: v1.nn.dropout(x, keep_prob=keep)])
def test_dropout_that_keeps_everything_is_nothing(tmp_path, dropout, open_axes):
    path, inputs = tmp_path / "model.pb", [floats(30, 4), np.float32(1)]
    wanted = write_graph(path, lambda x, keep: dropout(tf.nn.relu(x), keep), inputs, open_axes=open_axes)
    model = imported(path, frozen={"x1": np.array(1)})
    assert op_types(model) == ["Relu"]
    assert_same(run(model, inputs), wanted)
    with pytest.raises(UnsupportedOpError, match='--freeze "x1=1"'):
        imported(path)
    with pytest.raises(UnsupportedOpError, match="RandomUniform"):
        imported(path, frozen={"x1": np.array(0.9)})


@pytest.mark.parametrize("channels", [2, 4, 6])
def test_the_groups_follow_from_channels_that_are_open(tmp_path, channels):
    weights = floats(2, 2, 2, 6)
    compare(tmp_path, lambda x: tf.nn.conv2d(x, weights, 1, "SAME"), floats(2, 3, 3, channels), open_axes=range(4))


def test_a_squeeze_without_axes_on_an_open_batch(tmp_path):
    path, x = tmp_path / "model.pb", floats(3, 1, 4)
    wanted = write_graph(path, lambda x: tf.tanh(tf.squeeze(x)), [x], open_axes=[0])
    assert_same(run_hlir(converter.convert(path, tmp_path / "out", check=False).output, {"x0": x}).values(), wanted)
