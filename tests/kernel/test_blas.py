import numpy as np
import pytest

from converter import kernel as k
from converter.errors import InvalidParameterError

random = np.random.default_rng(0)

INSTRUCTIONS = {
    "gemm": (k.gemm, np.matmul, [(9, 5), (5, 29)]),
    "gemm of nothing": (k.gemm, np.matmul, [(2, 0), (0, 3)]),
    "gemv": (k.gemv, np.matmul, [(7, 37), (37,)]),
    "ger": (k.ger, np.outer, [(6,), (11,)]),
    "axpby": (k.axpby, np.copy, [(3, 4, 19)]),
    "hadamard": (k.hadamard, np.multiply, [(5, 21), (5, 21)]),
    "sum of rows": (k.sum, lambda a: a.sum(-1), [(4, 45)]),
    "sum to a scalar": (k.sum, lambda a: a.sum(-1), [(9,)]),
    "cumsum": (lambda alpha, a, beta, b: k.cumsum(alpha, a, 1, beta, b), lambda a: a.cumsum(1), [(2, 6, 3)]),
    "cumsum of a vector": (lambda alpha, a, beta, b: k.cumsum(alpha, a, 0, beta, b), np.cumsum, [(7,)]),
}


def whole_numbers(shape, element):
    """So that every type and every order of summation gives the same."""
    return random.integers(-3, 4, shape).astype(element.dtype)


@pytest.mark.parametrize("name", INSTRUCTIONS)
@pytest.mark.parametrize(
    ("element", "layout"),
    [(k.f32, "static"), (k.f32, "dynamic"), (k.f64, "columns"), (k.i32, "static"), (k.f16, "static")],
)
def test_instructions(name, element, layout):
    instruction, formula, shapes = INSTRUCTIONS[name]
    operands = [whole_numbers(shape, element) for shape in shapes]
    wanted = formula(*(each.astype(float) for each in operands))
    arrays = [
        np.array(each, order="F" if layout == "columns" else "C")
        for each in (*operands, whole_numbers(np.shape(wanted), element))
    ]
    types = [
        k.memref(element, [None] * x.ndim)
        if layout == "dynamic"
        else k.memref(element, x.shape, [s // x.itemsize for s in x.strides])
        for x in arrays
    ]
    parameters = {"beta": k.f32 if element == k.f16 else element} | {f"x{i}": each for i, each in enumerate(types)}
    kernel = k.Function("blas", parameters, lambda beta, *x: instruction(2, *x[:-1], beta, x[-1]))
    old = arrays[-1].copy()
    kernel(-1, *arrays)
    np.testing.assert_array_equal(arrays[-1], 2 * wanted - old)
    arrays[-1][...] = 5 if element == k.i32 else np.nan
    kernel(0, *arrays)
    np.testing.assert_array_equal(arrays[-1], 2 * wanted)


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
def test_small_batched_gemm(grouped, transposed):
    recipe = k.small_batched_gemm(k.f32, 13, 17, 16, transpose_a=transposed, transpose_b=transposed, grouped=grouped)
    a, b, c = (whole_numbers((700, *shape), k.f32) for shape in [(13, 16), (16, 17), (13, 17)])
    wanted = 2 * a @ b + 3 * c
    a, b = (x.mT.copy() if transposed else x for x in (a, b))
    form = list if grouped else np.asarray
    recipe(2, form(a), form(b), 3, form(c))
    np.testing.assert_array_equal(c, wanted)
    with pytest.raises(InvalidParameterError, match="same number of matrices"):
        recipe(2, form(a), form(b[1:]), 3, form(c))


@pytest.mark.parametrize("rows", [0, 3, 50_001])
def test_tall_and_skinny_gemm(rows):
    a, b, c = (whole_numbers(shape, k.f64) for shape in [(rows, 7), (7, 5), (rows, 5)])
    wanted = a @ b - c
    k.tall_and_skinny_gemm(k.f64, 5, 7)(1, a, b, -1, c)
    np.testing.assert_array_equal(c, wanted)
