"""From TensorFlow's files to both outputs, through the passes and the check."""

import re
from collections import Counter

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.frontend.tensorflow.graphs import assert_same, floats, write_graph
from tests.frontend.tensorflow.test_control_flow import STEPS, recurrence
from tests.support import cli, run_hlir, run_onnx

layers = keras.layers
CELLS = "lstm_cell,gru_cell"


def composites(folder):
    return Counter(re.findall(r'stablehlo\.composite "hlir\.(\w+)"', (folder / "model.mlir").read_text()))


def converted(folder, model, feeds, wanted, *flags):
    """Asserts that both outputs give the wanted values, and counts the composites."""
    for emit in ("onnx", "hlir"):
        status, text = cli(model, "-o", folder / emit, "--emit", emit, "--no-check", *flags)
        assert status == 0, text
    assert_same(run_onnx(folder / "onnx" / "model.onnx", feeds).values(), wanted)
    assert_same(run_hlir(folder / "hlir", feeds).values(), wanted)
    return composites(folder / "hlir")


def from_keras(folder, build, x, *flags):
    given = keras.Input(x.shape[1:], name="x")
    model = keras.Model(given, build(given))
    model.set_weights([floats(*weight.shape, low=0.1, high=0.9) - 0.4 * (weight.ndim > 1) for weight in model.weights])
    model.export(folder / "saved", verbose=False)
    return converted(folder, folder / "saved", {"x": x}, [model(x)], *flags)


def from_function(folder, function, inputs, *flags, **options):
    wanted = write_graph(folder / "m.pb", function, inputs, **options)
    names = ";".join(f"y{index}" for index in range(len(wanted)))
    feeds = {f"x{index}": x for index, x in enumerate(inputs)}
    return converted(folder, folder / "m.pb", feeds, wanted, "--out-nodes", names, *flags)


def test_a_keras_transformer_block_is_fused(tmp_path):
    def block(x):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 3)(x, x))
        return keras.activations.gelu(layers.Dense(8, "gelu")(x), approximate=True)

    assert from_keras(tmp_path, block, floats(2, 5, 8)) == {"attention": 1, "layer_norm": 1, "gelu": 2}


def test_both_forms_of_layer_norm_are_fused(tmp_path):
    def norms(x):
        mean, variance = tf.nn.moments(x, [2], keepdims=True)
        x = tf.nn.batch_normalization(x, mean, variance, floats(8), floats(8) + 3, 1e-6)
        rows = tf.shape(x)[0] * 5
        flat = tf.reshape(x, [1, rows, 8, 1])
        flat = tf.compat.v1.nn.fused_batch_norm(flat, tf.ones([rows]), tf.zeros([rows]), data_format="NCHW")[0]
        return tf.reshape(flat, tf.shape(x)) * floats(8) + floats(8)

    assert from_function(tmp_path, norms, [floats(2, 5, 8)], open_axes=[0]) == {"layer_norm": 2}


def test_batch_norm_is_folded_into_its_convolution(tmp_path):
    def network(x):
        for convolution in (layers.Conv2D(4, 3, 2, "same"), layers.DepthwiseConv2D(3, use_bias=False)):
            x = layers.ReLU(6)(layers.BatchNormalization()(convolution(x)))
        return layers.GlobalAveragePooling2D()(x)

    from_keras(tmp_path, network, floats(2, 9, 8, 3))
    assert Counter(
        re.findall(r"stablehlo\.(convolution|multiply|sqrt)", (tmp_path / "hlir/model.mlir").read_text())
    ) == {"convolution": 2}


@pytest.mark.parametrize("old_control_flow", [False, True])
def test_loops_convert(tmp_path, old_control_flow):
    from_function(tmp_path, recurrence, [STEPS], open_axes=(0, 1), old_control_flow=old_control_flow)


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (lambda: layers.LSTM(4, return_sequences=True), {"lstm_cell": 1}),
        (lambda: layers.GRU(4), {"gru_cell": 1}),
        (lambda: layers.GRU(4, reset_after=False), {"gru_cell": 1}),
        (lambda: layers.LSTM(4, recurrent_activation="hard_sigmoid"), {}),
    ],
)
def test_keras_cells_are_fused_on_request(tmp_path, layer, expected):
    assert from_keras(tmp_path, layer(), floats(2, 5, 3), "--enable", CELLS) == expected


def block_lstm(x, hidden, cell, **attrs):
    peep = floats(2)
    weights = {"w": floats(5, 8), "wci": peep, "wcf": peep, "wco": peep, "b": floats(8)}
    outputs = tf.raw_ops.LSTMBlockCell(x=x, cs_prev=cell, h_prev=hidden, **weights, **attrs)
    return outputs.h, outputs.cs


def block_gru(x, hidden):
    return tf.raw_ops.GRUBlockCell(
        x=x, h_prev=hidden, w_ru=floats(5, 4), w_c=floats(5, 2), b_ru=floats(4), b_c=floats(2)
    ).h


@pytest.mark.parametrize(
    ("function", "flags", "expected"),
    [
        (lambda x, h: block_lstm(x, h, -h, cell_clip=0.5), ["--enable", CELLS], {"lstm_cell": 1}),
        (lambda x, h: block_lstm(x, h, -h, use_peephole=True), ["--enable", CELLS], {}),
        (lambda x, h: block_lstm(x, h, -h), [], {}),
        (block_gru, ["--enable", CELLS], {"gru_cell": 1}),
    ],
)
def test_cells_with_joined_weights(tmp_path, function, flags, expected):
    assert from_function(tmp_path, function, [floats(4, 3), floats(4, 2)], *flags) == expected


def test_the_check_uses_tensorflow_or_says_that_it_could_not(tmp_path, monkeypatch):
    write_graph(tmp_path / "m.pb", lambda x: tf.nn.gelu(x @ floats(3, 3)), [floats(2, 3)])
    status, text = cli(tmp_path / "m.pb", "-o", tmp_path / "with")
    assert (status, "TensorFlow" in text, "not installed" in text) == (0, True, False), text
    monkeypatch.setattr("converter.accuracy.references.find_spec", lambda name: None)
    status, text = cli(tmp_path / "m.pb", "-o", tmp_path / "without")
    assert (status, "importer was not" in " ".join(text.split())) == (0, True), text


def test_recorded_outputs_are_compared(tmp_path):
    (wanted,) = write_graph(tmp_path / "m.pb", tf.exp, [floats(2, 3)])
    np.savez(tmp_path / "in.npz", x0=floats(2, 3))
    for status, factor in ((0, 1), (1, 2)):
        np.savez(tmp_path / "out.npz", y0=wanted * factor)
        flags = ["--inputs", tmp_path / "in.npz", "--expect", tmp_path / "out.npz"]
        assert cli(tmp_path / "m.pb", "-o", tmp_path / f"out{factor}", *flags).status == status
