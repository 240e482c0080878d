"""Non-maximum suppression."""

import numpy as np

from converter import dims
from converter.frontend.tensorflow.moves import full, iota, move_axis, pad, reshape, unsqueeze
from converter.frontend.tensorflow.operands import Entry, cast, entries, like, scalar, static, vector
from converter.frontend.tensorflow.registry import imports
from converter.graph import Value, constant, op
from converter.graph.control_flow import loop


def _overlaps(boxes: Value, box: Value) -> Value:
    """Intersection over union. Either pair of opposite corners may give a box."""

    def corners(x: Value) -> tuple[Value, Value]:
        one, other = op.Split(x, [2, 2], axis=-1, outputs=2)
        return op.Min(one, other), op.Max(one, other)

    def area(low: Value, high: Value) -> Value:
        return op.ReduceProd(op.Max(high - low, 0), [-1], keepdims=0)

    (low, high), (own_low, own_high) = corners(boxes), corners(box)
    shared = area(op.Max(low, own_low), op.Min(high, own_high))
    return op.Where(shared > 0, shared / (area(low, high) + area(own_low, own_high) - shared), like(shared, 0))


def _select(boxes: Value, scores: Value, rounds: Entry, overlap: Value, least: Value, sigma: Value) -> list[Value]:
    """Takes the best box `rounds` times, for any leading axes. A positive `sigma` only lowers its neighbours.

    Gives their indices, their scores and whether each is valid, along the last axis. The others come last, as zeros.
    """
    boxes, scores, overlap, least, sigma = (cast(x, np.float32) for x in (boxes, scores, overlap, least, sigma))
    *leading, count = scores.known_shape
    if count == 0:
        return [full([*leading, rounds], constant(0, dtype)) for dtype in (np.int32, np.float32, bool)]
    gone = like(scores, -np.inf)

    def take_best(_: Value, condition: Value, left: Value) -> list[Value]:
        best = op.ArgMax(left, axis=-1)
        score = op.GatherElements(left, best, axis=-1)
        overlaps = _overlaps(boxes, op.GatherElements(boxes, full([*leading, 1, 4], unsqueeze(best, -1)), axis=-2))
        softened = left * op.Exp(-0.5 / sigma * overlaps * overlaps)
        lowered = op.Where(sigma > 0, softened, op.Where(overlaps > overlap, gone, left))
        stays = ~op.Equal(iota(count), best) & (left > least)
        return [condition, op.Where(stays, lowered, gone), op.Squeeze(best, [-1]), op.Squeeze(score, [-1])]

    _, *chosen = loop(scalar(rounds), constant(True), [op.Where(scores > least, scores, gone)], take_best)
    indices, scores = (move_axis(x, 0, -1) for x in chosen)
    valid = scores > least
    return [op.Where(valid, cast(indices, np.int32), 0), op.Where(valid, scores, 0), valid]


def _count(valid: Value) -> Value:
    return op.ReduceSum(cast(valid, np.int32), [-1], keepdims=0)


@imports("NonMaxSuppressionV2", "NonMaxSuppressionV3")
def suppress(boxes: Value, scores: Value, most: Value, overlap: Value, least: Value | None = None) -> Value:
    if 0 in (scores.known_shape[0], most.scalar):
        return constant([], np.int32)
    boxes, scores = unsqueeze(cast(boxes, np.float32), 0), unsqueeze(cast(scores, np.float32), 0, 1)
    thresholds = (x and reshape(cast(x, np.float32), [1]) for x in (overlap, least))
    selected = op.NonMaxSuppression(boxes, scores, vector(entries(most)), *thresholds)
    return cast(op.Gather(selected, 2, axis=1), np.int32)


@imports("NonMaxSuppression")
def suppress_by_attribute(boxes: Value, scores: Value, most: Value, *, iou_threshold: float = 0.5) -> Value:
    return suppress(boxes, scores, most, constant(iou_threshold))


@imports("NonMaxSuppressionV4", outputs="selected_indices valid_outputs")
def suppress_and_count(
    boxes: Value, scores: Value, most: Value, overlap: Value, least: Value, *, pad_to_max_output_size: bool = False
) -> list[Value]:
    inputs = boxes, scores, most, overlap, least, constant(0.0)
    return suppress_softly(*inputs, pad_to_max_output_size=pad_to_max_output_size)[::2]


@imports("NonMaxSuppressionV5", outputs="selected_indices selected_scores valid_outputs")
def suppress_softly(
    boxes: Value,
    scores: Value,
    most: Value,
    overlap: Value,
    least: Value,
    sigma: Value,
    *,
    pad_to_max_output_size: bool = False,
) -> list[Value]:
    if sigma.scalar == 0 and not pad_to_max_output_size:
        indices = suppress(boxes, scores, most, overlap, least)
        return [indices, op.Gather(scores, indices), cast(op.Size(indices), np.int32)]
    indices, kept, valid = _select(boxes, scores, entries(most)[0], overlap, least, sigma)
    if not pad_to_max_output_size:
        places = op.Squeeze(op.NonZero(valid), [0])
        indices, kept = op.Gather(indices, places), op.Gather(kept, places)
    return [indices, cast(kept, scores.dtype), _count(valid)]


@imports("CombinedNonMaxSuppression", outputs="nmsed_boxes nmsed_scores nmsed_classes valid_detections")
def suppress_by_class(
    boxes: Value,
    scores: Value,
    most_per_class: Value,
    most: Value,
    overlap: Value,
    least: Value,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> list[Value]:
    batch, count, classes = scores.known_shape
    (per_class,), (total,) = static(most_per_class.elements, "limit"), static(most.elements, "limit")
    total = dims.minimum(total, per_class * classes) if pad_per_class else total
    rounds = min(per_class, count) if isinstance(count, int) else per_class
    boxes = full([batch, classes, count, 4], move_axis(boxes, 2, 1))
    indices, kept, valid = _select(boxes, move_axis(scores, 2, 1), rounds, overlap, least, constant(0.0))

    candidates = classes * rounds
    ranked = reshape(op.Where(valid, kept, like(kept, -np.inf)), [batch, candidates])
    ranked = pad(ranked, [0, 0], [0, dims.maximum(total - candidates, 0)], like(kept, -np.inf))
    best, places = op.TopK(ranked, vector([total]), axis=1, outputs=2)
    valid, places = best > -np.inf, op.Min(places, candidates - 1)
    labels = places / rounds
    rows = labels * count + cast(op.GatherElements(reshape(indices, [batch, candidates]), places, axis=1), np.int64)
    picked = op.GatherND(reshape(boxes, [batch, classes * count, 4]), unsqueeze(rows, 2), batch_dims=1)
    picked = op.Where(unsqueeze(valid, 2), op.Clip(picked, 0, 1) if clip_boxes else picked, 0)
    return [picked, op.Where(valid, best, 0), op.Where(valid, cast(labels, np.float32), 0), _count(valid)]
