"""Between [batch, heads, sequence, width] and [batch, sequence, heads * width], the layout that projections give.

Attention and RotaryEmbedding take either. On the second, the transposes around them cancel.
"""

from converter import fused
from converter.frontend.onnx.contrib.attention import split_heads
from converter.graph import Value


def split_like(y: Value, x: Value) -> Value:
    """`y` with as many heads as `x`, which has fixed heads."""
    heads = x.known_shape[1]
    assert isinstance(heads, int)
    return split_heads(y, heads)


def has_fixed_heads(x: Value) -> bool:
    return x.rank == 4 and all(isinstance(size, int) and size > 0 for size in x.known_shape[1::2])


def merges_freely(x: Value) -> bool:
    """Whether merging its heads undoes a transpose, perhaps one before a rotary embedding."""
    if not has_fixed_heads(x) or (node := x.producer) is None:
        return False
    if node.definition is fused.rotary_embedding:
        return merges_freely(node.operands[0])
    return (node.domain, node.op_type, node.attrs.get("perm")) == ("", "Transpose", (0, 2, 1, 3))
