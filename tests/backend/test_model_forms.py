"""The forms of model that users bring, each converted once and compared with onnxruntime on several inputs."""

import numpy as np
from onnx import numpy_helper, parser

from converter.backend.adapter import compile_model
from converter.graph.evaluate import open_session
from tests.single_op import assert_model_matches, levels, normal


def model(text, **weights):
    parsed = parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> g {text}')
    parsed.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return parsed


def test_tied_weights():
    tied = model(
        """(int64[n] ids) => (float[n, 30] y) {
            h = Gather(table, ids)  head = Transpose(table)  y = MatMul(h, head) }""",
        table=normal(30, 8),
    )
    assert_model_matches(tied, {"ids": np.array([3, 29, -1])}, {"ids": np.zeros(0, np.int64)})


def test_an_initializer_that_is_also_an_input():
    old_style = model("(float[n, 8] x, float[8, 4] w) => (float[n, 4] y) { y = MatMul(x, w) }", w=normal(8, 4))
    assert_model_matches(old_style, {"x": normal(3, 8)})


def test_a_lora_branch_of_any_rank():
    lora = model(
        """(float[n, 8] x, float[8, r] down, float[r, 8] up) => (float[n, 8] y) {
            base = MatMul(x, w)  low = MatMul(x, down)  delta = MatMul(low, up)  y = Add(base, delta) }""",
        w=normal(8, 8),
    )
    assert_model_matches(lora, *({"x": normal(3, 8), "down": normal(8, r), "up": normal(r, 8)} for r in (2, 0)))


def test_quantisers_inside_a_norm_keep_their_rounding():
    norm = model(
        """(float[n, 8] x) => (float[n, 8] y) <int64[1] last = {-1}, float step = {0.3}, int8 zero = {0}> {
            ["/norm/mean"] mean = ReduceMean(x, last)
            ["/norm/sub"] centred = Sub(x, mean)
            ["/norm/q"] q = QuantizeLinear(centred, step, zero)
            ["/norm/dq"] d = DequantizeLinear(q, step, zero)
            ["/norm/square"] square = Mul(d, d)
            ["/norm/var"] variance = ReduceMean(square, last)
            ["/norm/eps"] floored = Add(variance, epsilon)
            ["/norm/sqrt"] deviation = Sqrt(floored)
            ["/norm/div"] unit = Div(d, deviation)
            ["/norm/gain"] gain = DequantizeLinear(stored, step, zero)
            ["/norm/mul"] y = Mul(unit, gain) }""",
        epsilon=np.float32(1e-5),
        stored=levels(8, dtype=np.int8),
    )
    assert_model_matches(norm, {"x": normal(5, 8)})


def test_a_mixture_with_an_idle_expert():
    def expert(k, before):
        return f"""chosen{k} = Equal(route, id{k})  found{k} = NonZero(chosen{k})  rows{k} = Transpose(found{k})
            in{k} = GatherND(x, rows{k})  hidden{k} = MatMul(in{k}, w{k})  out{k} = Softmax(hidden{k})
            y{k} = ScatterND<reduction = "add">({before}, rows{k}, out{k})"""

    mixture = model(
        f"""(float[n, 8] x, int64[n] route) => (float[n, 8] y1) <int64 id0 = {{0}}, int64 id1 = {{1}}> {{
            {expert(0, "x")} {expert(1, "y0")} }}""",
        w0=normal(8, 8),
        w1=normal(8, 8, seed=1),
    )
    routes = [0, 1, 1, 0], [1, 1, 1, 1], []
    assert_model_matches(mixture, *({"x": normal(len(r), 8), "route": np.array(r, np.int64)} for r in routes))


def _decoder_branch(name, keys):
    return f"""{name} () => (float[1, ?, 30] {name}_logits, float[1, ?, 8] {name}_keys) {{
        {name}_new = MatMul(h, wk)
        {name}_keys = {keys}
        {name}_t = Transpose<perm = [0, 2, 1]>({name}_keys)
        {name}_scores = MatMul(h, {name}_t)
        {name}_weights = Softmax({name}_scores)
        {name}_mixed = MatMul({name}_weights, {name}_keys)
        {name}_logits = MatMul({name}_mixed, head) }}"""


def test_a_merged_decoder_serves_prefill_and_decoding():
    decoder = model(
        f"""(int64[1, n] ids, float[1, p, 8] past, bool[1] use_cache) =>
            (float[1, n, 30] logits, float[1, ?, 8] present) {{
            h = Gather(table, ids)
            logits, present = If(use_cache) <
                then_branch = {_decoder_branch("step", "Concat<axis = 1>(past, step_new)")},
                else_branch = {_decoder_branch("first", "Identity(first_new)")}> }}""",
        table=normal(30, 8),
        wk=normal(8, 8),
        head=normal(8, 30),
    )
    executor, session = compile_model(decoder), open_session(decoder.SerializeToString())

    def greedy(run):
        ids, cache, tokens = np.array([[4, 9, 2]]), np.zeros((1, 0, 8), np.float32), []
        for step in range(5):
            logits, cache = run({"ids": ids, "past": cache, "use_cache": np.array([step > 0])})
            ids = logits[:, -1:].argmax(-1)
            tokens.append(ids.item())
        return tokens, cache

    (tokens, cache), wanted = greedy(lambda f: executor.run(f).values()), greedy(lambda f: session.run(None, f))
    assert tokens == wanted[0]
    np.testing.assert_allclose(cache, wanted[1], atol=1e-5, strict=True)


def test_an_empty_batch_through_a_convolutional_network():
    network = model(
        """(float[n, 3, h, w] x) => (float[n, 4] y) <float[4] scales = {1, 1, 2, 2}> {
            c = Conv<pads = [1, 1, 1, 1]>(x, kernel)  p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c)
            r = Resize<mode = "linear">(p, , scales)  g = GlobalAveragePool(r)  y = Flatten(g) }""",
        kernel=normal(4, 3, 3, 3),
    )
    assert_model_matches(network, {"x": normal(2, 3, 6, 9)})
    assert compile_model(network).run({"x": normal(0, 3, 6, 9)})["y"].shape == (0, 4)
