"""A plugin as the first release's tutorial wrote it, with a recovery rule and no pattern."""

from converter.graph import fused_op, op
from converter.scope import Declined, FusionScopesResult, ScopeBasePass, ScopeRecovery, register_scope_fusion_pass
from converter.testing import assert_fuses, assert_refuses

MODEL = """<ir_version: 10, opset_import: ["": 20]>
g (float[batch, 8] x) => (float[batch, 8] y) <float inner = {30}, float outer = {OUTER}> {
    small = Div(x, inner)  bent = Tanh(small)  y = Mul(bent, outer)
}"""


@fused_op
def soft_cap(x, *, cap):
    return op.Tanh(x / cap) * cap


@register_scope_fusion_pass()
class SoftCap(ScopeBasePass):
    recovery = ScopeRecovery("soft_cap", anchors="Tanh", starts="Div", ends="Mul")

    def generate_fusion_result(self, group):
        if not group.find("Div"):
            return None
        divisor = group.find("Div")[0].inputs[1]
        if divisor.scalar is None:
            raise Declined("a constant cap", divisor)
        return FusionScopesResult(soft_cap, attrs={"cap": divisor.scalar})


def test_it_fuses_and_the_probe_refuses_its_near_miss():
    (fusion,) = assert_fuses(MODEL.replace("OUTER", "30"), SoftCap, count=1, emit="onnx")
    assert (fusion.scope, fusion.attributes["cap"]) == ("/soft_cap", 30)
    (refusal,) = assert_refuses(MODEL.replace("OUTER", "31"), SoftCap, stage="probe", check=False)
    assert "relative error" in refusal.found
