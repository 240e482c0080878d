import networkx as nx
import pytest
from onnx import helper

from converter.errors import InvalidParameterError
from converter.scope import FusionScopesResult, Recovered, ScopeBasePass, ScopeRecovery
from tests.fusion.harness import load, parse, run, scope_graph


def chain(*steps):
    """A model of one unary op per `name:op` step."""
    lines = [f'["{name}"] v{i + 1} = {op}(v{i})' for i, (name, op) in enumerate(step.split(":") for step in steps)]
    return parse(f"g (float[2] v0) => (float[2] v{len(steps)}) {{ {' '.join(lines)} }}")


def paths(model):
    return ["/".join(node.scope) for node in load(model).graph.nodes]


def test_a_scope_knows_its_names_nodes_and_boundary():
    graph = scope_graph(chain("/h.0/ln_1/a:Sin", "/h.0/ln_2/a:Cos", "/h.0/mlp/fc/a:Sin", "/h.0/b:Neg", "c:Abs"))
    layer = graph.scope_tree.root["h.0"]
    assert (layer.name, layer.last_name, layer["ln_2"].last_name) == ("/h.0", "h", "ln")
    assert list(layer["ln_2"].nodes) == ["/h.0/ln_2/a"]
    assert layer.sub_scope("ln") is None
    assert layer["mlp/fc"].parent.parent is layer
    assert [scope.path[-1] for scope in layer.all_sub_scopes] == ["ln_1", "ln_2", "mlp", "fc"]
    assert [node.op_type for node in layer.nodes.values()] == ["Sin", "Cos", "Sin", "Neg"]
    assert [value.name for value in (*layer.inputs, *layer.outputs)] == ["v0", "v4"]
    assert nx.is_arborescence(graph.scope_tree.hierarchy)
    assert len(graph.scope_tree.hierarchy) == len(graph.scope_tree.all_scopes) == 6
    with pytest.raises(InvalidParameterError, match="Did you mean 'mlp'"):
        layer["mpl"]


def test_both_exporters_give_each_call_of_a_module_the_same_scope():
    calls = ["act:Relu", "fc:Sin", "act:Relu", ":Neg"]
    dynamo = chain(*(f"n:{call.split(':')[1]}" for call in [*calls, ":Abs", *calls]))
    for node, call in zip(dynamo.graph.node, [*calls, None, *calls], strict=True):
        modules = [""] if call is None else ["", "layers.0", *([f"layers.0.{m}"] if (m := call.split(":")[0]) else [])]
        metadata = {"name_scopes": [*modules, "op"], "class_hierarchy": [*(f"C{len(m)}" for m in modules), "aten"]}
        helper.set_metadata_props(node, {f"pkg.torch.onnx.{key}": repr(value) for key, value in metadata.items()})
    torchscript = chain(
        *("/layers.0/act/n:Relu", "/layers.0/fc/n:Sin", "/layers.0/act_1/n:Relu", "/layers.0/n:Neg", "/n:Abs"),
        *("/layers.0/act_2/n:Relu", "/layers.0/fc_1/n:Sin", "/layers.0/act_3/n:Relu", "/layers.0_1/n:Neg"),
    )
    first = ["layers.0/act", "layers.0/fc", "layers.0/act_1", "layers.0"]
    assert paths(dynamo) == paths(torchscript) == [*first, "", *(path.replace(".0", ".0_1") for path in first)]
    assert scope_graph(dynamo).scope_tree.root["layers.0_1"].module_class == "C8"


def test_modules_whose_own_names_are_numbered_stay():
    steps = "/h/ln_1/n:Sin", "/h/attn/n:Cos", "/other/n:Sin", "/h/ln_2/n:Sin", "/h/fc/n:Sin", "/h/fc_7/n:Sin"
    assert paths(chain(*steps)) == [step[1:].rpartition("/")[0] for step in steps]


def test_each_call_of_a_function_is_a_scope_even_in_a_loop_that_is_traced_twice():
    text = """
    g (float[2] x) => (float[?] y) <int64 n = {2}> {
        a = local.Act(x)
        ["/enc/Act"] b = local.Act(a)
        y = Loop(n, , b) <body = l (int64 i, bool go, float[?] v) => (bool go, float[?] w) {
            u = local.Act(v)
            w = Concat<axis = 0>(u, u)
        }>
    }
    <domain: "local", opset_import: ["": 21]> Act (p) => (q) { q = Sin(p) }"""
    model = load(text)
    assert [node.scope for node in model.graph.walk() if node.op_type == "Sin"] == [("Act",), ("enc",), ("Act_1",)]
    assert model.module_classes["enc",] == "Act"


def test_work_that_layers_share_moves_up_but_a_modules_result_does_not():
    graph = scope_graph("""
    g (float[2] x, float[2] m) => (float[2] y) {
        ["/m/rotary/Cos"] cos = Cos(m)
        ["/m/l.0/attn/Neg"] n = Neg(m)
        ["/m/l.0/attn/Exp"] mask = Exp(n)
        ["/m/l.0/attn/Add"] a = Add(x, mask)
        ["/m/l.0/attn/Mul"] b = Mul(a, cos)
        ["/m/l.1/attn/Add"] c = Add(b, mask)
        ["/m/l.1/attn/Mul"] d = Mul(c, cos)
        ["/m/l.1/Sub"] y = Sub(d, b)
    }""")
    top = graph.scope_tree.root["m"]
    assert top["l.0/attn"].op_counts == top["l.1/attn"].op_counts == {"Add": 1, "Mul": 1}
    assert [node.op_type for node in top.direct_nodes] == ["Neg", "Exp"]


def recovered(model, *rules):
    found = []

    class Look(ScopeBasePass):
        recovery = rules

        def generate_fusion_result(self, group):
            assert group.scope in group.graph.scope_tree.all_scopes
            found.append((group.scope.name, [node.op_type for node in group.find()], group.details))

    assert not run(model, Look)[1].refusals
    return found


def test_recovered_scopes_join_the_tree_nest_and_coincide_with_named_ones():
    model = chain("/a/n:Abs", "/a/n:Neg", "/a/n:Tanh", "/a/b/n:Sin", "/a/n:Cos", "/c/n:Neg", "/c/n:Tanh", "n:Abs")
    inner = ScopeRecovery("inner", "Tanh", starts="Neg")
    outer = ScopeRecovery("outer", "Sin", through="Tanh", starts="Neg", ends="Cos")
    assert recovered(model, inner, outer) == [
        ("/a/outer/inner", ["Neg", "Tanh"], None),
        ("/a/outer", ["Neg", "Tanh", "Sin", "Cos"], None),
        ("/c", ["Neg", "Tanh"], None),
    ]


def test_growth_leaves_shared_producers_out_and_stops_at_the_limit():
    text = "g (float[2] x) => (float[2] y, float[2] z) { n = Neg(x)  t = Tanh(n)  s = Sin(t)  y = Sin(s)  z = Cos(n) }"
    rule = ScopeRecovery("r", "Tanh", through=("Neg", "Sin"))
    assert recovered(text, rule) == [("/r", ["Tanh", "Sin", "Sin"], None)]
    rule.limit = 2
    assert recovered(text, rule) == [("/r", ["Tanh", "Sin"], None)]


def test_a_rule_can_carry_details_and_skip_anchors():
    class Second(ScopeRecovery):
        def grow(self, anchor, graph):
            return Recovered([anchor], "seen") if graph.producer(anchor.inputs[0]) else None

    assert recovered(chain("n:Sin", "n:Sin"), Second("r", "Sin")) == [("/r", ["Sin"], "seen")]


def test_a_fusion_keeps_its_recovered_scope_for_later_passes():
    class Group(ScopeBasePass):
        recovery = ScopeRecovery("pair", "Sin", ends="Cos")

        def generate_fusion_result(self, group):
            return FusionScopesResult("pair")

    model, _ = run(chain("/a/n:Sin", "/a/b/n:Cos", "/a/n:Sin", "/a/n:Cos"), Group)
    assert [node.scope for node in model.graph.nodes] == [("a", "pair"), ("a", "pair_1")]


def test_shared_work_that_needs_the_first_layers_own_values_stays_in_it():
    graph = scope_graph("""
    g (float[2] x) => (float[2] y) {
        ["/l.0/Abs"] norm = Abs(x)
        ["/l.0/Sin"] key = Sin(norm)
        ["/l.0/Mul"] a = Mul(norm, key)
        ["/l.1/Mul"] y = Mul(a, key)
    }""")
    assert graph.scope_tree.root["l.0"].op_counts == {"Abs": 1, "Sin": 1, "Mul": 1}


def test_unnamed_nodes_inside_a_module_join_it():
    graph = scope_graph(chain("n:Abs", "/a/b/n:Sin", "n:Tanh", "n:Neg", "/a/c/n:Sin", "n:Cos", "/d/n:Sin", "n:Exp"))
    assert [node.op_type for node in graph.scope_tree.root["a"].direct_nodes] == ["Tanh", "Neg"]
    assert [node.op_type for node in graph.scope_tree.root.direct_nodes] == ["Abs", "Cos", "Exp"]
