import numpy as np
import pytest

from converter.errors import UnsupportedOpError
from converter.lowering import lower
from tests.lowering.oracle import assert_agrees, floats, loaded, model_of

both_ways = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
X = {"x": floats(3, 2)}
COUNTERS = "int64 i, bool go"


def branches(then, otherwise):
    return f"y = If(c) <then_branch = a () => (t) {{ {then} }}, else_branch = b () => (e) {{ {otherwise} }}>"


@both_ways
@pytest.mark.parametrize("otherwise", ["e = Mul(x, `np.arange(60.).reshape(10, 3, 2)[1]`)", "e = Concat<axis=0>(x, x)"])
def test_if_reads_outer_values(tmp_path, otherwise, dynamic):
    text = branches("t = Neg(x)", otherwise) + " y2 = Add(y, y)"
    assert_agrees(tmp_path, text, X | {"c": [True]}, X | {"c": [False]}, dynamic=dynamic)


def test_the_branch_not_taken_need_not_fit_the_shapes(tmp_path):
    feeds = [X | {"x2": floats(2, 4), "c": True}, X | {"x2": floats(5, 4), "c": False}]
    assert_agrees(tmp_path, branches("t = MatMul(x, x2)", "e = Neg(x2)"), *feeds, dynamic=True)


def test_branches_of_different_rank_are_refused(tmp_path):
    model = model_of(branches("t = Neg(x)", "e = Reshape(x, `[-1]`)"), X | {"c": np.array(True)})
    with pytest.raises(UnsupportedOpError, match="one rank"):
        lower(loaded(model, tmp_path))


@both_ways
def test_loop_stacks_its_rows_for_any_count(tmp_path, dynamic):
    text = f"""y, y2, y3 = Loop(n, , x) <body = b ({COUNTERS}, v) => (bool more, next, row, int64 index) {{
        more = Identity(go) next = Mul(v, x) row = ReduceSum(next, `[1]`) index = Identity(i) }}>"""
    assert_agrees(tmp_path, text, X | {"n": 3}, X | {"n": 1}, dynamic=dynamic)


@both_ways
def test_loop_ends_on_its_condition(tmp_path, dynamic):
    text = f"""y, y2 = Loop(`2**63 - 1`, `True`, x) <body = b ({COUNTERS}, v) => (bool more, next, row) {{
        next = Add(v, v) top = ReduceMax<keepdims=0>(next) more = Less(top, limit) row = Neg(v) }}>"""
    assert_agrees(tmp_path, text, X | {"limit": np.float32(40)}, X | {"limit": np.float32(0)}, dynamic=dynamic)


@both_ways
@pytest.mark.parametrize("count", ["`3`", "n"])
def test_loop_grows_what_it_carries(tmp_path, count, dynamic):
    text = f"""y, y2 = Loop({count}, `True`, x) <body = b ({COUNTERS}, v) => (bool more, next, row) {{
        more = Identity(go) next = Concat<axis=0>(v, x) row = ReduceSum(next, `[0]`) }}>"""
    assert_agrees(tmp_path, text, X | {"n": 3}, X | {"n": 2}, dynamic=dynamic)


@both_ways
def test_nested_loop_slices_at_its_index(tmp_path, dynamic):
    text = f"""y = Loop(`3`, `True`, `0.`) <body = b ({COUNTERS}, v) => (bool more, next) {{
        more = Identity(go)
        next = Loop(i, `True`, v) <body = c (int64 j, bool on, w) => (bool still, sum) {{
            still = Identity(on) start = Unsqueeze(j, `[0]`) part = Slice(x, start, `[9]`)
            total = ReduceSum<keepdims=0>(part) sum = Add(w, total) }}> }}>"""
    assert_agrees(tmp_path, text, X, dynamic=dynamic)


@both_ways
def test_scan_follows_its_axes_and_directions(tmp_path, dynamic):
    text = """y, y2 = Scan(`[0., 1, 2]`, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        scan_output_axes = [-1], scan_output_directions = [1],
        body = b (sum, column) => (next, row) { next = Add(sum, column) row = Mul(next, column) }>"""
    assert_agrees(tmp_path, text, X, dynamic=dynamic)


def test_a_carried_rank_may_change_only_under_a_constant_count(tmp_path):
    body = f"<body = b ({COUNTERS}, v) => (bool more, next) {{ more = Identity(go) next = Add(v, x) }}>"
    assert_agrees(tmp_path, f"y = Loop(`3`, , `0.`) {body}", X)
    with pytest.raises(UnsupportedOpError, match=r"changes from float32\[\] to float32\[3, 2\]"):
        assert_agrees(tmp_path, f"y = Loop(n, , `0.`) {body}", X | {"n": 3})
