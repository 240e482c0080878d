import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from converter.backend.adapter import compile_model
from converter.errors import UnsupportedOpError
from converter.lowering.packed import FORMATS
from tests.single_op import levels, one_node_model, run_op


@pytest.mark.parametrize("name", FORMATS)
def test_random_blocks_decode_as_in_the_reference(name):
    elements, size, _ = FORMATS[name]
    model, feeds = one_node_model(
        "DequantizePacked", [levels(6 * size)], format=name, shape=[2, 3 * elements], opset=29
    )
    with np.errstate(all="ignore"):
        (wanted,) = ReferenceEvaluator(model).run(None, feeds)
    np.testing.assert_allclose(compile_model(model).run(feeds)["y0"], wanted, rtol=1e-6, atol=1e-36, strict=True)


def test_another_format_is_refused():
    with pytest.raises(UnsupportedOpError, match="gguf:iq1_s"):
        run_op("DequantizePacked", [levels(50)], format="gguf:iq1_s", shape=[256], opset=29)
