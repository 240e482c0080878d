"""The features of converter.match on definitions that no built-in pass has."""

from typing import Literal

import pytest

from converter import fused
from converter.graph import fused_op, op
from converter.match import ROOTS, BetweenProducts, Casts, Computes, Formula, ScaleAndBias, ScoreSteps
from converter.scope import (
    BindingFeature,
    Declined,
    FusionScopesResult,
    NodeOpTypeFeature,
    ScopeBasePass,
    ScopePathFeature,
    ScopePattern,
    sources,
)
from tests.fusion.harness import op_types, run

NUMBERS = """<float one = {1}, float two = {2}, float half = {0.5}, float eps = {0.01}, float eight = {8},
    int64[1] last = {-1}, float[8] w = {1, 2, 3, 4, 5, 6, 7, 8}>"""


def graph(body, inputs="float[2, 8] x", output="float[2, 8] y"):
    return f"g ({inputs}) => ({output}) {NUMBERS} {{ {body} }}"


def trial(definition, *features):
    class Trial(ScopeBasePass):
        def define_patterns(self):
            return ScopePattern("block", *features)

        def generate_fusion_result(self, group):
            return (
                definition(group)
                if getattr(definition, "__name__", "") == "<lambda>"
                else FusionScopesResult(definition)
            )

    return Trial()


@fused_op
def smooth_relu(x, *, beta, base: Literal["e", "two"] = "e"):
    return op.Softplus(x * beta) / beta * (1 if base == "e" else 1.442695)


SMOOTH = Computes(smooth_relu, around=["Softplus", "Exp"])
SOFTPLUS = '["/act/a"] a = Mul(x, two)  ["/act/s"] s = Softplus(a)  ["/act/y"] y = Mul(half, s)'


@pytest.mark.parametrize(
    "body", [SOFTPLUS, "a = Div(x, half)  e = Exp(a)  p = Add(one, e)  s = Log(p)  y = Div(s, two)"]
)
def test_computes_works_out_numbers_and_choices(body):
    model, log = run(graph(body), trial(smooth_relu, SMOOTH))
    assert op_types(model) == ["smooth_relu"]
    assert (log.fusions[0].attributes["beta"], log.fusions[0].attributes["base"]) == (2, "e")


def test_a_definition_may_call_fused_ops():
    @fused_op
    def squared_silu(x):
        return fused.silu(x) * fused.silu(x)

    body = "s = Sigmoid(x)  q = Mul(s, s)  p = Mul(x, x)  y = Mul(p, q)"
    assert op_types(run(graph(body), trial(squared_silu, Computes(squared_silu, around="Sigmoid")))[0]) == [
        "squared_silu"
    ]


@pytest.mark.parametrize(
    ("beside", "failed"),
    [
        ([NodeOpTypeFeature("Mul", 2), ScopePathFeature("act")], None),
        ([NodeOpTypeFeature("Mul", 3)], "NodeOpTypeFeature('Mul', 3)"),
        ([ScopePathFeature("head")], "ScopePathFeature('head')"),
    ],
)
def test_counts_and_names_test_the_scope_that_was_found(beside, failed):
    _, log = run(graph(SOFTPLUS), trial(smooth_relu, *beside, SMOOTH), explain="trial")
    assert [fusion.scope for fusion in log.fusions] == ["/act"] * (not failed)
    assert [miss.feature for miss in log.misses] == [failed] * bool(failed)


@fused_op
def over_spread(x, *, axes, epsilon):
    centred = x - op.ReduceMean(x, list(axes))
    return x / op.Sqrt(op.ReduceMean(centred * centred, list(axes)) + epsilon)


MOMENTS = """m = ReduceMean(x, last)  s = ReduceSumSquare(x, last)  q = Div(s, eight)  mm = Mul(m, m)  v = Sub(q, mm)
    e = Add(eps, v)  r = Sqrt(e)  i = Reciprocal(r)"""


def test_a_formula_matches_up_to_algebra():
    model, log = run(graph(f"{MOMENTS}  y = Mul(i, x)"), trial(over_spread, Formula(over_spread, around=ROOTS)))
    assert op_types(model) == ["over_spread"]
    assert log.fusions[0].attributes == {"operands": ["x"], "axes": [1], "epsilon": pytest.approx(0.01)}


@pytest.mark.parametrize(("scaled", "ops"), [(True, ["over_spread", "Mul"]), (False, None)])
def test_a_scale_inside_a_formula_follows_an_op_that_takes_none(scaled, ops):
    feature = Formula(over_spread, around=ROOTS, scaled=scaled)
    model, log = run(graph(f"{MOMENTS}  g = Mul(i, w)  y = Mul(x, g)"), trial(over_spread, feature))
    assert op_types(model) == ops if ops else [refusal.feature for refusal in log.refusals] == [repr(feature)]


def test_any_block_between_two_products():
    def gate(x):
        return op.Sigmoid(x)

    @fused_op
    def sigmoid_attention(query, key, value, bias=None, *, scale):
        return op.Sigmoid(query @ op.Transpose(key, perm=[0, 1, 3, 2]) * scale + bias) @ value

    body = """h = Mul(q, half)  s = Einsum<equation="bqhd,bkhd->bhqk">(h, k)  z = Add(s, w)  p = Sigmoid(z)
        y = Einsum<equation="bhqk,bkhd->bqhd">(p, k)"""
    text = graph(body, "float[2, 5, 3, 4] q, float[2, 8, 3, 4] k", "float[2, 5, 3, 4] y")
    model, log = run(text, trial(sigmoid_attention, Computes(gate, around="Sigmoid"), BetweenProducts(), ScoreSteps()))
    assert [kind for kind in op_types(model) if kind != "Transpose"] == ["sigmoid_attention"]
    assert log.fusions[0].attributes["scale"] == 0.5


class Slope(BindingFeature):
    """x * w + x, with a draft as its operand. Its first reading is wrong."""

    anchors = "Add"

    def bind(self, bound, graph):
        product, x = bound.anchor.inputs
        if not (node := graph.producer(product)):
            raise Declined("a product", "an input")
        slope = node.inputs[1] + 1
        assert sources(slope) == [node.inputs[1]] and slope.shape == (8,)
        return [bound.at(bound.anchor.output).updated(x=x, slope=each) for each in (slope * 2, slope)]


@fused_op
def ramp(x, slope):
    return x * slope


def test_readings_are_tried_in_turn_and_only_the_confirmed_drafts_are_added():
    model, _ = run(graph("p = Mul(x, w)  y = Add(p, x)"), trial(ramp, Slope()))
    (node,) = model.graph.nodes
    assert (node.op_type, node.inputs[1].constant.tolist()) == ("ramp", [2, 3, 4, 5, 6, 7, 8, 9])


def test_a_found_block_can_be_grouped():
    assert op_types(run(graph(SOFTPLUS), trial("smooth", SMOOTH))[0]) == ["smooth"]


def wavy(x):
    return op.Sin(x) * op.Softplus(x)


@pytest.mark.parametrize(
    ("result", "features", "words"),
    [
        (ramp, [Casts()], "Casts() has no anchors"),
        (wavy, [Computes(wavy, around="Softplus")], "cannot sample Sin of wavy"),
        (wavy, [Formula(wavy, around="Mul"), ScaleAndBias()], "ops that Formula cannot read"),
        (lambda group: group.bound["betta"], [SMOOTH], "Did you mean 'beta'"),
    ],
)
def test_mistakes_are_reported(result, features, words):
    _, log = run(graph(SOFTPLUS), trial(result, *features))
    assert not log.fusions and words in log.refusals[0].found
