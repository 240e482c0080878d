"""A rotation of pairs: each element becomes itself times one table, plus or minus its partner times another."""

from collections.abc import Iterator, Sequence

import numpy as np

from converter import dims
from converter.fused.operands import widened
from converter.graph import Value, op
from converter.match.axes import alike, padded
from converter.match.drafting import reshaped, times
from converter.match.rotation.lanes import LANE_OPS, SELECTIONS, Lanes, Term, signed_permutation
from converter.match.walks import RESHAPES, downstream, made_by, upstream
from converter.scope import BindingFeature, Bound, Declined, ScopeGraph, sources

_MOST_ANCESTORS = 20
_MOST_OUTPUTS = 10


class RotatesPairs(BindingFeature):
    """The nodes turn pairs of elements of the last axis, however they pick them apart and put them together.

    It binds `x`, `cos`, `sin`, `interleaved` and `width` as `hlir.rotary_embedding` takes them.
    """

    anchors = ("Concat", "Gather", "Slice", "MatMul")

    def bind(self, bound: Bound, graph: ScopeGraph) -> Iterator[Bound]:
        anchor = bound.anchor
        if anchor.op_type != "Concat" and anchor.output.shape != anchor.operands[0].shape:
            return
        if anchor.op_type == "MatMul" and signed_permutation(anchor.operands[1]) is None:
            return
        found: list[tuple[int, Bound]] = []
        refusal = None
        for x in anchor.operands[:1] if anchor.op_type == "MatMul" else _selected_from(anchor.output, graph):
            lanes = Lanes(x, graph)
            if lanes[anchor.output] is None:
                continue
            for output in downstream(anchor.output, LANE_OPS - SELECTIONS, graph, _MOST_OUTPUTS):
                sums = lanes[output] if alike(output.shape, x.shape) else None
                if sums is not None and len(sums[0]) == 2:
                    try:
                        found.append((len(sums), _rotation(bound.at(output).updated(x=x), sums)))
                        break
                    except Declined as declined:
                        refusal = declined
        # The widest takes in the elements that pass through.
        yield from (rotation for _, rotation in sorted(found, key=lambda pair: -pair[0]))
        if refusal:
            raise refusal


def _selected_from(mixed: Value, graph: ScopeGraph) -> Iterator[Value]:
    """The tensors whose elements may have been picked apart to make this one, nearest first."""
    selections = (made_by(value, SELECTIONS, graph) for value in upstream(mixed, LANE_OPS, graph, _MOST_ANCESTORS))
    sources = (node.operands[0] for node in selections if node)
    found = (value for source in sources for value in upstream(source, RESHAPES | {"Cast"}, graph, 3))
    return (value for value in dict.fromkeys(found) if value.shape and not value.is_constant)


def _rotation(block: Bound, sums: np.ndarray) -> Bound:
    """`sums` has the terms of each element of the result. One that turns has two: its own and its partner's."""
    width = sum(len(terms) == 2 for terms in sums)
    if width % 2 or any(terms != (Term(lane),) for lane, terms in enumerate(sums[width:], width)):
        raise Declined("rotated pairs, then elements that pass through", "another mixture")
    own, crossed = zip(
        *(sorted(terms, key=lambda term: term.lane != lane) for lane, terms in enumerate(sums[:width])), strict=True
    )
    lanes = np.arange(width)
    partners = [term.lane for term in crossed]
    interleaved = width > 2 and partners == (lanes ^ 1).tolist()
    if [term.lane for term in own] != lanes.tolist() or not (
        interleaved or partners == np.roll(lanes, width // 2).tolist()
    ):
        raise Declined("pairs of neighbours, or of elements half the width apart", "other pairs")
    is_first = lanes % 2 == 0 if interleaved else lanes < width // 2
    cos = _table(own, np.ones(width), is_first)
    sin = _table(crossed, np.where(is_first, -1, 1), is_first)
    return block.updated(cos=cos, sin=sin, interleaved=interleaved, width=width)


def _table(terms: Sequence[Term], signs: np.ndarray, is_first: np.ndarray) -> Value:
    """The factors of these terms as one table, with an entry for each pair if both its elements read the same."""
    flat: dict[tuple[Value, int], Value] = {}
    for term in terms:
        if term.table is None:
            raise Declined("each element times a table", "one that is only added")
        if (term.table, term.depth) not in flat:
            # Where x was seen as [..., 4, 2], a table [7, 4, 2] becomes [7, 8].
            shape = padded(term.table.known_shape, term.depth)
            cut = len(shape) - term.depth
            flat[term.table, term.depth] = reshaped(term.table, [*shape[:cut], dims.product(shape[cut:])])
    first, *others = flat.values()
    if any(part.shape != first.shape for part in others):
        raise Declined("tables of one shape", " and ".join(table.type_text for table, _ in flat))
    table = op.Concat(first, *others, axis=-1) if others else first

    places = {key: index * first.known_shape[-1] for index, key in enumerate(flat)}
    entries = np.array([places[term.table, term.depth] + term.entry for term in terms if term.table])
    signs = signs * [term.sign for term in terms]
    if not np.array_equal(signs[is_first], signs[~is_first]) and not all(v.is_constant for v in sources(table)):
        raise Declined("a rotation, with opposite signs in each pair", "other signs")
    if all(np.array_equal(column[is_first], column[~is_first]) for column in (entries, signs)):
        entries, signs = entries[is_first], signs[is_first]
    if len(entries) != table.known_shape[-1] or not np.array_equal(entries, np.arange(len(entries))):
        table = op.Gather(table, entries.tolist(), axis=-1)
    # A half-precision table times a gain may overflow, where x times the gain does not.
    table = table if set(np.abs(signs)) == {1} else widened(table)
    return times(table, float(signs[0])) if len(set(signs)) == 1 else table * signs.tolist()
