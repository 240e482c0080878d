"""One plugin with two batches, port maps and three inner nodes, on every source of scopes."""

import onnx
import pytest

from converter.scope import (
    FUSION_DISABLE_INDEX,
    INPUT_FROM_FUSION_SCOPE,
    OUTPUT_TO_FUSION_SCOPE,
    SCOPE_TO_MULTI_NODES,
    FusionScopesResult,
    NodeOpTypeFeature,
    ScopeBasePass,
    ScopeFeature,
    ScopePattern,
    ScopeRecovery,
)
from converter.testing import assert_fuses


class ShareProduct(ScopeBasePass):
    """-(exp(a) * exp(b))  ->  -exp(a + b)"""

    recovery = (
        ScopeRecovery("power", "Exp"),
        ScopeRecovery("product", "Neg", through="Mul", starts="Exp"),
    )

    def define_patterns(self):
        power = ScopePattern("power", NodeOpTypeFeature("Exp", 1), NodeOpTypeFeature("Mul", -1))
        product = ScopePattern("product", ScopeFeature("power", 2), NodeOpTypeFeature(["Sin", "Loop", "If"], -1))
        return [[[power], [product]]]

    def generate_fusion_result(self, group):
        result = FusionScopesResult(SCOPE_TO_MULTI_NODES)
        for port, node in enumerate(group.find("Exp")):
            result.insert_inputs(node, [port])
        result.insert_inputs(group.find("Mul")[0], [FUSION_DISABLE_INDEX, FUSION_DISABLE_INDEX])
        result.insert_outputs(group.find("Neg")[0], [0])
        total = result.add_inner_node("sum", "Add")
        total.insert_input(INPUT_FROM_FUSION_SCOPE, 0).insert_input(INPUT_FROM_FUSION_SCOPE, 1)
        power = result.add_inner_node("power", "Exp").insert_input(total, 0)
        result.add_inner_node("negated", "Neg").insert_input(power, 0).insert_output(OUTPUT_TO_FUSION_SCOPE, 0)
        result.check_inner_nodes()
        return result


BLOCK = "p = Exp(s)  q = Exp(z)  m = Mul(p, q)  y = Neg(m)"
MODULES = {"p": ["block", "left"], "q": ["block", "right"], "m": ["block"], "y": ["block"]}
FUNCTIONS = """
<domain: "local", opset_import: ["": 18]> Power (a) => (b) { b = Exp(a) }
<domain: "local", opset_import: ["": 18, "local": 1]>
block (s, z) => (y) { p = local.Power(s)  q = local.Power(z)  m = Mul(p, q)  y = Neg(m) }"""
PLACES = {
    "main": "g (float[n] x, float[n] z) => (float[n] y) { s = Sin(x)  BLOCK }",
    "if": """g (float[n] x, float[n] z, bool c) => (float[n] r) {
        r = If(c) <then_branch = t () => (float[n] y) { s = Sin(x)  BLOCK },
                   else_branch = e () => (float[n] o) { o = Sin(z) }> }""",
    "loop": """g (float[n] x, float[n] z) => (float[n] r) <int64 count = {2}> {
        r = Loop(count, , x) <body = b (int64 i, bool go, float[n] v) => (bool again, float[n] y) {
            again = Identity(go)  s = Sin(v)  BLOCK }> }""",
}


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("source", ["names", "metadata", "functions", "recovery"])
def test_the_rewrite_happens(source, place):
    text = PLACES[place].replace("BLOCK", "y = local.block(s, z)" if source == "functions" else BLOCK)
    header = '<ir_version: 10, opset_import: ["": 18, "local": 1]>'
    model = onnx.parser.parse_model(header + text + (FUNCTIONS if source == "functions" else ""))
    for node in all_nodes(model.graph):
        modules = MODULES.get(node.output[0], [])
        if source == "names":
            node.name = "/".join(["", *modules, f"{node.op_type}_{node.output[0]}"])
        elif source == "metadata":
            scopes = [".".join(modules[:depth]) for depth in range(len(modules) + 1)]
            onnx.helper.set_metadata_props(node, {"pkg.torch.onnx.name_scopes": repr([*scopes, "op"])})
    plugin = ShareProduct()
    if source != "recovery":
        # Shows that the scopes come from the file.
        plugin.recovery = ()

    (fusion,) = assert_fuses(model, plugin, count=1)
    assert fusion.scope == ("/product" if source == "recovery" else "/block")
    assert [node.op_type for node in fusion.after] == ["Add", "Exp", "Neg"]
