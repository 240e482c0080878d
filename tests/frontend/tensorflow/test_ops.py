import inspect

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from converter.errors import InvalidProgramError
from converter.frontend import load
from converter.frontend.tensorflow import ops  # noqa: F401
from converter.frontend.tensorflow.registry import HINTS, IMPORTERS
from converter.frontend.tensorflow.source import SourceNode
from tests.frontend.tensorflow.graphs import compare, floats, imported, op_types, run, write_graph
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


@pytest.mark.parametrize(("dtype", "last", "tolerance"), [(np.float32, 9, 1e-5), (np.float64, 26, 1e-12)])
def test_erfc_keeps_its_tail(tmp_path, dtype, last, tolerance):
    x = np.r_[np.linspace(-6, last, 200), 1e4, np.inf, -np.inf, np.nan].astype(dtype)
    # A product with x, but no GELU.
    wanted = write_graph(tmp_path / "m.pb", lambda x: [tf.math.erfc(x), tf.math.erfc(x) * x], [x])
    np.testing.assert_allclose(run(imported(tmp_path / "m.pb", 2), [x]), wanted, rtol=tolerance, strict=True)


@pytest.mark.parametrize("bounds", [(0, 0.3, 0.1), (0, 0.6, 0.1), (1, -0.2, -0.3), (0, 100, 0.1)])
def test_a_float_range_is_counted_in_its_own_type(tmp_path, bounds):
    compare(tmp_path, lambda x: [tf.range(*bounds, dtype=tf.float32), tf.range(*tf.unstack(x))], np.float32(bounds))


@pytest.mark.parametrize("open_axes", [(), (0,)])
def test_bad_indices_are_ignored_on_request(tmp_path, open_axes):
    def ignoring(x, indices, updates):
        given = {"indices": indices, "bad_indices_policy": "IGNORE"}
        scatters = (getattr(tf.raw_ops, f"TensorScatter{kind}") for kind in ("Update", "Add", "Sub", "Min", "Max"))
        return [
            tf.raw_ops.GatherNd(params=x, **given),
            tf.raw_ops.ScatterNd(updates=updates, shape=[3, 4, 2], **given),
            *(scatter(tensor=x, updates=updates, **given) for scatter in scatters),
        ]

    indices = np.int32([[0, 1], [3, 0], [1, -1], [2, 3], [-1, 0], [0, 4]])
    compare(tmp_path, ignoring, floats(3, 4, 2), indices, floats(6, 2), open_axes=open_axes)


def test_the_mean_of_a_float16_segment_does_not_overflow(tmp_path):
    x = np.float16([60000, 50000, 40000])
    write_graph(tmp_path / "m.pb", lambda x: tf.math.segment_mean(x, [0, 0, 0]), [x])
    assert run(imported(tmp_path / "m.pb"), [x])[0] == np.float16(50000)


def test_the_band_of_a_large_matrix_needs_no_table_of_its_places(tmp_path):
    """One for 2**20 rows and columns would take 8 TB."""
    band = tf.function(lambda x: tf.linalg.diag_part(x, k=(-1, 1)))
    function = band.get_concrete_function(tf.TensorSpec([2**20, 2**20]))
    (tmp_path / "m.pb").write_bytes(function.graph.as_graph_def().SerializeToString())
    assert load(tmp_path / "m.pb").graph.outputs[0].shape == (3, 2**20)


def test_diagonals_outside_the_matrix_are_refused(tmp_path):
    band = tf.function(lambda x: tf.linalg.diag_part(x, k=(-1, 1), name="band"))
    graph = band.get_concrete_function(tf.TensorSpec([3, 4])).graph.as_graph_def()
    k = next(node for node in graph.node if node.name == "band/k")
    k.attr["value"].tensor.CopyFrom(tf.make_tensor_proto([-1, 2**31 - 1]))
    (tmp_path / "m.pb").write_bytes(graph.SerializeToString())
    with pytest.raises(InvalidProgramError, match="3 by 4 has no diagonals -1 to 2147483647"):
        load(tmp_path / "m.pb")


@pytest.mark.parametrize("width", [1, 3, 4, 6, 12])
def test_resizing_by_area_spreads_a_nan_only_where_tensorflow_does(tmp_path, width):
    x = np.float32([1, 2, np.inf, 4, 5, np.nan]).reshape(1, 1, 6, 1)
    wanted = write_graph(tmp_path / "m.pb", lambda x: tf.raw_ops.ResizeArea(images=x, size=[1, width]), [x])
    np.testing.assert_allclose(run(imported(tmp_path / "m.pb"), [x]), wanted, rtol=1e-6)


@pytest.mark.parametrize(
    ("function", "op_type", "attribute"),
    [
        (tf.nn.lrn, "LRN", "depth_radius"),
        (lambda x: tf.quantization.quantize_and_dequantize_v2(x, -1, 1), "QuantizeAndDequantizeV4", "num_bits"),
    ],
)
def test_an_attribute_beyond_tensorflows_range_is_refused(tmp_path, function, op_type, attribute):
    graph = tf.function(lambda x: function(x)).get_concrete_function(tf.TensorSpec([1, 2, 2, 3])).graph.as_graph_def()
    next(node for node in graph.node if node.op == op_type).attr[attribute].i = 2**63 - 1
    (tmp_path / "m.pb").write_bytes(graph.SerializeToString())
    with pytest.raises(InvalidProgramError, match=f"{attribute} .* 9223372036854775807"):
        load(tmp_path / "m.pb")
