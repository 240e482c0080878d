"""Decides whether a standardisation is a layer norm or a group norm, looking through the reshapes around it.

Frameworks reshape a tensor so that the axes of some op do the job, and reshape the result back. Two shapes describe the
same statistics if they have the same runs of kept and of normalised elements: [2, 8, 20] over axis 2 and
[2, 8, 4, 5] over axes 2 and 3 are both 16 kept, then 20 normalised.
"""

from collections.abc import Collection, Iterator
from itertools import combinations, groupby

from converter import dims, fused
from converter.dims import Shape, Size
from converter.errors import InvalidParameterError
from converter.graph import FusedOp, Value
from converter.match.axes import alike, running_products, varying_axes
from converter.match.drafting import expanded, reshaped
from converter.match.formula.affine import fits, weight_count, with_affine, with_fitting_weights
from converter.match.formula.feature import ROOTS
from converter.match.walks import RESHAPES, only_reader, upstream
from converter.scope import BindingFeature, Bound, Declined, ScopeGraph

_WEIGHTS = ("scale", "bias")


class Reshaped(BindingFeature):
    """The bound standardisation, with the reshapes, scale and bias around it, is best read as this norm.

    `norm` is `layer_norm` or `group_norm`. It binds their operands and attributes.
    """

    def __init__(self, norm: FusedOp) -> None:
        if norm not in (fused.layer_norm, fused.group_norm):
            raise InvalidParameterError(f"Reshaped takes layer_norm or group_norm, not {norm!r}")
        self._norm = norm

    def bind(self, bound: Bound, graph: ScopeGraph) -> Iterator[Bound]:
        readings = _readings(bound, graph)
        if readings and _kind(readings[0]) is not self._norm:
            raise Declined(f"a {self._norm.name}", f"a {_kind(readings[0]).name}", quiet=True)
        best: dict[Value, Bound] = {}
        for reading in (reading for reading in readings if _kind(reading) is self._norm):
            best.setdefault(reading.output, reading)
        return map(_as_operands, best.values())


def _kind(norm: Bound) -> FusedOp:
    """Until `_as_operands`, a group norm has its channel axis as `axes`, and weights that broadcast against x."""
    return fused.group_norm if norm.get("groups") else fused.layer_norm


def _as_operands(norm: Bound) -> Bound:
    shape = norm.output.known_shape
    norm = norm if alike(norm["x"].shape, shape) else norm.updated(x=reshaped(norm["x"], shape))
    if _kind(norm) is fused.layer_norm:
        return with_fitting_weights(norm)
    (axis,) = norm["axes"]
    vectors = {n: expanded(reshaped(w, [dims.product(w.shape)]), [shape[axis]]) for n in _WEIGHTS if (w := norm.get(n))}
    return norm.updated(axes=None, channel_axis=axis, **vectors)


def _readings(core: Bound, graph: ScopeGraph) -> list[Bound]:
    """Best first: the one that takes in most weights, then most reshapes, then the likelier kind."""
    plain = list(_in_frame(core, core["x"], core.output)) or ([core] if core.anchor.op_type in ROOTS else [])
    readings = [with_affine(norm, graph) for norm in plain] + plain
    earlier = list(upstream(core["x"], RESHAPES, graph, 4))[1:]
    # Inside the reshapes, a group norm's weights vary along both kept and normalised axes.
    for inner in [core, with_affine(core.updated(axes=None), graph).updated(axes=core["axes"])] if earlier else ():
        if back := only_reader(inner.output, RESHAPES, graph):
            x = next((source for source in earlier if source.shape == back.output.shape), earlier[0])
            framed = [with_affine(norm, graph) for norm in _in_frame(inner, x, back.output)]
            # Without a tensor that had this shape, or a weight that needs it, the reshape belongs to the next block.
            readings += [n for n in framed if x.shape == n.output.shape or weight_count(n) > weight_count(inner)]

    def merit(norm: Bound) -> tuple[int, bool, int]:
        shape, first, groups = norm.output.known_shape, norm["axes"][0], norm.get("groups") or 0
        is_image = sum(size != 1 for axis, size in enumerate(shape) if axis not in (0, first)) > 1
        is_likely_group = (
            core.anchor.op_type == "InstanceNormalization"
            or (is_image and (weight_count(norm) > 0 or groups == shape[first]))
            or 1 < groups != shape[first]
        )
        likelihood = 2 * is_likely_group if groups else 1
        # A bias alone, along a sequence, does not make the tokens channels.
        weights = weight_count(norm) if likelihood or norm.get("scale") else 0
        return weights, norm["x"] is not core["x"], likelihood

    return sorted(readings, key=merit, reverse=True)


def _in_frame(inner: Bound, x: Value, output: Value) -> Iterator[Bound]:
    """Each way to say `inner` in the shape of `output`: as a layer norm, then as a group norm."""
    own, shape, framed = inner.output.known_shape, output.known_shape, inner.at(output).updated(x=x)
    runs = _runs(own, inner["axes"])
    weights = {name: inner[name] for name in _WEIGHTS if inner.get(name)}
    if shape == own and fits(inner, *weights.values()):
        yield framed
    elif fits(inner, *weights.values()):
        spans = (tuple(range(start, end)) for start, end in reversed([*combinations(range(len(shape) + 1), 2)]))
        if axes := next((span for span in spans if _runs(shape, span) == runs), None):
            # For the example above, a weight [20] becomes [4, 5].
            before, after = _only(own, inner["axes"]), _only(shape, axes)
            yield framed.updated(axes=axes, **{n: reshaped(expanded(w, before), after) for n, w in weights.items()})

    kept = dims.product(size for axis, size in enumerate(own) if axis not in inner["axes"])
    for axis in sorted({1, len(shape) - 1}) if len(shape) > 1 and 0 not in shape else ():
        groups, channels = kept // shape[0], shape[axis]
        if not isinstance(groups, int) or not groups or (isinstance(channels, int) and channels % groups):
            continue
        # [2, 32, 5] in 8 groups is [2, 8, 4, 5], normalised over all but the batch and the groups.
        split = (*shape[:axis], groups, channels // groups, *shape[axis + 1 :])
        if _runs(split, set(range(1, len(split))) - {axis}) == runs:
            per_channel = {name: _per_channel(weight, own, shape, axis, groups) for name, weight in weights.items()}
            if all(per_channel.values()):
                yield framed.updated(axes=(axis,), groups=groups, **per_channel)


def _per_channel(weight: Value, inner: Shape, shape: Shape, axis: int, groups: int) -> Value | None:
    """A weight that broadcasts against `inner`, as one along the channel axis of `shape`, if it is that.

    For [2, 32, 5] seen as [2, 8, 4, 5], a weight may be [8, 4, 1], one per channel, or [8, 1, 1], one per group.
    """
    starts = running_products(inner)
    first, channels = dims.product(shape[:axis]), shape[axis]
    for count in (channels, groups):
        if first in starts and first * count in starts:
            axes = range(starts.index(first), starts.index(first * count))
            if varying_axes(weight.known_shape, len(inner)) <= set(axes) and len(weight.known_shape) <= len(inner):
                if count != dims.product(weight.known_shape):
                    weight = expanded(weight, [size if a in axes else 1 for a, size in enumerate(inner)])
                if count != channels:
                    weight = expanded(reshaped(weight, [count, 1]), [count, channels // count])
                return reshaped(weight, _only(shape, [axis]))
    return None


def _runs(shape: Shape, axes: Collection[int]) -> list[tuple[bool, Size]]:
    marked = [(axis in axes, size) for axis, size in enumerate(shape) if size != 1]
    return [(mark, dims.product(size for _, size in run)) for mark, run in groupby(marked, key=lambda pair: pair[0])]


def _only(shape: Shape, axes: Collection[int]) -> Shape:
    """The shape of a weight along these axes: [2, 32, 5] and axis 1 give [32, 1]."""
    return tuple(size if axis in axes else 1 for axis, size in enumerate(shape))[min(axes) :]
