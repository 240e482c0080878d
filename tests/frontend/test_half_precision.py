"""Ops whose float16 steps overflow although their result does not."""

import numpy as np
import onnx
import pytest

import converter
from tests.single_op import Fixed, case, levels, normal, one_node_model, side_by_side
from tests.support import run_onnx


def half(x):
    return np.asarray(x, np.float16)


def ms(op_type, *inputs, **how):
    return case(f"com.microsoft:{op_type}", *inputs, **how)


LARGE, ONES = half(normal(1, 3, 16) * 3000 + 40000), Fixed(half(np.ones(16)))
LOUD = half(normal(1, 3, 32) * 20 + 150)
SCALE, LEVELS = Fixed(half(0.001)), Fixed(levels(32, 48))
CASES = [
    ms("FusedMatMul", LOUD, LOUD, transB=1, alpha=0.01),
    ms("FusedGemm", LOUD[0], -LOUD[0], transB=1, activation="LeakyRelu", activation_alpha=0.01),
    ms("MatMulIntegerToFloat", levels(3, 32), LEVELS, SCALE, SCALE),
    ms("QAttention", levels(1, 3, 32), LEVELS, Fixed(half(normal(48))), SCALE, SCALE, num_heads=2),
    ms("SkipLayerNormalization", LARGE, LARGE, ONES),
    ms("SkipSimplifiedLayerNormalization", LARGE, LARGE, ONES),
    ms("BiasGelu", -LARGE, Fixed(-LARGE[0, 0])),
    ms("MultiHeadAttention", LOUD, LOUD, half(normal(1, 3, 32)), num_heads=2, scale=1e-4),
    ms(
        "Attention",
        half(normal(1, 3, 16)),
        Fixed(half(normal(16, 48) / 4)),
        Fixed(half(normal(48))),
        np.int32([[0, 0, 0]]),
        num_heads=2,
        mask_filter_value=-3e38,
    ),
    ms(
        "GroupQueryAttention",
        *(LOUD, LOUD, half(normal(1, 3, 32)), None, None, np.int32([2]), np.int32(3)),
        num_heads=2,
        kv_num_heads=2,
        scale=1e-4,
        outputs=3,
    ),
    case("MeanVarianceNormalization", half(normal(2, 2, 3, 3) * 300)),
]
ROWS = [one_node_model(op_type, inputs, **how) for op_type, inputs, how in (each.values for each in CASES)]
as_hlir = side_by_side(ROWS)


def in_float32(op_type, inputs, how):
    """The same op on the same numbers, where nothing overflows."""

    def wide(x):
        if isinstance(x, Fixed):
            return Fixed(wide(x.value))
        return x.astype(np.float32) if x is not None and x.dtype == np.float16 else x

    return one_node_model(op_type, list(map(wide, inputs)), **how)


@pytest.mark.parametrize("index", range(len(CASES)), ids=[each.id for each in CASES])
def test_the_result_is_that_of_float32(tmp_path, index):
    wide, wide_feeds = in_float32(*CASES[index].values)
    onnx.save(wide, tmp_path / "wide.onnx")
    wanted = half(run_onnx(tmp_path / "wide.onnx", wide_feeds)["y0"])
    assert np.isfinite(wanted).all()
    model, feeds = ROWS[index]
    results = [as_hlir(index)]
    if model.graph.node[0].domain:
        onnx.save(model, tmp_path / "half.onnx")
        converter.convert(tmp_path / "half.onnx", tmp_path / "out", emit="onnx", check=False)
        results.append(run_onnx(tmp_path / "out" / "model.onnx", feeds))
    for result in results:
        np.testing.assert_allclose(result["y0"], wanted, rtol=2e-3, atol=1e-3, strict=True)
