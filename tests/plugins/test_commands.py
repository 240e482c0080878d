import json

import numpy as np
import onnx
import pytest

import converter
from tests.support import cli, save_model


def layers(folder, count=3, layer="/net/layer.{}", act="act", op="op{}"):
    """Each layer has an `up` scope with a SiLU inside, an `out/dense`, and another `dense` that is not like it."""
    steps = [
        ("up/dense", "a{0} = MatMul(x{0}, w{0})"),
        (f"up/{act}", "g{0} = Sigmoid(a{0})"),
        (f"up/{act}", "s{0} = Mul(a{0}, g{0})"),
        ("out/dense", "d{0} = MatMul(s{0}, w{0})"),
        ("out", "r{0} = Add(d{0}, x{0})"),
        ("tail/out/dense", "x{1} = MatMul(r{0}, w{0})"),
    ]
    body = " ".join(step.format(i, i + 1) for i in range(count) for _, step in steps)
    weights = {f"w{i}": np.random.default_rng(i).normal(size=(4, 4)).astype(np.float32) for i in range(count)}
    path = save_model(folder, f"g (float[n, 4] x0) => (float[n, 4] x{count}) {{ {body} }}", weights=weights)
    model = onnx.load(path)
    for index, node in enumerate(model.graph.node):
        node.name = (
            f"{layer.format(index // len(steps))}/{steps[index % len(steps)][0]}/{op.format(index)}" if layer else ""
        )
    onnx.save(model, path)
    return path


def test_equal_layers_are_collapsed(tmp_path):
    model = layers(tmp_path)
    status, text = cli("scopes", model)
    assert status == 0
    assert "layer.0-2 x3  3 MatMul, 1 silu, 1 Add" in text
    assert text.count("act [fused]") == 1
    assert cli("scopes", model, "--expand").text.count("act [fused]") == 3
    assert "act  1 Sigmoid, 1 Mul" in cli("scopes", model, "--unfused").text
    assert "layer.0,2 x2" in cli("scopes", model, "--exclude-scope", "*.1").text


def test_filters_and_json(tmp_path):
    def names(*flags):
        pending, found = [json.loads(cli("scopes", layers(tmp_path), "--json", *flags).text)["root"]], []
        for scope in pending:
            found.append(scope["name"])
            pending += scope["children"]
        return found[2:]

    assert names("--depth", 2) == ["/net/layer.0", "/net/layer.1", "/net/layer.2"]
    assert names("--scope", "net/layer.1", "--op", "silu") == ["/net/layer.1", "/net/layer.1/up", "/net/layer.1/up/act"]
    assert names("--scope", "*.2/up", "--depth", 0) == ["/net/layer.2", "/net/layer.2/up"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["scopes", "--template", "net/layer.0/upp"], "Did you mean '/net/layer.0/up'"),
        (["scopes", "--template", "net/layer.0/up", "net/layer.0/tail", "net/layer.0/out/dense"], "convex"),
        (["scopes", "net"], "one argument too many"),
        (["scopes", "--scope", "nett"], "fits no scope"),
        (["scopes", "--op", "Matmul"], "Did you mean 'MatMul'"),
        (["explain", "--pass", "sillu"], "Did you mean 'silu'"),
        (["explain", "--pass", "silu", "--scope", "nett"], "fits no scope"),
    ],
)
def test_mistakes_are_bad_usage(tmp_path, arguments, words):
    status, text = cli(arguments[0], layers(tmp_path), *arguments[1:])
    assert status == 2
    assert words in text


def convert_with_template(folder, model, *scopes):
    status, text = cli("scopes", model, "--template", *scopes)
    assert status == 0, text
    (plugin := folder / "plugin.py").write_text(text)
    conversion = converter.convert(model, folder / "out", plugins=[plugin])
    assert conversion.check.verdict.name == "PASSED", conversion.check
    return conversion


@pytest.mark.parametrize(
    ("scopes", "op"),
    [
        (["net/layer.1/up"], "up"),
        (["/net/layer.0/out/dense/"], "dense"),
        (["net/layer.0/up", "--template", "net/layer.0/out/dense", "net/layer.0/up/act"], "up_dense"),
        (["net/layer.2"], "layer"),
    ],
)
def test_a_template_groups_its_scopes_in_every_layer(tmp_path, scopes, op):
    assert convert_with_template(tmp_path, layers(tmp_path), *scopes).fusion_counts == {"silu": 3, op: 3}
    assert 'composite "hlir.silu"' in (tmp_path / "out" / "model.mlir").read_text()


def test_a_template_of_a_recovered_scope_does_not_pose_as_the_built_in_op(tmp_path):
    conversion = convert_with_template(tmp_path, layers(tmp_path, layer=""), "silu_1")
    assert conversion.fusion_counts == {"silu": 3, "silu_block": 3}


@pytest.mark.parametrize("name", ["层", 'a"b\\', "[red]x", "a\nb\x1b[31m", "'''{{0}}\"\"\"", "😀"])
def test_odd_and_duplicate_names_stay_text(tmp_path, name):
    model = layers(tmp_path, layer=f"/{name}.{{}}", act=name, op="twin")
    layer = f"/{name}.{{}}".format(0)
    assert len(convert_with_template(tmp_path, model, layer).fusions) == 6
    for command in (["scopes"], ["explain", "--pass", "silu"]):
        text = cli(*command, model).text
        assert "\x1b" not in text
        assert repr(layer[1:-2])[1:-1].replace("\\\\", "\\").replace("\\'", "'") in text
    assert converter.convert(model, tmp_path / "out", exclude_scopes=[layer], check=False).fusion_counts == {"silu": 2}


PLUGIN = """
from converter.scope import *

@register_scope_fusion_pass(general=False)
class Mine(ScopeBasePass):
    "Claims too much."
    def define_patterns(self):
        return ScopePattern("s", NodeOpTypeFeature("MatMul", 1), NodeOpTypeFeature("silu", COUNT))
    def generate_fusion_result(self, group):
        return FusionScopesResult("silu")
"""


def test_explain_shows_the_nearest_feature_or_the_probe(tmp_path):
    model, plugin = layers(tmp_path), tmp_path / "mine.py"
    plugin.write_text(PLUGIN.replace("COUNT", "2"))
    text = cli("explain", model, "--pass", "mine", "--plugin", plugin).text
    lines = [" ".join(line.split()) for line in text.partition("Nearest misses:\n")[2].splitlines()]
    assert lines[:4] == ["/net/layer.0/up and 2 more", "stage: feature", "expected: 2 silu", "found: 1 silu"]
    assert lines[4] == "feature: NodeOpTypeFeature('silu', 2)"
    plugin.write_text(PLUGIN.replace("COUNT", "1"))
    said = json.loads(cli("explain", model, "--pass", "mine", "--plugin", plugin, "--scope", "*.1", "--json").text)
    assert [(refusal["scope"], refusal["stage"]) for refusal in said["refusals"]] == [("/net/layer.1/up", "probe")]


@pytest.mark.parametrize(
    ("body", "name", "feature"),
    [
        ("p = Softmax(x)  y = MatMul(p, x)", "attention", "BetweenProducts()"),
        ("s = MatMul(x, x)  t = Mul(s, x)  p = Softmax(t)  y = MatMul(p, x)", "attention", "ScoreSteps()"),
        ("e = Erf(x)  y = Mul(x, e)", "gelu", "Computes(gelu, around='Erf', approximate='none')"),
        ("y = Sqrt(x)", "layer_norm", "Formula(layer_norm, around=['Sqrt', 'Pow', 'ReduceL2'], scaled=True)"),
    ],
)
def test_explain_names_the_feature_of_a_built_in_pass_that_failed(tmp_path, body, name, feature):
    model = save_model(tmp_path, f"g (float[2, 4, 4] x) => (float[2, 4, 4] y) {{ {body} }}")
    assert f"feature:  {feature}" in cli("explain", model, "--pass", name).text


def test_passes_shows_the_patterns(tmp_path):
    (plugin := tmp_path / "mine.py").write_text(PLUGIN.replace("COUNT", "range(1, 3)"))
    listed = {
        row["name"]: row["patterns"] for row in json.loads(cli("passes", "--plugin", plugin, "--json").text)["passes"]
    }
    assert listed["mine"] == ["s: NodeOpTypeFeature('MatMul', 1), NodeOpTypeFeature('silu', range(1, 3))"]
    assert listed["softmax"] == ["softmax: Formula(softmax, around=['Exp', 'Softmax']), Casts()"]
    assert all(listed.values()) and listed["softmax"][0] in cli("passes").text


def test_passes_lists_origin_and_state(tmp_path):
    (plugin := tmp_path / "mine.py").write_text(PLUGIN)

    def rows(*flags):
        return {row[0]: row[1:] for row in map(str.split, cli("passes", "--plugin", plugin, *flags).text.splitlines())}

    assert rows()["mine"] == ["off", str(plugin), "Claims", "too", "much."]
    switched = rows("--enable_scope_fusion_passes", "mine", "--disable", "gelu,silu")
    assert (switched["mine"][0], switched["gelu"][:2], switched["mish"][0]) == ("on", ["disabled", "built-in"], "on")
    assert "mine" not in [row["name"] for row in json.loads(cli("passes", "--json").text)["passes"]]


@pytest.mark.parametrize(
    ("layer", "scopes"),
    [
        ("block{}_", ["block1_up"]),
        ("block_{}_", ["block_0_up", "block_0_out/dense"]),
        ("stage{}/", ["stage2/up"]),
    ],
)
def test_a_template_finds_layers_that_are_numbered_as_keras_does(tmp_path, layer, scopes):
    model = onnx.load(path := layers(tmp_path, layer=layer + "!"))
    for node in model.graph.node:
        node.name = node.name.replace("!/", "")
    onnx.save(model, path)
    (plugin := tmp_path / "plugin.py").write_text(cli("scopes", path, "--template", *scopes).text)
    fusions = converter.convert(path, tmp_path / "out", plugins=[plugin], check=False).fusions
    assert [len(fusion.before) for fusion in fusions if fusion.kind == "grouped"] == [len(scopes) + 1] * 3
