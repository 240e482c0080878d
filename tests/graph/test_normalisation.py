import itertools

import numpy as np
import pytest

from converter import dims, frontend
from converter.errors import InvalidProgramError
from converter.graph import constant, fused_op, op
from converter.graph.builder import GraphBuilder
from converter.graph.data import LazyData
from converter.graph.evaluate import evaluate
from converter.graph.replay import Replay
from tests.support import run_onnx, save_model

batch, length = dims.symbol("batch"), dims.symbol("length")


def op_types(graph):
    return [node.op_type for node in graph.nodes]


def traced(function, *shapes, simplify=True):
    with GraphBuilder(simplify=simplify) as builder:
        result = function(*(builder.input(f"x{i}", np.float32, shape) for i, shape in enumerate(shapes)))
        return builder.finish([result])


def test_shape_arithmetic_becomes_one_node_and_scopes_survive(tmp_path):
    text = """g (float[batch, length, 8] x) => (float[] y) {
        s = Shape(x)  zero = Constant<value_ints=[0]>()  one = Constant<value_ints=[1]>()
        b = Gather(s, zero)  n = Gather(s, one)  rows = Mul(b, n)  rest = Constant<value_ints=[-1, 4]>()
        target = Concat<axis=0>(rows, rest)  same = Identity(x)  unused = Relu(x)
        ["/block/split/Reshape"] y = Reshape(same, target) }"""
    graph = frontend.load(save_model(tmp_path, text)).graph
    assert op_types(graph) == ["Sizes", "Reshape"]
    assert graph.outputs[0].shape == (batch * length, 2, 4)
    assert graph.nodes[1].scope == ("block", "split")


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: op.Transpose(op.Transpose(x)), []),
        (lambda x: op.Dropout(op.Cast(x * 1.0, to=np.float32)), []),
        (lambda x: op.Slice(op.Expand(x, [1, 4]), [0], [2**63 - 1]), []),
        (lambda x: op.Slice(x, [-1], [-(2**63)], [1], [-1]), ["Slice"]),
        (lambda x: x + 1e-30, ["Add"]),
        (lambda x: x + 0.0, ["Add"]),
        (lambda x: x * np.ones((1, 1, 1), np.float32), ["Mul"]),
        (lambda x: op.Cast(op.Cast(x, to=np.float16), to=np.float32), ["Cast", "Cast"]),
        (lambda x: x * op.Exp(constant(2.0)), ["Mul"]),
        (lambda x: x * op.RandomUniformLike(constant(2.0)), ["RandomUniformLike", "Mul"]),
    ],
)
def test_only_exact_no_ops_and_constants_go(function, left):
    assert op_types(traced(function, (batch, 4))) == left


def test_a_concat_with_a_part_of_unknown_rank_is_left_alone():
    assert op_types(traced(lambda x, y: op.Concat(x, y, axis=1), None, (4,))) == ["Concat"]


def test_folding_does_not_grow_a_model():
    assert op_types(traced(lambda: op.ConstantOfShape([100, 100]))) == []
    assert op_types(traced(lambda: op.ConstantOfShape([100_000, 100_000]))) == ["ConstantOfShape"]


def test_arithmetic_on_a_weight_waits_until_it_is_read():
    weight = np.arange(300 * 400, dtype=np.float32).reshape(300, 400)
    (result,) = traced(lambda: op.Transpose(constant(weight) * 2.0)).outputs
    assert isinstance(result.data, LazyData)
    np.testing.assert_array_equal(result.constant, weight.T * 2)


def test_slices_of_symbolic_axes_have_the_length_that_onnxruntime_finds():
    limits = [-(2**63), -9, -2, -1, 0, 1, 3, 9, 2**63 - 2]
    cases = list(itertools.product(limits, limits, [1, 2, -1, -2]))
    with GraphBuilder(simplify=False) as builder:
        x = builder.input("x", np.float32, (length,))
        graph = builder.finish([op.Slice(x, [start], [end], [0], [step]) for start, end, step in cases])
    for size in (1, 2, 5):
        for case, value, got in zip(cases, graph.outputs, evaluate(graph, [np.zeros(size, np.float32)]), strict=True):
            found = dims.substitute(value.shape[0], {"length": size})
            assert found == len(got) or (case[2] < 0 and isinstance(found, dims.Dim)), (case, size)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: op.MaxPool(x, kernel_shape=[3], strides=[2], pads=[1, 1], ceil_mode=1),
        lambda x: op.AveragePool(x, kernel_shape=[2], strides=[3], ceil_mode=1),
        lambda x: op.Conv(x, np.ones((4, 2, 3), np.float32), strides=[2], dilations=[2], pads=[2, 1]),
        lambda x: op.ConvTranspose(x, np.ones((2, 3, 4), np.float32), strides=[2], pads=[1, 0], output_padding=[1]),
        lambda x: op.Resize(x, None, np.array([1, 1, 1.5], np.float32)),
        lambda x: op.Split(x, axis=2, num_outputs=2, outputs=2)[1],
        lambda x: op.Range(op.Gather(op.Shape(x), 2), 1, -2),
        lambda x: op.Einsum(x, x, equation="...ij,...ik"),
        lambda x: op.Tile(op.Pad(x, [0, 0, 1, 0, 0, -2]), op.Shape(x)),
        lambda x: op.Attention(*[op.Transpose(op.Unsqueeze(x, [0]), perm=[0, 1, 3, 2])] * 3, outputs=4)[3],
    ],
)
def test_symbolic_shapes_are_those_that_running_gives(function):
    graph = traced(lambda x: op.Shape(function(x)), (1, 2, length))
    running = traced(function, (1, 2, length))
    assert op_types(graph) == ["Sizes"]
    for size in (5, 6, 7, 8):
        x = np.zeros((1, 2, size), np.float32)
        assert tuple(evaluate(graph, [x])[0]) == evaluate(running, [x])[0].shape


def test_a_stale_declared_shape_is_not_believed(tmp_path):
    text = "g (float[n] x) => (int64[1] y) <float[7] r> { r = Relu(x)  y = Shape(r) }"
    graph = frontend.load(save_model(tmp_path, text)).graph
    assert evaluate(graph, [np.zeros(3, np.float32)])[0] == [3]


def test_a_loop_whose_state_grows_keeps_no_stale_size(tmp_path):
    text = """g (float[1] x, int64 n) => (float[] y, int64[] sizes) {
        y, sizes = Loop(n, , x) <body = b (int64 i, bool go, float[] seen) => (bool go2, float[] more, int64 size) {
            go2 = Identity(go)  more = Concat<axis=0>(seen, x)  size = Size(seen) }> }"""
    path, feeds = save_model(tmp_path, text), {"x": np.ones(1, np.float32), "n": np.array(3)}
    for got, wanted in zip(
        evaluate(frontend.load(path).graph, [*feeds.values()]), run_onnx(path, feeds).values(), strict=True
    ):
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (lambda x: x + np.ones(3, np.float32), "4 and 3 do not broadcast"),
        (lambda x: x + np.ones(4, np.int64), "one element type"),
        (lambda x: op.Softmax(x, axis=2), "axis 2"),
        (lambda x: op.Concat(x, x), "'axis' is missing"),
        (lambda x: op.MatMul(x), "'B' is missing"),
    ],
)
def test_a_contradiction_is_refused_with_its_cause(function, complaint):
    with pytest.raises(InvalidProgramError, match=complaint):
        traced(function, (batch, 4))


@fused_op
def flat_scaled(x, bias=None, *, factor):
    flat = op.Reshape(x, [x.shape[0] * x.shape[1]]) * factor
    return flat if bias is None else flat + bias


def test_a_fused_op_is_one_node_and_equal_uses_share_a_body():
    graph = traced(
        lambda x, y: flat_scaled(x, factor=2.0) + flat_scaled(y, factor=2.0), (batch, length + 1), (length + 1, batch)
    )
    first, second, _ = graph.nodes
    assert first.body is second.body
    assert first.attrs == {"operands": ("x",), "factor": 2.0}
    assert first.output.shape == (batch * length + batch,)


@pytest.mark.parametrize(("inline", "left"), [(False, ["flat_scaled"]), (True, ["Reshape", "Mul"])])
def test_replay_traces_a_definition_for_the_new_shapes(inline, left):
    graph = traced(lambda x: flat_scaled(x, factor=2.0), (batch, length))
    copy = traced(lambda x: Replay(inline_fused=inline).call(graph, [x])[0], (2, 3))
    assert op_types(copy) == left
    np.testing.assert_array_equal(evaluate(copy, [np.ones((2, 3), np.float32)])[0], [2] * 6)
