from random import Random

import pytest
import tensorflow as tf

from tests.frontend.tensorflow.graphs import assert_same, compare, floats, imported, op_types, run

IMAGE = floats(2, 6, 8, 4)


def conv(x, size=1):
    return tf.nn.conv2d(x, floats(size, size, x.shape[-1], 4) / 4, 1, "SAME")


def excitation(x):
    pooled = tf.reshape(tf.reduce_mean(x, [1, 2]), [-1, 1, 1, 4])
    return x * tf.sigmoid(conv(pooled))


def group_norm(x):
    groups = tf.reshape(x, [tf.shape(x)[0], 6, 8, 2, 2])
    mean, variance = tf.nn.moments(groups, [1, 2, 4], keepdims=True)
    return tf.reshape(tf.nn.batch_normalization(groups, mean, variance, floats(2, 2), floats(2, 2), 1e-3), tf.shape(x))


BETWEEN_LAYERS = {
    "bias and activation": lambda x: tf.nn.relu6(tf.nn.bias_add(x, floats(4))),
    "swish": lambda x: x * tf.sigmoid(x),
    "residual": lambda x: x + conv(x, 3),
    "constants of every rank": lambda x: x * floats(8, 4) + floats(6, 1, 1) - floats(1, 6, 8, 4),
    "padding": lambda x: tf.pad(
        tf.pad(x, [[0, 0], [1, 2], [0, 3], [1, 0]]), [[0, 0], [1, 0], [2, 0], [0, 0]], "REFLECT"
    ),
    "split and concat": lambda x: tf.concat([*tf.split(x, 2, -1)[::-1], x], -1),
    "crop and tile": lambda x: tf.tile(x[:, 1:, ::2, :3], [1, 2, 1, 3]),
    "squeeze and excitation": excitation,
    "instance norm": lambda x: (x - tf.reduce_mean(x, [1, 2], keepdims=True)) / tf.math.reduce_std(x, [1, 2], True),
    "group norm": group_norm,
    "repetition": lambda x: tf.repeat(tf.repeat(x, 2, axis=1), 3, axis=2),
    "softmax": tf.nn.softmax,
    "pool": lambda x: tf.nn.max_pool2d(x, 2, 2, "SAME"),
    "upsampling": lambda x: tf.image.resize(tf.image.resize(x, [9, 9], "nearest"), [12, 12]),
    "depth to space": lambda x: tf.nn.depth_to_space(x, 2),
}


@pytest.mark.parametrize("name", BETWEEN_LAYERS)
@pytest.mark.parametrize("open_axes", [(), (0,)])
def test_no_transpose_is_left_between_layers(tmp_path, name, open_axes):
    types = op_types(compare(tmp_path, lambda x: conv(BETWEEN_LAYERS[name](conv(x))), IMAGE, open_axes=open_axes))
    assert [index for index, op_type in enumerate(types) if op_type == "Transpose"] == [0, len(types) - 1]


@pytest.mark.parametrize(
    "shape", [(2, 8, 6, 4), (2, 6, 4, 8), (4, 3, 8, 4), (2, 1, 96, 2), (2, 48, 1, 4), (2, 1, 1, 192)]
)
def test_any_reshape_between_layers_keeps_its_values(tmp_path, shape):
    compare(tmp_path, lambda x: conv(tf.reshape(conv(x), shape) + floats(*shape[2:])), IMAGE)


def random_step(x, random):
    """An op along a random axis. Some change the rank."""
    rank = x.shape.rank
    axis, other = random.randrange(-rank, rank), random.randrange(rank)
    steps = [
        lambda: tf.reduce_max(x, axis, keepdims=rank < 3 or other > 1),
        lambda: tf.expand_dims(x, other) if rank < 5 else x,
        lambda: tf.concat([x, tf.tanh(x)], axis),
        lambda: tf.reverse(x, [axis]) - x,
        lambda: tf.gather(x, [0, 0, x.shape[axis] - 1], axis=axis),
        lambda: tf.nn.softmax(x) * floats(*x.shape[other:]),
        lambda: tf.transpose(x, random.sample(range(rank), rank)),
        lambda: tf.pad(x, [[int(index == other), index % 2] for index in range(rank)]),
    ]
    return random.choice(steps)()


def scrambled(x, random):
    for _ in range(4):
        x = random_step(x, random)
    return conv(tf.reshape(x, [x.shape[0], 1, -1, x.shape[-1]]))


def test_random_ops_between_layers_keep_their_values(tmp_path):
    random = Random(0)
    compare(tmp_path, lambda x: [scrambled(conv(x), random) for _ in range(60)], IMAGE)


def test_one_dimensional_layers_meet_without_transposes(tmp_path):
    def network(x):
        for _ in range(3):
            x = tf.nn.relu(tf.nn.conv1d(x, floats(3, 4, 4), 1, "SAME") + floats(4))
        return x

    assert op_types(compare(tmp_path, network, IMAGE[0], open_axes=(0, 1))).count("Transpose") == 2


def test_a_global_pool_needs_no_transpose(tmp_path):
    model = compare(tmp_path, lambda x: tf.reduce_mean(tf.nn.relu(conv(x)), [1, 2]) @ floats(4, 2), IMAGE)
    assert op_types(model) == ["Transpose", "Conv", "Relu", "ReduceMean", "MatMul"]


def test_a_dense_layer_reads_a_flattened_image_in_its_stored_order(tmp_path):
    model = compare(tmp_path, lambda x: tf.reshape(conv(x), [-1, 192]) @ floats(192, 2), IMAGE, open_axes=[0])
    assert op_types(model) == ["Transpose", "Conv", "Reshape", "MatMul"]


def test_a_norm_before_a_dense_layer_keeps_its_last_axis(tmp_path):
    model = compare(tmp_path, lambda x: tf.nn.l2_normalize(conv(x), -1) @ floats(4, 2), IMAGE)
    (total,) = (node for node in model.graph.nodes if node.op_type == "ReduceSum")
    assert total.inputs[1].elements == [3]


def test_a_channels_first_layer_has_no_transposes(tmp_path):
    def network(x, data_format):
        x = tf.nn.conv2d(x, floats(3, 2, 4, 5), 2, "SAME", data_format)
        return tf.nn.avg_pool2d(tf.nn.bias_add(x, floats(5), data_format), [2, 3], 1, "SAME", data_format)

    # TensorFlow need not have these kernels on a CPU, so the other format supplies the values.
    with tf.Graph().as_default() as graph:
        tf.identity(network(tf.compat.v1.placeholder(tf.float32, [2, 4, 6, 8], "x0"), "NCHW"), "y0")
    (tmp_path / "m.pb").write_bytes(graph.as_graph_def().SerializeToString())
    model = imported(tmp_path / "m.pb")
    assert op_types(model) == ["Conv", "Add", "AveragePool"]
    assert_same(
        run(model, [IMAGE.transpose(0, 3, 1, 2).copy()]), [network(IMAGE, "NHWC").numpy().transpose(0, 3, 1, 2)]
    )
