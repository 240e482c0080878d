import numpy as np
import pytest
from onnx import helper, parser

from converter import backend
from converter.backend.deciding import deciding_inputs
from converter.errors import InvalidParameterError, UnsupportedDeviceError

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def model(body):
    header = '<ir_version: 10, opset_import: ["": 18]> g (float[2, 3] x, int64[1] axes) => (float[?] y)'
    return parser.parse_model(f"{header} {{ {body} }}")


SUM = model("y = ReduceSum<keepdims = 0>(x, axes)")


def test_other_axes_give_another_conversion():
    prepared = backend.prepare(SUM)
    assert prepared.run([X, np.array([0])])["y"].tolist() == [3, 5, 7]
    assert prepared.run({"x": X, "axes": np.array([1])})[0].tolist() == [3, 12]


def test_data_is_never_frozen():
    assert deciding_inputs(SUM) == {"axes"}
    also_data = model("s = ReduceSum<keepdims = 0>(x, axes)  f = Cast<to = 1>(axes)  y = Add(s, f)")
    assert deciding_inputs(also_data) == set()


def test_run_node():
    (y,) = backend.run_node(helper.make_node("Clip", ["x", "", "top"], ["y"]), [X, np.float32(2)])
    assert y.tolist() == [[0, 1, 2], [2, 2, 2]]


def test_bad_calls():
    with pytest.raises(UnsupportedDeviceError):
        backend.prepare(SUM, "CUDA")
    with pytest.raises(InvalidParameterError, match="axes"):
        backend.prepare(SUM).run([X])
