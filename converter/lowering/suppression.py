"""NonMaxSuppression, for all images and classes at once."""

import numpy as np

from converter import dims
from converter.graph import Value, control_flow, op
from converter.lowering.expansion import expands
from converter.lowering.primitives import sort
from converter.lowering.selection import flattened, true_positions


def _extents(boxes: Value, centred: int) -> list[tuple[Value, Value]]:
    """The low and high edge along each of the two axes, as [images, 1, boxes]."""
    a, b, c, d = (op.Unsqueeze(op.Gather(boxes, i, axis=2), [1]) for i in range(4))
    if centred:
        return [(centre - size / 2, centre + size / 2) for centre, size in ((a, c), (b, d))]
    return [(op.Min(one, other), op.Max(one, other)) for one, other in ((a, c), (b, d))]


@expands("NonMaxSuppression")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int,
) -> Value:
    """Each round takes the best remaining box of every class and drops those that overlap it, in linear memory."""
    _, classes, count = shape = scores.known_shape
    if most is None or 0 in shape:
        return op.Identity(np.zeros((0, 3), np.int64))
    scores, order = sort(scores, 2, descending=True)
    edges = [
        [op.GatherElements(op.Expand(edge, list(shape)), order, axis=2) for edge in extent]
        for extent in _extents(boxes, center_point_box)
    ]
    area = (edges[0][1] - edges[0][0]) * (edges[1][1] - edges[1][0])
    places, threshold = op.Range(0, count, 1), op.Reshape(iou_threshold or 0.0, [])

    def any_left(left: Value) -> Value:
        return op.ReduceMax(op.Cast(left, to=np.int32), keepdims=0) > 0

    def take_best(iteration: Value, going: Value, left: Value, taken: Value) -> list[Value]:
        best = op.ReduceMin(op.Where(left, places, count - 1), [2])

        def of_best(x: Value) -> Value:
            return op.GatherElements(x, best, axis=2)

        height, width = (op.Max(op.Min(high, of_best(high)) - op.Max(low, of_best(low)), 0) for low, high in edges)
        shared = height * width
        overlaps = (shared > 0) & (shared / (area + of_best(area) - shared) > threshold)
        is_best = op.Equal(places, best)
        still = left & ~(overlaps | is_best)
        return [any_left(still), still, taken | (left & is_best)]

    left = scores > op.Reshape(score_threshold, []) if score_threshold else op.Expand(True, list(shape))
    _, taken = control_flow.loop(op.Reshape(most, []), any_left(left), [left, op.Expand(False, list(shape))], take_best)
    found = true_positions(flattened(taken))
    rows, classes = found / dims.maximum(count, 1), dims.maximum(classes, 1)
    columns = (rows / classes, op.Mod(rows, classes), op.Gather(flattened(order), found))
    return op.Concat(*(op.Unsqueeze(column, [1]) for column in columns), axis=1)
