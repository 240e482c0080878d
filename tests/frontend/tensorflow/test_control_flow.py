import numpy as np
import pytest
import tensorflow as tf

from converter.errors import InvalidProgramError, UnsupportedOpError
from tests.frontend.tensorflow.graphs import (
    assert_same,
    compare,
    floats,
    imported,
    ints,
    op_types,
    run,
    v1,
    write_graph,
)

X, STEPS = floats(2, 3), floats(5, 2, 3)


@pytest.fixture(params=[True, False], ids=["frames", "functions"])
def check(request, tmp_path):
    """Compares under each generation of control flow."""
    return lambda *given, **options: compare(tmp_path, *given, old_control_flow=request.param, **options)


def recurrence(steps):
    count = tf.shape(steps)[0]
    source = tf.TensorArray(tf.float32, count).unstack(steps)

    def step(time, state, results):
        state = tf.tanh(source.read(time) + state @ floats(3, 3))
        return time + 1, state, results.write(time, state)

    _, state, results = tf.while_loop(
        lambda time, *_: time < count, step, [0, steps[0], tf.TensorArray(tf.float32, count)]
    )
    return state, results.stack()


@pytest.mark.parametrize("sign", [1, -1])
def test_a_condition_with_several_results_is_one_if(check, sign):
    model = check(lambda x: tf.cond(x[0, 0] > 0, lambda: [x + 1, tf.exp(x)], lambda: [x * 2, x]), X * sign)
    assert op_types(model).count("If") == 1


@pytest.mark.parametrize("index", [0, 1, 7, -1])
def test_case_falls_to_its_last_branch(check, index):
    check(lambda x, i: tf.switch_case(i[0], [lambda: x, lambda: -x, lambda: x * x]), X, ints(index))


def test_a_case_of_many_branches_does_not_nest_deeply(check):
    check(lambda x, i: tf.switch_case(i[0], [lambda k=k: x + k for k in range(40)]), X, ints(27))


def test_only_the_taken_branch_runs(check):
    check(lambda x, i: tf.cond(i[0] < 2, lambda: tf.gather(x, i[0]), lambda: x[0] * 0), X, ints(9))


def test_a_constant_training_switch_leaves_nothing_of_training(check):
    def network(x):
        training = v1.placeholder_with_default(False, [])
        return tf.cond(training, lambda: tf.nn.dropout(x, 0.5), lambda: tf.nn.relu(x))

    assert op_types(check(network, X)) == ["Relu"]


def test_a_training_switch_can_be_frozen(tmp_path):
    def network(x, training):
        return tf.cond(training, lambda: tf.nn.dropout(x, 0.5), lambda: tf.nn.relu(x))

    write_graph(tmp_path / "m.pb", network, [X, np.array(False)], old_control_flow=True)
    assert op_types(imported(tmp_path / "m.pb", frozen={"x1": np.array(False)})) == ["Relu"]
    with pytest.raises(UnsupportedOpError, match="RandomUniform"):
        imported(tmp_path / "m.pb")


def test_assertions_are_dropped(check):
    def network(x):
        with tf.control_dependencies([v1.assert_less(x, 9.0)]):
            return -x

    assert op_types(check(network, X)) == ["Neg"]


@pytest.mark.parametrize("open_axes", [(), (0, 1)])
def test_an_array_is_a_dense_carried_tensor(check, open_axes):
    model = check(recurrence, STEPS, open_axes=open_axes)
    assert op_types(model).count("Loop") == 1
    assert model.graph.outputs[1].shape == model.graph.inputs[0].shape


def test_weights_stay_constants_inside_a_loop(check):
    weights = floats(3, 3)

    def network(x):
        return tf.while_loop(lambda i, *_: i < 3, lambda i, y, w: (i + 1, y @ w, w), [0, x, tf.constant(weights)])[1]

    (product,) = (node for node in check(network, X).graph.walk() if node.op_type == "MatMul")
    np.testing.assert_array_equal(product.inputs[1].constant, weights)


def test_loops_and_branches_nest(check):
    def outer(i, x):
        def grow():
            return tf.while_loop(lambda y: tf.reduce_sum(y) < 20, lambda y: [tf.abs(y) * 2], [x])[0]

        return i + 1, tf.cond(i % 2 > 0, grow, lambda: x / 3)

    check(lambda x: tf.while_loop(lambda i, _: i < 4, outer, [0, x]), X)


def test_a_loop_may_run_no_iteration(check):
    check(lambda x, n: tf.while_loop(lambda i, _: i < n[0], lambda i, y: (i + 1, y + 1), [0, x]), X, ints(0))


def test_a_branch_may_write_an_array_first(check):
    def network(x):
        empty = tf.TensorArray(tf.float32, 2)
        return tf.cond(x[0, 0] > -9, lambda: empty.write(0, x).write(1, -x), lambda: empty).stack()

    check(network, X)


@pytest.mark.parametrize("is_counted", [True, False])
def test_an_array_may_grow(check, is_counted):
    def network(x, n):
        def step(i, items):
            return i + 1, items.write(i, x * tf.cast(i, tf.float32))

        start = [0, tf.TensorArray(tf.float32, 0, dynamic_size=True)]
        return tf.while_loop(lambda i, _: i < (3 if is_counted else n[0]), step, start)[1].stack()

    model = check(network, X, ints(3))
    assert (model.graph.outputs[0].shape == (3, 2, 3)) == is_counted


def test_items_may_differ_in_shape(check):
    def network(x):
        items = tf.TensorArray(tf.float32, 2, infer_shape=False, clear_after_read=False).split(x, [1, 4])
        return items.read(1), items.concat(), items.size()

    check(network, STEPS)


def _joined_with_gaps(x, length, leading_dims=()):
    items = tf.raw_ops.TensorListReserve(element_shape=[-1, 3], num_elements=length, element_dtype=tf.float32)
    items = tf.raw_ops.TensorListSetItem(input_handle=items, index=1, item=x)
    hints = {"element_shape": [-1, 3], "leading_dims": np.array(leading_dims, np.int64)}
    return list(tf.raw_ops.TensorListConcatV2(input_handle=items, element_dtype=tf.float32, **hints))


def test_the_gaps_of_a_joined_list_cost_no_nodes(tmp_path):
    assert len(compare(tmp_path, lambda x: _joined_with_gaps(x, 500), floats(2, 3)).graph.nodes) < 10


def test_gaps_with_lengths_of_their_own_are_refused(tmp_path):
    with pytest.raises(UnsupportedOpError, match="leading_dims"):
        compare(tmp_path, lambda x: _joined_with_gaps(x, 2, [5, 2]), floats(2, 3))


def test_a_variable_that_no_output_needs_is_not_carried(check):
    def network(x):
        return tf.while_loop(
            lambda i, *_: i < 3, lambda i, y, a, b: (i + 1, y * 2, tf.math.lgamma(a), b + y), [0, x, x, x]
        )[1]

    (loop,) = (node for node in check(network, X).graph.nodes if node.op_type == "Loop")
    assert len(loop.outputs) == 2


def test_a_long_chain_of_conditions_does_not_recurse(tmp_path):
    def network(x):
        is_positive = x[0, 0] > 0
        for _ in range(150):
            x = tf.cond(is_positive, lambda x=x: x + 1, lambda x=x: x - 1)
        return x

    wanted = write_graph(tmp_path / "m.pb", network, [X], old_control_flow=True)
    assert_same(run(imported(tmp_path / "m.pb"), [X]), wanted)


def test_a_loop_variable_without_a_first_value_is_refused(tmp_path):
    def network(x):
        return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y * 2), [0, x])[1]

    write_graph(path := tmp_path / "m.pb", network, [X], old_control_flow=True)
    graph = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    del next(node for node in graph.node if node.op == "Merge").input[0]
    path.write_bytes(graph.SerializeToString())
    with pytest.raises(InvalidProgramError, match=r"Merge .* lacks its input 1"):
        imported(path)
