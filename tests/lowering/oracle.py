"""Runs a few lines of ONNX text through the lowering and XLA, and through onnxruntime."""

import re

import numpy as np
import onnx
from onnx import helper

from converter import frontend
from converter.frontend.options import ImportOptions
from converter.lowering import lower
from converter.runtime import Executor, Program
from tests.support import run_onnx

_LITERAL = re.compile(r"`([^`]*)`")


def model_of(text, arrays, *, dynamic=False, opset=23):
    """The inputs are `arrays` by name, and the outputs are the names that start with y.

    `[1, 2]` in backquotes is a constant. With `dynamic`, every axis of x and of x2 is a symbol of its own.
    """
    literals = [np.array(eval(source)) for source in _LITERAL.findall(text)]
    numbers = iter(range(len(literals)))
    text = _LITERAL.sub(lambda _: f"literal{next(numbers)}", text)
    outputs = ", ".join(dict.fromkeys(re.findall(r"\by\d?\b", text)))
    header = f'<ir_version: 11, opset_import: ["": {opset}, "my": 1]>'
    model = onnx.parser.parse_model(f"{header} case () => ({outputs}) {{ {text} }}")
    for index, array in enumerate(literals):
        narrowed = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(narrowed, f"literal{index}"))
    for name, array in arrays.items():
        shape = [None] * array.ndim if dynamic and name in ("x", "x2") else array.shape
        model.graph.input.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)
        )
    return model


def loaded(model, folder):
    onnx.save(model, folder / "case.onnx")
    return frontend.load(folder / "case.onnx", ImportOptions())


def executor_of(model, folder, custom=None):
    builder = lower(loaded(model, folder), custom).builder
    return Executor(Program(builder.text, builder.weights).compile())


def assert_same(got, wanted, rtol=2e-5, atol=1e-6):
    for ours, theirs in zip(got.values(), wanted.values(), strict=True):
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=atol, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def assert_agrees(folder, text, *feeds, dynamic=False, opset=23, rtol=2e-5):
    """One conversion serves all the feeds."""
    feeds = [{name: np.asarray(array) for name, array in arrays.items()} for arrays in feeds]
    model = model_of(text, feeds[0], dynamic=dynamic, opset=opset)
    executor = executor_of(model, folder)
    for arrays in feeds:
        assert_same(executor.run(arrays), run_onnx(folder / "case.onnx", arrays), rtol)


def floats(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)
