"""Ranking, sizes that depend on data, determinants and Fourier transforms."""

import numpy as np

from tests.single_op import Fixed, case, matches_onnxruntime, normal

REPEATS = normal(7, 2, 3).round().clip(0, 1)[[0, 1, 0, 2, 3, 1, 0]]
BOXES, SCORES = abs(normal(2, 40, 4)), normal(2, 3, 40).round(1)


def thresholds(most, overlap, score):
    return np.array([most]), np.float32([overlap]), np.float32([score])


test_matches_onnxruntime = matches_onnxruntime(
    case("TopK", normal(9, 4).round() + 0.0, Fixed([3]), axis=0, outputs=2),
    case("TopK", np.float32([0.0, -0.0, 0.0, -0.0, -1]), Fixed([3]), outputs=2),
    case("TopK", normal(4, 9).round(), np.array([5]), largest=0, outputs=2, symbolic=[9]),
    case("NonZero", REPEATS, symbolic=[7]),
    case("NonZero", np.zeros((2, 3), bool)),
    case("NonZero", np.array(3, np.float32)),
    case("NonZero", np.zeros((2, 0), np.float32), symbolic=[0]),
    case("Compress", normal(5, 4), np.array([True, False, True]), axis=-2, symbolic=[5, 3]),
    case("Unique", REPEATS, axis=0, outputs=4, symbolic=[7]),
    case("Unique", REPEATS, axis=0, sorted=0, outputs=4),
    case("Unique", normal(30).round().astype(np.int64), sorted=0, outputs=4, symbolic=[30]),
    case("NonMaxSuppression", BOXES, SCORES, *thresholds(2**63 - 1, 0.2, -0.5), symbolic=[40]),
    case("NonMaxSuppression", BOXES, SCORES, *thresholds(4, 0.1, 0), center_point_box=1),
    case("NonMaxSuppression", BOXES, SCORES, *thresholds(4, 0.5, 9)),
    case("NonMaxSuppression", BOXES[:, :0], SCORES[..., :0], *thresholds(4, 0.5, 0), symbolic=[0]),
    case("Det", normal(3, 5, 5), symbolic=[3, 5]),
    case("Det", np.float32([[0, 1, 2], [0, 3, 4], [0, 5, 6]])),
    case("DFT", normal(3, 10, 1), onesided=1, symbolic=[3, 10]),
    case("DFT", normal(6, 3, 2), Fixed(9), Fixed(0), inverse=1),
    case("DFT", normal(2, 7, 1), inverse=1),
    case("DFT", normal(2, 5, 2), Fixed(9), inverse=1, onesided=1),
    case("DFT", normal(3, 6, 2), symbolic=[6]),
    case("STFT", normal(2, 50, 1), Fixed(7), Fixed(normal(16)), symbolic=[50]),
)
