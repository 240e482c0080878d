"""Compares one op, converted and run on XLA, with onnxruntime."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
from onnx import ModelProto, TensorProto, compose, helper, numpy_helper

from converter.backend.adapter import compile_model
from converter.frontend import ImportOptions, load
from converter.graph.evaluate import evaluate, open_session

_ROWS_AT_ONCE = 16
_ATOL = 2e-5


@dataclass
class Fixed:
    """An input that is an initializer."""

    value: object
    dtype: object = None


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def levels(*shape, dtype=np.uint8, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def one_node_model(op_type, inputs, *, outputs=1, opset=22, symbolic=(), **attrs):
    """The model and its feeds. Each size in `symbolic` becomes a named dimension wherever a fed input has it."""
    domain, _, op_type = op_type.rpartition(":")
    names = ["" if value is None else f"x{port}" for port, value in enumerate(inputs)]
    results = [f"y{port}" for port in range(outputs)] if isinstance(outputs, int) else outputs
    given = {name: value for name, value in zip(names, inputs, strict=True) if name}
    feeds = {name: np.asarray(value) for name, value in given.items() if not isinstance(value, Fixed)}
    declared = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            [f"n{size}" if size in symbolic else size for size in x.shape],
        )
        for name, x in feeds.items()
    ]
    fixed = [numpy_helper.from_array(np.asarray(v.value, v.dtype), n) for n, v in given.items() if n not in feeds]
    node = helper.make_node(op_type, names, results, domain=domain, **{k.rstrip("_"): v for k, v in attrs.items()})
    returned = [helper.make_empty_tensor_value_info(name) for name in results if name]
    if "qk" in results:
        # onnxruntime cannot infer the type of attention's scores.
        returned[-1].type.tensor_type.elem_type = TensorProto.FLOAT
    opsets = [
        helper.make_opsetid("", opset),
        helper.make_opsetid("com.microsoft", 1),
        helper.make_opsetid("ai.onnx.ml", 4),
    ]
    graph = helper.make_graph([node], op_type, declared, returned, fixed)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def run_op(op_type, inputs, **how):
    model, feeds = one_node_model(op_type, inputs, **how)
    return list(compile_model(model).run(feeds).values())


def assert_model_matches(model, *feeds, atol=_ATOL):
    """Converts once, and compares on each set of feeds."""
    executor = compile_model(model)
    for feed in feeds:
        _assert_matches(executor.run(feed), model, feed, atol)


def _assert_matches(outputs, model, feed, atol):
    references = open_session(model.SerializeToString(), threads=1).run(None, feed)
    for got, wanted in zip(outputs.values(), references, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=atol, strict=True)


def assert_op_matches(op_type, inputs, *, atol=_ATOL, **how):
    assert_model_matches(*one_node_model(op_type, inputs, **how), atol=atol)


def assert_rewritten_alike(folder, op_type, inputs, **how):
    """For an op that the import spells in standard ones. onnxruntime runs both, which is much quicker than XLA."""
    model, feeds = one_node_model(op_type, inputs, **how)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    graph = load(folder / "model.onnx", ImportOptions(fixed_ranks=True)).graph
    assert not any(node.domain and not node.is_sizes for node in graph.walk())
    _assert_matches(dict(enumerate(evaluate(graph, list(feeds.values())))), model, feeds, _ATOL)


def side_by_side(rows, compile_=compile_model):
    """Given (model, feeds) for each row of a table, a function from a row's index to its outputs.

    Much of what a small compilation costs is fixed, so neighbours with the same opsets are joined into one model.
    Static rows stay apart from dynamic ones, which take another path through the runtime.
    """

    def kind(model):
        dims = (dim for info in model.graph.input for dim in info.type.tensor_type.shape.dim)
        return str(model.opset_import), all(dim.HasField("dim_value") for dim in dims)

    kinds = [kind(model) for model, _ in rows]

    @cache
    def run(indices):
        first = rows[indices[0]][0]
        joined, feeds = ModelProto(ir_version=first.ir_version, opset_import=first.opset_import), {}
        for index in indices:
            joined.graph.MergeFrom(compose.add_prefix_graph(rows[index][0].graph, f"row{index}/"))
            feeds |= {f"row{index}/{name}": array for name, array in rows[index][1].items()}
        return compile_(joined).run(feeds)

    def outputs(index):
        alike = [other for other in range(len(rows)) if kinds[other] == kinds[index]]
        start = alike.index(index) // _ROWS_AT_ONCE * _ROWS_AT_ONCE
        results = run(tuple(alike[start : start + _ROWS_AT_ONCE]))
        return {info.name: results[f"row{index}/{info.name}"] for info in rows[index][0].graph.output}

    return outputs


def case(op_type, *inputs, **how):
    """A row for `matches_onnxruntime` or `assert_op_matches`."""
    words = [op_type.rpartition(":")[2], *(f"{key}={value}".replace(" ", "") for key, value in how.items())]
    return pytest.param(op_type, inputs, how, id="-".join(words))


def matches_onnxruntime(*cases):
    """A test that compares each case with onnxruntime."""
    rows = [one_node_model(op_type, inputs, **how) for op_type, inputs, how in (each.values for each in cases)]
    outputs = side_by_side(rows)

    @pytest.mark.parametrize("index", range(len(rows)), ids=[each.id for each in cases])
    def test(index):
        _assert_matches(outputs(index), *rows[index], _ATOL)

    return test
