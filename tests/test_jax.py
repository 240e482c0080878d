"""`converter.jax`: the model's values and gradients, under JAX's transformations."""

import jax
import numpy as np
import pytest
from onnx import save

import converter
from converter.errors import InvalidParameterError, UnsupportedOpError
from converter.jax import NarrowedInputWarning, load
from tests.single_op import Fixed, normal, one_node_model
from tests.support import EXAMPLE, run_onnx, save_model

TOKENS = {"input_ids": np.array([[3, 1, 4, 1], [5, 9, 2, 6]]), "attention_mask": np.array([[1, 1, 1, 0], [1, 1, 1, 1]])}


def loaded(path):
    return load(converter.convert(path, path.with_suffix(".hlir"), check=False).output)


def assert_gradient_matches_differences(loss, weights, step, rtol):
    direction = {name: normal(*w.shape, dtype=w.dtype, seed=seed) for seed, (name, w) in enumerate(weights.items())}
    gradient, jitted = jax.jit(jax.grad(loss))(weights), jax.jit(loss)
    low, high = (jitted({name: w + sign * step * direction[name] for name, w in weights.items()}) for sign in (-1, 1))
    slope = sum(np.vdot(gradient[name], direction[name]) for name in weights)
    assert abs(slope) > 0.01
    np.testing.assert_allclose(slope, (high - low) / (2 * step), rtol=rtol)


@pytest.mark.filterwarnings("ignore::converter.jax.NarrowedInputWarning")
def test_a_transformer_has_its_values_and_gradient_without_64_bit_mode(tmp_path):
    model = load(converter.convert(EXAMPLE, tmp_path / "out", check=False).output)
    rows = {name: x[:, None] for name, x in TOKENS.items()}
    got = jax.jit(jax.vmap(model.apply, (None, 0)))(model.weights, rows)["hidden_state"]
    np.testing.assert_allclose(got[:, 0], run_onnx(EXAMPLE, TOKENS)["hidden_state"], atol=1e-5)

    def loss(weights):
        return (model.apply(weights, TOKENS)["hidden_state"] * normal(2, 4, 48)).sum()

    assert_gradient_matches_differences(loss, model.weights, 2e-4, rtol=1e-2)


def test_each_weight_of_a_recurrent_net_has_the_gradient_of_finite_differences(tmp_path):
    weights = [Fixed(normal(1, 12, width, dtype=float, seed=width)) for width in (2, 3)]
    proto, feeds = one_node_model("LSTM", [normal(5, 1, 2, dtype=float), *weights], hidden_size=3, symbolic=[5])
    save(proto, path := tmp_path / "model.onnx")
    model = loaded(path)
    assert len(model.weights) == 2
    with jax.enable_x64(True):
        for name, weight in model.weights.items():
            assert_gradient_matches_differences(
                lambda own: model.apply(model.weights | own, feeds)["y0"].sum(), {name: weight}, 1e-6, rtol=1e-6
            )


def test_a_loop_has_a_gradient_without_64_bit_mode(tmp_path):
    proto, feeds = one_node_model(
        "RNN", [normal(5, 1, 6), Fixed(normal(1, 3, 6)), Fixed(normal(1, 3, 3))], hidden_size=3
    )
    save(proto, path := tmp_path / "model.onnx")
    model = loaded(path)
    assert_gradient_matches_differences(lambda w: model.apply(w, feeds)["y0"].sum(), model.weights, 1e-3, rtol=1e-2)


@pytest.mark.parametrize(
    ("op_type", "inputs", "how"),
    [
        ("ConvTranspose", [normal(1, 2, 4, 4), Fixed(normal(2, 3, 3, 3))], {"strides": [2, 2]}),
        ("MaxPool", [normal(1, 2, 5, 5)], {"kernel_shape": [2, 2], "outputs": 2}),
        ("TopK", [np.array([[2, 7, 2, 7, 1]], np.float32), Fixed([4])], {"outputs": 2, "symbolic": [5]}),
        ("ScatterElements", [normal(4), np.array([1, -1, 1]), normal(3)], {"reduction": "add"}),
        ("DFT", [normal(1, 6, 1)], {}),
    ],
)
def test_an_op_matches_onnxruntime(tmp_path, op_type, inputs, how):
    proto, feeds = one_node_model(op_type, inputs, **how)
    save(proto, path := tmp_path / "model.onnx")
    model = loaded(path)
    for got, wanted in zip(model.apply(model.weights, feeds).values(), run_onnx(path, feeds).values(), strict=True):
        np.testing.assert_allclose(np.asarray(got), wanted, atol=1e-5, strict=True)


def test_64_bit_values_are_never_narrowed_in_silence(tmp_path):
    model = loaded(
        save_model(tmp_path, "g (int64[1] n, double[1] x) => (int64[1] m, double[1] y) { m = Mul(n, n) y = Neg(x) }")
    )
    feeds = {"n": np.array([2**31 + 1]), "x": np.array([1 + 2**-40])}
    got = model.apply({}, feeds)
    assert (got["m"].tolist(), got["y"].tolist()) == ([(2**31 + 1) ** 2], [-1 - 2**-40])
    with pytest.warns(NarrowedInputWarning, match="'n'"), pytest.raises(InvalidParameterError, match="jax_enable_x64"):
        jax.jit(model.apply)({}, feeds)


def test_a_size_that_depends_on_data_needs_values(tmp_path):
    model = loaded(save_model(tmp_path, "g (float[n] x) => (int64[1, m] y) { y = NonZero(x) }"))
    feeds = {"x": np.array([0, 2, 0, 3], np.float32)}
    assert model.apply({}, feeds)["y"].tolist() == [[1, 3]]
    with pytest.raises(UnsupportedOpError, match="depends on the elements"):
        jax.jit(model.apply)({}, feeds)


def test_a_branch_on_data_is_traced(tmp_path):
    text = """g (float[n] x, bool c) => (float[n] y) {
        y = If(c) <then_branch = t () => (float[n] a) { a = Neg(x) }, else_branch = e () => (float[n] b) { b = Abs(x) }>
    }"""
    apply = jax.jit(loaded(save_model(tmp_path, text)).apply)
    assert [apply({}, {"x": np.float32([1, -2]), "c": c})["y"].tolist() for c in (True, False)] == [[-1, 2], [1, 2]]


def test_random_ops_draw_from_the_key(tmp_path):
    model = loaded(save_model(tmp_path, "g (float[9] x) => (float[9] y) { y = RandomUniformLike(x) }"))
    first, again, other = (model.apply({}, {"x": normal(9)}, jax.random.key(seed))["y"].tolist() for seed in (0, 0, 1))
    assert first == again != other
    with pytest.raises(InvalidParameterError, match="key"):
        model.apply({}, {"x": normal(9)})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda weights, feeds: (feeds, feeds), "weights lack 'w'"),
        (lambda weights, feeds: ({"w": normal(8, 3)}, feeds), r"'w' has shape \[8, 3\]"),
        (lambda weights, feeds: (weights, {}), "Missing input: 'x'"),
        (lambda weights, feeds: (weights, {"x": normal(2, 5)}), r"shape \[2, 5\]"),
        (lambda weights, feeds: (weights, {"x": normal(2, 8, dtype=float)}), "'x' is float64"),
    ],
)
def test_bad_arguments_are_named(tmp_path, change, cause):
    model = loaded(
        save_model(tmp_path, "g (float[n, 8] x) => (float[n, 4] y) { y = MatMul(x, w) }", weights={"w": normal(8, 4)})
    )
    with pytest.raises(InvalidParameterError, match=cause):
        model.apply(*change(model.weights, {"x": normal(2, 8)}))
