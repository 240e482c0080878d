"""The shapes of ONNX's Attention. Its own inference takes symbolic sizes of the value for 0, and leaves caches open."""

from converter.dims import Shape, is_static
from converter.graph.ir import Value
from converter.graph.shapes.rules import same_size, shape_rule


@shape_rule("Attention")
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past: Value | None = None,
    past_value: Value | None = None,
    *others: Value | None,
    outputs: int,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
) -> list[Shape | None] | None:
    for first, second in ((key, value), (past, past_value)):
        if first and second and first.rank == second.rank:
            for pair in zip(first.known_shape[:-1], second.known_shape, strict=False):
                same_size(*pair)
    if query.rank == 3:
        # ONNX's definition would deal the keys out over the query's batch.
        same_size(query.known_shape[0], key.known_shape[0])
    is_open = outputs > 3 or (value.rank == 3 and not is_static(value.known_shape[2:]))
    if not (past.rank == 4 and (outputs > 1 or is_open) if past else is_open):
        return None
    shapes = [_by_head(x, heads) for x, heads in ((query, q_num_heads), (key, kv_num_heads), (value, kv_num_heads))]
    (batch, heads, queries, _), (_, groups, new, width), (*_, value_width) = shapes
    keys = past.known_shape[2] + new if past else new
    result = (batch, heads, queries, value_width) if query.rank == 4 else (batch, queries, heads * value_width)
    caches = [(batch, groups, keys, each) for each in (width, value_width)]
    found: list[Shape | None] = [result, *caches, (batch, heads, queries, keys)]
    return found[:outputs]


def _by_head(x: Value, heads: int) -> Shape:
    if x.rank == 4:
        return x.known_shape
    if x.rank != 3 or heads < 1:
        raise ValueError("it takes operands of rank 4, or of rank 3 with the numbers of heads")
    batch, length, hidden = x.known_shape
    return batch, heads, length, hidden // heads
