import numpy as np
import pytest

from converter.scope import (
    INPUT_FROM_FUSION_SCOPE,
    OUTPUT_TO_FUSION_SCOPE,
    SCOPE_TO_MULTI_NODES,
    FusionScopesResult,
)
from tests.fusion.harness import on_scope, only_refusal, op_types, run

IN, OUT = INPUT_FROM_FUSION_SCOPE, OUTPUT_TO_FUSION_SCOPE
MODEL = 'g (float[2, 3] x) => (float[2, 3] y) { ["/a/Neg"] n = Neg(x)  ["/a/Sub"] y = Sub(x, n) }'


def rewrite(text, build):
    def result(group):
        made = FusionScopesResult(SCOPE_TO_MULTI_NODES)
        build(made.add_inner_node)
        return made

    return run(text, on_scope("/a", result))


def test_an_edge_may_be_declared_at_either_end_and_an_input_may_be_a_constant():
    def build(add):
        add("last", "Neg").insert_output(OUT)
        add("first", "Mul").insert_input(IN).insert_input(np.float32(-2)).insert_output("last")

    model, log = rewrite(MODEL, build)
    assert op_types(model) == ["Mul", "Neg"]
    assert (log.fusions[0].kind, log.fusions[0].op) == ("rewritten", "Mul+Neg")


def test_several_outputs_go_to_their_ports():
    text = """g (float[4] x) => (float[2] p, float[2] q) <int64[1] a = {0}, int64[1] b = {2}, int64[1] c = {4}> {
        ["/a/1"] p = Slice(x, b, c)  ["/a/2"] q = Slice(x, a, b)
    }"""

    def split(*ports):
        return lambda add: (
            add("s", "Split", num_outputs=2).insert_input(IN).insert_output(OUT, ports[0]).insert_output(OUT, ports[1])
        )

    assert op_types(rewrite(text, split(1, 0))[0]) == ["Split"]
    assert only_refusal(rewrite(text, split(0, 1))[1]).stage == "probe"


def test_layouts_on_fixed_and_variadic_ports():
    text = """g (float[2, 3, 4, 5] x, float[2, 3, 4, 5] z) => (float[2, 1, 1, 10] y) <int64[2] axes = {1, 2}> {
        ["/a/1"] both = Concat<axis = 3>(x, z)  ["/a/2"] y = ReduceMean(both, axes)
    }"""

    def build(add):
        concat = (
            add("concat", "Concat", axis=1).insert_input(IN, 0).insert_input(IN, 1).set_input_layout("inputs", "NHWC")
        )
        pool = add("pool", "GlobalAveragePool").insert_input(concat).set_input_layout(0, "NCHW")
        pool.insert_output(OUT).set_output_layout(0, "NHWC")

    assert op_types(rewrite(text, build)[0]) == ["Transpose", "Transpose", "Concat", "GlobalAveragePool", "Transpose"]


def whole(add, name="n", op_type="Neg", **attrs):
    return add(name, op_type, **attrs).insert_input(IN).insert_output(OUT)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda add: None, "at least one inner node"),
        (lambda add: [whole(add), add("n", "Neg")], "a name of its own"),
        (lambda add: [whole(add), add("idle", "Neg").insert_input(IN)], "nothing reads inner node 'idle'"),
        (lambda add: [whole(add), whole(add, "m")], "fed by both 'n' and 'm'"),
        (lambda add: add("n", "Neg").insert_input(IN), "nothing feeds port 0"),
        (lambda add: add("n", "Neg").insert_input(IN, 1).insert_output(OUT), "reads port 1"),
        (lambda add: whole(add).insert_output(OUT, 1), "no output port 1"),
        (lambda add: add("neg", "Neg").insert_input("negs").insert_output(OUT), "Did you mean 'neg'"),
        (lambda add: [whole(add, "n", "Add").insert_input("m"), add("m", "Neg").insert_input("n")], "a cycle"),
        (lambda add: whole(add, "n", "Nag"), "neither an ONNX op"),
        (lambda add: whole(add, "n", "Softmax", axes=1), "Did you mean 'axis'"),
        (lambda add: whole(add, "n", "Add"), "inner node 'n': input 'B' is missing"),
        (lambda add: whole(add, "n", "Add").insert_input(np.ones(4, np.float32)), "inner node 'n'"),
        (lambda add: whole(add, "n", "Add").insert_input(np.ones(3, np.int64)), "int64"),
        (lambda add: whole(add, "n", "Transpose"), "found float32[3, 2]"),
        (lambda add: whole(add).set_input_layout(0, "NHWC"), "3 or more dimensions"),
        (lambda add: whole(add).set_input_layout(1, "NHWC"), "no port 1"),
        (lambda add: whole(add).set_input_layout(0, "HWCN"), "'NCHW' or 'NHWC'"),
    ],
)
def test_inner_nodes_are_always_checked(build, words):
    refusal = only_refusal(rewrite(MODEL, build)[1])
    assert words in refusal.reason
    assert refusal.stage != "error"
