"""The reference adds products of bytes exactly, on every processor."""

import numpy as np
import pytest

from converter import convert
from converter.graph import evaluate
from tests.support import run_hlir, run_onnx, save_model

HEADER = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> '
TOTAL = 16 * 255 * 127
WEIGHTS = {
    "w": np.full((16, 12), 127, np.int8),
    "k": np.full((12, 16, 1, 1), 127, np.int8),
    "u": np.full((12, 16, 1, 1), 255, np.uint8),
    "wz": np.int8(0),
    "z": np.uint8(0),
    "one": np.float32(1),
    "ones": np.ones(12, np.float32),
    "step": np.float32(TOTAL / 100),
    "bias": np.zeros(12, np.float32),
}
ROWS, IMAGE = np.full((8, 16), 255, np.uint8), np.full((1, 16, 4, 4), 255, np.uint8)


@pytest.fixture(autouse=True)
def on_a_processor_that_saturates(monkeypatch):
    monkeypatch.setattr(evaluate, "_saturates", lambda: True)


def saved(folder, x, body, weights):
    declared = f"{'float' if x.dtype == np.float32 else x.dtype}{list(x.shape)}"
    return save_model(folder, f"{HEADER}g ({declared} x) => (y) {{ {body} }}", weights=weights)


@pytest.mark.parametrize(
    ("body", "x", "wanted"),
    [
        ("y = MatMulInteger(x, w)", ROWS, TOTAL),
        ("same = Identity(w)  y = MatMulInteger(x, same, z, wz)", ROWS, TOTAL),
        ("y = ConvInteger(x, u)", np.full(IMAGE.shape, 127, np.int8), TOTAL),
        ("y = QLinearMatMul(x, one, z, w, one, wz, step, z)", ROWS, 100),
        ("y = QLinearConv(x, one, z, k, one, wz, step, z)", IMAGE, 100),
        ("y = QLinearConv(x, one, wz, k, one, wz, step, wz)", np.full(IMAGE.shape, 51, np.int8), 20),
        ("y = com.microsoft.QGemm(x, one, z, w, one, wz)", ROWS, TOTAL),
        ("y = com.microsoft.MatMulIntegerToFloat(x, w, one, ones)", ROWS, TOTAL),
        ("y = com.microsoft.DynamicQuantizeMatMul(x, w, ones)", ROWS.astype(np.float32), TOTAL),
        ("y = com.microsoft.QAttention<num_heads = 1>(x, w, bias, one, ones)", ROWS[None, :1], TOTAL),
        (
            """yes = Constant<value = bool {1}>()  y = If(yes) <
                then_branch = a () => (int32[8, 12] p) { p = MatMulInteger(x, w) },
                else_branch = b () => (int32[8, 12] q) { q = MatMulInteger(x, w) }>""",
            ROWS,
            TOTAL,
        ),
    ],
)
def test_the_largest_products_add_up(tmp_path, body, x, wanted):
    np.testing.assert_allclose(run_onnx(saved(tmp_path, x, body, WEIGHTS), {"x": x})["y"], wanted, 1e-6)


def test_both_weights_of_an_lstm(tmp_path):
    weights = {"w": np.full((1, 16, 64), 127, np.int8), "s": np.float32([5e-4]), "z": np.int8([0])}
    body = 'y = com.microsoft.DynamicQuantizeLSTM<hidden_size = 16>(x, w, w, "", "", "", "", "", s, z, s, z)'
    model = saved(tmp_path, x := np.ones((3, 4, 16), np.float32), body, weights)
    wanted = run_hlir(convert(model, tmp_path / "out", check=False).output, {"x": x})["y"]
    np.testing.assert_allclose(run_onnx(model, {"x": x})["y"], wanted, 1e-5)
