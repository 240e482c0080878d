import numpy as np
import pytest

from tests.single_op import Fixed, case, levels, matches_onnxruntime, normal
from tests.support import cli, save_model

SCALE, ZERO, SIGNED_ZERO = Fixed(0.05, np.float32), Fixed(120, np.uint8), Fixed(-3, np.int8)
SCALES = Fixed(np.float32([0.01, 0.02, 0.03, 0.04]))
TIES = np.arange(-200, 200, dtype=np.float32) * 3 + 1.5


test_matches_onnxruntime = matches_onnxruntime(
    case("QuantizeLinear", TIES, Fixed(3, np.float32), SIGNED_ZERO),
    case("QuantizeLinear", normal(5, 4), SCALES, Fixed(levels(4)), axis=-1, symbolic=[5]),
    case("QuantizeLinear", normal(3, 7), abs(normal(3, 2)) / 20, levels(3, 2), block_size=4),
    case("DequantizeLinear", levels(4, 5, dtype=np.int32), SCALES, axis=0, opset=13),
    case("DequantizeLinear", levels(7, 3), normal(2, 3), levels(2, 3), axis=0, block_size=4),
    case("DynamicQuantizeLinear", normal(5, 7), outputs=3, symbolic=[5]),
    case("DynamicQuantizeLinear", np.zeros(4, np.float32), outputs=3),
    case("MatMulInteger", levels(2, 5, 300), levels(300, 4), ZERO, levels(4), symbolic=[2, 5]),
    case("MatMulInteger", levels(5, 30, dtype=np.int8), Fixed(levels(30, 4, dtype=np.int8)), SIGNED_ZERO),
    case("MatMulInteger", levels(30), levels(2, 30, 4), None, ZERO),
    case("ConvInteger", levels(1, 2, 6, 7), levels(4, 2, 3, 3), ZERO, ZERO, pads=[1, 1, 1, 1], symbolic=[6]),
    case("ConvInteger", levels(2, 3, 11), levels(3, 1, 3), group=3, strides=[2], dilations=[2], symbolic=[2, 11]),
    case("QLinearMatMul", levels(5, 9), SCALE, ZERO, levels(9, 4), SCALES, levels(4), Fixed(0.5, np.float32), ZERO),
    case(
        "QLinearConv",
        *(levels(1, 4, 6, 7), SCALE, ZERO, Fixed(levels(4, 2, 3, 3)), SCALES, ZERO, Fixed(0.5, np.float32), ZERO),
        Fixed([100, -2000, 0, 7], np.int32),
        group=2,
        auto_pad="SAME_UPPER",
        symbolic=[6, 7],
    ),
)


@pytest.mark.parametrize("blocks", ["3, 2", "5, 3"])
def test_blocks_that_do_not_fit_are_refused(tmp_path, blocks):
    node = "y = QuantizeLinear<block_size=2>(x, s)"
    model = save_model(tmp_path, f"q (float[5, 4] x, float[{blocks}] s) => (uint8[5, 4] y) {{ {node} }}", 21)
    ran = cli(model, "-o", tmp_path / "out", "--no-check")
    assert ran.status == 2
    assert "blocks of 2" in " ".join(ran.text.split())
