"""Compilers must compute what the module says, also near the ends of a type's range."""

import ml_dtypes
import numpy as np
import pytest

import converter
from converter import hlir
from converter.hlir import Builder, Type
from converter.runtime import Executor, Program
from tests.support import save_model


def assert_as_numpy(formulas, arrays, numbers, tolerance, **options):
    with Builder() as builder:
        inputs = {name: builder.input(name, Type.tensor(x.shape, x.dtype)) for name, x in arrays.items()}
        for formula in formulas:
            builder.output(formula, eval(formula, {"m": hlir}, inputs | numbers))
    for formula, found in Executor(Program(builder).compile(**options)).run(arrays).items():
        with np.errstate(all="ignore"):
            wanted = eval(formula, {"m": np}, arrays | numbers)
        np.testing.assert_allclose(found, wanted, tolerance, 1e-37, err_msg=formula, strict=True)


@pytest.mark.parametrize(("dtype", "big", "top"), [(np.float16, 512.0, 6e4), (np.float32, 2.0**70, 3e38)])
def test_arithmetic_is_not_regrouped(dtype, big, top):
    formulas = """
        x * big * big; y / big / big; (x * big) * (x * big); y / y / y; y / (y / (y / 4)); y + top + top; x + top - top;
        y * 0.5 + y * 0.5; y / top; m.reshape(x * big, [2, 2]) * big
    """
    arrays = {"x": np.array([0, 1 / big, -2 / big, 4 / big], dtype), "y": np.array([big, -top, top, 2 * big], dtype)}
    assert_as_numpy(map(str.strip, formulas.split(";")), arrays, {"big": big, "top": top}, 2e-3)


@pytest.mark.parametrize(("dtype", "big"), [(np.float16, 512.0), (np.float32, 2.0**70)])
def test_a_number_is_not_moved_to_the_factor_of_a_row(dtype, big):
    arrays = {"x": np.array([[0, 1 / big, -2 / big]] * 2, dtype), "rows": np.array([[big], [2]], dtype)}
    formulas = ["x * big * rows", "rows * (x * big)", "x / small * rows"]
    assert_as_numpy(formulas, arrays, {"big": big, "small": 1 / big}, 2e-3)


def test_a_product_with_false_keeps_nan(tmp_path):
    body = "g (float[4] x, bool[4] keep) => (float[4] y) { k = Cast<to=1>(keep)  y = Mul(x, k) }"
    session = converter.InferenceSession(save_model(tmp_path, body))
    (y,) = session.run(None, {"x": np.float32([np.nan, np.inf, 2, 3]), "keep": np.array([False, False, False, True])})
    np.testing.assert_array_equal(y, [np.nan, np.nan, 0, 3])


def test_a_half_is_divided_by_a_number_whose_inverse_overflows():
    arrays = {"x": np.array([[0, 1e-3, -0.5]] * 2, np.float16), "rows": np.array([[1e-5], [2]], np.float16)}
    assert_as_numpy(["x / small", "x / rows"], arrays, {"small": 1e-5}, 1e-3)


def test_a_float_is_divided_by_a_row_whose_inverse_is_subnormal():
    arrays = {"x": np.array([[2e38, 1e30, -3e38]] * 2, np.float32), "rows": np.array([[3e38], [2]], np.float32)}
    assert_as_numpy(["x / rows"], arrays, {}, 1e-6)


@pytest.mark.parametrize("arch", ["xla-cpu", "iree-cpu"])
def test_powers_of_any_base(arch):
    numbers = np.array([0, -0.0, 1, -1, -2, 3, 0.5, -0.5, 20, -21, np.inf, -np.inf, np.nan], np.float32)
    x, y = np.meshgrid(numbers, numbers)
    assert_as_numpy(["x ** y", "x ** 2", "x ** 1.5"], {"x": x, "y": y}, {}, 1e-5, arch=arch)


def test_functions_are_not_cancelled_or_merged():
    formulas = """
        m.log(m.exp(x)); m.exp(x) * m.exp(y); m.exp(x) / m.exp(y); m.exp(x) ** y; m.log(x ** (y * 0 + 1)); m.sqrt(x * x)
    """
    x, y = np.meshgrid(*[np.array([0, -2, 0.5, 80, -110, 1e20, 1e-30, np.inf], np.float32)] * 2)
    assert_as_numpy(map(str.strip, formulas.split(";")), {"x": x, "y": y}, {}, 1e-5)


@pytest.mark.parametrize("arch", ["xla-cpu", "iree-cpu"])
def test_angles_of_any_size_and_in_any_direction(arch):
    angles = np.array([0, 1e-9, -1, 7.5, 1e4, -123456, 1e7, 1e20, 3e38, np.inf, np.nan], np.float32)
    assert_as_numpy(["m.sin(x)", "m.cos(x)", "m.tan(x)"], {"x": angles}, {}, 1e-5, arch=arch)
    x, y = np.meshgrid(*[np.array([0, -0.0, 1, -1, -3, 1e-20, np.inf, -np.inf, np.nan], np.float32)] * 2)
    assert_as_numpy(["m.atan2(y, x)"], {"x": x, "y": y}, {}, 1e-5, arch=arch)


@pytest.mark.parametrize(("dtype", "edge"), [(np.float32, -87), (np.float64, -708)])
def test_subnormal_exponentials_come_back_through_a_logarithm_or_a_division(dtype, edge):
    formulas = """
        m.log(m.exp(x)); m.log(m.exp(x) * 0.5 + m.exp(y)); m.exp(y) / m.exp(x); m.sqrt(m.exp(x)); m.exp(x) ** -0.25;
        1 / m.exp(-x) * m.exp(-y - 2); m.cosh(x) * m.cosh(x) ** -1; m.exp(y[4:6]) @ x[:2] / m.exp(x[4:6]);
        m.log(m.tanh(m.exp(x) * 0.5) * 0.5); m.log(m.log1p(m.exp(x))); m.exp(-x) ** -1 * (m.exp(-y - 2) + 1)
    """
    x = np.array([0, 60, edge + 7, edge - 1, edge - 3, edge - 13, edge - 16, edge - 50, 10 - edge], dtype)
    assert_as_numpy(map(str.strip, formulas.split(";")), {"x": x, "y": x - 1}, {}, 1e-5)


@pytest.mark.parametrize(
    ("body", "x", "wanted"),
    [
        ("p = Softmax(x)  y = Log(p)", [0, -95, -200], [0, -95, -np.inf]),
        ("c = Constant<value_float=3.0>()  s = Mul(x, c)  m = ReduceMax(x)  y = Sub(s, m)", [1, 2, 0], [1, 4, -2]),
        ("c = Constant<value_float=0.3>()  s = Mul(x, c)  y = Softmax(s)", [1.1e12, -7e11, 3e11], [1, 0, 0]),
    ],
)
def test_scores_that_are_shifted_by_a_maximum(tmp_path, body, x, wanted):
    session = converter.InferenceSession(save_model(tmp_path, f"g (float[2, 3] x) => (float[2, 3] y) {{ {body} }}"))
    np.testing.assert_allclose(session.run(None, {"x": np.array([x, x], np.float32)})[0], [wanted] * 2, 1e-5)


@pytest.mark.parametrize(("rows", "largest", "wanted"), [("2", 1, [1, 3, 2]), ("n", 1, [1, 3, 2]), ("2", 0, [4, 0, 2])])
def test_subnormal_weights_keep_their_order_and_exceed_zero(tmp_path, rows, largest, wanted):
    body = f"p = Softmax(x)  best, places = TopK<largest={largest}>(p, k)  is_left = Greater(p, zero)"
    weights = {"k": np.array([3]), "zero": np.float32(0)}
    path = save_model(tmp_path, f"g (float[{rows}, 5] x) => (places, is_left) {{ {body} }}", weights=weights)
    places, is_left = converter.InferenceSession(path).run(None, {"x": np.float32([[-99, 0, -95, -90, -200]] * 2)})
    assert places.tolist() == [wanted] * 2 and is_left.tolist() == [[True] * 4 + [False]] * 2


def test_a_zero_from_half_precision_is_divided_by_a_subnormal_exponential(tmp_path):
    text = "g (float16[3] h, float[3] x) => (float[3] y) { w = Cast<to=1>(h)  e = Exp(x)  y = Div(w, e) }"
    session = converter.InferenceSession(save_model(tmp_path, text))
    (y,) = session.run(None, {"h": np.float16([0, 0, 2]), "x": np.float32([-95, -200, 0])})
    np.testing.assert_array_equal(y, [0, np.nan, 2])


def test_a_nan_survives_the_extremes_of_large_tensors():
    x = np.random.default_rng(0).standard_normal((512, 128), np.float32)
    x[::3, 5] = np.nan
    with Builder() as builder:
        given = builder.input("x", Type.tensor(x.shape, x.dtype))
        builder.output("greatest", hlir.reduce_max(given, [1]))
        builder.output("least", hlir.reduce_min(given, [1]))
        builder.output("above", hlir.reduce_sum(hlir.maximum(given, 0), [1]))
        builder.output("below", hlir.reduce_sum(hlir.minimum(0, given), [1]))
    wanted = [x.max(1), x.min(1), np.maximum(x, 0).sum(1), np.minimum(x, 0).sum(1)]
    np.testing.assert_allclose(list(Executor(Program(builder).compile()).run({"x": x}).values()), wanted, 1e-5)


def test_a_rounding_to_bfloat16_reaches_a_large_sum():
    x = np.full((512, 128), 1 + 2**-10, np.float32)
    with Builder() as builder:
        given = builder.input("x", Type.tensor(x.shape, x.dtype))
        builder.output("y", hlir.reduce_sum(given.astype(ml_dtypes.bfloat16).astype(np.float32), [1]))
    np.testing.assert_array_equal(Executor(Program(builder).compile()).run({"x": x})["y"], 128)
