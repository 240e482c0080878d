"""The cells as PyTorch spells them. Keras's and TensorFlow's forms are tested with the TensorFlow importer."""

import numpy as np
import pytest

from tests.support import cli, run_onnx, save_model

LSTM = """g (float[n, 3] x, float[n, 2] h, float[n, 2] c) => (float[n, 2] h2, float[n, 2] c2) {
    given = Gemm<transB=1>(x, w, b)
    recurrent = Gemm<transB=1>(h, r, b)
    total = Add(recurrent, given)
    i, f, g, o = Split<axis=1, num_outputs=4>(total)
    into = Sigmoid(i)  forget = Sigmoid(f)  candidate = Tanh(g)  out = Sigmoid(o)
    kept = Mul(forget, c)  written = Mul(into, candidate)  c2 = Add(kept, written)
    squashed = Tanh(c2)  h2 = Mul(out, squashed)
}"""
GRU = """g (float[n, 3] x, float[n, 2] h) => (float[n, 2] h2) {
    given = Gemm<transB=1>(x, w, b)
    recurrent = Gemm<transB=1>(h, r, b2)
    xr, xz, xn = Split<axis=1, num_outputs=3>(given)
    hr, hz, hn = Split<axis=1, num_outputs=3>(recurrent)
    rs = Add(hr, xr)  reset = Sigmoid(rs)  zs = Add(hz, xz)  update = Sigmoid(zs)
    scaled = Mul(hn, reset)  ns = Add(xn, scaled)  new = Tanh(ns)
    gap = Sub(h, new)  step = Mul(gap, update)  h2 = Add(step, new)
}"""


@pytest.mark.parametrize(
    ("text", "gates", "fused"),
    [
        (LSTM, 4, "hlir.lstm_cell"),
        (LSTM.replace("(h, r, b)", "(h, r)").replace("transB=1>(h", "transB=1, alpha=2.0>(h"), 4, None),
        (GRU, 3, "hlir.gru_cell"),
        (GRU.replace("Sub(h, new)", "Sub(new, h)"), 3, None),
    ],
    ids=["lstm", "lstm with a scaled product", "gru", "gru that steps away from its state"],
)
def test_cells_fuse_and_near_misses_keep_their_values(tmp_path, text, gates, fused):
    random = np.random.default_rng(0)

    def arrays(**shapes):
        return {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}

    model = save_model(tmp_path, text, weights=arrays(w=(2 * gates, 3), r=(2 * gates, 2), b=2 * gates, b2=2 * gates))
    feeds = arrays(x=(5, 3), h=(5, 2), **({"c": (5, 2)} if gates == 4 else {}))
    flags = ["--emit", "onnx", "--no-check", "--enable", "lstm_cell,gru_cell"]
    status, said = cli(model, "-o", tmp_path / "out", *flags)
    assert status == 0, said
    assert fused in said if fused else "hlir." not in said
    got = run_onnx(tmp_path / "out" / "model.onnx", feeds)
    for name, wanted in run_onnx(model, feeds).items():
        np.testing.assert_allclose(got[name], wanted, atol=1e-6)
