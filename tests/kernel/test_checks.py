"""Mistakes are errors while building or at the call, and name their line."""

import numpy as np
import pytest

from converter import kernel as k
from converter.errors import InvalidParameterError, InvalidProgramError

STATIC, DYNAMIC = k.memref(k.f32, [4, 6]), k.memref(k.f32, [None, None])


def escapes(x):
    for i in k.loop(4):
        inner = x[i, 0]
    x[0, 0] = inner


def breaks(x):
    for _ in k.loop(4):
        break


def too_far(x):
    for i in k.foreach(5):
        x[i, 0] = 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: x[4, 0], "outside axis 0"),
        (lambda x: x[0, -1], "outside axis 1"),
        (lambda x: x[0, 0, 0], "at most 2 indices"),
        (lambda x: x[0.5, 0], "an integer, not 0.5"),
        (lambda x: x[:, 2:7], "reaches outside axis 1"),
        (lambda x: x[3:1], "reaches outside axis 0"),
        (lambda x: k.store(1, x, 0), "rank 1"),
        (lambda x: k.store(k.constant(1, k.f64), x, 0, 0), "expected f32, found f64: use cast"),
        (lambda x: x[0, 0] + k.constant(1, k.i32), "expected f32, found i32"),
        (lambda x: k.constant(1, k.i32) * 0.5, "0.5 is not a number of the type i32"),
        (lambda x: k.exp(k.constant(1, k.f16)), "exp takes f32 or f64"),
        (lambda x: k.exp(x), "takes scalars and tiles"),
        (lambda x: k.load_tile(x, 2, 0, (3, 6)), "reaches outside axis 0"),
        (lambda x: k.tile((2, 3), 1) + k.tile((2, 4), 1), "do not broadcast"),
        (lambda x: k.tile((64, 64), 1), "at most 1024"),
        (lambda x: k.multiply_add(*[k.tile((2, 3), 1.0)] * 3), "cannot multiply"),
        (lambda x: k.gemm(1, x, x, 0, x), "sizes in gemm do not agree"),
        (lambda x: k.gemv(1, x, x, 0, x[0]), "rank 1"),
        (lambda x: k.axpby(1, k.alloca(k.f64, [4, 6]), 0, x), "does not hold"),
        (lambda x: k.expand(x, 1, [4, 2]), "do not multiply"),
        (lambda x: k.fuse(x[:, :3], 0, 1), "not contiguous"),
        (lambda x: k.broadcast(x, [4, 7]), "does not broadcast"),
        (lambda x: k.permute(x, [0, 0]), "not an order"),
        (lambda x: k.alloca(k.f32, [1 << 20]), "may alloca"),
        (lambda x: 1 if x[0, 0] > 0 else 2, "use when, if_ or select"),
        (lambda x: k.for_(0, 3, lambda i, total: i, 0.0), "expected f32"),
        (lambda x: k.for_(0, 3, lambda i: None, step=0), "must be positive"),
        (lambda x: k.if_(x[0, 0] > 0, lambda: 1), "other branch must return"),
        (lambda x: x[0, 0], "returns a value"),
        (escapes, "has ended"),
        (breaks, "left early"),
        (too_far, "outside axis 0"),
    ],
)
def test_build_errors(body, message):
    with pytest.raises(InvalidProgramError, match=rf"^test_checks.py:\d+: .*{message}"):
        k.function(STATIC)(body)


def test_an_error_points_to_its_own_line():
    with pytest.raises(InvalidProgramError, match=f":{too_far.__code__.co_firstlineno + 2}: "):
        k.function(STATIC)(too_far)


@pytest.fixture(scope="module")
def copy():
    return k.function(k.i8, STATIC, k.group(k.memref(k.f32, [None]), 1))(lambda n, x, ys: k.axpby(1, x[0], 0, ys[0]))


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.zeros((4, 6))}, r"'x': .*memref<4x6xf32>, found float64\[4, 6\]"),
        ({"x": np.zeros((4, 6), ">f4")}, "found >f4"),
        ({"x": np.zeros((4, 5), "f")}, r"found float32\[4, 5\]"),
        ({"x": np.zeros(24, "f")}, r"found float32\[24\]"),
        ({"x": np.zeros((6, 4), "f").T}, "strides"),
        ({"x": np.zeros(97, np.uint8)[1:].view("f").reshape(4, 6)}, "not aligned"),
        ({"x": [[0.0] * 6] * 4}, "found a list of 4"),
        ({"n": 128}, "type i8, found 128"),
        ({"n": 1.5}, "type i8, found 1.5"),
        ({"ys": []}, "found a list of 0"),
        ({"ys": [read_only(np.zeros(6, "f"))]}, "member 0: .*read-only"),
        ({"ys": [np.zeros(5, "f")]}, r"test_checks.py:\d+: the sizes in axpby do not agree"),
        ({"other": 1}, "unexpected keyword"),
        ({"threads": 0}, "threads is a number"),
    ],
)
def test_call_errors(copy, change, message):
    good = {"n": 1, "x": read_only(np.ones((4, 6), "f")), "ys": [np.zeros(6, "f")]}
    copy(**good)
    assert good["ys"][0].sum() == 6
    with pytest.raises(InvalidParameterError, match=message):
        copy(**good | change)


def in_parallel(x, n):
    for i in k.parallel(4):
        x[i * n, 0] = 1


def each_row(x, n):
    for i in k.foreach(n):
        x[i, 0] = 1


@pytest.mark.parametrize(
    ("body", "fine", "wrong"),
    [
        (lambda x, n: k.store(1, x, n, 0), [0, 3], [4, -1, 2**62]),
        (lambda x, n: k.store(1, k.subview(x, [n, 0], [2, 1]), 1, 0), [2], [3, -1, 2**63 - 1]),
        (lambda x, n: k.store(1, k.subview(x, [1, 0], [n, 1]), 0, 0), [3], [4, 0, -1, -(2**63)]),
        (lambda x, n: k.store_tile(k.tile((2, 2), 1.0), x, 0, n), [4], [5, -1]),
        (lambda x, n: k.store(1, k.expand(x, 0, [n, 4]), n - 1, 0, 0), [1], [2, 2**62 + 1]),
        (lambda x, n: k.store(1, k.fuse(x[:n], 0, 1), 0), [1], [2]),
        (lambda x, n: k.store(1, x, 3 // n, 0), [1], [0]),
        (in_parallel, [1], [2, -1]),
        (each_row, [4, 0, -1], [5]),
    ],
)
def test_nothing_outside_an_array_is_touched(body, fine, wrong):
    kernel = k.function(DYNAMIC, k.index)(body)
    around = np.zeros((12, 12), "f")
    for n in fine:
        kernel(around[4:8, 3:9], n)
    for n in wrong:
        with pytest.raises(InvalidParameterError, match=r"test_checks.py:\d+: "):
            kernel(around[4:8, 3:9], n, threads=3)
    assert around.sum() == around[4:8, 3:9].sum() > 0
