"""Compares one op, converted and run on XLA, with onnxruntime."""

from dataclasses import dataclass

import numpy as np
import pytest
from onnx import helper, numpy_helper

from converter.backend.adapter import compile_model
from converter.graph.evaluate import open_session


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
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], op_type, declared, returned, fixed)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def run_op(op_type, inputs, **how):
    model, feeds = one_node_model(op_type, inputs, **how)
    return list(compile_model(model).run(feeds).values())


def assert_model_matches(model, *feeds, atol=2e-5):
    """Converts once, and compares on each set of feeds."""
    executor, session = compile_model(model), open_session(model.SerializeToString(), threads=1)
    for feed in feeds:
        for got, wanted in zip(executor.run(feed).values(), session.run(None, feed), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=atol, strict=True)


def assert_op_matches(op_type, inputs, *, atol=2e-5, **how):
    assert_model_matches(*one_node_model(op_type, inputs, **how), atol=atol)


def case(op_type, *inputs, **how):
    """A row for `assert_op_matches`."""
    words = [op_type.rpartition(":")[2], *(f"{key}={value}".replace(" ", "") for key, value in how.items())]
    return pytest.param(op_type, inputs, how, id="-".join(words))
