"""GroupQueryAttention's caches grow in place for as long as each call only appends."""

import numpy as np

from converter import InferenceSession
from tests.support import run_onnx, save_model

TEXT = """<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
g (float[batch, sequence, 64] x, int64[batch, total_sequence] mask,
   float[batch, 2, past, 8] k, float[batch, 2, past, 8] v)
    => (float[batch, sequence, 32] y, float[batch, 2, total_sequence, 8] k2, float[batch, 2, total_sequence, 8] v2)
    <int64[1] last = {1}, int64 one = {1}> {
    counts = ReduceSum(mask, last)  ends = Sub(counts, one)  positions = Cast<to = 6>(ends)
    shape = Shape(mask)  length = Gather(shape, one)  total = Cast<to = 6>(length)
    y, k2, v2 = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(x, "", "", k, v, positions, total)
}"""


def test_caches_are_views_until_a_batch_is_ragged_and_right_throughout(tmp_path):
    model, random = save_model(tmp_path, TEXT), np.random.default_rng(0)
    session, caches = InferenceSession(model), [np.zeros((2, 2, 0, 8), np.float32)] * 2

    def step(new, missing=0):
        mask = np.ones((2, caches[0].shape[2] + new), np.int64)
        mask[1, mask.shape[1] - missing :] = 0
        feeds = {"x": random.standard_normal((2, new, 64), np.float32), "mask": mask, "k": caches[0], "v": caches[1]}
        got = session.run(None, feeds)
        for ours, theirs in zip(got, run_onnx(model, feeds).values(), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)
        grew_in_place, caches[:] = np.shares_memory(got[1], caches[0]), got[1:]
        return grew_in_place

    assert [step(5), step(1), step(1), step(1, missing=2), step(1)] == [False, True, True, False, False]
