"""Chooses small sizes for symbolic dimensions: different ones, unless the graph needs them to be equal."""

import random
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, pairwise

from converter import dims
from converter.dims import Dim, Shape, Size
from converter.errors import InvalidProgramError
from converter.graph import Node
from converter.graph.ir import Graph

BROADCASTING = frozenset(
    "Add Sub Mul Div Pow Mod Min Max Sum Mean Where And Or Xor Equal Less LessOrEqual Greater GreaterOrEqual PRelu "  # noqa: SIM905
    "LayerNormalization RMSNormalization Expand".split()
)

_MOST_GUESSES = 400


def symbol_sizes(graph: Graph, least: int) -> dict[str, Size]:
    """A size of about `least` for each symbol. Raises InvalidProgramError if none fit together."""
    values = [*graph.inputs, *(value for node in graph.nodes for value in node.operands)]
    sizes = [size for value in values for size in value.shape or ()]
    sizes += [size for value in values if value.sizes is not None for size in value.sizes.flat]
    symbols = {symbol.name: symbol for size in sizes for symbol in dims.symbols(size)}
    equations = [pair for pair in dict.fromkeys(_equations(graph, {})) if any(isinstance(s, Dim) for s in pair)]
    solved = _solve(equations)
    free = [symbol for name, symbol in symbols.items() if name not in solved]
    taken = {*sizes, *solved.values()}
    unused = (size for size in count(least) if size not in taken)
    first = [next(unused) for _ in free]
    guesses = random.Random(0)
    for attempt in range(_MOST_GUESSES):
        wanted = [size * guesses.choice((1, 1, 2, 4, 8)) for size in guesses.sample(first, len(first))]
        if attempt >= _MOST_GUESSES // 2:
            wanted = [guesses.randint(1, least + 5) for _ in free]
        pairs = zip(free, wanted if attempt else first, strict=True)
        chosen: dict[str, Size] = {s.name: int(min(max(size, s.lower), s.upper)) for s, size in pairs}
        try:
            chosen |= {name: dims.substitute(size, chosen) for name, size in solved.items()}
            sides = [(dims.substitute(a, chosen), dims.substitute(b, chosen)) for a, b in equations]
            inputs = [dims.substitute(size, chosen) for value in graph.inputs for size in value.shape or ()]
        except (ValueError, ZeroDivisionError):
            continue
        agree = all(a == b or not dims.is_static((a, b)) for a, b in sides)
        if agree and (not free or all(dims.at_most(1, size) for size in inputs)):
            return chosen
    raise InvalidProgramError(f"no small sizes fit the dimensions {', '.join(symbols)}")


def _solve(equations: Sequence[tuple[Size, Size]]) -> dict[str, Size]:
    solved: dict[str, Size] = {}
    for equation in equations:
        left, right = (dims.substitute(size, solved) for size in equation)
        for one, other in ((left, right), (right, left)):
            if isinstance(one, Dim) and one.name and one.name not in {symbol.name for symbol in dims.symbols(other)}:
                solved = {name: dims.substitute(size, {one.name: other}) for name, size in solved.items()}
                solved[one.name] = other
                break
    return solved


def _equations(graph: Graph, outer: Mapping[str, Size]) -> Iterator[tuple[Size, Size]]:
    for value in graph.inputs:
        for size in value.shape or ():
            yield from _broadcasts(dims.substitute(size, outer))
    for node in graph.nodes:
        known = [value.shape for value in (*node.operands, node.output) if value.shape is not None]
        if len(known) <= len(node.operands):
            continue
        *shapes, result = (tuple(dims.substitute(size, outer) for size in shape) for shape in known)
        if node.body is None:
            yield from ((a, b) for a, b in _node_equations(node, shapes, result) if a != b)
            continue
        arguments = zip(node.body.inputs, shapes, strict=True)
        pairs = (pair for value, shape in arguments for pair in zip(value.shape or (), shape, strict=False))
        yield from _equations(node.body, {a.name: b for a, b in pairs if isinstance(a, Dim) and a.name})


def _broadcasts(size: Size) -> Iterator[tuple[Size, Size]]:
    if isinstance(size, Dim) and isinstance(call := size.atom, dims.Call) and call.function == "broadcast":
        yield from (*_broadcasts(call.left), *_broadcasts(call.right), (call.left, call.right))


def _aligned(shapes: Sequence[Shape]) -> Iterator[tuple[Size, Size]]:
    for axis in range(1, max(map(len, shapes)) + 1):
        sizes = [shape[-axis] for shape in shapes if len(shape) >= axis and shape[-axis] != 1]
        yield from pairwise(sizes)


def _node_equations(node: Node, shapes: list[Shape], result: Shape) -> Iterator[tuple[Size, Size]]:
    match node.op_type:
        case "Expand":
            yield from _aligned([shapes[0], tuple(node.operands[1].elements or ())])
        case op_type if op_type in BROADCASTING:
            yield from _aligned(shapes)
        case "MatMul":
            yield from _aligned([shape[:-2] for shape in shapes])
            yield shapes[0][-1], shapes[1][-min(2, len(shapes[1]))]
        case "Gemm":
            yield shapes[0][1 - node.attrs["transA"]], shapes[1][node.attrs["transB"]]
        case "Einsum":
            labelled: dict[str, Size] = {}
            for term, shape in zip(node.attrs["equation"].replace(" ", "").split("->")[0].split(","), shapes):  # noqa: B905
                head, _, tail = term.partition("...")
                for label, size in (*zip(head, shape), *zip(tail[::-1], shape[::-1])):  # noqa: B905
                    if size != 1:
                        yield labelled.setdefault(label, size), size
        case "Conv":
            yield shapes[0][1], shapes[1][1] * node.attrs["group"]
        case "BatchNormalization" | "InstanceNormalization" | "GroupNormalization" if len(shapes[0]) > 1:
            yield shapes[0][1], shapes[1][0]
        case "Concat":
            others = [axis for axis in range(len(result)) if axis != node.attrs["axis"] % len(result)]
            yield from ((shapes[0][axis], shape[axis]) for shape in shapes for axis in others)
        case "Reshape":
            before, after = list(shapes[0]), list(result)
            for size in (size for size in result if size in before):
                before.remove(size)
                after.remove(size)
            yield dims.product(before), dims.product(after)
