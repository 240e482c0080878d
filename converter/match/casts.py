"""Blocks in half precision: the casts around them, and how exact their constants can be."""

from collections.abc import Iterator

from converter.graph import Node, Value, is_float
from converter.match.drafting import cast, item_size
from converter.match.walks import made_by, only_reader
from converter.scope import BindingFeature, Bound, ScopeGraph


class Casts(BindingFeature):
    """Takes in a cast of `x` up to float32 and the cast back, which a fused op does itself. It always matches."""

    def bind(self, bound: Bound, graph: ScopeGraph) -> Iterator[Bound]:
        # Steps after the op must see its result before it is rounded.
        x, output = (bound["x"], bound.output) if bound.steps else outside_casts(bound["x"], bound.output, graph)
        yield bound.at(output).updated(x=cast(x, max(x, output, key=item_size).dtype))


def outside_casts(x: Value, output: Value, graph: ScopeGraph) -> tuple[Value, Value]:
    """The ends of a block, moved outwards if it is cast up to float32 and back."""
    entry = made_by(x, ("Cast",), graph)
    if entry is None or not is_float_cast(entry) or not item_size(narrow := entry.operands[0]) < item_size(x) <= 4:
        return x, output
    if output.dtype != narrow.dtype and (leave := only_reader(output, ("Cast",), graph)):
        return (narrow, leave.output) if leave.output.dtype == narrow.dtype else (x, output)
    return (narrow if output.dtype == narrow.dtype else x), output


def is_float_cast(node: Node) -> bool:
    return node.op_type == "Cast" and is_float(node.operands[0].dtype) and is_float(node.output.dtype)


def slack(*values: Value) -> float:
    """How far, relatively, a constant beside these values may be from its exact value to make a block worth a probe."""
    narrow = {str(value.dtype) for value in values if item_size(value) < 4}
    return 1e-2 if "bfloat16" in narrow else 2e-3 if narrow else 2e-5
