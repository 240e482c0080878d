"""The com.microsoft ops, against onnxruntime's kernels."""

import math
from functools import partial

import numpy as np
import pytest

from converter.errors import UnsupportedOpError
from tests.frontend.contrib_rows import (
    BETA,
    COS,
    GAMMA,
    IDS,
    MASK,
    OTHER,
    OUT,
    PAST,
    QKV,
    SCALE,
    SIN,
    SIZES,
    ZERO,
    X,
    grouped,
    ms,
)
from tests.single_op import Fixed, case, levels, matches_onnxruntime, normal, run_op

test_matches_onnxruntime = matches_onnxruntime(
    ms("Gelu", X),
    ms("BiasGelu", X, BETA),
    ms("FastGelu", X, BETA),
    ms("QuickGelu", X, alpha=1.5),
    case("SimplifiedLayerNormalization", X, GAMMA, epsilon=0.1),
    ms("SkipLayerNormalization", X, OTHER, GAMMA, BETA, GAMMA, outputs=["y", "", "", "sum"], symbolic=SIZES),
    ms("SkipSimplifiedLayerNormalization", X, OTHER, GAMMA, epsilon=0.1),
    ms(
        "EmbedLayerNormalization",
        IDS * 6,
        IDS,
        *(Fixed(normal(n, 16)) for n in (7, 9, 2)),
        GAMMA,
        BETA,
        MASK,
        outputs=3,
        symbolic=SIZES,
    ),
    ms("Attention", *QKV, MASK, num_heads=4, symbolic=SIZES),
    ms("Attention", *QKV, np.int32([3, 0]), num_heads=4, mask_filter_value=-3.0, symbolic=SIZES),
    ms("Attention", *QKV, np.int32([4, 5, 1, 2]), None, normal(1, 4, 5, 5), num_heads=4, scale=0.3),
    ms("Attention", *QKV, None, np.stack([PAST, -PAST]), num_heads=4, unidirectional=1, outputs=2, symbolic=[5, 3]),
    ms("Attention", *QKV, MASK, num_heads=2, unidirectional=1, qkv_hidden_sizes=[12, 12, 24]),
    ms("MultiHeadAttention", X, OTHER, -X, QKV[2], MASK, normal(2, 4, 5, 5), num_heads=4, symbolic=SIZES),
    ms("MultiHeadAttention", X, OTHER, -X, None, None, None, PAST, -PAST, num_heads=4, unidirectional=1, outputs=3),
    ms("MultiHeadAttention", X, PAST, -PAST, QKV[2], num_heads=4),
    ms("RotaryEmbedding", X, np.array([3]), COS, SIN, symbolic=SIZES),
    ms(
        "RotaryEmbedding",
        normal(2, 3, 5, 32),
        IDS.astype(np.int64),
        COS,
        SIN,
        interleaved=1,
        rotary_embedding_dim=16,
        num_heads=3,
    ),
    grouped(1, 5, 0, [5], COS, SIN, do_rotary=1, symbolic=[5, 0]),
    grouped(3, 1, 6, [7, 4, 7], COS, SIN, do_rotary=1, rotary_interleaved=1, softcap=1.5),
    grouped(1, 3, 6, [9], local_window_size=4),
    grouped(1, 3, 12, [7], None, None, None, normal(1, 4, 3, 7)),
    grouped(1, 3, 6, [9], COS, SIN, np.array([[9, 2, 4]]), do_rotary=1),
    grouped(1, 3, 0, [3], COS, SIN, np.array([[9, 2, 4]]), do_rotary=1),
    grouped(1, 5, 5, [5], has_keys=False),
    grouped(1, 3, 7, [7], COS, SIN, has_keys=False, do_rotary=1),
    grouped(2, 1, 6, [6, 4], COS, SIN, has_keys=False, do_rotary=1, local_window_size=3, symbolic=[0]),
    ms("FusedMatMul", normal(3, 2, 5, 4), normal(2, 5, 4, 6), transBatchA=1, alpha=0.5),
    ms("FusedMatMul", normal(2, 4, 3), normal(6, 4), transA=1, transB=1),
    ms(
        "FusedConv",
        normal(1, 2, 5, 5),
        normal(3, 2, 2, 2),
        normal(3),
        activation="Clip",
        activation_params=[0.0, 1.0],
    ),
    ms("FusedGemm", normal(3, 4), normal(5, 4), normal(5), transB=1, activation="LeakyRelu", activation_alpha=0.3),
    ms(
        "MatMulNBits",
        normal(3, 40),
        Fixed(levels(5, 3, 8)),
        Fixed(normal(15) / 9),
        Fixed(levels(10)),
        K=40,
        N=5,
        block_size=16,
    ),
    ms(
        "MatMulNBits",
        normal(3, 32),
        Fixed(levels(5, 2, 16)),
        Fixed(normal(5, 2) / 99),
        K=32,
        N=5,
        block_size=16,
        bits=8,
    ),
    ms("GatherBlockQuantized", Fixed(levels(7, 16)), IDS * 6, Fixed(normal(7, 2)), block_size=16),
    ms("DynamicQuantizeMatMul", X, Fixed(levels(16, 16)), SCALE, ZERO, BETA),
    ms("MatMulIntegerToFloat", levels(3, 16), Fixed(levels(16, 16)), SCALE, GAMMA, ZERO, ZERO, BETA),
    ms(
        "QAttention",
        levels(2, 5, 16),
        Fixed(levels(16, 48)),
        QKV[2],
        SCALE,
        Fixed(0.001, np.float32),
        MASK,
        ZERO,
        ZERO,
        num_heads=4,
    ),
    ms("QLinearAdd", levels(3, 4), SCALE, ZERO, levels(4), SCALE, ZERO, *OUT),
    ms("QLinearMul", levels(3, 4), SCALE, ZERO, levels(4), SCALE, ZERO, *OUT),
    ms("QLinearLeakyRelu", levels(3, 4), SCALE, ZERO, *OUT, alpha=0.2),
    ms("QLinearWhere", MASK > 0, levels(5), SCALE, ZERO, levels(2, 5), *OUT, *OUT),
    ms("QLinearAveragePool", levels(1, 2, 5, 5), SCALE, ZERO, *OUT, kernel_shape=[3, 2]),
    ms("QLinearSoftmax", levels(2, 3, 4), SCALE, ZERO, Fixed(1 / 256, "f"), Fixed(0, "B"), axis=1, opset_=11),
    ms(
        "DynamicQuantizeLSTM",
        X,
        Fixed(levels(2, 16, 12)),
        Fixed(levels(2, 3, 12)),
        *[None] * 5,
        *[Fixed([0.003, 0.005], "f"), Fixed([120, 130], "B")] * 2,
        hidden_size=3,
        direction="bidirectional",
        outputs=3,
    ),
    ms("QLinearSigmoid", levels(3, 4), SCALE, ZERO, *OUT),
    ms("QLinearConcat", *OUT, levels(3, 4), SCALE, ZERO, levels(2, 4), *OUT, axis=0),
    ms("QLinearGlobalAveragePool", levels(1, 3, 4, 5), SCALE, ZERO, *OUT, channels_last=1),
    ms("QGemm", levels(3, 4), SCALE, ZERO, levels(5, 4), SCALE, ZERO, np.int32([9, 99, 0, 5, 1]), *OUT, transB=1),
)


def test_packed_queries_keys_and_values():
    """onnxruntime has these layouts only on GPUs."""
    attend = partial(run_op, "com.microsoft:MultiHeadAttention", num_heads=4)
    packed = np.stack([x.reshape(2, 5, 4, 4) for x in (X, OTHER, -X)], axis=3)
    wanted = attend([X, OTHER, -X])
    np.testing.assert_allclose([attend([packed]), attend([X, packed[:, :, :, 1:]])], [wanted] * 2, atol=1e-6)


def test_the_ops_of_diffusion_models():
    """onnxruntime has these only on GPUs."""
    left, right = np.split(X + BETA.value, 2, axis=-1)
    gated = left * right * (1 + np.vectorize(math.erf)(right / math.sqrt(2))) / 2
    np.testing.assert_allclose(run_op("com.microsoft:BiasSplitGelu", [X, BETA])[0], gated, atol=1e-5)

    groups = X.reshape(2, 5, 4, 4)
    unit = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    normed = unit.reshape(2, 1, 5, 16) * GAMMA.value + BETA.value
    (y,) = run_op("com.microsoft:GroupNorm", [X[:, None], GAMMA, BETA], groups=4, activation=1)
    np.testing.assert_allclose(y, normed / (1 + np.exp(-normed)), atol=1e-5)


@pytest.mark.parametrize(
    ("op_type", "inputs", "how"),
    [
        ms("Attention", *QKV, num_heads=4, do_rotary=1),
        ms("FusedConv", normal(1, 2, 5, 5), normal(3, 2, 2, 2), activation="Novel"),
        ms("QuickGelu", X, novel=1),
        ms("SkipSimplifiedLayerNormalization", X, OTHER, GAMMA, outputs=2),
    ],
)
def test_forms_without_an_expansion_are_refused(op_type, inputs, how):
    with pytest.raises(UnsupportedOpError):
        run_op(op_type, inputs, **how)
