"""How the passes for whole layers are switched, and what becomes of plugins that had their names first."""

import pytest

from converter import frontend
from converter.errors import InvalidOptionError
from converter.fusion import fuse
from converter.graph import fused_op, op
from converter.scope import FusionScopesResult, ScopeBasePass, ScopeRecovery, load_passes
from tests.support import save_model

FAMILY = {"mlp", "gated_mlp", "multi_head_attention", "squeeze_excite", "moe"}
DEFAULT = [each.name for each in load_passes().passes if not each.last]


@pytest.mark.parametrize(
    ("enable", "disable", "expected"),
    [
        (["layers"], [], FAMILY),
        (["layers"], ["moe"], FAMILY - {"moe"}),
        (["moe"], ["layers"], {"moe"}),
        (["transformer_layer"], ["mlp"], FAMILY - {"mlp"} | {"transformer_layer"}),
    ],
)
def test_they_run_after_the_default_passes(enable, disable, expected):
    names = [each.name for each in load_passes(enable=enable, disable=disable).passes if not each.last]
    assert (names[: len(DEFAULT)], set(names[len(DEFAULT) :])) == (DEFAULT, expected)


def test_a_misspelt_family_is_named():
    with pytest.raises(InvalidOptionError, match="'layers'"):
        load_passes(enable=["layer"])


@fused_op
def mlp(x):
    return op.Tanh(x)


def plugin(name, result):
    members = {
        "recovery": ScopeRecovery("bend", "Tanh"),
        "generate_fusion_result": lambda *_: FusionScopesResult(result),
    }
    return type("Plugin", (ScopeBasePass,), {"name": name, **members})


@pytest.mark.parametrize(("result", "kind"), [(mlp, "fused"), ("mlp", "grouped")])
@pytest.mark.parametrize(
    ("name", "enable", "works"), [("mlp", [], 1), ("mlp", ["layers"], 1), ("own", [], 1), ("own", ["mlp"], 0)]
)
def test_a_plugin_takes_the_place_of_a_built_in_that_is_off(tmp_path, name, enable, works, result, kind):
    path = save_model(tmp_path, "g (float[2] x) => (float[2] y) { y = Tanh(x) }")
    log = fuse(frontend.load(path, frontend.ImportOptions()), load_passes([plugin(name, result)], enable))
    assert [(fusion.op, fusion.kind) for fusion in log.fusions] == [("mlp", kind)] * works
    assert ["a name of its own" in refusal.expected for refusal in log.refusals] == [True] * (1 - works)
