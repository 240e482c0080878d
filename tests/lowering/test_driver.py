import re

import numpy as np
import onnx
import pytest

from converter import fused, hlir
from converter.errors import InternalError, UnsupportedDataTypeError, UnsupportedOpError
from converter.graph import fused_op, op
from converter.graph.builder import GraphBuilder
from converter.graph.ir import Model, Node, Value
from converter.hlir import Op
from converter.lowering import Ints, lower
from tests.hlir.running import execute
from tests.lowering.oracle import executor_of, floats, loaded, model_of

X = {"x": floats(2, 3)}


def lowered(folder, text, arrays=X, custom=None):
    return lower(loaded(model_of(text, arrays), folder), custom)


def test_unsupported_ops_are_listed_together(tmp_path):
    with pytest.raises(UnsupportedOpError) as caught:
        lowered(tmp_path, "[first] a = my.Foo(x) b = my.Foo(a) [third] y = my.Bar(b)")
    assert "my.Bar: 1, such as 'third'\n  my.Foo: 2, such as 'first'" in str(caught.value)


def test_strings_point_to_the_ways_out(tmp_path):
    with pytest.raises(UnsupportedDataTypeError, match=r"'y' is a tensor of strings.*--emit onnx.*--out-nodes"):
        lowered(tmp_path, "y = Cast<to=8>(x)")


def test_axes_that_are_data_point_to_freeze(tmp_path):
    with pytest.raises(UnsupportedOpError, match=r"ReduceSum 'sum'.*'axes'.*--freeze a "):
        lowered(tmp_path, "b = Neg(a) [sum] y = ReduceSum(x, b)", X | {"a": np.array([0])})


def scaled_sum(x: Op, axes: Ints, extra: Op | None = None, *, factor: float = 1.0) -> Op:
    return hlir.reduce_sum(x, axes) * factor


def test_a_custom_lowering_serves_one_call_only(tmp_path):
    model = model_of("s = my.Sum<factor=2.0>(x, `[1]`) y = Neg(s)", X)
    got = executor_of(model, tmp_path, {("my", "Sum"): scaled_sum}).run(X)["y"]
    np.testing.assert_allclose(got, X["x"].sum(1) * -2, rtol=1e-6)
    with pytest.raises(UnsupportedOpError, match="--plugin"):
        executor_of(model, tmp_path)


def test_an_attribute_that_the_lowering_lacks_is_refused(tmp_path):
    with pytest.raises(UnsupportedOpError, match="attribute mode = 'fast'"):
        lowered(tmp_path, 'y = my.Sum<mode="fast">(x, `[1]`)', custom={("my", "Sum"): scaled_sum})


@pytest.mark.parametrize("wrong", [lambda x: x[1:], lambda x: x.astype("int8"), lambda x: x[0]])
def test_a_lowering_of_the_wrong_type_is_caught(tmp_path, wrong):
    with pytest.raises(InternalError, match=r"should be float32\[2, 3\]"):
        lowered(tmp_path, "y = Neg(x)", custom={("", "Neg"): wrong})


def test_outputs_may_be_inputs_or_constants_and_inputs_unused(tmp_path):
    arrays = X | {"idle": floats(1)}
    model = model_of("y = Identity(x) y2 = Identity(`np.arange(40)`) y3 = Identity(y2)", arrays)
    model.graph.output.append(onnx.ValueInfoProto(name="x"))
    got = executor_of(model, tmp_path).run(arrays)
    assert got["y"].tolist() == got["x"].tolist() == X["x"].tolist()
    assert got["y2"].tolist() == got["y3"].tolist() == list(range(40))


@fused_op
def gated(x, gate):
    return fused.silu(gate) * x


def test_composites_nest_and_share_their_decompositions():
    with GraphBuilder() as graph:
        x = graph.input("x", np.float32, (2, 3))
        model = Model(graph.finish([gated(gated(x, x), fused.silu(x))]), ["y"])
    builder = lower(model).builder
    assert list(builder.functions) == ["main", "silu_0", "gated_0"]
    assert re.findall(r'composite "hlir.(\w+)"', builder.text) == ["gated", "silu", "gated", "silu"]

    def silu(v):
        return v / (1 + np.exp(-v))

    np.testing.assert_allclose(execute(builder, X["x"])[0], silu(silu(X["x"])) * silu(X["x"]) * X["x"], rtol=1e-5)


def test_weights_of_a_grouped_op_stay_out_of_the_text():
    weight = Value.of(floats(3, 9), "w")
    with GraphBuilder() as inner:
        body = inner.finish([op.MatMul(inner.input("v", np.float32, (2, 3)), weight)])
    with GraphBuilder() as graph:
        x, y = graph.input("x", np.float32, (2, 3)), Value(dtype=np.dtype(np.float32), shape=(2, 9))
        graph.append(Node("dense", [x], [y], {"operands": ("x",)}, "hlir", body=body))
    builder, weights = lower(Model(graph.finish([y]), ["y"]))
    assert list(weights) == ["w"]
    np.testing.assert_allclose(execute(builder, X["x"])[0], X["x"] @ weight.constant, rtol=1e-5, atol=1e-6)
