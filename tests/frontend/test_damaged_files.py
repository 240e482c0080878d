import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.support import EXAMPLE, cli, save_model

DENSE = "g (float[2, 6] x) => (float[] y) { y = MatMul(x, w) }"
HEAD = "g (float[2] x) => (float[2] y)"


def refusal(path, status=2):
    ran = cli(path, "-o", path.parent / "out", "--no-check")
    assert ran.status == status, ran.text
    assert not (path.parent / "out").exists()
    return ran.text


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "empty"),
        (EXAMPLE.read_bytes()[:100_000], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 90387606\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><title>model.onnx</title>", "web page"),
        (b'{"hidden_size": 384}', "not an ONNX or TensorFlow model"),
    ],
    ids=["empty", "truncated", "lfs", "html", "json"],
)
def test_a_file_that_is_no_model(tmp_path, contents, cause):
    (tmp_path / "model.onnx").write_bytes(contents)
    assert cause in refusal(tmp_path / "model.onnx")


def test_a_missing_file_gets_the_nearest_name(tmp_path):
    save_model(tmp_path, DENSE)
    assert "Did you mean 'model.onnx'" in refusal(tmp_path / "modle.onnx")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("a = Add(x, y)  y = Relu(a)", "cycle"),
        ("y = Add(x, lost)", "'lost', which no node"),
        ("y = Unsqueeze(x, x)", "input 'axes' cannot be of float32[2]"),
        ("s = SequenceConstruct(x)  y = Relu(s)", "cannot be of sequence type"),
        ("y, y = Split<num_outputs=2>(x)", "gives it twice"),
        ("y, z = Split<num_outputs=3>(x)", "num_outputs is 3"),
        ("x = Constant<value_float=1.0>()  y = Neg(x)", "'x' is both an input"),
        ("y = Elu<alpha=1.0, alpha=2.0>(x)", "two attributes 'alpha'"),
        ("s = Constant<value_ints=[4611686018427387904, 2]>()  y = Expand(x, s)", "no tensor can have"),
        ("s = Constant<value_floats=[inf]>()  y = Resize(x, , s)", "cannot scale by inf"),
        ("y = ReduceSum<keepdims=2>(x)", "'keepdims' must be 0 or 1"),
        ("y = Unique<sorted=2>(x)", "'sorted' must be 0 or 1"),
        ("y = com.microsoft.RotaryEmbedding<interleaved=2>(x, x, x, x)", "'interleaved' must be 0 or 1"),
        ("y = Attention<softcap=-1.0>(x, x, x)", "'softcap' must be positive"),
        ("y = ai.onnx.ml.CategoryMapper<cats_int64s=1.0, other=1>(x)", "'cats_int64s' has the wrong type"),
        ("y = LRN<size=3>(x)", "an axis of channels"),
        ("y = RNN<hidden_size=3>(x, x, x)", "sizes 2 and 3 must be equal"),
        ("y = MaxPool<kernel_shape=[0]>(x)", "must be positive"),
        ("y = ConvTranspose<output_padding=[1]>(x, x)", "output_padding and output_shape must fit"),
        ("y = Scan<num_scan_inputs=0, body=b(float a) => (float a) {}>(x)", "between 1 and 1"),
        ("y = Scan<num_scan_inputs=1, scan_input_axes=[1], body=b(float a) => (float a) {}>(x)", "cannot scan axis 1"),
        ("y = Scan<num_scan_inputs=1, scan_output_axes=[1], body=b(float a) => (float a) {}>(x)", "along axis 1"),
        ("y = Scan<num_scan_inputs=1, scan_output_axes=[0, 0], body=b(float a) => (float a) {}>(x)", "1 items"),
        ('y = Loop("", "", x)<body=b(int64 i, bool c, float a) => (bool c, int64 i) {}>', "both float32[2] and int64"),
        ('y = com.microsoft.QuickGelu<alpha="big">(x)', "'alpha' cannot be 'big'"),
        ("y = com.microsoft.MultiHeadAttention<num_heads=0>(x, x, x)", "'num_heads' cannot be 0"),
        ("y = com.microsoft.MultiHeadAttention<num_heads=1099511627776>(x, x, x)", "'num_heads' cannot be 1099"),
        ("y = com.microsoft.FusedGemm<transA=1.0>(x, x)", "'transA' cannot be 1.0"),
        ("y = com.microsoft.QLinearWhere(x, x)", "cannot have 1 inputs"),
        ("y = Concat<axis=0>(x, , x)", "input 'inputs' is missing"),
        ("k = Constant<value_ints=[3]>()  y, i = TopK(x, k)", "cannot take 3 of 2 elements"),
        ("s = SplitToSequence<axis=4294967296>(x)  y = SequenceLength(s)", "axis 4294967296 is out of range"),
        ("y = Neg(x)  y = Abs(x)", "two nodes give"),
        ('y = Softmax<axis="last">(x)', "'axis' has the wrong type"),
    ],
)
def test_a_graph_that_contradicts_itself(tmp_path, body, cause):
    assert cause in refusal(save_model(tmp_path, f"g (float[2] x) => (float[] y) {{ {body} }}"))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda model: setattr(model.opset_import[0], "version", -(2**40)), "cannot exist"),
        (lambda model: setattr(model.graph.node[0].attribute[0], "i", 2), "another type than it declares"),
        (lambda model: setattr(model.graph.output[0].type.tensor_type, "elem_type", 255), "255 is not an element type"),
        (lambda model: setattr(model.graph.input[0].type.tensor_type.shape.dim[0], "dim_value", 2**62), "input 'x'"),
    ],
)
def test_a_field_that_cannot_be(tmp_path, damage, cause):
    model = onnx.load(path := save_model(tmp_path, "g (float[2] x) => (float[] y) { y = own.Op<alpha=1.0>(x) }"))
    damage(model)
    onnx.save(model, path)
    assert cause in refusal(path)


@pytest.mark.parametrize(
    ("indices", "shape", "cause"),
    [
        ([0, 18], [6, 3], "outside its shape"),
        ([[0, 0], [1, -1]], [6, 3], "outside its shape"),
        ([0, 1, 2], [6, 3], "do not fit 2 values"),
        ([0, 1], [6, 10**12], "past the limit"),
    ],
)
def test_a_sparse_tensor_that_contradicts_itself(tmp_path, indices, shape, cause):
    model = onnx.load(path := save_model(tmp_path, DENSE))
    values, indices = numpy_helper.from_array(np.ones(2, np.float32), "w"), numpy_helper.from_array(np.array(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, shape))
    onnx.save(model, path)
    assert cause in refusal(path)


@pytest.mark.parametrize("columns", [3, 300])
def test_a_tensor_whose_size_contradicts_its_data(tmp_path, columns):
    path = save_model(tmp_path, DENSE, weights={"w": np.ones((6, columns), np.float32)})
    model = onnx.load(path)
    model.graph.initializer[0].dims[1] = 10**12
    onnx.save(model, path)
    assert "tensor 'w'" in refusal(path)


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("lost.data", "is missing"),
        pytest.param("long" * 100, "is missing", id="long"),
        ("short.data", "too early"),
        ("../outside.data", "not inside the model's folder"),
        ("{outside}", "not inside the model's folder"),
        ("link.data", "leaves the model's folder"),
    ],
)
def test_external_data_must_be_whole_and_beside_the_model(tmp_path, location, cause):
    (home := tmp_path / "home").mkdir()
    (outside := tmp_path / "outside.data").write_bytes(bytes(72))
    (home / "short.data").write_bytes(bytes(70))
    (home / "link.data").symlink_to(outside)
    model = onnx.load(path := save_model(home, DENSE))
    tensor = model.graph.initializer.add(name="w", dims=[6, 3], data_type=1, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=location.format(outside=outside))
    path.write_bytes(model.SerializeToString())
    assert cause in refusal(path)


@pytest.mark.parametrize(("levels", "recursive", "cause"), [(25, False, "1,000,000"), (1, True, "30 levels")])
def test_functions_that_expand_without_end(tmp_path, levels, recursive, cause):
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]
    model = onnx.load(path := save_model(tmp_path, "g (float[2] x) => (float[] y) { y = local.F0(x) }"))
    for level in range(levels):
        callee = f"F{0 if recursive else level + 1}"
        calls = [helper.make_node(callee, [a], [b], domain="local") for a, b in ("xt", "ty")]
        model.functions.append(helper.make_function("local", f"F{level}", ["x"], ["y"], calls, opsets))
    onnx.save(model, path)
    assert cause in refusal(path)


@pytest.mark.parametrize("seed", range(3))
def test_a_mutated_file_converts_or_is_refused_in_order(tmp_path, seed):
    rng, original = random.Random(seed), EXAMPLE.read_bytes()
    # The nodes come first; damage to a weight's elements would show nothing.
    structure = original.index(b"tiny_transformer")
    statuses = set()
    for _ in range(40):
        contents = bytearray(original)
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(structure) if rng.random() < 0.8 else -rng.randrange(1, 200)
            contents[at] = rng.choice([0, 1, 127, 255, contents[at] ^ 1 << rng.randrange(8)])
        (tmp_path / "model.onnx").write_bytes(contents)
        ran = cli(tmp_path / "model.onnx", "-o", tmp_path / "out", "--no-check")
        assert ran.status in (0, 2, 3), ran.text
        statuses.add(ran.status)
    assert {0, 2} <= statuses


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
def test_a_convolution_without_groups(tmp_path, op_type):
    text = f"g (float[1, c, 5] x, float[2, 2, 3] w) => (float[] y) {{ y = {op_type}<group=0>(x, w) }}"
    assert "cannot have 0 groups" in refusal(save_model(tmp_path, text))


def test_a_slice_of_an_axis_beyond_32_bits(tmp_path):
    body = "a = Constant<value_ints=[0]>()  b = Constant<value_ints=[2147483647]>()  y = Slice(x, a, b)"
    path = save_model(tmp_path, f"g (float[2147483649] x) => (float[] y) {{ {body} }}")
    assert cli(path, "-o", tmp_path / "out", "--no-check").status == 0
    assert "-> (tensor<2147483647xf32>" in (tmp_path / "out/model.mlir").read_text()


@pytest.mark.parametrize(
    ("signature", "body", "cause"),
    [
        ("float[1, 1, 3] x", "y = Conv(x, x, x)", "bias must have one axis"),
        ("float[1, 1, 3] x, float[3] b", "y = Conv(x, x, b)", "must be equal"),
        ("float[2, 1] x, float[3] g", "y = LayerNormalization(x, g)", "its operands broadcast to"),
        ("float[n, 1, t] x, float[3] g", "y = InstanceNormalization(x, g, g)", "its operands broadcast to"),
        ("int8[2, n] x, float[1, 2] s", "y = DequantizeLinear<axis=0>(x, s)", "its operands broadcast to"),
        ("float[t, 3, 2] x, float[1, 1, 2] w", "y = RNN(x, w, w)", "sizes 1 and 2 must be equal"),
        ("float[1, 1, 2] x, int64[1, 2] n", "y = MaxUnpool<kernel_shape=[2]>(x, n)", "sizes 1 and 2 must be equal"),
        ("float[1, 1, n] x", "y = MaxPool<kernel_shape=[3], dilations=[9223372036854775807]>(x)", "past the limit"),
        ("float[2] x, int64[1000000] n", "a = Constant<value_ints=[0]>()  y = Slice(x, n, n, a)", "1,000,000 starts"),
        ("float[a, b, c] x, float[1, 10] s", "y = RNN<hidden_size=6>(x, x, x, s)", "sizes 10 and 12 must be equal"),
        ("float[2] x, int64[1000] n", "y = Slice(x, n, n, n)", "1000 axes is past the limit"),
        (
            "float[2] x, float[3] z",
            "y = Scan<num_scan_inputs=2, body=b(float a, float c) => (float a) {}>(x, z)",
            "sizes 3 and 2",
        ),
        ("float[2, 2] x, int64[2] n", "y = ReverseSequence<batch_axis=-1>(x, n)", "must be 0, and the other 1"),
        ("float x", "y = com.microsoft.GatedRMSNorm(x, x, x)", "do not fit the op"),
        ("float x", "y = GroupNormalization<num_groups=2>(x, x, x)", "do not fit the op"),
        ("float[1, 1, 3] x", "y = LRN<size=-9223372036854775808>(x)", "LRN"),
        ("float[2] x, int64[1048576] n", "y = Tile(x, n)", "at most 16,384 sizes"),
    ],
)
def test_operands_that_do_not_fit_their_op(tmp_path, signature, body, cause):
    assert cause in refusal(save_model(tmp_path, f"g ({signature}) => (float[] y) {{ {body} }}"))


def test_attention_to_the_keys_of_another_batch(tmp_path):
    text = "g (float[2, 4, 8] q, float[1, 6, 8] k) => (y) { y = Attention<q_num_heads=1, kv_num_heads=1>(q, k, k) }"
    assert "sizes 2 and 1 must be equal" in refusal(save_model(tmp_path, text, 23))


def test_attention_with_more_past_values_than_past_keys(tmp_path):
    signature = "float[n, 1, 4, 8] x, float[2, 1, 3, 8] pk, float[2, 1, 5, 8] pv"
    text = f"g ({signature}) => (y, k, v) {{ y, k, v = Attention(x, x, x, , pk, pv) }}"
    assert "sizes 3 and 5 must be equal" in refusal(save_model(tmp_path, text, 23))


def test_a_deformable_convolution_with_offsets_for_other_places(tmp_path):
    text = "g (float[1, 1, 3, 3] x, float[1, 1, 2, 2] w, float[1, 8, 3, 3] o) => (y) { y = DeformConv(x, w, o) }"
    assert "sizes 2 and 3 must be equal" in refusal(save_model(tmp_path, text, 22))


@pytest.mark.parametrize(
    ("signature", "body"),
    [
        ("float[n, 4, 0, 6] x, float[4] g", "y = GroupNormalization<num_groups=2>(x, g, g)"),
        ("float[n, h, t, w] x, float[2, 3, 6, 8] k, float[2, 3, 6, 0] v", "y, , , scores = Attention(x, k, v)"),
    ],
)
def test_an_empty_result_that_onnxs_definition_misses(tmp_path, signature, body):
    assert "cannot give the empty" in refusal(save_model(tmp_path, f"g ({signature}) => (y) {{ {body} }}", 23), 3)


def test_an_attribute_whose_strings_are_not_text(tmp_path):
    body = 'y = custom.Tag<tags=["ab"]>(x)'
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18, "custom": 1]> {HEAD} {{ {body} }}')
    model.graph.node[0].attribute[0].strings[0] = b"\xff"
    onnx.save(model, path := tmp_path / "m.onnx")
    assert cli(path, "-o", tmp_path / "out", "--no-check", "--emit", "onnx").status == 0
    assert onnx.load(tmp_path / "out/model.onnx").graph.node[0].attribute[0].strings == [b"\xff"]


def test_an_op_of_another_domain_is_not_taken_for_its_namesake(tmp_path):
    body = "s = custom.SplitToSequence(x)  i = Constant<value_int=0>()  y = SequenceAt(s, i)"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18, "custom": 1]> {HEAD} {{ {body} }}')
    model.graph.value_info.append(helper.make_tensor_sequence_value_info("s", TensorProto.FLOAT, [2]))
    onnx.save(model, path := tmp_path / "m.onnx")
    assert cli(path, "-o", tmp_path / "out", "--no-check", "--emit", "onnx").status == 0
    assert [node.domain for node in onnx.load(tmp_path / "out/model.onnx").graph.node] == ["custom", ""]


def test_a_map_of_nothing(tmp_path):
    head = '<ir_version: 8, opset_import: ["": 18, "ai.onnx.ml": 3]> g (float[2] x) => (y)'
    onnx.save(onnx.parser.parse_model(f"{head} {{ y = ai.onnx.ml.ZipMap() }}"), path := tmp_path / "m.onnx")
    assert "its input is missing" in refusal(path)


def test_a_transposed_convolution_of_an_empty_axis(tmp_path):
    text = "g (float[1, 1, 0] x, float[1, 1, 3] w) => (y) { y = ConvTranspose<strides=[2]>(x, w) }"
    assert "an empty axis" in refusal(save_model(tmp_path, text), status=3)


def test_a_constant_whose_attribute_belies_its_name(tmp_path):
    model = onnx.load(path := save_model(tmp_path, f"{HEAD} {{ k = Constant<value_float=1.5>()  y = Add(x, k) }}"))
    model.graph.node[0].attribute[0].name = "value_int"
    onnx.save(model, path)
    assert "'value_int' cannot be of type FLOAT" in refusal(path)


def test_a_contrib_op_that_would_compute_with_strings(tmp_path):
    header = '<ir_version: 8, opset_import: ["": 18, "com.microsoft": 1]>'
    path = save_model(tmp_path, f"{header} g (string[2] x) => (float[] y) {{ y = com.microsoft.QuickGelu(x) }}")
    assert "cannot compute with strings" in refusal(path)


@pytest.mark.parametrize("scores", [3, 2**34])
def test_a_mixture_with_scores_for_other_experts_than_it_has(tmp_path, scores):
    text = f"""<ir_version: 8, opset_import: ["": 18, "com.microsoft": 1]>
        g (float[2, 8] x, float[2, {scores}] s) => (float[] y) {{ y = com.microsoft.MoE(x, s, w, "", w) }}"""
    path = save_model(tmp_path, text, weights={"w": np.ones((4, 8, 8), np.float32)})
    assert f"scores for {scores} experts, and weights for 4" in refusal(path)


def test_a_rotation_of_more_frequencies_than_memory_holds(tmp_path):
    text = f"""<ir_version: 8, opset_import: ["": 18, "com.microsoft": 1]>
        g (float[1, 2, 8] x, int64[3, 1, 2] p, float[4, {2**34}] t) => (float[] y) {{
            y = com.microsoft.MRotaryEmbedding<mrope_section = [{2**34}, 0, 0]>(x, p, t, t) }}"""
    assert "past the limit" in refusal(save_model(tmp_path, text))


def test_a_contrib_op_whose_inputs_end_before_an_optional_one(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 18, "com.microsoft": 1]>
        g (int32[2, 5] x) => (float[] y) { y = com.microsoft.QEmbedLayerNormalization(x) }"""
    assert "must have 18 inputs" in refusal(save_model(tmp_path, text))


@pytest.mark.parametrize("emit", ["hlir", "onnx"])
def test_a_rank_past_that_of_numpys_iterators(tmp_path, emit):
    shape = [*[1] * 38, 2, 3]
    twos = f"<float{shape} w = {{2, 2, 2, 2, 2, 2}}>"
    text = f"g (float{shape} x) => (y) {twos} {{ a = Mul(x, w)  s = Sigmoid(a)  y = Mul(a, s) }}"
    ran = cli(save_model(tmp_path, text), "-o", tmp_path / "out", "--emit", emit)
    assert ran.status == 0 and "Check passed" in ran.text, ran.text
