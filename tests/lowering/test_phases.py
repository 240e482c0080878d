"""The phase of a spectrum, as PyTorch's exporter spells it."""

import numpy as np

import converter
from tests.single_op import normal
from tests.support import run_hlir, save_model

PHASE = """g (float[1, 60] x) => (float[1, 9, 11] y)
    <int64 step = {5}, int64 length = {20}, int64 first = {0}, int64 second = {1},
     float zero = {0}, float pi = {3.14159265}>
    { s = STFT(x, step, , length)  re = Gather<axis = 3>(s, first)  im = Gather<axis = 3>(s, second)
      q = Div(im, re)  a = Atan(q)  up = Add(a, pi)  down = Sub(a, pi)  above = Greater(im, zero)  left = Less(re, zero)
      turned = Where(above, up, down)  y = Where(left, turned, a) }"""


def test_empty_and_real_bins_have_the_phases_of_atan2_and_are_not_judged(tmp_path):
    x = np.concatenate([np.full(20, -0.7, np.float32), normal(40)])[None]
    result = converter.convert(save_model(tmp_path, PHASE), tmp_path / "out", inputs={"x": x})
    assert result.check.verdict == "not checked" and "phase of a Fourier transform" in result.check.reason
    y = run_hlir(result.output, {"x": x})["y"][0]
    spectra = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(x[0].astype(np.float64), 20)[::5])
    wanted = np.arctan2(spectra.imag + 0.0, spectra.real)
    assert np.isfinite(y).all()
    np.testing.assert_allclose(y[np.abs(spectra) > 1e-3], wanted[np.abs(spectra) > 1e-3], atol=1e-3)
