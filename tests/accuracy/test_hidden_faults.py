"""Wrong models whose outputs are within their tolerance on ordinary samples, and right ones that look wrong."""

import io
import json

import numpy as np
import pytest
from rich.console import Console
from safetensors.numpy import load_file, save_file

from converter import convert, hlir
from converter.accuracy import Verdict
from converter.accuracy.localisation import blocks
from converter.report.accuracy import showing_progress
from converter.scope import register_lowering
from scripts import plant_faults
from tests.support import EXAMPLE, cli, save_model


def lowering(op_type, function):
    return [register_lowering("", op_type)(function)]


@pytest.fixture
def check(tmp_path):
    def run(text, weights=None, **options):
        return convert(save_model(tmp_path, text, weights=weights), tmp_path / "out", **options).check

    return run


def scopes(result):
    return [fault.scope for fault in result.localisation.faults]


DETECTOR = """g (float16[8, 6] x) => (y) {
    ["/boxes/m"] boxes = Mul(x, side)  ["/scores/s"] scores = Softsign(x)  y = Concat<axis = 1>(boxes, scores) }"""


def test_large_numbers_do_not_hide_the_small_ones_beside_them(check):
    weights = {"side": np.float16(2000)}
    assert check(DETECTOR, weights).verdict is Verdict.PASSED
    wrong = check(DETECTOR, weights, plugins=lowering("Softsign", lambda x: x - x))
    assert (wrong.verdict, wrong.outputs[0].verdict, scopes(wrong)) == (Verdict.FAILED, Verdict.PASSED, ["/scores"])


def test_nor_within_one_block(check):
    text = 'g (float16[8, 2] x) => (y) { ["/decode/m"] y = Mul(x, sides) }'
    lose_the_small = lowering("Mul", lambda a, b: a * hlir.select(b < 2, b - b, b))
    assert scopes(check(text, {"sides": np.array([2000, 1], np.float16)}, plugins=lose_the_small)) == ["/decode"]


def quantised(x="x", y="y"):
    steps = [f"q{i} = QuantizeLinear(d{i}, step, zero) d{i + 1} = DequantizeLinear(q{i}, step, zero)" for i in range(8)]
    return f'd0 = Tanh({x}) {" ".join(steps)} ["/last/n"] {y} = Neg(d8)'


STEPS = {"step": np.float32(0.01), "zero": np.int8(0)}
INT8 = f"g (float[64] x) => (y) {{ {quantised()} }}"


def test_blocks_decide_where_the_tolerance_is_wide(check):
    right = check(INT8, STEPS)
    assert right.verdict is Verdict.PASSED and right.outputs[0].rtol > 0.05
    off = lowering("Neg", lambda x: x * -0.97)
    wrong = check(INT8, STEPS, plugins=off)
    assert (wrong.verdict, wrong.outputs[0].verdict, scopes(wrong)) == (Verdict.FAILED, Verdict.PASSED, ["/last"])
    assert check(INT8, STEPS, plugins=off, rtol=0.05).verdict is Verdict.PASSED


def test_a_quantiser_that_rounds_down_fails(check):
    down = lowering("QuantizeLinear", lambda x, step, zero, **_: hlir.floor(x / step).astype(np.int8))
    text = "g (float[64] x) => (y) { t = Tanh(x) y = QuantizeLinear(t, step, zero) }"
    assert "rounded otherwise" in check(text, STEPS, plugins=down).localisation.faults[0].detail


@pytest.mark.parametrize("rows", [1, 40])
def test_a_quantisers_allowance_does_not_hide_a_scale_that_is_one_percent_off(tmp_path, rows):
    body = """q, s, z = DynamicQuantizeLinear(x)  p = MatMulInteger(q, w, z)  f = Cast<to=1>(p)  both = Mul(s, scale)
        y = Mul(f, both)"""
    weights = {"w": np.random.default_rng(0).integers(-60, 60, (64, 32), np.int8), "scale": np.float32(0.013)}
    path = save_model(tmp_path, f"g (float[{rows}, 64] x) => (y) {{ {body} }}", weights=weights)
    tally = plant_faults.measure(path, 1, emit="onnx")
    assert (tally["false alarms"], tally["caught"], tally["pinned"]) == (0, 1, 1)


SPELLED_NORM = """m = ReduceMean(x, last)  c = Sub(x, m)  s = Mul(c, c)  v = ReduceMean(s, last)  e = Add(v, epsilon)
    r = Sqrt(e)  n = Div(c, r)  y = Add(n, shift)"""


@pytest.mark.parametrize(
    ("body", "name", "size"),
    [("y = Add(x, shift)", "float16", 0.05), (SPELLED_NORM, "float16", 0.05), ("y = Add(x, shift)", "float", 5e-4)],
)
def test_large_results_do_not_hide_a_bias_that_is_one_percent_off(tmp_path, body, name, size):
    shift = np.random.default_rng(0).normal(0, size, 64).astype(np.float32 if name == "float" else name)
    weights = {"shift": shift, "epsilon": np.float16(1e-3), "last": np.array([-1])}
    path = save_model(tmp_path, f"g ({name}[40, 64] x) => (y) {{ {body} }}", weights=weights)
    tally = plant_faults.measure(path, 1, emit="onnx")
    assert (tally["false alarms"], tally["caught"], tally["pinned"]) == (0, 1, 1)


def test_a_half_precision_norm_may_round_between_its_ops_and_have_flat_rows(check):
    rounded = SPELLED_NORM.replace("c = Sub(x, m)", "w = Cast<to=11>(m)  h = Cast<to=10>(w)  c = Sub(x, h)")
    x = np.random.default_rng(0).normal(1, 1, (40, 48)).astype(np.float16)
    x[0] = 2.7
    weights = {"shift": np.zeros(48, np.float16), "epsilon": np.float16(1e-4), "last": np.array([-1])}
    for body in (SPELLED_NORM, rounded):
        assert check(f"g (float16[40, 48] x) => (y) {{ {body} }}", weights, inputs={"x": x}).verdict is Verdict.PASSED


def test_round_scales_may_make_many_ties(check):
    text = "g (uint8[50, 4] x) => (y) { y = QLinearMatMul(x, a, zero, w, a, zero, b, zero) }"
    weights = {"a": np.float32(0.1), "b": np.float32(0.06), "zero": np.uint8(0), "w": np.eye(4, dtype=np.uint8) * 3}
    assert check(text, weights).verdict is Verdict.PASSED


def test_a_wide_branch_cannot_be_vouched_for(check):
    text = f"""g (float[64] x, bool c) => (y) {{
        y = If(c) <then_branch = t () => (a) {{ {quantised(y="a")} }}, else_branch = e () => (b) {{ b = Abs(x) }}> }}"""
    result = check(text, STEPS, plugins=lowering("Neg", lambda x: x * -0.97))
    assert result.verdict is Verdict.NOT_CHECKED and "only as a whole" in result.reason


def test_a_local_fault_fails_the_command(tmp_path):
    (plugin := tmp_path / "off.py").write_text(
        "from converter.scope import register_lowering\noff = register_lowering('', 'Neg')(lambda x: x * -0.99)"
    )
    text = 'g (float[9] x) => (y) <float few = {1e-4}> { ["/a/n"] n = Neg(x) m = Mul(n, few) y = Add(x, m) }'
    model = save_model(tmp_path, text)
    assert cli(model, "-o", tmp_path / "out", "--plugin", plugin, "--no-check").status == 0
    ran = cli("check", model, tmp_path / "out", "--plugin", plugin)
    assert ran.status == 1 and "within their tolerance, but /a is wrong" in ran.text


def test_blocks_do_not_vouch_for_an_edited_folder(tmp_path):
    text = f'g (float[2048] x) => (y) {{ {quantised(y="n")} ["/gain/m"] y = Mul(n, gain) }}'
    model = save_model(tmp_path, text, weights=STEPS | {"gain": np.linspace(1, 2, 2048, dtype=np.float32)})
    folder = convert(model, tmp_path / "out", check=False).output
    weights = load_file(folder / "weights.safetensors")
    save_file(weights | {"gain": weights["gain"] * 1.01}, folder / "weights.safetensors")
    ran = cli("check", model, folder)
    assert ran.status == 1 and "/gain (Mul), blame: files" in ran.text
    report = json.loads((folder / "report.json").read_text())
    (folder / "report.json").write_text(json.dumps(report | {"scopefuse": "0.0.1"}))
    ran = cli("check", model, folder)
    assert ran.status == 0 and "Not checked" in ran.text and "ScopeFuse 0.0.1" in ran.text


def branch(condition, name="y"):
    return f"""{name} = If({condition}) <
        then_branch = t () => ({name}1) {{ {name}1 = Sin(x) }},
        else_branch = e () => ({name}2) {{ {name}2 = Cos(x) }}>"""


def above(limit):
    return f"top = ReduceMax<keepdims = 0>(x) limit = Constant<value_float = {limit}>() high = Greater(top, limit)"


@pytest.mark.parametrize(
    "text",
    [
        f"g (float[3] x, bool[1] use_cache) => (y) {{ {branch('use_cache')} }}",
        f"g (float[3] x, int64 mode) => (y) <int64 off = {{0}}> {{ c = Equal(mode, off) {branch('c')} }}",
        f"g (float[3] x) => (y) {{ {above(500.0)} {branch('high')} }}",
        f"g (float[n] x) => (y) <int64 one = {{1}}> {{ n = Size(x) c = Equal(n, one) {branch('c')} }}",
    ],
)
def test_inputs_are_found_for_a_rare_branch(check, text):
    assert check(text, plugins=lowering("Sin", lambda x: x)).verdict is Verdict.FAILED


def loop(limit):
    return f"""g (float[3] start) => (y) <int64 rounds = {{4}}> {{
        y = Loop(rounds, , start) <body = b (int64 i, bool go, float[3] x) => (bool on, float[3] next) {{
            on = Identity(go) f = Cast<to = 1>(i) limit = Constant<value_float = {limit}>() late = Greater(f, limit)
            {branch("late", "next")} }}> }}"""


SCAN = f"""g (float[3, 3] rows) => (y) {{
    y = Scan(rows) <num_scan_inputs = 1, body = b (float[3] x) => (float[3] z) {{
        {above(1e30)} {branch("high", "z")} }}> }}"""


@pytest.mark.parametrize("text", [f"g (float[3] x) => (y) {{ {above(1e30)} {branch('high')} }}", loop(9.0), SCAN])
def test_a_branch_that_nothing_takes_is_not_checked(check, text):
    result = check(text)
    assert result.verdict is Verdict.NOT_CHECKED
    assert len(result.unchecked) == 1 and "then_branch" in result.reason


def test_a_branch_that_a_later_round_takes_is_checked(check):
    assert check(loop(2.0)).verdict is Verdict.PASSED


def bright(limit):
    return f"""g (float[n, 4] x) => (y, z) <float limit = {{{limit}}}, float[4] bias = {{1, 2, 3, 4}}> {{
        over = Sub(x, limit) kept = Relu(over) root = Sqrt(kept) y = Add(root, bias) z = Abs(x) }}"""


def test_a_constant_output_is_moved_or_left_unchecked(check):
    assert check(bright(200)).verdict is Verdict.PASSED
    assert check(bright(200), plugins=lowering("Sqrt", lambda x: x * 3.0)).verdict is Verdict.FAILED
    result = check(bright(1e30))
    assert [result.verdict, *(output.verdict for output in result.outputs)] == ["not checked", "not checked", "passed"]


def test_given_inputs_are_not_varied(check):
    result = check("g (float[4] x) => (y) { y = Relu(x) }", inputs={"x": -np.arange(4.0)})
    assert (result.verdict, len(result.samples)) == (Verdict.NOT_CHECKED, 1)


def test_an_output_that_follows_from_shapes_may_be_constant(check):
    assert check("g (float[n, 4] x) => (y) { s = Shape(x) y = ConstantOfShape(s) }").verdict is Verdict.PASSED


def test_nan_has_no_error_figure(check):
    (output,) = check("g (float[4] x) => (y) { y = Neg(x) }", plugins=lowering("Neg", lambda x: x * np.nan)).outputs
    assert (output.verdict, output.max_abs_error, output.max_rel_error, output.cosine) == ("failed", None, None, None)


@pytest.mark.parametrize("shift", [-40, -17])
def test_the_tail_of_a_sigmoid_does_not_fail(check, shift):
    inputs = {"x": np.linspace(-1, 1, 32, dtype=np.float32) + shift}
    assert check("g (float[32] x) => (y) { y = Sigmoid(x) }", inputs=inputs).verdict is Verdict.NOT_CHECKED


def test_an_initializer_may_be_made_an_input(check):
    text = "g (float[3] x, float[3] w) => (y) { y = Mul(x, w) }"
    assert check(text, {"w": np.ones(3, np.float32)}, input_shapes="w:3").verdict is Verdict.PASSED


def test_the_reference_computes_packed_products_in_full(check):
    text = """<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> g (float[4, 64] x) => (y) {
        y = com.microsoft.MatMulNBits<K = 64, N = 8, bits = 4, block_size = 32, accuracy_level = 4>(x, w, s) }"""
    weights = {"w": np.random.default_rng(0).integers(0, 256, (8, 2, 16), np.uint8), "s": np.full(16, 0.1, np.float32)}
    result = check(text, weights)
    assert result.verdict is Verdict.PASSED and result.outputs[0].max_rel_error < 1e-5


def test_a_piece_holds_the_weights_that_the_reference_read_in_place(check, tmp_path):
    weights = {"w": np.random.default_rng(0).standard_normal((160, 160), np.float32)}
    text = "g (float[2, 160] x) => (y) { y = MatMul(x, w) }"
    (fault,) = check(text, weights, plugins=lowering("MatMul", lambda a, b: a)).localisation.faults
    piece = (tmp_path / "out" / fault.piece / "model.onnx").read_bytes()
    assert weights["w"].tobytes() in piece


def test_blocks_give_the_same_errors_a_few_at_a_time(check, monkeypatch):
    text = """g (float[n, 4] x) => (y) {
        ["/a/n"] a = Neg(x)  b = Tanh(a)  s = Shape(a)  c = Exp(b)  d = Reshape(c, s)  e = Abs(d)  y = Add(e, a) }"""
    off = lowering("Neg", lambda x: x * -0.9)
    at_once = check(text, plugins=off).localisation
    monkeypatch.setattr(blocks, "_MOST_BLOCKS", 2)
    in_turn = check(text, plugins=off).localisation
    assert [fault.scope for fault in in_turn.faults] == ["/a"] and not in_turn.notes
    assert [b.accumulated for b in in_turn.blocks] == pytest.approx([b.accumulated for b in at_once.blocks], rel=1e-3)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_on_a_terminal_only(check, is_terminal):
    screen = io.StringIO()
    with showing_progress(Console(file=screen, force_terminal=is_terminal, _environ={})):
        check("g (float[4] x) => (y) { y = Neg(x) }", emit="onnx")
    assert ("running the written files" in screen.getvalue()) == is_terminal


def test_a_planted_fault_of_each_kind_is_caught_and_pinned():
    tally = plant_faults.measure(EXAMPLE, 4, emit="onnx")
    assert [tally[key] for key in ("false alarms", "changed an output", "caught", "pinned")] == [0, 4, 4, 4]
