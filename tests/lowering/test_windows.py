"""Convolutions and pools, in the forms that ONNX's node tests leave out."""

import numpy as np
import pytest

from tests.single_op import Fixed, case, levels, matches_onnxruntime, normal, run_op

IMAGE = normal(2, 4, 9, 11)
SIZES = (2, 9, 11)


test_matches_onnxruntime = matches_onnxruntime(
    case("Conv", IMAGE, Fixed(normal(6, 2, 3, 2)), normal(6), group=2, dilations=[2, 1], pads=[0, 1, 2, 3]),
    case("Conv", IMAGE, normal(4, 1, 3, 3), group=4, auto_pad="SAME_LOWER", strides=[2, 3], symbolic=SIZES),
    case("Conv", normal(2, 3, 9), normal(5, 3, 4), auto_pad="SAME_UPPER", symbolic=SIZES),
    case("Conv", normal(1, 2, 4, 5, 6), normal(3, 2, 2, 3, 1), strides=[1, 2, 3]),
    case("Conv", normal(0, 4, 5, 5), normal(3, 4, 2, 2), symbolic=[0]),
    case("ConvTranspose", IMAGE, Fixed(normal(4, 3, 3, 4)), normal(6), group=2, strides=[2, 3], pads=[1, 0, 2, 5]),
    case("ConvTranspose", IMAGE, normal(4, 3, 3, 4), strides=[2, 3], output_padding=[1, 2], symbolic=SIZES),
    case("ConvTranspose", IMAGE, normal(4, 3, 3, 4), strides=[2, 3], auto_pad="SAME_LOWER", symbolic=SIZES),
    case("ConvTranspose", IMAGE, normal(4, 3, 3, 4), strides=[2, 3], auto_pad="SAME_UPPER"),
    case("ConvTranspose", IMAGE, normal(4, 3, 3, 4), strides=[2, 3], output_shape=[18, 31]),
    case("ConvTranspose", normal(2, 4, 9), normal(4, 1, 3), dilations=[3], group=4),
    case("MaxPool", IMAGE, kernel_shape=[3, 2], strides=[2, 3], ceil_mode=1, pads=[1, 1, 1, 1], symbolic=SIZES),
    case("MaxPool", IMAGE, kernel_shape=[3, 2], dilations=[2, 2], pads=[1, 1, 1, 1], outputs=2, symbolic=SIZES),
    case("MaxPool", IMAGE.round(), kernel_shape=[3, 2], storage_order=1, outputs=2),
    case("MaxPool", levels(1, 2, 9, dtype=np.int8), kernel_shape=[4], auto_pad="SAME_UPPER", strides=[2]),
    case("AveragePool", IMAGE, kernel_shape=[3, 4], strides=[2, 2], auto_pad="SAME_UPPER", symbolic=SIZES),
    case("AveragePool", IMAGE, kernel_shape=[4, 4], strides=[2, 3], ceil_mode=1, pads=[1] * 4, count_include_pad=1),
    case("AveragePool", IMAGE, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1, symbolic=SIZES),
    case("LpPool", IMAGE, kernel_shape=[2, 3], p=3, symbolic=SIZES),
    case("GlobalAveragePool", IMAGE, symbolic=SIZES),
    case("Col2Im", normal(2, 18, 12), Fixed([5, 6]), Fixed([3, 2]), strides=[1, 2], pads=[1, 0, 0, 0], symbolic=[2]),
    case(
        "DeformConv",
        IMAGE,
        normal(6, 2, 3, 3),
        normal(2, 36, 7, 9),
        normal(6),
        normal(2, 18, 7, 9),
        group=2,
        offset_group=2,
    ),
)


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("given", [Fixed, np.asarray])
def test_a_bias_brings_a_half_precision_sum_back_into_range(op_type, given):
    x, weights = np.full((1, 1, 2), 256, np.float16), np.full((1, 20, 1), 260, np.float16)
    weights = weights.transpose(1, 0, 2) if op_type == "Conv" else weights
    (y,) = run_op(op_type, [x, weights, given(np.full(20, -2560, np.float16))])
    np.testing.assert_array_equal(y, np.full((1, 20, 2), 64000))
