"""Padded execution against exact execution, with NaN in the padding."""

import random
import warnings

import numpy as np
import pytest

from converter import dims, hlir
from converter.hlir import Builder, Type
from converter.runtime import Executor, PaddingWarning, Program
from converter.runtime.padding import buckets, host
from converter.runtime.stages.steps import IllShapedError

WIDTH = 4


@pytest.fixture(autouse=True)
def poisoned_padding(monkeypatch):
    blank = host.blank

    def poisoned(bounds, dtype):
        array = blank(bounds, dtype)
        array[...] = np.nan if dtype.kind == "f" else 77
        return array

    monkeypatch.setattr(host, "blank", poisoned)


def positions(x):
    return hlir.iota(x.shape, 1, np.float32)


def convolved(x, stride, spread=1):
    taps = hlir.constant(np.linspace(-1, 1, WIDTH * WIDTH * 3, dtype=np.float32).reshape(WIDTH, WIDTH, 3))
    turned = hlir.transpose(x, [0, 2, 1])
    result = hlir.convolution(turned, taps, strides=[stride], padding=[(2, 2)], input_dilation=[spread])
    return hlir.transpose(result, [0, 2, 1])


def attended(x, y):
    scores = x @ hlir.transpose(y, [0, 2, 1])
    weights = hlir.exp(scores - hlir.reduce_max(scores, 2, keepdims=True))
    return (weights / hlir.reduce_sum(weights, 2, keepdims=True)) @ y


def rows_shifted(x):
    batch, length, _ = x.shape
    rows = hlir.reshape(x, [batch * length, WIDTH])
    return hlir.reshape(hlir.reverse(rows, 0) + hlir.iota(rows.shape, 0, np.float32), x.shape)


def wild_indices(x):
    return hlir.convert(x[0:1, :, 0] * 5, np.int64)


def ended(x):
    return hlir.pad(x, 3, [0, 0, 0], [0, 1, 0])


STEPS = {
    "sum": lambda x, y: x + hlir.reduce_sum(y, [0, 1], keepdims=True),
    "mean": lambda x, y: x - hlir.reduce_sum(x, 1, keepdims=True) / hlir.from_sizes(x.shape[1] + 1, np.float32),
    "argmax": lambda x, y: x + hlir.convert(hlir.expand_dims(hlir.argmax(ended(y), 1), 1), np.float32),
    "attention": attended,
    "join": lambda x, y: hlir.concatenate([y, x, y], 1),
    "join batches": lambda x, y: hlir.concatenate([x, x * 2], 0)[x.shape[0] :],
    "tail": lambda x, y: x[:, -3:],
    "every other": lambda x, y: x[:, 1::2],
    "backwards": lambda x, y: x[::-1, ::-1],
    "pad": lambda x, y: hlir.pad(x, 2, [0, y.shape[1], 0], [0, 2, 0], [0, 1, 0]),
    "rows": lambda x, y: rows_shifted(x),
    "swap": lambda x, y: hlir.reshape(hlir.transpose(x, [2, 1, 0]), x.shape),
    "fold": lambda x, y: hlir.reshape(hlir.concatenate([x, -x], 2), [x.shape[0], 2 * x.shape[1], WIDTH]),
    "sort": lambda x, y: hlir.sort([x], 1)[0],
    "top": lambda x, y: hlir.transpose(hlir.top_k(hlir.transpose(ended(x), [0, 2, 1]), 1)[0], [0, 2, 1]) + y,
    "running sum": lambda x, y: hlir.cumulative(x, 1),
    "convolution": lambda x, y: convolved(x, 2),
    "transposed convolution": lambda x, y: convolved(x, 1, 2),
    "pool": lambda x, y: hlir.reduce_window(x, -9, hlir.maximum, [1, 3, 1], padding=[(0, 0), (1, 2), (0, 0)]),
    "take": lambda x, y: hlir.take(ended(x), hlir.reduce_sum(wild_indices(y), 0), 1),
    "put": lambda x, y: hlir.put_along_axis(ended(x), hlir.convert(y * 3, np.int64), y, 1, hlir.add),
    "part": lambda x, y: hlir.dynamic_slice(
        hlir.concatenate([x, y], 1), [0, hlir.reduce_sum(wild_indices(y)), 0], x.shape
    ),
    "update": lambda x, y: hlir.dynamic_update_slice(
        hlir.concatenate([x, y], 1), x * 3, [0, hlir.reduce_sum(wild_indices(y)), 0]
    ),
    "positions": lambda x, y: x * positions(x),
    "loop": lambda x, y: hlir.for_(
        y.shape[1], lambda i, v: [v * 0.5 + hlir.reduce_max(ended(v), 1, keepdims=True)], [x]
    )[0],
    "branch": lambda x, y: hlir.if_(hlir.reduce_sum(y) > 0, lambda: [x[:, 1:]], lambda: [y])[0],
    "as many as are positive": lambda x, y: x[:, : dims.minimum(x.shape[1], count_of(y[0:1, :, 0] > 0))],
}


def count_of(flags):
    return hlir.to_size(hlir.reduce_sum(hlir.convert(flags, np.int64)))


def program_of(*results):
    with Builder() as builder:
        x, y = (builder.input(name, Type.tensor(["batch", name, WIDTH], np.float32)) for name in "xy")
        for number, steps in enumerate(results):
            value = x
            for step in steps:
                value = STEPS[step](value, y)
            builder.output(f"{number} {' then '.join(steps)}", value)
    return Program(builder)


def inputs_of(batch, first, second):
    numbers = np.random.default_rng([batch, first, second])
    return [numbers.standard_normal((batch, length, WIDTH), np.float32) for length in (first, second)]


def assert_alike(program, sizes):
    """Gives the number of padded compilations after each run."""
    padded, exact, counts = program.compile(pad=True), Executor(program.compile()), []
    for each in sizes:
        wanted = exact.run(inputs_of(*each))
        with warnings.catch_warnings():
            warnings.simplefilter("error", PaddingWarning)
            got = Executor(padded).run(inputs_of(*each))
        for name in wanted:
            np.testing.assert_allclose(got[name], wanted[name], 1e-4, 1e-4, err_msg=f"{name} at {each}", strict=True)
        counts.append(padded.compilations)
    return counts


def test_one_compilation_serves_every_step_in_a_bucket():
    whole = [[name] for name in STEPS if name not in ("branch", "as many as are positive")]
    first, *later = assert_alike(program_of(*whole), [(3, 5, 6), (4, 8, 8)])
    assert later == [first]


@pytest.mark.parametrize("seed", range(3))
def test_random_graphs_at_sizes_0_1_the_bound_and_between(seed):
    choose = random.Random(seed)
    program = program_of(*(choose.sample(list(STEPS), 3) for _ in range(3)))
    assert_alike(program, [(2, 0, 3), (1, 1, 0), (2, 8, 1), (3, 11, 4)])


def adding(first, second):
    with Builder() as builder:
        x, y = (builder.input(name, Type.tensor([size], np.float32)) for name, size in (("x", first), ("y", second)))
        builder.output("z", x + y)
    return Executor(Program(builder).compile(pad=True))


def test_a_size_of_1_is_broadcast_and_unequal_sizes_are_refused():
    executor, x = adding("m", "n"), np.arange(7, dtype=np.float32)
    np.testing.assert_array_equal(executor.run([x, x])["z"], 2 * x)
    np.testing.assert_array_equal(executor.run([x, x[3:4]])["z"], x + 3)
    with pytest.raises(IllShapedError):
        executor.run([x, x[:6]])
    np.testing.assert_array_equal(executor.run([x[:6], x[:6]])["z"], 2 * x[:6])


def test_a_derived_size_of_1_is_broadcast():
    with Builder() as builder:
        x, y = (builder.input(name, Type.tensor([name], np.float32)) for name in "xy")
        builder.output("z", x[4:] + y)
    executor, x = Executor(Program(builder).compile(pad=True)), np.arange(8, dtype=np.float32)
    for length in (8, 5, 8):
        np.testing.assert_array_equal(executor.run([x[:length], x[:4]])["z"], x[4:length] + x[:4])


def test_a_slice_within_the_same_bounds_leaves_its_operand_whole():
    with Builder() as builder:
        x, y = (builder.input(name, Type.tensor([name], np.float32)) for name in "xy")
        builder.output("part", x[: y.shape[0]] * 2)
        builder.output("sum", hlir.reduce_sum(x, [0]))
    got = Executor(Program(builder).compile(pad=True)).run([np.arange(7, dtype=np.float32), np.ones(5, np.float32)])
    assert (got["part"].tolist(), got["sum"]) == ([0, 2, 4, 6, 8], 21)


def test_an_op_that_cannot_be_padded_is_named_and_compiled_exactly():
    text = """func.func @main(%x: tensor<?x2x2xf32>) -> tensor<?x2x2xf32> {
        %y = stablehlo.cholesky %x, lower = true : tensor<?x2x2xf32> loc("/factor")
        return %y : tensor<?x2x2xf32> }"""
    executor, x = Executor(Program(text).compile(pad=True)), np.tile(np.eye(2, dtype=np.float32) * 4, (3, 1, 1))
    with pytest.warns(PaddingWarning, match="stablehlo.cholesky at '/factor'"):
        np.testing.assert_array_equal(executor.run([x])["output0"], x / 2)


@pytest.mark.parametrize("coarse", [False, True])
def test_every_size_is_on_one_rung(coarse):
    rungs = [buckets.rung(size, coarse=coarse) for size in range(3000)]
    assert all(least <= size <= most and rungs[least] == (least, most) for size, (least, most) in enumerate(rungs))
    assert all(most <= least * (2 if coarse else 1.25) for least, most in rungs[129:])
