"""`scopes --suggest`, and the plugins that its commands write."""

import json
import shlex

import numpy as np
import onnx
import pytest

import converter
from converter.errors import InvalidParameterError
from converter.match import Wiring
from tests.support import cli, save_model

SNAKE = "a# = Mul(alpha#, p#)  s# = Sin(a#)  q# = Pow(s#, two)  m# = Mul(q#, beta#)  r# = Add(p#, m#)"
SQUARED_RELU = "a# = Relu(p#)  r# = Mul(a#, a#)"
RESPONSE_NORM = """g# = Gelu(p#)  l# = ReduceL2(g#, middle)  m# = ReduceMean(l#, last)  e# = Add(m#, tiny)
    n# = Div(l#, e#)  s# = Mul(g#, n#)  t# = Mul(alpha#, s#)  u# = Add(t#, beta#)  r# = Add(u#, g#)"""
LEAKY = """g# = Greater(p#, zero)  s# = Mul(p#, slope#)  v# = Where(g#, p#, s#)  e# = Elu<alpha=0.3>(v#)
    r# = Sub(two, e#)"""
# Two steps of a selective scan, and its gate.
MAMBA = """d#, z# = Split<axis=1, num_outputs=2>(p#)  t# = Softplus(d#)  a# = Mul(t#, alpha#)  e# = Exp(a#)
    u# = Mul(t#, z#)  h# = Mul(e#, u#)  k# = MatMul(h#, w#)  i# = Mul(e#, k#)  j# = Add(i#, u#)
    c# = Concat<axis=1>(k#, j#)  r# = Mul(c#, p#)"""


def model_of(folder, block, count=3, *, scope=""):
    """The second instance follows a sum, and has a product's operands the other way round."""
    random, lines = np.random.default_rng(0), []
    weights = {"two": np.float32(2), "zero": np.float32(0), "tiny": np.float32(1e-6)}
    weights |= {"middle": np.array([1]), "last": np.array([-1])}
    for i in range(count):
        weights |= {f"{name}{i}": random.normal(size=4).astype("f") / 3 for name in ("alpha", "beta")}
        weights |= {f"w{i}": random.normal(size=(4, 4)).astype("f") / 3, f"slope{i}": np.float32(0.1 + i / 10)}
        first = "o# = MatMul(x#, w#)  p# = Add(o#, x0)" if i == 1 else "p# = MatMul(x#, w#)"
        own = block.replace("Mul(alpha#, p#)", "Mul(p#, alpha#)") if i == 1 else block
        lines.append(f"{first}  {own}  x{i + 1} = MatMul(r#, w#)".replace("#", str(i)))
    path = save_model(
        folder, f"g (float[n, 6, 4] x0) => (float[n, 6, 4] x{count}) {{ {' '.join(lines)} }}", 20, weights
    )
    model = onnx.load(path)
    for node in model.graph.node if scope else ():
        letter, layer = node.output[0][0], int(node.output[0][1:])
        node.name = f"/layer.{layer - (letter == 'x')}/{'' if letter in 'opx' else scope + '/'}op"
    onnx.save(model, path := folder / "my model.onnx")
    return path


def suggested(model, *flags):
    return json.loads(cli("scopes", model, "--suggest", "--json", *flags).text)["suggestions"]


def plugin_of(suggestion):
    *words, redirection, _ = shlex.split(suggestion["command"])
    status, text = cli(*words[1:])
    assert (words[0], redirection, status) == ("convert-model", ">", 0), text
    return text


def converted(model, text):
    (plugin := model.with_name("plugin.py")).write_text(text)
    conversion = converter.convert(model, model.with_name("out"), emit="onnx", plugins=[plugin])
    assert conversion.check.verdict.name == "PASSED"
    return conversion


@pytest.mark.parametrize(
    ("block", "name", "formula"),
    [
        (SNAKE, "sin_pow", "return x + op.Sin(weight * x) ** 2.0 * weight2"),
        (SQUARED_RELU, "relu_mul", "return t1 * t1"),
        (RESPONSE_NORM, "reduce_l2_reduce_mean", "op.ReduceMean(t1, [-1]) + 1e-06"),
        (LEAKY, "greater_where", "op.Elu(op.Where(op.Greater(x, 0.0), x, x * weight), alpha=0.3)"),
        (MAMBA, "softplus_exp_block", None),
    ],
)
def test_the_first_suggestion_fuses_every_instance(tmp_path, block, name, formula):
    first = suggested(model := model_of(tmp_path, block))[0]
    assert (first["name"], first["instances"]) == (name, 3)
    text = plugin_of(first)
    assert formula in text if formula else "fused_op\n" not in text
    kinds = [fusion.kind for fusion in converted(model, text).fusions if fusion.op == name]
    assert kinds == ["fused" if formula else "grouped"] * 3


def test_the_savings_are_counted_and_the_flags_repeated(tmp_path):
    flags = ["--input-shape", "x0:5,6,4", "--disable", "gelu"]
    (first,) = suggested(model := model_of(tmp_path, SNAKE, scope="snake"), *flags)
    assert (first["name"], first["saved_nodes"], first["saved_bytes"]) == ("snake", 3 * 4, 3 * 4 * 2 * (5 * 6 * 4 * 4))
    assert shlex.split(first["command"])[2:7] == [str(model), *flags]
    assert first["command"] in cli("scopes", model, "--suggest", *flags).text


def test_an_edited_formula_is_probed(tmp_path):
    text = plugin_of(suggested(model := model_of(tmp_path, SQUARED_RELU))[0])
    assert converted(model, text.replace("t1 * t1", "t1 * x")).fusion_counts == {"relu_mul": 3}
    assert [refusal.stage for refusal in converted(model, text.replace("t1 * t1", "x * x")).refusals] == ["probe"] * 3


def test_a_plugin_leaves_a_block_with_another_number_or_a_further_reader(tmp_path):
    text = plugin_of(suggested(model_of(tmp_path, SNAKE))[0])
    for block in (SNAKE.replace("two", "zero"), SNAKE.replace("r# =", "f# =") + " r# = Mul(f#, s#)"):
        assert not converted(model_of(tmp_path, block), text).fusions


def test_the_template_of_a_scope_of_arithmetic_has_its_formula(tmp_path):
    model = model_of(tmp_path, LEAKY, scope="act")
    fusions = converted(model, cli("scopes", model, "--template", "layer.0/act").text).fusions
    assert [(fusion.op, fusion.kind) for fusion in fusions] == [("act", "fused")] * 3


def test_nothing_to_suggest_and_mistakes(tmp_path):
    assert "No unfused block occurs twice" in cli("scopes", model_of(tmp_path, SNAKE, 1), "--suggest").text
    model = model_of(tmp_path, SNAKE)
    for arguments, words in ((["--template", "@sin_po"], "'@sin_pow'"), (["--suggest", "--unfused"], "only --json")):
        status, text = cli("scopes", model, *arguments)
        assert status == 2 and words in text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "one or more lines"),
        ("y = x + 1", "each line is like"),
        ("y = Add(x, 1 +)", "each line is like"),
        ("a = Sin(x)\ny = Cos(x)", "read by a later line"),
        ("a = Sin(y)\ny = Cos(a)", "before the line that makes it"),
    ],
)
def test_a_wrong_wiring_names_its_fault(text, words):
    with pytest.raises(InvalidParameterError, match=words):
        Wiring(text)
