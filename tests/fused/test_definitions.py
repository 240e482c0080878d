"""The decompositions, compiled by XLA, against NumPy in double precision."""

import math

import ml_dtypes
import numpy as np
import pytest

from converter import fused
from converter.dims import symbol
from converter.errors import InvalidParameterError, InvalidProgramError
from converter.export import HlirFormat
from converter.graph import fused_op, op
from converter.graph.builder import GraphBuilder
from converter.graph.ir import Model
from tests.fusion_patterns.patterns_support import normal
from tests.support import run_hlir


def traced(composite, operands, attrs):
    with GraphBuilder() as builder:
        inputs = {
            name: builder.input(
                name, array.dtype, (symbol("batch"), *array.shape[1:]) if array.ndim > 2 else array.shape
            )
            for name, array in operands.items()
        }
        return builder.finish([composite(**inputs, **attrs)])


def run(folder, composite, operands, **attrs):
    HlirFormat().write(Model(traced(composite, operands, attrs), ["y"]), folder)
    return run_hlir(folder, operands)["y"]


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.01)


def softmax(x, axes=-1):
    exponentials = np.exp(x - x.max(axes, keepdims=True))
    return exponentials / exponentials.sum(axes, keepdims=True)


X, VECTOR = normal(2, 6, 4) * 3, normal(4)
CASES = {
    "layer_norm": (
        {"x": X, "scale": VECTOR, "bias": normal(6, 4)},
        {"axes": (1, 2), "epsilon": 0.01},
        lambda x, scale, bias: standardised(x, (1, 2)) * scale + bias,
    ),
    "rms_norm": (
        {"x": X, "bias": VECTOR},
        {"axes": (2,), "epsilon": 0.01},
        lambda x, bias: x / np.sqrt((x * x).mean(2, keepdims=True) + 0.01) + bias,
    ),
    "group_norm": (
        {"x": X, "scale": VECTOR},
        {"groups": 2, "channel_axis": 2, "epsilon": 0.01},
        lambda x, scale: standardised(x.reshape(2, 6, 2, 2), (1, 3)).reshape(x.shape) * scale,
    ),
    "l2_norm": (
        {"x": X},
        {"axes": (2,), "epsilon": 5.0},
        lambda x: x / np.maximum(np.linalg.norm(x, axis=2, keepdims=True), 5),
    ),
    "softmax": ({"x": X}, {"axes": (0, 2)}, lambda x: softmax(x, (0, 2))),
    "log_softmax": ({"x": X.round()}, {"axes": (1,)}, lambda x: np.log(softmax(x, 1))),
    "gelu": ({"x": X}, {}, np.vectorize(lambda x: x * math.erfc(-x / math.sqrt(2)) / 2)),
    "silu": ({"x": X}, {}, lambda x: x / (1 + np.exp(-x))),
    "mish": ({"x": X}, {}, lambda x: x * np.tanh(np.log1p(np.exp(x)))),
    "hard_swish": ({"x": X}, {}, lambda x: x * np.clip(x + 3, 0, 6) / 6),
    "rotary_embedding": (
        {"x": X, "cos": normal(6, 2), "sin": normal(6, 2, seed=1)},
        {"interleaved": True, "width": 4},
        lambda x, cos, sin: (x.view(complex) * (cos + 1j * sin)).view(float),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_definition(tmp_path, name):
    operands, attrs, formula = CASES[name]
    expected = formula(*(array.astype(float) for array in operands.values()))
    np.testing.assert_allclose(run(tmp_path, getattr(fused, name), operands, **attrs), expected, rtol=1e-5, atol=2e-6)


def test_attention_with_everything(tmp_path):
    q, k, v, bias = normal(2, 4, 3, 6), normal(2, 2, 5, 6), normal(2, 2, 5, 7), normal(3, 5)
    mask = normal(2, 1, 3, 5) > -0.5
    mask[0, 0, 1] = False
    operands = {"query": q, "key": k, "value": v, "bias": bias, "mask": mask}
    found = run(tmp_path, fused.attention, operands, scale=0.7, softcap=2.0, causal=True, zero_masked_rows=True)
    scores = 2 * np.tanh(0.7 * q @ k.repeat(2, 1).swapaxes(2, 3) / 2) + bias
    with np.errstate(invalid="ignore"):
        weights = np.nan_to_num(softmax(np.where(mask & np.tri(3, 5, dtype=bool), scores, -np.inf)))
    np.testing.assert_allclose(found, weights @ v.repeat(2, 1), atol=2e-6)
    assert not found[0, :, 1].any()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_computes_in_single(tmp_path, dtype):
    x = (X * 1000).astype(dtype)
    found = run(tmp_path, fused.layer_norm, {"x": x}, axes=(2,), epsilon=0.01)
    assert found.dtype == dtype
    expected = standardised(x.astype(float), 2)
    np.testing.assert_allclose(found.astype(float), expected, rtol=float(ml_dtypes.finfo(dtype).eps), atol=1e-5)


def test_small_results_keep_their_digits(tmp_path):
    x = np.float32([[0, -20]])
    assert run(tmp_path, fused.log_softmax, {"x": x}, axes=(1,))[0, 0] == pytest.approx(-math.exp(-20), 1e-5, 0)
    inner = math.sqrt(2 / math.pi) * (-5 - 0.044715 * 125)
    found = run(tmp_path, fused.gelu, {"x": np.float32([-5])}, approximate="tanh")
    assert found[0] == pytest.approx(-2.5 * (1 + math.tanh(inner)), 1e-4, 0)


@pytest.mark.parametrize(
    ("composite", "operands", "attrs", "message"),
    [
        (fused.gelu, {"x": X}, {"approximate": "erf"}, "approximate must be one of"),
        (fused.silu, {"x": X.astype(int)}, {}, "floating-point"),
        (fused.softmax, {"x": X}, {"axes": (-1,)}, "non-negative"),
        (fused.group_norm, {"x": X}, {"groups": 4, "channel_axis": 1, "epsilon": 0.0}, "4 equal groups"),
        (fused.attention, {"query": X, "key": X, "value": X}, {"scale": 1.0}, "batch, heads, sequence, width"),
        (fused.rotary_embedding, {"x": X, "cos": X, "sin": X}, {"interleaved": False, "width": 6}, "at most"),
    ],
)
def test_wrong_arguments_are_named(composite, operands, attrs, message):
    with pytest.raises(InvalidParameterError, match=message):
        traced(composite, operands, attrs)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x: op.ReduceMean(x, axes=[1]), "ReduceMean: it has no attribute 'axes'. It is an input"),
        (lambda x: op.Softmax(x, axes=1), "Did you mean 'axis'"),
        (lambda x: op.Softmax(x, axis=1.0), "attribute 'axis' takes int, not 1.0"),
        (lambda x: op.Transpose(x, perm=1), "attribute 'perm' takes ints"),
        (lambda x: op.Elu(x, alpha="1"), "attribute 'alpha' takes float"),
        (lambda x: op.Not(x), "Not: ONNX does not allow float32"),
    ],
)
def test_invalid_onnx_is_refused_where_it_is_traced(formula, message):
    with pytest.raises(InvalidProgramError, match=message):
        traced(fused_op(formula), {"x": X}, {})
