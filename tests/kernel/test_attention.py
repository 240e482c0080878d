"""The attention kernel against the op's definition, which onnxruntime evaluates."""

import numpy as np
import pytest

from converter import fused
from converter import kernel as k
from converter.graph.builder import GraphBuilder
from converter.graph.evaluate import evaluate
from converter.kernel import machine
from converter.kernel.library.attention import attention
from converter.kernel.types import BY_DTYPE

LOWEST = float(np.finfo(np.float32).min)


def operands(queries=53, keys=150, heads=(4, 4), widths=(10, 7), bias=None, mask=None, dtype=np.float32):
    random = np.random.default_rng(0)
    shapes = {
        "query": (2, heads[0], queries, widths[0]),
        "key": (2, heads[1], keys, widths[0]),
        "value": (2, heads[1], keys, widths[1]),
        "bias": bias,
    }
    made = {name: random.standard_normal(shape).astype(dtype) for name, shape in shapes.items() if shape is not None}
    return made if mask is None else made | {"mask": random.random(mask) < 0.7}


def defined(given, **attributes):
    with GraphBuilder() as builder:
        inputs = {name: builder.input(name, x.dtype, x.shape) for name, x in given.items()}
        graph = builder.finish([fused.attention(**inputs, **attributes)])
    return evaluate(graph, list(given.values()))[0]


def built(given, **attributes):
    result = np.full((*given["query"].shape[:3], given["value"].shape[3]), 7, given["query"].dtype)
    types = [k.memref(BY_DTYPE[x.dtype], x.shape) for x in (result, *given.values())]
    return attention.build(types[:1], types[1:], list(given), attributes), result


def computed(given, **attributes):
    kernel, result = built(given, **attributes)
    kernel(*given.values(), result)
    return result


@pytest.mark.parametrize(
    ("shapes", "attributes"),
    [
        ({"queries": 200, "keys": 64}, {}),
        ({"heads": (6, 2), "bias": (2, 1, 1, 150)}, {"softcap": 1.5}),
        ({"heads": (3, 1), "bias": (3, 53, 150), "mask": (2, 1, 53, 150)}, {"mask_value": -2.0}),
        ({"bias": (53, 1), "mask": (150,)}, {"mask_value": -2.0, "bias_after_mask": True, "causal": True}),
        ({"queries": 210, "keys": 210}, {"causal": True, "mask_value": LOWEST}),
        ({"queries": 150, "keys": 70}, {"causal": True}),
        ({}, {"causal": True, "mask_value": -3.0}),
        ({"widths": (256, 256), "queries": 100, "keys": 70, "heads": (1, 1)}, {"scale": 0.05}),
    ],
)
def test_forms(shapes, attributes):
    given, attributes = operands(**shapes), {"scale": 0.4} | attributes
    np.testing.assert_allclose(computed(given, **attributes), defined(given, **attributes), 0, 4e-6)


@pytest.mark.parametrize("unit", [machine.AVX512, machine.NEON, machine.BASELINE], ids=lambda unit: unit.name)
def test_tile_shapes_of_other_processors(unit, monkeypatch):
    monkeypatch.setattr(machine, "host_unit", lambda: unit)
    given = operands(queries=110, keys=70)
    np.testing.assert_allclose(computed(given, scale=0.4, causal=True), defined(given, scale=0.4, causal=True), 0, 4e-6)


@pytest.mark.parametrize("half", [k.f16, k.bf16])
def test_half_floats_are_rounded_once(half):
    given = operands(bias=(150,), dtype=half.dtype)
    exact = defined({name: x.astype("f") for name, x in given.items()}, scale=0.4)
    np.testing.assert_allclose(
        computed(given, scale=0.4).astype("f"), exact, 2.0 ** (-11 if half == k.f16 else -8), 4e-6
    )


@pytest.mark.parametrize("mask_value", [-np.inf, LOWEST])
@pytest.mark.parametrize(("zero_masked_rows", "keep_nan"), [(False, False), (True, False), (True, True)])
def test_masked_rows_and_numbers_that_are_not_finite(mask_value, zero_masked_rows, keep_nan):
    given = operands(queries=150, bias=(2, 1, 150, 150), mask=(2, 1, 1, 150))
    given["mask"][0, 0, 0, :70] = False
    given["mask"][1] = True
    given["bias"][1, 0, 3] = -np.inf
    given["bias"][1, 0, 90, 2], given["bias"][1, 0, 91, 80], given["bias"][1, 0, 5, 140] = np.inf, np.nan, np.nan
    given["value"][1, 1, 149, 2] = np.inf
    attributes = {"scale": 0.4, "causal": True, "mask_value": mask_value, "zero_masked_rows": zero_masked_rows}
    given["query"][1, 2, 3] = np.nan
    attributes["keep_nan"] = keep_nan
    found, wanted = computed(given, **attributes), by_the_formula(given, **attributes)
    assert np.isnan(wanted[1, 1, 4:149, 2]).all()
    assert np.isfinite(wanted).mean() > 0.5
    np.testing.assert_allclose(found, wanted, 0, 4e-6)


def test_what_is_masked_does_not_leak_and_large_values_do_not_overflow():
    given = operands(mask=(150,))
    given["value"] = np.abs(given["value"]) * np.float32(3e37)
    attributes = {"scale": 0.01, "causal": True}
    wanted = defined(given, **attributes)
    given["key"][:, :, ~given["mask"]], given["key"][:, :, 53:] = np.nan, np.inf
    assert np.isfinite(wanted).all()
    np.testing.assert_allclose(computed(given, **attributes), wanted, 4e-6)


def by_the_formula(given, scale, causal, mask_value, zero_masked_rows, keep_nan):
    """In plain IEEE arithmetic, since ONNX leaves open what Softmax makes of infinities."""
    with np.errstate(all="ignore"):
        scores = given["query"] @ given["key"].mT * np.float32(scale) + given["bias"]
        seen = given["mask"] & np.tri(*scores.shape[2:], dtype=bool)
        scores = np.where(seen, scores, np.float32(mask_value))
        is_hidden = (np.where(seen, given["bias"], mask_value) == -np.inf).all(3, keepdims=True)
        weights = np.exp(scores - scores.max(3, keepdims=True))
        weights /= weights.sum(3, keepdims=True)
        weights = np.where((is_hidden if keep_nan else np.isnan(weights)) & zero_masked_rows, 0, weights)
        return (weights[..., None] * given["value"][:, :, None]).sum(3)


@pytest.mark.parametrize(
    "shapes", [{"queries": 1}, {"keys": 0}, {"dtype": np.float64}, {"widths": (512, 64)}, {"heads": (1, 4)}]
)
def test_declined(shapes):
    assert built(operands(**shapes), scale=1.0)[0] is None


@pytest.mark.parametrize("queries", [1, None])
def test_dynamic_sizes_and_a_cache(queries):
    attributes = {"scale": 0.4, "causal": True, "mask_value": -5.0}
    shapes = {"query": (None, 4, queries, 10), "key": (None, 2, None, 10), "value": (None, 2, None, 7)}
    shapes |= {"bias": (None, 1, queries, None), "past_key": shapes["key"], "past_value": shapes["value"]}
    types = [k.memref(k.f32, shape) for shape in ((None, 4, queries, 7), *shapes.values())]
    kernel = attention.build(types[:1], types[1:], list(shapes), attributes)
    for count, keys, past in ((3, 5, 0), (16, 64, 64), (17, 65, 1), (100, 200, 70), (2, 0, 0)):
        given = operands(count := queries or count, keys, (4, 2), bias=(2, 1, count, keys))
        pasts, news = zip(
            *(map(np.ascontiguousarray, np.split(given[x], [past], 2)) for x in ("key", "value")), strict=True
        )
        kernel(given["query"], *news, given["bias"], *pasts, result := np.full((2, 4, count, 7), 7, np.float32))
        np.testing.assert_allclose(result, defined(given, **attributes) if keys else 0, atol=1e-5)
