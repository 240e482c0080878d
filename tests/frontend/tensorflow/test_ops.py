import inspect

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from converter.frontend.tensorflow import ops  # noqa: F401
from converter.frontend.tensorflow.registry import HINTS, IMPORTERS
from converter.frontend.tensorflow.source import SourceNode
from tests.frontend.tensorflow.graphs import compare, floats, op_types
from tests.frontend.tensorflow.op_cases import ANY_SHAPE, FIXED_SHAPE, OPEN_IMAGE

CASES = ANY_SHAPE | OPEN_IMAGE | FIXED_SHAPE


@pytest.mark.parametrize("name", CASES)
def test_op_agrees_with_tensorflow(tmp_path, name):
    compare(tmp_path, *CASES[name])


@pytest.mark.parametrize("name", ANY_SHAPE | OPEN_IMAGE)
def test_op_agrees_with_tensorflow_on_open_shapes(tmp_path, name):
    compare(tmp_path, *CASES[name], open_axes=range(3))


def test_signatures_are_tensorflows_schemas():
    """Every attribute is read, with TensorFlow's default, unless it is a type or a hint. Outputs have their names."""
    faults = []
    for op_type, importer in IMPORTERS.items():
        schema, parameters = op_def_registry.get(op_type), importer.signature.parameters
        defaults = {attr.name: attr.default_value for attr in schema.attr if attr.HasField("default_value")}
        defaults = SourceNode("", op_type, raw_attrs=defaults).attrs
        for attr in schema.attr:
            if attr.name not in parameters:
                faults += [] if attr.name in HINTS or "type" in attr.type else [f"{op_type} ignores {attr.name}"]
            elif attr.name in defaults:
                mine, theirs = parameters[attr.name].default, defaults[attr.name]
                is_same = np.float32(mine) == theirs if isinstance(mine, float) else mine == theirs
                faults += [] if is_same else [f"{op_type}.{attr.name} defaults to {theirs}, not {mine}"]
        names = [output.name for output in schema.output_arg]
        if list(importer.outputs) != (names if len(names) > 1 else []):
            faults.append(f"{op_type} has the outputs {names}")
        keywords = {name for name, p in parameters.items() if p.kind is inspect.Parameter.KEYWORD_ONLY}
        required = {name for name in keywords if parameters[name].default is inspect.Parameter.empty}
        faults += [f"{op_type} has no {name}" for name in required - {attr.name for attr in schema.attr}]
    assert faults == []


@pytest.mark.parametrize("open_axes", [(), (0, 1, 2)])
def test_space_to_batch_around_a_convolution_is_a_dilation(tmp_path, open_axes):
    weights = floats(3, 3, 2, 2)
    model = compare(
        tmp_path, lambda x: tf.nn.atrous_conv2d(x, weights, 2, "SAME"), floats(1, 7, 8, 2), open_axes=open_axes
    )
    assert op_types(model) == ["Transpose", "Conv", "Transpose"]
