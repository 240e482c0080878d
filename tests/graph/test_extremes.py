"""Small models that ask for endless work, and operands at the edges of their ranges."""

import numpy as np
import pytest

from converter import frontend
from converter.errors import InvalidProgramError, UnsupportedOpError
from converter.graph import budget
from converter.graph.evaluate import evaluate
from converter.pipeline import convert
from tests.support import run_onnx, save_model

X = np.arange(100, dtype=np.float32)
LEAST, MOST = -(2**63), 2**63 - 1


def chain(step, length):
    return "  ".join(step.format(old=f"t{i}", new=f"t{i + 1}") for i in range(length))


def agrees(path, **feeds):
    graph = frontend.load(path).graph
    for got, wanted in zip(evaluate(graph, list(feeds.values())), run_onnx(path, feeds).values(), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
    return graph


@pytest.mark.parametrize(
    ("step", "length"),
    [
        ("{new} = Slice({old}, one, last, last)", 40),
        ("p{new} = MaxPool<kernel_shape=[3], strides=[3]>({old})  {new} = Concat<axis=2>(p{new}, {old})", 24),
    ],
)
def test_a_size_whose_formula_doubles_at_each_step(tmp_path, step, length):
    text = f"g (float[1, 1, N] t0) => (int64[] y) {{ {chain(step, length)}  y = Shape(t{length}) }}"
    agrees(save_model(tmp_path, text, weights={"one": [1], "last": [-1]}), t0=X[None, None])


def test_shape_arithmetic_that_squares_at_each_step(tmp_path):
    squares = chain("{new} = Mul({old}, {old})", 20)
    text = f"g (float[N] x) => (int64[] t20) {{ s = Shape(x)  t0 = Sub(s, two)  {squares} }}"
    agrees(save_model(tmp_path, text, weights={"two": [2]}), x=X[:1])


def test_a_weight_that_is_doubled_again_and_again(tmp_path):
    text = f"g () => (float[] t40) {{ {chain('{new} = Add({old}, {old})', 40)} }}"
    agrees(save_model(tmp_path, text, weights={"t0": np.ones(70_000, np.float32)}))


def test_folding_stops_when_its_budget_is_spent(tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "MOST_FOLDED_BYTES_IN_ALL", 10_000)
    text = f"g () => (float[] t5, int64[] small) {{ {chain('{new} = Add({old}, {old})', 5)}  small = Neg(one) }}"
    graph = agrees(save_model(tmp_path, text, weights={"t0": np.ones(1000, np.float32), "one": [1]}))
    assert len(graph.nodes) == 3


def test_loops_whose_shapes_settle_anew_at_each_level(tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "MOST_RETRACED", 50)
    text = "r0 = Neg(x)"
    for i in range(25):
        body = f"(int64 i{i}, bool c{i}, float[] v{i}) => (bool c{i}, float[] w{i})"
        text = f'r{i + 1} = Loop(n, "", x)<body=b{body} {{ {text}  w{i} = Concat<axis=0>(v{i}, r{i}) }}>'
    with pytest.raises(InvalidProgramError, match="do not settle"):
        frontend.load(save_model(tmp_path, f"g (float[2] x, int64 n) => (float[] r25) {{ {text} }}"))


def test_a_sequence_of_a_billion_pieces(tmp_path):
    text = "g (float[1000000000] x) => (float[] y) { s = SplitToSequence(x)  y = SequenceAt(s, one) }"
    assert frontend.load(save_model(tmp_path, text, weights={"one": 1})).graph.outputs[0].shape == (1,)


def test_a_division_that_traps_is_not_folded(tmp_path):
    path = save_model(tmp_path, "g () => (int64[] y) { y = Div(a, b) }", weights={"a": LEAST, "b": -1})
    assert [node.op_type for node in frontend.load(path).graph.nodes] == ["Div"]


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("y = Slice(x, last, most, last, last)", 18),
        ("y = Slice(x, least, most, last)", 18),
        ("s = Shape(x)  t = Concat<axis=0>(s, most)  y = Cast<to=6>(t)", 18),
        ("s = Squeeze(x)  y = Softmax<axis=0>(s)", 11),
        (
            'y = Loop(three, "")<body=b(int64[1] i, bool[1] c) => (bool[1] c, int64[1] j) { j = Neg(i) }>',
            18,
        ),
    ],
)
def test_operands_at_the_edges(tmp_path, body, opset):
    weights = {"last": [-1], "least": [LEAST], "most": [MOST], "three": 3}
    y = "float" if "Slice" in body or "Softmax" in body else "int32" if "Cast" in body else "int64"
    text = f"g (float[N, M] x) => ({y}[] y, int64[] shape) {{ {body}  shape = Shape(y) }}"
    agrees(save_model(tmp_path, text, opset, weights), x=X.reshape(4, 25))


def test_an_unnamed_output_of_split_takes_its_share(tmp_path):
    path = save_model(tmp_path, 'g (float[6] x) => (float[] a) { a, b, "" = Split(x) }', opset=13)
    assert frontend.load(path).graph.outputs[0].shape == (2,)


def test_a_map_over_an_unknown_sequence_is_refused_for_hlir(tmp_path):
    text = "g (seq(float[N]) x) => (seq(float[N]) y) { y = SequenceMap<body=b(float[N] a) => (float[N] a) {}>(x) }"
    with pytest.raises(UnsupportedOpError, match="--emit onnx"):
        convert(save_model(tmp_path, text), tmp_path / "out", check=False)


@pytest.mark.parametrize(
    "step",
    ["f{i} = Expand(c{i}, size)", "f{i} = Mul(table, c{i})", "f{i} = Mul(large, c{i})"],
    ids=["made from nothing", "made from one constant", "made from one weight"],
)
def test_many_small_folds_do_not_grow_a_model(tmp_path, step):
    steps = " ".join(f"{step}  t{{next}} = Add(t{{i}}, f{{i}})".format(i=i, next=i + 1) for i in range(60))
    weights = {f"c{i}": np.float32(i + 2) for i in range(60)} | {"size": [1, 20_000], "table": np.ones(20_000, "f")}
    weights |= {"large": np.ones((4, 20_000), "f")} if "large" in step else {}
    source = save_model(tmp_path, f"g (float t0) => (float[] t60) {{ {steps} }}", weights=weights)
    result = convert(source, tmp_path / "out", emit="onnx")
    assert result.check.verdict == "passed"
    assert sum(file.stat().st_size for file in result.output.iterdir()) < 2 * source.stat().st_size + 600_000


def test_a_fold_that_every_layer_repeats_is_made_once(tmp_path):
    text = chain("m{new} = Expand(one, size)  {new} = Add({old}, m{new})", 30)
    weights = {"size": [50_000], "one": np.float32(1)}
    graph = frontend.load(save_model(tmp_path, f"g (float t0) => (float[] t30) {{ {text} }}", weights=weights)).graph
    assert {node.op_type for node in graph.nodes} == {"Add"} and len({node.inputs[1] for node in graph.nodes}) == 1
