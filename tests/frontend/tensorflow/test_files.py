"""Formats, boundaries, scopes and refusals."""

import shutil
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
import tensorflow as tf

from converter import errors
from converter.frontend.options import ImportOptions
from converter.frontend.tensorflow import protos, reference
from converter.frontend.tensorflow.formats import format_of
from converter.frontend.tensorflow.importer import load
from converter.graph.data import FileData
from converter.graph.evaluate import evaluate
from tests.frontend.tensorflow.graphs import assert_same, compare, floats, imported, op_types, run, v1, write_graph

X, WEIGHTS = floats(2, 40), floats(40, 30)


def dense(x):
    with tf.name_scope("block"):
        return tf.nn.relu(tf.matmul(x, WEIGHTS, name="product"), "act")


def saved_graph(path, build):
    with tf.Graph().as_default() as graph:
        build(v1.placeholder(tf.float32, [None, 40], "x0"))
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path


@pytest.fixture
def frozen(tmp_path):
    write_graph(tmp_path / "model.pb", dense, [X], open_axes=[0])
    return tmp_path / "model.pb"


class Network(tf.Module):
    def __init__(self):
        # Enough variables for the checkpoint's index to share prefixes between its keys.
        self.layers = [tf.Variable(floats(40, 40) / (index + 4)) for index in range(20)]
        self.calls = tf.Variable(0.0)

    @tf.function
    def layer(self, x, weights):
        with tf.name_scope("dense"):
            return tf.tanh(x @ weights)

    def forward(self, features):
        with tf.name_scope("stack"):
            for weights in self.layers:
                features = self.layer(features, weights)
        return {"logits": features, "best": tf.argmax(features, 1)}

    def count(self, features):
        return {"calls": self.calls.assign_add(1.0) * features}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    network, folder = Network(), tmp_path_factory.mktemp("saved")
    functions = {"serving_default": network.forward, "negate": lambda other: {"y": -other}, "count": network.count}
    signatures = {name: tf.function(f, input_signature=[tf.TensorSpec([None, 40])]) for name, f in functions.items()}
    tf.saved_model.save(network, str(folder), signatures)
    return folder, {name: value.numpy() for name, value in network.forward(tf.constant(X)).items()}


def test_inputs_and_outputs_are_inferred_and_weights_stay_in_the_file(frozen):
    model = load(frozen, ImportOptions())
    assert ([value.name for value in model.graph.inputs], model.output_names) == (["x0"], ["y0"])
    assert isinstance(model.graph.nodes[0].inputs[1].data, FileData)
    assert_same(run(model, [X]), [np.maximum(X @ WEIGHTS, 0)])


def test_an_input_stays_if_its_shape_is_read_and_goes_if_only_training_reads_it(tmp_path):
    def network(x, rate):
        return tf.cond(v1.placeholder_with_default(False, []), lambda: rate, lambda: 1.0) * tf.raw_ops.OnesLike(x=x)

    (wanted,) = write_graph(tmp_path / "m.pb", network, [X, np.array(0.5, np.float32)], old_control_flow=True)
    model = imported(tmp_path / "m.pb")
    assert [value.name for value in model.graph.inputs] == ["x0"]
    assert_same([*run(model, [X]), reference.run(model, {"x0": X})["y0"]], [wanted, wanted])


def test_savers_assertions_and_leftovers_are_no_outputs(tmp_path):
    def build(x):
        v1.train.Saver([v1.Variable(1.0)])
        v1.assert_positive(x)
        tf.constant(3)
        tf.math.top_k(x, 2, name="top")

    assert load(saved_graph(tmp_path / "m.pb", build), ImportOptions()).output_names == ["top", "top:1"]


@pytest.mark.parametrize("start", ["", "\ufeff# a comment\n"])
def test_text_is_recognised_by_its_contents(frozen, start):
    text = frozen.with_name("graph.anything")
    text.write_bytes((start + str(v1.GraphDef.FromString(frozen.read_bytes()))).replace("\n", "\r\n").encode())
    assert_same(run(imported(text), [X]), run(imported(frozen), [X]))


def test_onnx_is_not_taken_for_tensorflow(tmp_path):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]> g (float x) => (float y) {y = Neg(x)}')
    model.producer_name = "pytorch"
    for name in ("m.pb", "m.onnxtxt", "m.textproto", "m.json"):
        onnx.save(model, tmp_path / name)
        assert not format_of(tmp_path / name)


def test_neither_format_needs_tensorflow(frozen, saved):
    script = """
import sys, pathlib
sys.modules["tensorflow"] = None
from converter.frontend.options import ImportOptions
from converter.frontend.tensorflow.importer import load
print([len(load(pathlib.Path(path), ImportOptions()).graph.nodes) for path in sys.argv[1:]])
"""
    assert subprocess.check_output([sys.executable, "-c", script, frozen, saved[0]], text=True).strip() == "[2, 41]"


def test_a_saved_model_goes_by_its_signature(saved):
    folder, wanted = saved
    model = load(folder, ImportOptions({"features": [2, 40]}))
    assert ([value.name for value in model.graph.inputs], model.output_names) == (["features"], ["best", "logits"])
    assert_same(evaluate(model.graph, [X]), [wanted["best"], wanted["logits"]])
    assert_same(reference.run(model, {"features": X}).values(), [wanted["best"], wanted["logits"]])
    assert load(folder / "saved_model.pb", ImportOptions(out_nodes=["best"])).output_names == ["best"]
    assert op_types(load(folder, ImportOptions(signature="negate"))) == ["Neg"]
    with pytest.raises(errors.InvalidOptionError, match="Did you mean 'negate'"):
        load(folder, ImportOptions(signature="negat"))


def test_scopes_continue_through_calls_and_each_call_has_its_own(saved):
    nodes = [node for node in load(saved[0], ImportOptions()).graph.nodes if node.op_type == "Tanh"]
    assert nodes[0].scope == ("stack", "dense")
    assert len({node.scope for node in nodes}) == 20


def test_nodes_remember_their_source_and_the_last_op_joins_its_scope(tmp_path):
    model = load(saved_graph(tmp_path / "m.pb", lambda x: tf.nn.l2_normalize(x, 1, name="norm")), ImportOptions())
    assert {node.scope for node in model.graph.nodes} == {("norm",)}
    assert [node.source.op_type for node in model.graph.nodes] == ["Square", "Sum", "Maximum", "Rsqrt", "Rsqrt", "Mul"]
    assert model.graph.nodes[1].source.attrs["keep_dims"] is True


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_saved_model_of_tensorflow_1(tmp_path, use_resource):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 40])
        y = x @ v1.get_variable("w", initializer=WEIGHTS, use_resource=use_resource)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"x0": x}, {"y": y})
    assert_same(run(load(tmp_path / "m", ImportOptions()), [X]), [X @ WEIGHTS])


def test_a_saved_model_that_restores_more_than_it_names_is_refused(tmp_path):
    test_a_saved_model_of_tensorflow_1(tmp_path, use_resource=True)
    saved_model = protos.SavedModel.FromString((file := tmp_path / "m/saved_model.pb").read_bytes())
    for node in saved_model.meta_graphs[0].graph_def.node:
        if node.name.endswith("RestoreV2/tensor_names"):
            node.attr["value"].tensor.ClearField("string_val")
    file.write_bytes(saved_model.SerializeToString())
    with pytest.raises(errors.InvalidProgramError, match="names no tensor for its output 0"):
        load(tmp_path / "m", ImportOptions())


def test_a_model_that_changes_its_variables_is_refused(saved):
    with pytest.raises(errors.UnsupportedOpError, match="assigns to this variable"):
        load(saved[0], ImportOptions(signature="count"))


@pytest.mark.parametrize("part", ["variables.index", "variables.data-00000-of-00001"])
def test_missing_and_damaged_variables_are_named(saved, tmp_path, part):
    file = shutil.copytree(saved[0], tmp_path / "m") / "variables" / part
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(errors.InvalidProgramError, match=part):
        load(tmp_path / "m", ImportOptions())
    file.unlink()
    with pytest.raises(errors.MissingFileError, match=part):
        load(tmp_path / "m", ImportOptions())


def test_one_wrong_bit_in_the_index_of_the_variables_is_noticed(saved, tmp_path):
    file = shutil.copytree(saved[0], tmp_path / "m") / "variables" / "variables.index"
    contents = bytearray(file.read_bytes())
    contents[300] ^= 1
    file.write_bytes(contents)
    with pytest.raises(errors.InvalidProgramError, match="checksum is wrong"):
        load(tmp_path / "m", ImportOptions())


@pytest.mark.parametrize(("levels", "cause"), [(25, "1,000,000"), (1000, "30 levels")])
def test_functions_that_expand_without_end(tmp_path, levels, cause):
    graph = v1.GraphDef()
    graph.node.add(name="x0", op="Placeholder").attr["dtype"].type = 1
    graph.node.add(name="y0", op="f0", input=["x0"])
    for level in range(levels):
        function = graph.library.function.add(ret={"y": "b:y:0"})
        function.signature.name = f"f{level}"
        function.signature.input_arg.add(name="x")
        function.signature.output_arg.add(name="y")
        for name, source in (("a", "x"), ("b", "a:y:0")):
            function.node_def.add(name=name, op=f"f{level + 1}" if level + 1 < levels else "Neg", input=[source])
    (tmp_path / "m.pb").write_bytes(graph.SerializeToString())
    with pytest.raises(errors.InvalidProgramError, match=cause):
        imported(tmp_path / "m.pb")


def test_a_cut_takes_its_type_from_the_graph_and_tensorflow_runs_the_same_cut(frozen):
    model = load(frozen, ImportOptions(in_nodes=["block/product:0"], out_nodes=["block/act:0"]))
    ((cut,), feed) = model.graph.inputs, floats(3, 30)
    assert (cut.name, cut.dtype, cut.shape[1], op_types(model)) == ("block/product", np.float32, 30, ["Relu"])
    assert_same([reference.run(model, {cut.name: feed})["block/act:0"]], [np.maximum(feed, 0)])


def test_a_cut_removes_what_cannot_be_converted(tmp_path):
    def build(_):
        tf.negative(tf.cast(tf.io.decode_jpeg(v1.placeholder(tf.string, [], "file")), tf.float32, "pixels"), "y0")

    path = saved_graph(tmp_path / "m.pb", build)
    with pytest.raises(errors.UnsupportedOpError, match="DecodeJpeg"):
        imported(path)
    model = imported(path, in_nodes=["pixels"], input_shapes={"pixels": [2, 40]})
    assert_same([*evaluate(model.graph, [X]), *reference.run(model, {"pixels": X}).values()], [-X, -X])


def test_an_unknown_node_gets_a_suggestion(frozen):
    with pytest.raises(errors.InvalidParameterError, match="Did you mean 'block/act'"):
        load(frozen, ImportOptions(out_nodes=["block/akt:0"]))


def test_all_unsupported_ops_are_listed_and_unneeded_ones_are_not(tmp_path):
    def build(x):
        tf.identity(tf.math.digamma(tf.math.lgamma(tf.math.lgamma(x, "first") + 1, "second")), "y0")
        tf.math.zeta(x, x)

    with pytest.raises(errors.UnsupportedOpError) as caught:
        imported(saved_graph(tmp_path / "m.pb", build))
    assert "Lgamma (2 nodes, such as 'first')" in str(caught.value)
    assert "Digamma (node 'Digamma')" in str(caught.value)
    assert "Zeta" not in str(caught.value)


def test_unfrozen_variables_are_explained(tmp_path):
    with pytest.raises(errors.InvalidProgramError, match=r"not frozen.*convert_variables_to_constants"):
        load(saved_graph(tmp_path / "m.pb", lambda x: x @ v1.Variable(WEIGHTS)), ImportOptions())


def test_other_kinds_of_file_are_explained(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        session.run(v1.Variable(WEIGHTS).initializer)
        v1.train.Saver().save(session, str(tmp_path / "run" / "m.ckpt"))
    (tmp_path / "m.tflite").write_bytes(b"\x1c\0\0\0TFL3")
    (tmp_path / "m.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    with zipfile.ZipFile(tmp_path / "m.keras", "w") as archive:
        for name in ("config.json", "metadata.json"):
            archive.writestr(name, "{}")
    parts = dict.fromkeys([tmp_path / "run", tmp_path / "run/m.ckpt", *(tmp_path / "run").iterdir()], "checkpoint")
    others = {tmp_path / "m.tflite": "Lite", tmp_path / "m.h5": "Keras", tmp_path / "m.keras": "Keras"}
    for path, kind in (parts | others).items():
        assert format_of(path), path
        with pytest.raises(errors.InvalidProgramError, match=f"{kind}.*SavedModel"):
            load(path, ImportOptions())


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ('node {name: "y0" op: "Neg" input: "gone"}', "'gone' is read"),
        ('node {name: "y0" op: "Neg" input: "a"} node {name: "a" op: "Neg" input: "y0"}', "depends on itself"),
        ('node {name: "y0" op: "Const"} node {name: "y0" op: "Const"}', "two nodes"),
        ('node {name: "y0" op: "Conv2D"}', "Conv2D 'y0': its inputs or attributes do not fit"),
        ('node {name: "y0" op: ', "damaged"),
        pytest.param("node {" + "attr {value {func {" * 500, "damaged", id="deep"),
        (
            'node {name: "y0" op: "Const" attr {key: "value" value {'
            "tensor {dtype: 1 tensor_shape {dim {size: 9999999999}}}}}}",
            "past the limit",
        ),
    ],
)
def test_a_broken_graph_is_explained(tmp_path, nodes, message):
    (tmp_path / "m.pbtxt").write_text(nodes)
    with pytest.raises(errors.InvalidProgramError, match=message):
        imported(tmp_path / "m.pbtxt")


def test_a_file_that_was_cut_short_is_explained(frozen):
    frozen.write_bytes(frozen.read_bytes()[:2000])
    with pytest.raises(errors.InvalidProgramError, match=r"damaged TensorFlow GraphDef.*early"):
        imported(frozen)


def test_tensorflows_refusal_of_inputs_is_an_error_of_ours(frozen):
    with pytest.raises(errors.InvalidProgramError, match=r"TensorFlow cannot run the model: .*[Mm]atrix"):
        reference.run(imported(frozen), {"x0": X.T})


@pytest.mark.parametrize("attribute", ["dtype", "shape"])
def test_a_damaged_placeholder_is_refused(frozen, attribute):
    graph = v1.GraphDef.FromString(frozen.read_bytes())
    next(node for node in graph.node if node.op == "Placeholder").attr[attribute].i = 3
    frozen.write_bytes(graph.SerializeToString())
    with pytest.raises(errors.InvalidProgramError, match="placeholder"):
        load(frozen, ImportOptions())


@pytest.mark.parametrize("damage", [{"i": 2**40}, {"type": 10}])
def test_an_impossible_number_of_results_is_refused(tmp_path, damage):
    path = saved_graph(tmp_path / "m.pb", lambda x: tf.split(x, 2, axis=1))
    graph = v1.GraphDef.FromString(path.read_bytes())
    graph.node[-1].attr["num_split"].CopyFrom(v1.AttrValue(**damage))
    path.write_bytes(graph.SerializeToString())
    with pytest.raises(errors.InvalidProgramError, match="cannot have num_split"):
        load(path, ImportOptions())


def test_a_long_list_with_one_item_costs_few_nodes(tmp_path):
    def stacked(x):
        return tf.TensorArray(tf.float32, 5000, element_shape=[2]).write(7, x).stack()

    assert len(compare(tmp_path, stacked, floats(2)).graph.nodes) < 20


def test_a_huge_operand_of_sizes_is_refused_at_once(tmp_path):
    with tf.Graph().as_default() as graph:
        begin = v1.placeholder(tf.int32, [None], "begin")
        tf.slice(v1.placeholder(tf.float32, [4], "x"), begin, [1], name="y0")
    (definition := graph.as_graph_def()).node[0].attr["shape"].shape.dim[0].size = 10**8
    (tmp_path / "model.pb").write_bytes(definition.SerializeToString())
    with pytest.raises(errors.UnsupportedOpError, match="100,000,000 computed sizes"):
        imported(tmp_path / "model.pb")


def _patches(x, size=2):
    return tf.image.extract_patches(x, [1, size, size, 1], [1] * 4, [1] * 4, "SAME")


def test_patches_take_a_slice_for_each_row_and_column(tmp_path):
    write_graph(path := tmp_path / "m.pb", lambda x: _patches(x, 16), [floats(1, 20, 20, 1)])
    assert [node.op_type for node in imported(path).graph.nodes].count("Slice") == 32


def _dilated(x):
    spread = tf.space_to_batch(x, [2, 2], [[0, 0], [0, 0]])
    return tf.batch_to_space(tf.nn.conv2d(spread, np.ones((1, 1, 1, 1), "f"), 1, "VALID"), [2, 2], [[0, 0], [0, 0]])


@pytest.mark.parametrize(
    ("network", "attribute", "damage", "cause"),
    [
        (_dilated, "strides", {"f": 1.0}, "do not fit the op"),
        (tf.reduce_sum, "keep_dims", {"f": 1e30}, "'keep_dims' is of the wrong kind"),
        (tf.quantization.fake_quant_with_min_max_args, "num_bits", {"i": 2**40}, "between 2 and 16"),
        (_patches, "ksizes", {"list": {"i": [1, 2**20, 3, 1]}}, "past the limit of 16,384"),
        (_patches, "ksizes", {"list": {"i": [2, 2, 2, 1]}}, "must be 1 for the batch"),
    ],
)
def test_a_damaged_attribute_is_refused_at_once(tmp_path, network, attribute, damage, cause):
    write_graph(path := tmp_path / "m.pb", network, [floats(1, 4, 4, 1)])
    graph = v1.GraphDef.FromString(path.read_bytes())
    next(node for node in graph.node if attribute in node.attr).attr[attribute].CopyFrom(v1.AttrValue(**damage))
    path.write_bytes(graph.SerializeToString())
    with pytest.raises((errors.InvalidProgramError, errors.UnsupportedOpError), match=cause):
        imported(path)
