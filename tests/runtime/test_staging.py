"""Symbolic dimensions, and sizes that depend on data."""

import numpy as np
import pytest

from converter import hlir
from converter.errors import InvalidParameterError
from converter.hlir import Builder, Type
from converter.runtime import Executor, Program

VECTOR = Type.tensor(["n"], np.float32)
FLAG = Type.tensor([], np.bool_)
COUNT = Type.tensor([], np.int64)


def floats(*numbers):
    return np.array(numbers, np.float32)


def executor(builder, **options):
    return Executor(Program(builder).compile(**options))


def positives(x):
    """The positive elements of a vector, largest first."""
    count = hlir.to_size(hlir.reduce_sum(hlir.convert(x > 0, np.int64), [0]))
    return hlir.slice_axis(-hlir.sort([-x])[0], 0, 0, count)


def test_each_shape_is_compiled_once():
    with Builder() as builder:
        x = builder.input("x", VECTOR)
        builder.output("y", hlir.concatenate([x, x * 2]))
    run = executor(builder)
    for size in (3, 0, 3, 1, 0):
        x = np.arange(size, dtype=np.float32)
        np.testing.assert_array_equal(run.run([x])["y"], np.concatenate([x, x * 2]), strict=True)
    assert run.program.compilations == 3


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ((9, 2), (9,), r"axis 0 \(batch\) must be from 1 to 8"),
        ((0, 2), (0,), "must be from 1 to 8"),
        ((3, 2), (1,), "'batch', which is 3 in 'a'"),
        ((3, 5), (3,), r"takes float32\[batch, 2\]"),
        ((3,), (3,), r"takes float32\[batch, 2\]"),
    ],
)
def test_shapes_that_the_inputs_do_not_allow_are_refused(a, b, message):
    with Builder() as builder:
        x = builder.input("a", Type.tensor(["batch", 2], np.float32), min_shape=[1, 2], max_shape=[8, 2])
        builder.output("y", hlir.reduce_sum(x, [1]) + builder.input("b", Type.tensor(["batch"], np.float32)))
    run = executor(builder)
    with pytest.raises(InvalidParameterError, match=message):
        run.run([np.ones(a, np.float32), np.ones(b, np.float32)])
    assert run.run([np.ones((8, 2), np.float32), np.ones(8, np.float32)])["y"].tolist() == [3] * 8


def test_axes_of_one_name_may_differ_unless_the_model_fails_on_them():
    with Builder() as builder:
        a, b = (builder.input(name, Type.tensor([size], np.float32)) for name, size in ("an", "bm"))
        builder.output("joined", joined := hlir.concatenate([a, b]))
        builder.output("pairs", hlir.reshape(joined, [joined.shape[0] // 2, 2]))
    text = builder.text.replace('hlir.dims = ["m"]', 'hlir.dims = ["n"], hlir.symbols = ["n#1"]')
    run = Executor(Program(text).compile())
    assert [info.dims for info in run.inputs] == [("n",), ("n",)]
    assert run.run([floats(1), floats(2, 3, 4)])["joined"].tolist() == [1, 2, 3, 4]
    with pytest.raises(InvalidParameterError, match="of 'a' and axis 0 of 'b' are both called 'n', but are 1 and 2"):
        run.run([floats(1), floats(2, 3)])


def test_a_shape_that_fails_inside_names_the_op():
    with Builder() as builder:
        x = builder.input("x", VECTOR)
        with builder.location("/block/pairs"):
            builder.output("y", hlir.reshape(x, [x.shape[0] // 2, 2]))
    with pytest.raises(InvalidParameterError, match=r"cannot run on these inputs.*/block/pairs"):
        executor(builder).run([floats(1, 2, 3)])


@pytest.mark.parametrize("arch", ["xla-cpu", "iree-cpu"])
def test_sizes_follow_the_data_twice_over(arch):
    with Builder() as builder:
        builder.output("y", positives(positives(builder.input("x", VECTOR)) - 2))
    run = executor(builder, arch=arch)
    assert run.run([floats(1, -5, 7, 3)])["y"].tolist() == [5, 1]
    assert run.run([floats(1, -5, 7, 2)])["y"].tolist() == [5]
    assert run.run([floats(-1, -5, -7, -3)])["y"].shape == (0,)


def test_a_new_size_compiles_only_the_stage_after_the_cut():
    with Builder() as builder:
        builder.output("y", positives(builder.input("x", VECTOR)))
    run = executor(builder)
    run.run([floats(1, 2, -3)])
    before = run.program.compilations
    assert run.run([floats(1, -2, -3)])["y"].tolist() == [1]
    assert run.run([floats(-4, 5, 6)])["y"].tolist() == [6, 5]
    assert run.program.compilations == before + 1


def test_random_numbers_are_drawn_once_for_a_size_and_its_contents():
    with Builder() as builder:
        noise = hlir.rng("NORMAL", [40])
        builder.output("noise", noise)
        builder.output("kept", positives(noise))
    run = executor(builder)
    for _ in range(3):
        got = run.run()
        assert got["kept"].tolist() == sorted(got["noise"][got["noise"] > 0], reverse=True)


def test_random_numbers_of_two_stages_are_independent():
    with Builder() as builder:
        first = hlir.rng("UNIFORM", [32])
        count = hlir.to_size(hlir.reduce_sum(hlir.convert(first >= 0, np.int64), [0]))
        builder.output("first", first)
        builder.output("second", hlir.rng("UNIFORM", [count]))
    got = executor(builder).run()
    assert len({*got["first"], *got["second"]}) > 60


def test_the_branch_that_is_not_taken_may_be_ill_shaped():
    with Builder() as builder:
        x, use_pairs = builder.input("x", VECTOR), builder.input("use_pairs", FLAG)
        pairs = lambda: [hlir.reduce_sum(hlir.reshape(x, [x.shape[0] // 2, 2]), [1])]  # noqa: E731
        builder.output("y", hlir.if_(use_pairs, pairs, lambda: [positives(x)])[0] + 1)
    run = executor(builder)
    assert run.run([floats(1, -2, 3), False])["y"].tolist() == [4, 2]
    assert run.run([floats(1, -2, 3, 4), True])["y"].tolist() == [0, 8]
    with pytest.raises(InvalidParameterError, match="cannot run on these inputs"):
        run.run([floats(1, -2, 3), True])


def test_a_branch_may_return_a_constant_or_a_weight_from_outside():
    with Builder() as builder:
        x, choice = builder.input("x", VECTOR), builder.input("choice", FLAG)
        weight = builder.weight("w", Type.tensor([2], np.float32), floats(5, 6))
        outer = hlir.constant(floats(7, 8, 9))
        a, b = hlir.if_(choice, lambda: [x, outer], lambda: [weight * 2, weight])
        builder.output("a", a)
        builder.output("b", b)
    run = executor(builder)
    assert [y.tolist() for y in run.run([floats(1), True]).values()] == [[1], [7, 8, 9]]
    assert [y.tolist() for y in run.run([floats(1), False]).values()] == [[10, 12], [5, 6]]


def test_a_loop_of_constant_shapes_is_compiled_whole():
    with Builder() as builder:
        x, count = builder.input("x", VECTOR), builder.input("count", COUNT)
        builder.output("y", hlir.for_(count, lambda _, total: [total * 2 + x], [x])[0])
    run = executor(builder)
    assert run.run([floats(1, 2), 1])["y"].tolist() == [3, 6]
    assert run.program.compilations <= 2
    assert run.run([floats(1, 2), 9])["y"].tolist() == [1023, 2046]
    assert run.program.compilations <= 2


def test_a_loop_may_grow_what_it_carries():
    with Builder() as builder:
        x = builder.input("x", VECTOR)
        grow = lambda values: [hlir.concatenate([values, values[-1:] * 2])]  # noqa: E731
        builder.output("y", hlir.while_(lambda v: hlir.reduce_sum(v, [0]) < 10, grow, [x], varying=[(0, 0)])[0])
    run = executor(builder)
    assert run.run([floats(1)])["y"].tolist() == [1, 2, 4, 8]
    assert run.run([floats(11)])["y"].tolist() == [11]


def test_a_loop_may_take_sizes_from_its_counter():
    with Builder() as builder:
        x = builder.input("x", Type.tensor([4], np.float32))
        step = lambda i, total: [total + hlir.reduce_sum(hlir.slice_axis(x, 0, 0, hlir.to_size(i)), [0])]  # noqa: E731
        builder.output("y", hlir.for_(4, step, [hlir.constant(0, np.float32)])[0])
    assert executor(builder).run([floats(1, 10, 100, 1000)])["y"] == 123


def test_a_slice_that_starts_at_data_is_not_compiled_for_each_start():
    with Builder() as builder:
        x, start = builder.input("x", VECTOR), builder.input("start", COUNT)
        builder.output("y", hlir.dynamic_slice(x, [start], [x.shape[0] - 2]))
    run = executor(builder)
    assert [run.run([floats(1, 2, 3, 4), start])["y"].tolist() for start in range(3)] == [[1, 2], [2, 3], [3, 4]]
    assert run.program.compilations == 1


def test_a_size_divided_by_zero_is_an_error_not_a_crash():
    program = Program("""
        func.func @main(%a: tensor<1xi64>, %b: tensor<1xi64>) -> tensor<?xf32> {
          %size = stablehlo.divide %a, %b : tensor<1xi64>
          %y = stablehlo.dynamic_iota %size, dim = 0 : (tensor<1xi64>) -> tensor<?xf32>
          return %y : tensor<?xf32>
        }""")
    run = Executor(program.compile())
    assert run.run([[6], [2]])["output0"].tolist() == [0, 1, 2]
    with pytest.raises(InvalidParameterError, match="cannot run on these inputs"):
        run.run([[6], [0]])


def test_one_decomposition_serves_two_shapes():
    with Builder() as builder:
        x = builder.input("x", VECTOR)
        square = builder.trace("square", [VECTOR], lambda v: v * v)
        for name, operand in (("short", x), ("long", hlir.concatenate([x, x]))):
            builder.output(name, hlir.composite("hlir.square", square, [operand])[0])
    assert [y.tolist() for y in executor(builder).run([floats(3)]).values()] == [[9], [9, 9]]


def test_output_shapes_come_without_compiling():
    with Builder() as builder:
        x = builder.input("x", VECTOR)
        builder.output("doubled", hlir.concatenate([x, x]))
        builder.output("kept", positives(x))
    run = executor(builder)
    assert run.output_shapes({"x": [5]}) == {"doubled": (10,), "kept": (None,)}
    assert run.program.compilations == 0
    with pytest.raises(InvalidParameterError, match="at most 2,147,483,647"):
        run.output_shapes({"x": [2**31]})
