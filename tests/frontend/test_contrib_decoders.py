"""The com.microsoft ops of recent language models, against onnxruntime's kernels."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import converter
from converter.errors import UnsupportedOpError
from tests.frontend.contrib_rows import COS, IDS, MASK, SCALE, SIN, ZERO, X, grouped, ms
from tests.single_op import (
    Fixed,
    assert_rewritten_alike,
    case,
    levels,
    matches_onnxruntime,
    normal,
    one_node_model,
    run_op,
)

SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "activation_alpha": 1.7, "activation_beta": 1.0}
TOKENS = normal(2, 3, 32)
# Whole numbers, so that experts tie.
LOGITS = normal(6, 5).round()
WITH_SCORES = ["y", "key", "value", "qk"]
POSITIONS = levels(3, 2, 5).astype(np.int64) % 20


def experts(rows=16, **how):
    first, second = (Fixed(normal(5, *shape) / 4) for shape in ((rows, 32), (32, 16)))
    return ms("MoE", TOKENS, LOGITS, first, Fixed(normal(5, rows)), second, Fixed(normal(5, 32)), **how)


def quantised_experts(bits, blocks, *more, zeros=False, rows=32, **how):
    def layer(rows):
        scales = Fixed(normal(5, rows, *[2] * blocks) / 2 ** (bits + 1))
        points = levels(5, rows, max(bits // 4, 1)) if blocks else levels(5, rows * bits // 8)
        return (
            Fixed(levels(5, rows, 4 * bits, seed=rows)),
            scales,
            Fixed(normal(5, rows)),
            Fixed(points) if zeros else None,
        )

    (*first, first_zeros), (*second, second_zeros) = layer(rows), layer(32)
    inputs = TOKENS, LOGITS, *first, *second, None, None, None, first_zeros, second_zeros, None, *more
    return ms("QMoE", *inputs, k=2, expert_weight_bits=bits, **({"block_size": 16} if blocks else {}), **how)


def linear(queries, keys, decay=4, beta=4, state=True, **how):
    """Four heads of values, all of width 4."""
    q, k, v = (normal(2, 5, 4 * heads, seed=i) / 3 for i, heads in enumerate((queries, keys, 4)))
    gates = decay and -abs(normal(2, 5, decay)), beta and abs(normal(2, 5, beta)) / 3
    inputs = q, k, v, normal(2, 4, 4, 4) if state else None, *gates
    return ms("LinearAttention", *inputs, q_num_heads=queries, kv_num_heads=4, outputs=2, **how)


def delta_net(tokens, offsets=None, *parameters, decay=(), packed=False, **how):
    q, k, v = (normal(*tokens, *shape, seed=i) / 2 for i, shape in enumerate([(2, 3), (2, 3), (4, 5)]))
    qkv = [np.concatenate([x.reshape(*tokens, -1) for x in (q, k, v)], -1), None, None] if packed else [q, k, v]
    gates = -abs(normal(*tokens, 4, *decay)), abs(normal(*tokens, 4)) / 3
    return ms("GatedDeltaNet", *qkv, offsets, *gates, normal(2, 4, 5, 3), *parameters, outputs=2, **how)


def decoding(mask=None, bias=None, beams=None, **how):
    """The fourth token, in a cache of six."""
    new, past = ([normal(*shape, seed=i) for i in range(n)] for n, shape in ((3, (4, 1, 16)), (2, (4, 2, 6, 8))))
    inputs = *new, mask, bias, *past, np.int32([3]), None if beams is None else np.int32([2]), beams, Fixed(normal(48))
    return ms(
        "DecoderMaskedMultiHeadAttention", *inputs, num_heads=2, past_present_share_buffer=1, **{"outputs": 3, **how}
    )


def narrow(dtype, *shape):
    return Fixed((normal(*shape) * 2).astype(dtype))


ROWS = (
    experts(k=2, activation_type="gelu", symbolic=[2, 3, 6]),
    experts(32, k=3, normalize_routing_weights=1, swiglu_limit=1.5, **SWIGLU),
    quantised_experts(4, False, zeros=True, activation_type="silu"),
    quantised_experts(4, True, rows=64, zeros=True, **SWIGLU),
    quantised_experts(2, True, abs(normal(6, 5)), rows=64, normalize_routing_weights=1, **SWIGLU),
    quantised_experts(8, True, rows=64, **SWIGLU),
    linear(8, 4, symbolic=[2, 5]),
    linear(2, 2, decay=16, beta=1, scale=0.3),
    linear(4, 4, None, None, state=False, update_rule="linear"),
    ms("LinearAttentionGate", X, Fixed(normal(16)), Fixed(normal(16, seed=1)), -X, outputs=2),
    delta_net(
        (2, 6), None, normal(4), normal(4, seed=1), qk_l2_norm=1, gate_activation="softplus", beta_activation="sigmoid"
    ),
    delta_net((6,), None, normal(4), normal(12), decay=(3,), gate_activation="kda", packed=True),
    delta_net((7,), np.int32([0, 2, 7])),
    ms("CausalConvWithState", X, normal(5, 1, 3), normal(5), normal(2, 5, 4), dilation=2, activation="silu", outputs=2),
    ms("CausalConvWithState", X.reshape(2, 5, 2, 8), normal(16, 1, 7), channels_last=1, outputs=2, symbolic=[5]),
    ms("GatedRMSNorm", X, Fixed(normal(4)), -X),
    ms("MRotaryEmbedding", X, POSITIONS, COS, SIN, mrope_section=[2, 3, 3], num_heads=1, scale=0.5, symbolic=[2, 5]),
    ms(
        "MRotaryEmbedding",
        normal(2, 3, 5, 32),
        POSITIONS,
        COS,
        SIN,
        mrope_section=[4, 3, 1],
        mrope_layout=1,
        interleaved=1,
        rotary_embedding_dim=16,
        num_heads=3,
    ),
    decoding(
        levels(4, 4).astype(np.int32) % 3 % 2 | np.int32([0, 0, 0, 1]),
        normal(1, 2, 1, 4),
        output_qk=1,
        outputs=WITH_SCORES,
    ),
    decoding(beams=levels(2, 2, 6).astype(np.int32) % 2),
    ms(
        "DecoderMaskedMultiHeadAttention",
        X[:, :1],
        normal(2, 2, 5, 8),
        -normal(2, 2, 5, 8),
        MASK,
        num_heads=2,
        output_qk=1,
        outputs=["y", "", "", "qk"],
    ),
    ms("MultiHeadAttention", X, -X, X, None, MASK, normal(1, 4, 5, 5), num_heads=4, outputs=WITH_SCORES),
    grouped(1, 3, 6, [9], None, None, None, None, Fixed(normal(4)), local_window_size=4, qk_norm_epsilon=1e-6),
    grouped(3, 1, 6, [7, 4, 7], smooth_softmax=1),
    grouped(1, 3, 6, [9], causal=0, qk_output=2, outputs=WITH_SCORES),
    grouped(1, 3, 6, [9], None, None, None, normal(1, 4, 3, 9), local_window_size=4, qk_output=1, outputs=WITH_SCORES),
    ms("SkipLayerNormalization", X, X * X, Fixed(normal(16)), outputs=4),
    ms("MatMulBnb4", normal(2, 6), Fixed(levels(12)), Fixed(normal(2)), K=6, N=4, block_size=16, quant_type=0),
    ms(
        "MatMulBnb4",
        normal(2, 16),
        Fixed(levels(32)),
        Fixed(normal(2)),
        K=16,
        N=4,
        block_size=32,
        quant_type=1,
    ),
    ms(
        "MatMulNBits",
        TOKENS,
        Fixed(levels(5, 2, 8)),
        Fixed(normal(10) / 9),
        None,
        Fixed(levels(32) % 2, np.int32),
        K=32,
        N=5,
        block_size=16,
    ),
    ms("GatherBlockQuantized", narrow(ml_dtypes.float8_e4m3fn, 7, 32), IDS * 6 - 1, Fixed(normal(1, 2)), block_size=16),
    ms("GatherBlockQuantized", narrow(ml_dtypes.float8_e5m2, 7, 32), IDS * 9, Fixed(normal(7, 1)), block_size=0),
    ms(
        "GatherBlockQuantized",
        narrow(ml_dtypes.int4, 32, 7, 2),
        IDS * 6,
        Fixed(normal(2, 7, 2)),
        narrow(ml_dtypes.int4, 2, 7, 2),
        block_size=16,
        gather_axis=1,
        quantize_axis=0,
    ),
    ms(
        "GatherBlockQuantized",
        narrow(ml_dtypes.int4, 32, 4),
        IDS * -30,
        Fixed(normal(2, 4)),
        block_size=16,
        quantize_axis=0,
    ),
    ms(
        "QEmbedLayerNormalization",
        IDS * 6,
        IDS,
        *(Fixed(levels(*s, 16, seed=i)) for i, s in enumerate([[7], [9], [2], [], []])),
        MASK,
        *[SCALE] * 5,
        *[ZERO] * 5,
        outputs=2,
        symbolic=[2, 5],
    ),
    case("SimplifiedLayerNormalization", X, Fixed(normal(16)), outputs=2),
    ms("ScaledSiLU", X, alpha=0.5),
    ms("GatedAdd", X, -X, X[..., :1]),
    ms("CDist", X[0], X[1, :3], metric="euclidean"),
    ms("ExpandDims", X, Fixed(-2, np.int32)),
    ms("GatherND", X, IDS[:, :2]),
    ms("Trilu", X, upper=0),
    ms("GridSample", normal(1, 2, 3, 3), normal(1, 2, 2, 2)),
    case("Affine", X, alpha=2.0, beta=1.0, opset=9),
    case("Scale", X, scale=2.0, opset=9),
    case("ImageScaler", normal(1, 2, 3, 3), bias=[1.0, 2.0], scale=0.5, opset=9),
    case("ScaledTanh", X, alpha=2.0, beta=0.5, opset=9),
    case("ParametricSoftplus", X, alpha=2.0, beta=0.5, opset=9),
)


# Compiling is the slow part, so XLA runs only the loops, and the types that onnxruntime cannot gather.
ON_XLA = [ROWS[0], ROWS[12], *(row for row in ROWS if "GatherBlockQuantized" in row.id)]
test_on_xla = matches_onnxruntime(*ON_XLA)


@pytest.mark.parametrize(("op_type", "inputs", "how"), [row for row in ROWS if not any(row is each for each in ON_XLA)])
def test_the_rewritten_op_computes_the_same(tmp_path, op_type, inputs, how):
    assert_rewritten_alike(tmp_path, op_type, inputs, **how)


def test_onnx_keeps_an_op_whose_kernel_is_faster(tmp_path):
    op_type, inputs, how = experts(k=2).values
    onnx.save(one_node_model(op_type, inputs, **how)[0], tmp_path / "model.onnx")
    result = converter.convert(tmp_path / "model.onnx", tmp_path / "out", emit="onnx")
    assert result.check.verdict == "passed"
    assert [node.op_type for node in onnx.load(result.output / "model.onnx").graph.node] == ["MoE"]


@pytest.mark.parametrize(
    ("op_type", "inputs", "how"),
    [
        experts(32, activation_type="swiglu"),
        experts(activation_type="geglu"),
        ms("NhwcConv", normal(1, 3, 3, 2), normal(2, 1, 1, 2)),
    ],
)
def test_what_onnxruntime_cannot_run_is_refused(op_type, inputs, how):
    with pytest.raises(UnsupportedOpError):
        run_op(op_type, inputs, **how)
