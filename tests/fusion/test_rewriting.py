import dataclasses
import json
import random

import networkx as nx
import numpy as np
import pytest

from converter import fused
from converter.errors import InvalidOptionError
from converter.fusion import fuse, outline
from converter.fusion.probe import prober
from converter.graph import Node, Value, fused_op, op
from converter.graph.builder import GraphBuilder
from converter.graph.evaluate import evaluate
from converter.graph.ir import Model
from converter.scope import (
    FUSION_DISABLE_INDEX,
    SCOPE_INVALID_TYPE,
    Declined,
    FusionScopesResult,
    PassSet,
    ScopeBasePass,
    ScopeRecovery,
    ScopesResult,
)
from tests.fusion.harness import assert_well_formed, on_scope, only_refusal, op_types, run

SILU = """
g (float[n, 4] x) => (float[n, 4] y) {
    ["/block/act/Sigmoid"] gate = Sigmoid(x)
    ["/block/act/Mul"] a = Mul(x, gate)
    ["/block/Neg"] y = Neg(a)
}"""
LEAKY = SILU.replace("float[n, 4] y)", "float[n, 4] y, float[n, 4] gate)")


class Silu(ScopeBasePass):
    recovery = ScopeRecovery("silu", "Sigmoid", ends="Mul")

    def generate_fusion_result(self, group):
        return FusionScopesResult(fused.silu)


def test_a_fusion_is_logged_as_json():
    model, log = run(SILU, Silu)
    assert op_types(model) == ["silu", "Neg"]
    (fusion,) = json.loads(json.dumps(dataclasses.asdict(log), allow_nan=False))["fusions"]
    assert (fusion["pass_name"], fusion["scope"], fusion["kind"]) == ("silu", "/block/act", "fused")
    assert [(node["op_type"], node["inputs"]) for node in fusion["before"]] == [
        ("Sigmoid", ["x"]),
        ("Mul", ["x", "gate"]),
    ]
    assert [(node["inputs"], node["outputs"]) for node in fusion["after"]] == [(["x"], ["a"])]
    (block,) = outline(model, log).children
    assert (block.status, block.children[0].status, block.op_counts) == ("untouched", "fused", {"silu": 1, "Neg": 1})


def test_a_wrong_claim_is_refused_with_the_error_and_the_next_candidate_is_tried():
    wrong, right = FusionScopesResult("mish"), FusionScopesResult("silu")
    model, log = run(SILU, on_scope("/block/act", lambda _: wrong))
    assert only_refusal(log).stage == "probe"
    assert "relative error" in log.refusals[0].found
    assert op_types(model) == ["Sigmoid", "Mul", "Neg"]
    model, log = run(SILU, on_scope("/block/act", lambda _: iter([wrong, right, None])))
    assert (op_types(model), log.refusals) == (["silu", "Neg"], [])


def decline(group):
    raise Declined("a norm", "an activation")


@fused_op
def silu(x):
    return x * op.Sigmoid(x)


@pytest.mark.parametrize(
    ("result", "stage", "words"),
    [
        (lambda g: 1 / 0, "error", "ZeroDivisionError: division by zero (test_rewriting.py, line"),
        (lambda g: FusionScopesResult(lambda x: x.nothing), "error", "AttributeError"),
        (decline, "declined", "expected a norm, found an activation"),
        (lambda g: FusionScopesResult(SCOPE_INVALID_TYPE, description="odd"), "declined", "odd"),
        (lambda g: ["silu"], "validation", "a FusionScopesResult"),
        (lambda g: FusionScopesResult("silu", []), "validation", "'x' -> '/block/act/Sigmoid' unmapped"),
        (lambda g: FusionScopesResult("silu", g.outputs), "validation", "reads from outside"),
        (lambda g: FusionScopesResult("silu", outputs=g.inputs), "validation", "that the group computes"),
        (lambda g: FusionScopesResult("gelu", attrs={"kind": 1}), "validation", "kind"),
        (lambda g: FusionScopesResult("mine", attrs={"kind": {}}), "validation", "a number, a string"),
        (lambda g: FusionScopesResult('a"b'), "validation", "letters, digits"),
        (lambda g: FusionScopesResult(silu), "validation", "the built-in 'silu'"),
        (lambda g: FusionScopesResult(lambda x: g.outputs[0] + 0), "validation", "only its arguments"),
        (lambda g: FusionScopesResult(lambda x: op.Cast(x, to=np.float16)), "validation", "found float16[n, 4]"),
        (lambda g: FusionScopesResult(lambda x: op.ReduceSum(x, [1])), "validation", "found float32[n, 1]"),
        (lambda g: FusionScopesResult("silu", probe_with={g.inputs[0]: "odd"}), "validation", "probe_with"),
    ],
)
def test_a_faulty_pass_is_reported_and_harms_nothing(result, stage, words):
    model, log = run(SILU, on_scope("/block/act", result))
    refusal = only_refusal(log)
    assert (refusal.pass_name, refusal.scope, refusal.stage) == ("trial", "/block/act", stage)
    assert words in refusal.reason
    assert op_types(model) == ["Sigmoid", "Mul", "Neg"]


def test_an_inner_value_that_is_read_outside_needs_a_port_or_keep():
    _, log = run(LEAKY, on_scope("/block/act", lambda g: FusionScopesResult("silu", outputs=g.outputs[1:])))
    assert "'gate' -> graph output unmapped" in only_refusal(log).found
    model, _ = run(
        LEAKY, on_scope("/block/act", lambda g: FusionScopesResult("silu", outputs=g.outputs[1:], keep=True))
    )
    assert op_types(model) == ["Sigmoid", "silu", "Neg"]


def test_a_capture_counts_as_a_reader():
    text = """
    g (float[4] x, bool c) => (float[4] y) {
        ["/act/Sigmoid"] gate = Sigmoid(x)
        ["/act/Mul"] a = Mul(x, gate)
        ["choice"] y = If(c) <then_branch = t () => (float[4] p) { p = Neg(gate) },
                              else_branch = e () => (float[4] q) { q = Neg(a) }>
    }"""
    _, log = run(text, on_scope("/act", lambda g: FusionScopesResult("silu", outputs=g.outputs[1:])))
    assert "'gate' -> 'choice' unmapped" in only_refusal(log).found


def test_a_region_must_be_convex():
    text = """
    g (float[4] x) => (float[4] y) {
        ["/a/Sin"] s = Sin(x)
        ["/b/Cos"] c = Cos(s)
        ["/a/Add"] y = Add(s, c)
    }"""
    _, log = run(text, on_scope("/a", lambda _: FusionScopesResult("mine")))
    assert only_refusal(log).found == "a path that leaves at 's' and comes back as 'c'"


def test_a_disabled_port_drops_an_input_only_if_it_does_not_matter():
    text = """
    g (float[4] x, float[4] z) => (float[4] y) {
        ["/a/Sub"] d = OP(z, z)
        ["/a/Add"] y = Add(x, d)
    }"""

    def result(group):
        first, last = group.find()
        made = FusionScopesResult(lambda x: x)
        made.insert_inputs(first, [FUSION_DISABLE_INDEX] * 2)
        made.insert_inputs(last, [0, FUSION_DISABLE_INDEX])
        return made

    assert op_types(run(text.replace("OP", "Sub"), on_scope("/a", result))[0]) == ["Identity"]
    assert only_refusal(run(text.replace("OP", "Mul"), on_scope("/a", result))[1]).stage == "probe"


def test_results_nest_and_earlier_fusions_stay_composites():
    model, log = run(SILU, Silu, on_scope("/block", lambda _: FusionScopesResult("block", attrs={"k": [1, 2]})))
    (node,) = model.graph.nodes
    assert (node.definition, node.attrs["k"]) == (None, (1, 2))
    assert [inner.op_type for inner in node.body.nodes] == ["silu", "Neg"]
    assert [fusion.kind for fusion in log.fusions] == ["fused", "grouped"]


@pytest.mark.parametrize(("second", "stages"), [(slice(0, 3), []), (slice(1, 3), ["overlap"])])
def test_within_a_pass_only_partial_overlap_is_a_conflict(second, stages):
    class Twice(Silu):
        def last_match_scopes_and_ops(self, graph):
            nodes = list(graph.nodes.values())
            return [ScopesResult(nodes=nodes[:2]), ScopesResult(nodes=nodes[second])]

        def generate_fusion_result(self, group):
            return FusionScopesResult("mine")

    model, log = run(SILU, Twice)
    assert [refusal.stage for refusal in log.refusals] == stages
    assert op_types(model) == (["mine", "Neg"] if stages else ["mine"])


def test_a_group_takes_its_weights_and_the_shapes_that_it_reads():
    text = """
    g (float[n, 2] x, float[m] other) => (float[m, 2] y)
    <float[2] w = {1, 2}, int64[1] two = {2}, int64[1] zero = {0}> {
        length = Shape(other)
        shape = Concat<axis = 0>(length, two)
        ["/a/Mul"] scaled = Mul(x, w)
        ["/a/Sum"] total = ReduceSum(scaled, zero)
        ["/a/Expand"] y = Expand(total, shape)
    }"""
    model, _ = run(text, on_scope("/a", lambda _: FusionScopesResult("mine")))
    (node,) = model.graph.nodes
    assert [value.name for value in node.inputs] == ["x", "w", "other"]


def test_layers_that_differ_in_weights_cost_one_probe_and_weight_arithmetic_is_folded(monkeypatch):
    probes = []
    monkeypatch.setattr(prober.Prober, "_probe", lambda *a, real=prober.Prober._probe: probes.append(1) or real(*a))

    class Fold(ScopeBasePass):
        recovery = ScopeRecovery("fold", "MatMul", ends="Mul")

        def generate_fusion_result(self, group):
            return FusionScopesResult(lambda x, w, gain: x @ (w * gain), [*group.inputs, *group.weights])

    text = """
    g (float[n, 2] x) => (float[n, 2] y)
    <float[2, 2] v = {1, 2, 3, 4}, float[2, 2] w = {0, 1, 1, 2}, float[2] g = {2, 3}, float[2] h = {4, 5}> {
        a = MatMul(x, v)  b = Mul(a, g)  c = MatMul(b, w)  y = Mul(c, h)
    }"""
    model, log = run(text, Fold)
    assert (op_types(model), len(probes)) == (["MatMul", "MatMul"], 1)
    assert [fusion.kind for fusion in log.fusions] == ["rewritten"] * 2


def test_passes_run_inside_if_and_loop_bodies():
    text = """
    g (float[4] x, bool c) => (float[4] y) <int64 n = {3}> {
        y = Loop(n, , x) <body = b (int64 i, bool go, float[4] v) => (bool again, float[4] w) {
            again = Identity(go)
            g1 = Sigmoid(v)
            u = Mul(v, g1)
            w = If(c) <then_branch = t () => (float[4] p) { g2 = Sigmoid(u)  p = Mul(u, g2) },
                       else_branch = e () => (float[4] q) { g3 = Sigmoid(x)  q = Mul(x, g3) }>
        }>
    }"""
    model, _ = run(text, Silu)
    assert [node.op_type for node in model.graph.walk()] == ["silu", "silu", "silu", "If", "Loop"]


@pytest.mark.parametrize("glob", ["block/act", "/block", "*/act", "b*k/"])
def test_an_excluded_scope_stays(glob):
    assert only_refusal(run(SILU, Silu, exclude_scopes=[glob])[1]).stage == "excluded"


def test_one_recovered_scope_can_be_excluded_and_a_glob_must_fit():
    text = "g (float[4] x) => (float[4] y) { g = Sigmoid(x)  a = Mul(x, g)  h = Sigmoid(a)  y = Mul(a, h) }"
    assert op_types(run(text, Silu, exclude_scopes=["silu_1"])[0]) == ["silu", "Sigmoid", "Mul"]
    with pytest.raises(InvalidOptionError, match="Did you mean '/block/act'"):
        run(SILU, Silu, exclude_scopes=["block/acts"])


@pytest.mark.parametrize("seed", range(25))
def test_grouping_random_nodes_keeps_the_order_the_dataflow_and_the_numbers(seed):
    choices = random.Random(seed)
    with GraphBuilder() as builder:
        values = [builder.input("x", np.float32, (3,))]
        for _ in range(30):
            a, b = choices.choices(values[-8:], k=2)
            values.append(choices.choice([op.Sin, op.Cos, op.Sigmoid])(a) if choices.random() < 0.6 else a - b * 0.5)
        model = Model(builder.finish(values[-6:]), list("abcdef"))
    seen = []

    class Scatter(ScopeBasePass):
        recovery = ScopeRecovery("any", ["Sin", "Cos", "Sub"])

        def last_match_scopes_and_ops(self, graph):
            seen.append(graph.dataflow)
            nodes = list(graph.nodes.values())
            return [ScopesResult(nodes=choices.choices(nodes, k=choices.randint(2, 4))) for _ in range(20)]

        def generate_fusion_result(self, group):
            return FusionScopesResult("Sub")

    feeds = [np.array([1, -2, 3], np.float32)]
    expected = evaluate(model.graph, feeds)
    log = fuse(model, PassSet([Scatter(), Scatter()]))
    assert log.fusions
    assert all(refusal.stage == "overlap" or "convex" in refusal.expected for refusal in log.refusals)
    assert_well_formed(model.graph)
    np.testing.assert_array_equal(evaluate(model.graph, feeds), expected)
    edges = {(v.producer, node) for node in model.graph.nodes for v in node.operands if v.producer}
    assert (set(seen[0]), set(seen[0].edges)) == (set(model.graph.nodes), edges)
    assert nx.is_directed_acyclic_graph(seen[0])


def test_a_chain_of_100000_nodes_meets_no_recursion_limit():
    with GraphBuilder(simplify=False) as builder:
        x = builder.input("x", np.float32, (2,))
        with builder.at(("chain",)):
            for _ in range(100_000):
                x = builder.append(Node("Sin", [x], [Value(dtype=x.dtype, shape=x.shape)], {})).output
        model = Model(builder.finish([x * op.Sigmoid(x)]), ["y"])
    log = fuse(model, PassSet([Silu(), on_scope("/chain", lambda _: FusionScopesResult("chain"))]))
    assert (op_types(model), log.refusals) == (["chain", "silu"], [])


def test_a_replacement_may_use_a_symbol_that_its_inputs_show_only_in_a_product():
    text = """g (float[n, 4] x) => (float[?, 2] y) <int64[2] shape = {-1, 2}> {
        rows = Reshape(x, shape)  ["/a/Sin"] y = Sin(rows)
    }"""

    def by_sample(rows):
        return op.Reshape(op.Sin(op.Reshape(rows, [rows.shape[0] // 2, 4])), list(rows.shape))

    assert len(run(text, on_scope("/a", lambda _: FusionScopesResult(by_sample)))[1].fusions) == 1
