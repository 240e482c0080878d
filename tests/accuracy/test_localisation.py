import re

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from converter import convert, hlir
from converter.accuracy import Verdict
from converter.graph import fused_op, op
from converter.scope import FusionScopesResult, ScopeBasePass, ScopeRecovery, register_lowering
from tests.support import EXAMPLE, cli, save_model

TWO_FAULTS = """
from converter import hlir
from converter.scope import register_lowering

@register_lowering("", "Add")
def add(a, b, *, node):
    if node.scope == ("encoder", "layer.0", "mlp", "up"):
        return (a + b) * 1.01
    if node.scope == ("encoder", "layer.1", "mlp", "down"):
        # Right on short sequences only.
        return (a + b) * hlir.select(hlir.iota((a + b).shape, 1) < 8, 1.0, 0.9).astype(a.dtype)
    return a + b
"""


def sample(folder, length):
    ids = np.arange(2 * length).reshape(2, length)
    np.savez(folder / f"{length}.npz", input_ids=ids, attention_mask=np.ones_like(ids))
    return folder / f"{length}.npz"


def test_two_faults_are_named_and_their_pieces_reproduce_them(tmp_path):
    (plugin := tmp_path / "faults.py").write_text(TWO_FAULTS)
    conversion = convert(
        EXAMPLE, tmp_path / "out", plugins=[plugin], inputs=[sample(tmp_path, 6), sample(tmp_path, 12)]
    )
    found = conversion.check.localisation
    assert [(fault.scope, fault.blame, fault.samples) for fault in found.faults] == [
        ("/encoder/layer.0/mlp/up", "lowering", [0, 1]),
        ("/encoder/layer.1/mlp/down", "lowering", [1]),
    ]
    # Fusion stays on while looking, and a block after a fault inherits its error without being accused.
    last_norm = [block for block in found.blocks if block.op_type == "layer_norm"][-1]
    assert last_norm.local < 1e-6 and last_norm.accumulated > 1e-3
    for fault in found.faults:
        piece = conversion.output / fault.piece
        flags = [piece / "model.onnx", "--inputs", piece / "inputs.npz", "--expect", piece / "outputs.npz"]
        assert cli(*flags, "-o", tmp_path / "piece").status == 0
        assert cli(*flags, "-o", tmp_path / "piece", "--plugin", plugin).status == 1

    ran = cli("check", EXAMPLE, conversion.output)
    assert ran.status == 1 and f"load the same plugins: --plugin {plugin}" in ran.text and "blame" not in ran.text


@fused_op
def short_sighted_softsign(x):
    """Differs from its source only where no probe looks."""
    return op.Where(op.Abs(x - 123.456) < 1e-3, -x, op.Softsign(x))


class Softsign(ScopeBasePass):
    recovery = ScopeRecovery("softsign", anchors="Softsign")

    def generate_fusion_result(self, group):
        return FusionScopesResult(short_sighted_softsign)


def test_a_pass_is_blamed_and_its_workaround_works(tmp_path, monkeypatch):
    monkeypatch.setattr("converter.fusion.probe.prober.Prober.confirm", lambda *_, **__: 0.0)
    model = save_model(tmp_path, 'g (float[3] x) => (float[3] y) { ["/a/s"] s = Softsign(x) ["/b/n"] y = Neg(s) }')
    options = {"plugins": [Softsign], "inputs": {"x": np.array([1, 2, 123.456], np.float32)}}
    (fault,) = convert(model, tmp_path / "out", **options).check.localisation.faults
    assert (fault.blame, fault.pass_name) == ("pass", "softsign")
    assert fault.workaround == f"--disable softsign, or --exclude-scope {fault.scope}"
    assert convert(model, tmp_path / "out", exclude_scopes=fault.scope, **options).ok


@register_lowering("", "Exp")
def coarse_exp(x):
    """Keeps about half the digits of whatever type it is given."""
    shift = float(np.finfo(x.dtype).eps) ** -0.5 * 8
    return hlir.sqrt(hlir.exp(x * 2) + shift - hlir.abs(x * 0 + shift))


def test_precision_is_blamed_where_float64_is_right(tmp_path):
    model = save_model(tmp_path, 'g (float[64] x) => (float[64] y) { ["/a/e"] y = Exp(x) }')
    inputs = {"x": np.linspace(0, 1, 64, dtype=np.float32)}
    (fault,) = convert(model, tmp_path / "out", plugins=[coarse_exp], inputs=inputs).check.localisation.faults
    assert (fault.scope, fault.blame) == ("/a", "precision")


def test_a_fault_in_a_branch_is_traced_to_its_if(tmp_path):
    @register_lowering("", "Sin")
    def sine(x):
        return x

    text = """
    g (float[n] x) => (float[n] y) {
        ["/a/exp"] e = Exp(x)
        total = ReduceSum<keepdims=0>(e)
        is_positive = Cast<to=9>(total)
        ["/b/if"] y = If(is_positive) <
            then_branch = t () => (s) { s = Sin(e) }, else_branch = f () => (c) { c = Cos(x) }>
    }"""
    (fault,) = convert(save_model(tmp_path, text), tmp_path / "out", plugins=[sine]).check.localisation.faults
    assert (fault.scope, fault.op_type, fault.blame) == ("/b", "If", "lowering")


def test_sizes_that_depend_on_data_are_compared_without_a_false_alarm(tmp_path):
    text = """
    g (float[n, 3] x) => (y) <float zero = {0}, int64[1] flat = {-1}> {
        positive = Greater(x, zero)
        where = NonZero(positive)
        pairs = Transpose(where)
        picked = GatherND(x, pairs)
        twice = Concat<axis=0>(picked, picked)
        size = Shape(twice)
        filled = ConstantOfShape(size)
        y = Add(twice, filled)
    }"""
    result = convert(save_model(tmp_path, text), tmp_path / "out", html=True).check
    assert result.verdict is Verdict.PASSED
    assert (result.localisation.faults, result.localisation.notes) == ([], [])
    assert max(block.local for block in result.localisation.blocks) == 0


def test_an_edited_folder_is_told_from_a_wrong_conversion(tmp_path):
    folder = convert(EXAMPLE, tmp_path / "out", check=False).output
    weights = load_file(folder / "weights.safetensors")
    key = next(key for key in weights if re.search("layer.1.mlp.up.bias", key))
    save_file(weights | {key: weights[key] + 1}, folder / "weights.safetensors")
    text = (folder / "model.mlir").read_text()
    edited = re.sub(r'stablehlo.add(.*loc\("/encoder/layer.0/mlp/down/Add"\))', r"stablehlo.subtract\1", text)
    assert edited != text
    (folder / "model.mlir").write_text(edited)

    ran = cli("check", EXAMPLE, folder)
    assert ran.status == 1
    assert re.findall(r"(\S+) \(\w+\), blame: (\w+)", ran.text) == [
        ("/encoder/layer.0/mlp/down", "files"),
        ("/encoder/layer.1/mlp/up", "files"),
    ]


def test_pieces_belong_to_the_folder_and_go_with_it(tmp_path):
    (plugin := tmp_path / "wrong.py").write_text(
        "from converter.scope import register_lowering\nnegate = register_lowering('', 'Neg')(lambda x: x)"
    )
    model = save_model(tmp_path, "g (float[3] x) => (float[3] y) { y = Neg(x) }")
    assert cli(model, "-o", tmp_path / "out", "--plugin", plugin, "--no-check").status == 0
    assert cli("check", model, tmp_path / "out", "--plugin", plugin, "--html").status == 1
    assert len(list(tmp_path.glob("out/faults/*/model.onnx"))) == 1
    assert cli(model, "-o", tmp_path / "out").status == 0
    assert sorted(path.name for path in tmp_path.glob("out/*")) == ["model.mlir", "report.json", "weights.safetensors"]


@pytest.mark.parametrize("name", ["faults", "report.html"])
def test_a_users_file_is_not_overwritten(tmp_path, name):
    model = save_model(tmp_path, "g (float[3] x) => (float[3] y) { y = Neg(x) }")
    (convert(model, tmp_path / "out", check=False).output / name).write_text("mine")
    assert cli("check", model, tmp_path / "out", "--html").status == 2
    assert (tmp_path / "out" / name).read_text() == "mine"
