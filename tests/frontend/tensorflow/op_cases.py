"""For each use of an op: a function of placeholders, and its inputs."""

from itertools import product

import numpy as np
import tensorflow as tf

from tests.frontend.tensorflow.graphs import floats, ints, v1

raw = tf.raw_ops
X, CUBE, IMAGE = floats(3, 4), floats(2, 3, 4), floats(2, 7, 6, 4)
SIGNED, DIVISORS = ints(-7, 7, -7, 7, 0, 6), ints(2, 2, -2, -2, 3, -3)
EDGES = np.array([0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, 2.5, -3.5], np.float32)
BOXES = np.sort(floats(12, 2, 2, low=0, high=1), axis=1).reshape(12, 4)
SCORES = floats(12, low=0, high=1)
IDS = ints(0, 2, 2)


def each(function, *inputs, **choices):
    """One graph that applies the function with every combination of the choices."""
    combinations = [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]
    return lambda *xs: [function(*xs, **chosen) for chosen in combinations], *inputs


def several(names, *inputs):
    return lambda *xs: [getattr(tf.math, name)(*xs) for name in names.split()], *inputs


def transposed_conv(x, stride, padding, size, extra):
    height, width = (tf.shape(x)[axis] * stride for axis in (1, 2))
    change = -extra % stride * -1 if padding == "SAME" else size - stride + extra % stride
    sizes = [tf.shape(x)[0], height + change, width + change, 3]
    return tf.nn.conv2d_transpose(x, floats(size, size, 3, 4), sizes, stride, padding)


def resize(name):
    def resized(x, size, convention):
        return getattr(raw, name)(images=x, size=size, **dict.fromkeys(convention, True))

    conventions = [[], ["align_corners"], ["half_pixel_centers"]][: 2 if name == "ResizeArea" else 3]
    return each(resized, IMAGE, size=[[14, 12], [3, 4], [10, 15], [1, 1]], convention=conventions)


def block_lstm(x, version, length, **attrs):
    state, peep = tf.ones([tf.shape(x)[1], 2]), floats(2)
    weights = {"w": floats(6, 8), "wci": peep, "wcf": -peep, "wco": peep * 2, "b": floats(8)}
    outputs = version(seq_len_max=length, x=x, cs_prev=state, h_prev=-state, **weights, **attrs)
    return outputs.cs, outputs.h


ANY_SHAPE = {
    "unary": several("abs atan asinh ceil cos cosh erf erfc exp expm1 floor negative reciprocal rint round sign", X),
    "more unary": several("sigmoid sin sinh softplus softsign square tan tanh softmax log_softmax cumsum cumprod", X),
    "positive": several("acos asin atanh log log1p rsqrt sqrt", floats(3, 4, low=0.01, high=0.9)),
    "tiny": (lambda x: [tf.math.log1p(x) * 1e9, tf.math.expm1(x) * 1e9], floats(5) * 1e-9),
    "doubles": (
        lambda x: [f(x) for f in (tf.nn.elu, tf.nn.selu, tf.nn.softplus, tf.nn.softsign, tf.tan)],
        floats(3, 4, dtype=np.float64),
    ),
    "edges": several("is_finite is_inf is_nan round sign expm1", EDGES),
    "atan2": (lambda x: tf.atan2(x[:, None], x), EDGES),
    "activations": (
        lambda x: [f(x * 4) for f in (tf.nn.relu, tf.nn.relu6, tf.nn.elu, tf.nn.selu, tf.nn.leaky_relu)],
        X,
    ),
    "binary": several(
        "add subtract multiply divide maximum minimum squared_difference floormod floordiv", X, floats(4)
    ),
    "comparisons": several("equal not_equal less less_equal greater greater_equal", SIGNED, -SIGNED[::-1]),
    "integer division": (
        lambda x, y: [x // y, x % y, tf.truncatediv(x, y), tf.truncatemod(x, y), raw.Div(x=x, y=y)],
        *(SIGNED, DIVISORS),
    ),
    "guarded": several("divide_no_nan multiply_no_nan xdivy xlogy xlog1py", EDGES[[0, 2, 6, 0]], EDGES[[0, 0, 6, 2]]),
    "bits": (
        lambda x, y: [f(x, y) for f in (tf.bitwise.left_shift, tf.bitwise.right_shift, tf.bitwise.bitwise_xor)],
        *(SIGNED, ints(1, 2, 31, 31, 0, 1)),
    ),
    "select": (lambda x: [v1.where(x[:, 0] > 0, x, -x), tf.where(x[0] > 0, x, 1.0), tf.where(x > 0)], X),
    "select of booleans": (lambda x: [tf.where(x[0] > 0, x > 1, x < -1), tf.linalg.band_part(x > 0, -1, 0)], X),
    "sums": (lambda x: [tf.add_n([x, x, -x]), tf.nn.l2_loss(x), tf.zeros_like(x), tf.ones_like(x)], X),
    "reductions": each(
        lambda x, name, axis, keep: getattr(tf.math, f"reduce_{name}")(x, axis, keep),
        CUBE,
        name=["sum", "mean", "prod", "max", "min", "euclidean_norm", "logsumexp"],
        axis=[None, [0, -1]],
        keep=[False, True],
    ),
    "no axes": (lambda x: [tf.reduce_sum(x, []), tf.reduce_all(x > 0, []), tf.reduce_any(x > 1, 1)], X),
    "integer mean": (lambda x: tf.reduce_mean(x), ints(-7, -2, 1)),
    "positions": (lambda x: [tf.argmax(x, 1), tf.argmin(x, -1, tf.int32), tf.argmax(x * 0)], CUBE),
    "running": each(
        lambda x, f, **k: f(x, 1, **k),
        CUBE,
        f=[tf.cumsum, tf.math.cumprod],
        exclusive=[False, True],
        reverse=[False, True],
    ),
    "shapes": (lambda x: [tf.shape(x), tf.size(x, tf.int64), raw.Rank(input=x), tf.shape_n([x, x[0]])], CUBE),
    "regrouping": (
        lambda x: [tf.reshape(x, [-1, tf.shape(x)[1]]), tf.squeeze(x[None], 0), tf.transpose(x), tf.tile(x, [2, 1, 3])],
        CUBE,
    ),
    "joining": (
        lambda x: [tf.stack([x, x], -1), tf.concat([x, x], -2), tf.split(x, 2, 2), tf.split(x, [1, -1], 1)],
        CUBE,
    ),
    "ranges": (lambda x: [tf.range(tf.shape(x)[0], -1, -2), raw.LinSpace(start=x[0, 0], stop=3.0, num=4)], X),
    "pads": each(lambda x, mode: tf.pad(x, [[1, 2], [3, 0]], mode, 1.5), X, mode=["CONSTANT", "REFLECT", "SYMMETRIC"]),
    "reversals": (
        lambda x: [
            tf.reverse(x, [0, -1]),
            tf.reverse_sequence(x, [1, 0, 2, 2], 0, 2),
            tf.roll(x, [1, -5, 2], [0, 2, 2]),
        ],
        CUBE,
    ),
    "one hot": each(lambda x, axis: tf.one_hot(x, 3, 5.0, -1.0, axis), ints([0, -1], [2, 3]), axis=[-1, 0, 1]),
    "subscripts": (
        lambda x: [
            x[1],
            x[..., -1],
            x[None, :, None, 1:],
            x[::-1, 1, ::2],
            x[:, -9::-1],
            x[0, ..., None],
            x[:, 2:0:-1],
        ],
        CUBE,
    ),
    "computed subscripts": (lambda x, i: [x[i[0]], x[:, i[0] :], tf.slice(x, [0, i[0], 1], [-1, 2, 2])], CUBE, ints(1)),
    "gather": (
        lambda x, i: [tf.gather(x, i, axis=-1), tf.gather(x, i, batch_dims=1), tf.gather(x, i, axis=2, batch_dims=1)],
        *(CUBE, ints([0, 2], [1, 1])),
    ),
    "gather nd": (
        lambda x, i: [tf.gather_nd(x, tf.reshape(i, [-1, 2])), tf.boolean_mask(x, x[:, :, 0] > 0)],
        CUBE,
        ints([0, 2], [1, 1]),
    ),
    "scatter": (
        lambda x: [
            tf.scatter_nd([[1], [1], [0]], x, [2, 4]),
            *(
                getattr(tf, f"tensor_scatter_nd_{k}")(x, [[2, 1]], [0.5])
                for k in ("update", "add", "sub", "min", "max")
            ),
        ],
        X,
    ),
    "partition": (lambda x, i: [tf.dynamic_partition(x, i, 3), tf.dynamic_stitch([i, [1]], [x, x[:1]])], X, IDS),
    "unique": (lambda x: [tf.unique_with_counts(x), raw.ListDiff(x=x, y=[7, 0])], SIGNED),
    "top": (lambda x, i: [tf.math.top_k(x, 2), tf.math.in_top_k(i, x, 2), tf.argsort(x)], X, IDS),
    "search": each(lambda x, side: tf.searchsorted(tf.sort(x), x, side), X, side=["left", "right"]),
    "unsorted segments": each(
        lambda x, i, name: getattr(tf.math, f"unsorted_segment_{name}")(x, i, 4),
        *(X, ints(2, -1, 2)),
        name=["sum", "prod", "max", "min", "mean"],
    ),
    "sorted segments": several("segment_sum segment_prod segment_max segment_min segment_mean", X, IDS),
    "sparse segments": (lambda x, i: [tf.sparse.segment_mean(x, i, i), tf.sparse.segment_sqrt_n(x, i, i, 4)], X, IDS),
    "products": (
        lambda x: [tf.matmul(x, x, adjoint_b=True), tf.matmul(x[0], x[1], True), tf.einsum("...ij,bkj->...ikb", x, x)],
        CUBE,
    ),
    "diagonals": (
        lambda x: [
            tf.linalg.diag(x),
            tf.linalg.diag_part(x),
            tf.linalg.set_diag(x, x[..., 0]),
            tf.linalg.tensor_diag(x[0]),
        ],
        CUBE,
    ),
    "bands": each(tf.linalg.band_part, CUBE, num_lower=[-1, 0], num_upper=[-1, 1]),
    "cross entropy": (
        lambda x, i: [
            raw.SoftmaxCrossEntropyWithLogits(features=x, labels=tf.abs(x)),
            raw.SparseSoftmaxCrossEntropyWithLogits(features=x, labels=i),
        ],
        *(X, IDS),
    ),
    "fake quantisation": each(
        lambda x, low, **k: [
            tf.quantization.fake_quant_with_min_max_args(x, low, 1.3, **k),
            tf.quantization.fake_quant_with_min_max_vars(x, low, 1.3, **k),
            tf.quantization.fake_quant_with_min_max_vars_per_channel(x, [low, 0, -1, 0], [1.3, 0, 0, 2], **k),
        ],
        X,
        low=[-1.0, 0.2],
        num_bits=[3, 8],
        narrow_range=[False, True],
    ),
    "quantise and dequantise": each(
        lambda x, axis, **k: raw.QuantizeAndDequantizeV4(
            input=x,
            input_min=[0.0] * 4 if axis > 0 else -1.0,
            input_max=[0.0] * 4 if axis > 0 else 1.5,
            num_bits=4,
            axis=axis,
            range_given=axis < 0,
            **k,
        ),
        X,
        axis=[-1, 1],
        signed_input=[False, True],
    ),
    "suppression": each(
        lambda boxes, scores, sigma, pad: raw.NonMaxSuppressionV5(
            boxes=boxes,
            scores=scores,
            max_output_size=14,
            iou_threshold=0.2,
            score_threshold=0.1,
            soft_nms_sigma=sigma,
            pad_to_max_output_size=pad,
        ),
        *(BOXES, SCORES),
        sigma=[0.0, 0.3],
        pad=[False, True],
    ),
}

OPEN_IMAGE = {
    "convolution": each(
        lambda x, channels, **k: tf.nn.conv2d(x, floats(3, 2, channels, 6), **k),
        IMAGE,
        channels=[4, 2],
        strides=[1, [2, 3]],
        padding=["SAME", "VALID", [[0, 0], [1, 2], [0, 3], [0, 0]]],
    ),
    "dilation": each(
        tf.nn.conv2d, IMAGE, filters=[floats(3, 2, 4, 2)], strides=[1, 2], padding=["SAME"], dilations=[2]
    ),
    "atrous": each(tf.nn.atrous_conv2d, IMAGE, filters=[floats(3, 2, 4, 2)], rate=[2, 3], padding=["SAME", "VALID"]),
    "depthwise": each(
        lambda x, step, rate, padding: tf.nn.depthwise_conv2d(
            x, floats(2, 3, 4, 2), [1, step, step, 1], padding, None, rate
        ),
        IMAGE,
        step=[1],
        rate=[None, [2, 2]],
        padding=["SAME", "VALID"],
    ),
    "one and three axes": (
        lambda x: [
            tf.nn.conv1d(x[:, 0], floats(3, 4, 2), 2, "SAME"),
            tf.nn.conv3d(x[None], floats(2, 2, 3, 4, 2), [1] * 5, "SAME"),
        ],
        IMAGE,
    ),
    "transposed": each(transposed_conv, IMAGE, stride=[1, 2, 3], padding=["SAME", "VALID"], size=[1, 4], extra=[0, 1]),
    "pools": each(
        lambda x, pool, **k: pool(x, **k),
        IMAGE,
        pool=[tf.nn.max_pool2d, tf.nn.avg_pool2d],
        ksize=[[3, 2]],
        strides=[1, 2],
        padding=["SAME", "VALID"],
    ),
    "short window": each(
        lambda x, pool, size: pool(x, size, 3, "SAME"), IMAGE, pool=[tf.nn.max_pool2d, tf.nn.avg_pool2d], size=[1, 2]
    ),
    "pool of channels": (lambda x: tf.nn.max_pool2d(x, [1, 1, 1, 2], [1, 1, 1, 2], "VALID"), IMAGE),
    "pool with places": each(
        tf.nn.max_pool_with_argmax,
        IMAGE,
        ksize=[3],
        strides=[2],
        padding=["SAME"],
        include_batch_in_index=[False, True],
    ),
    "response norm": (lambda x: tf.nn.local_response_normalization(x, 1, 2.0, 0.3, 0.7), IMAGE),
    "patches": each(
        tf.image.extract_patches,
        IMAGE,
        sizes=[[1, 2, 3, 1]],
        strides=[[1, 2, 1, 1]],
        rates=[[1, 2, 2, 1]],
        padding=["SAME", "VALID"],
    ),
    "volume patches": (
        lambda x: tf.extract_volume_patches(x, [1, 2, 3, 2, 1], [1, 1, 2, 1, 1], "SAME"),
        floats(2, 3, 5, 4, 2),
    ),
    "grey dilation": (
        lambda x: tf.nn.dilation2d(x, floats(2, 3, 4), [1, 2, 1, 1], "SAME", "NHWC", [1, 1, 2, 1]),
        IMAGE,
    ),
    "blocks": (
        lambda x: [
            tf.batch_to_space(tf.space_to_batch(x, [2, 3], [[1, 0], [2, 1]]) * 2, [3, 2], [[0, 1], [1, 1]]),
            tf.nn.depth_to_space(x, 2),
            tf.nn.space_to_depth(x[:, 1:], 2),
        ],
        IMAGE,
    ),
    "batch norm": each(
        lambda x, **k: raw.FusedBatchNormV3(x=x, scale=X[0], offset=X[1], mean=X[2], variance=X[0] ** 2, **k)[:3],
        IMAGE,
        is_training=[False, True],
        exponential_avg_factor=[1.0, 0.3],
    ),
    "bilinear": resize("ResizeBilinear"),
    "nearest": resize("ResizeNearestNeighbor"),
    "bicubic": resize("ResizeBicubic"),
    "crops": each(
        lambda x, size, method: tf.image.crop_and_resize(x, BOXES[:3] * 1.7 - 0.2, [1, 0, 1], size, method, 9.0),
        IMAGE,
        size=[[3, 4], [1, 2]],
        method=["bilinear", "nearest"],
    ),
    "colours": (
        lambda x: [
            tf.image.hsv_to_rgb(x),
            tf.image.rgb_to_hsv(x),
            *(f(x, 0.3) for f in (tf.image.adjust_hue, tf.image.adjust_contrast, tf.image.adjust_saturation)),
        ],
        floats(2, 3, 3, 3, low=0, high=1),
    ),
}

FIXED_SHAPE = {
    "antialiased": each(
        tf.image.resize,
        IMAGE,
        size=[[3, 11]],
        method=["bilinear", "bicubic", "lanczos3", "lanczos5", "gaussian", "mitchellcubic"],
        antialias=[True],
    ),
    "transposed depthwise": (
        lambda x: tf.nn.depthwise_conv2d_backprop_input([2, 13, 12, 2], floats(3, 3, 2, 2), x, [1, 2, 2, 1], "SAME"),
        IMAGE,
    ),
    "counts": (
        lambda x, i: [
            tf.math.bincount(i[0]),
            tf.math.bincount(i, x[:2, :3], maxlength=3, axis=-1),
            tf.math.bincount(i, binary_output=True, axis=-1),
            tf.math.confusion_matrix(i[0], i[1], 5),
            tf.histogram_fixed_width(x, [-1.0, 1.5], 4),
        ],
        *(X, ints([0, 4, 0], [1, 1, 2])),
    ),
    "nothing moved": (
        lambda x: [
            *(tf.tile(x, [2, 2]), tf.pad(x, [[1, 0], [0, 2]]), tf.gather(x, [1, 1]), tf.gather(x, ints(), axis=1)),
            *(tf.stack([x, x]), tf.unstack(x), tf.split(x, 2, 1), tf.reverse(x, [1]), tf.argmax(x), tf.cumsum(x, 1)),
            *(tf.where(x > 0), tf.nn.softmax(x), tf.matmul(x, x, transpose_b=True), tf.math.count_nonzero(x, 1)),
            *(tf.reduce_all(x > 0, 1), tf.math.unsorted_segment_max(x, [0, 1], 3), tf.math.segment_sum(x, [0, 0])),
            tf.math.unsorted_segment_sum(tf.transpose(x), ints(), 2),
        ],
        floats(2, 0),
    ),
    "area": resize("ResizeArea"),
    "nothing reduced": several("reduce_sum reduce_mean reduce_max reduce_min reduce_prod", floats(2, 0)),
    "nothing reshaped": (
        lambda x: [tf.reshape(x, [0, -1]), tf.reshape(x, [0, 5]), x[::-1], tf.concat([x, x], 0)],
        floats(6, 0),
    ),
    "unstack": (
        lambda x: [tf.unstack(x, axis=-2), tf.squeeze(x[:1, :, :1]), tf.linalg.cross(x[..., 1:], x[..., :3])],
        CUBE,
    ),
    "packed diagonals": each(
        lambda x, **k: [
            packed := tf.linalg.diag_part(x, padding_value=7, **k),
            tf.linalg.diag(packed, padding_value=5, **k),
            tf.linalg.set_diag(x, -packed, **k),
        ],
        CUBE,
        k=[1, (-1, 2), (-2, -1)],
        align=["RIGHT_LEFT", "LEFT_RIGHT"],
    ),
    "channels first": (
        lambda x: [
            tf.nn.bias_add(x, floats(7), "NCHW"),
            v1.nn.fused_batch_norm(x, floats(7), floats(7), data_format="NCHW")[0],
        ],
        IMAGE,
    ),
    "suppression by class": each(
        lambda boxes, scores, total, **k: tf.image.combined_non_max_suppression(boxes, scores, 3, total, 0.2, 0.3, **k),
        *(BOXES.reshape(2, 6, 1, 4) * 1.2, floats(2, 6, 3, low=0, high=1)),
        total=[4, 11],
        pad_per_class=[False, True],
    ),
    "block lstm": each(
        block_lstm, CUBE, version=[raw.BlockLSTM, raw.BlockLSTMV2], length=[1, 2], use_peephole=[False, True]
    ),
    "block gru": (
        lambda x: raw.GRUBlockCell(x=x, h_prev=x[:, :2], w_ru=floats(6, 4), w_c=floats(6, 2), b_ru=X[0], b_c=floats(2)),
        X,
    ),
}
