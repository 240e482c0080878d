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
    "Add Sub Mul Div Pow Mod Min Max Sum Mean Where And Or Xor Equal Less LessOrEqual Greater GreaterOrEqual PRelu "
    "LayerNormalization RMSNormalization Expand".split()
)
SHAPING = ("Reshape", "Expand", "ConstantOfShape", "Range")

_NORMS = ("LayerNormalization", "RMSNormalization", "InstanceNormalization", "GroupNormalization")
_MOST_GUESSES = 400


def symbol_sizes(graph: Graph, least: int) -> dict[str, Size]:
    """A size of about `least` for each symbol. Raises InvalidProgramError if none fit together."""
    values = [*graph.inputs, *(value for node in graph.nodes for value in node.operands)]
    sizes = [size for value in values for size in value.shape or ()]
    sizes += [size for value in values if value.sizes is not None for size in value.sizes.ravel()]
    born = {symbol for node in graph.nodes if node.op_type == "NonZero" for symbol in _symbols(node.output.shape)}
    # How many elements a NonZero finds is up to the data.
    symbols = {symbol.name: symbol for symbol in _symbols(sizes) if symbol not in born}
    equations = [pair for pair in required_equalities(graph) if born.isdisjoint(_symbols(pair))]
    solved = _solve(equations)
    # Most guesses fail, and the shortest equations show that soonest.
    equations.sort(key=lambda pair: len(repr(pair)))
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
            sides = ((dims.substitute(a, chosen), dims.substitute(b, chosen)) for a, b in equations)
            if not all(a == b or not dims.is_static((a, b)) for a, b in sides):
                continue
            inputs = [dims.substitute(size, chosen) for value in graph.inputs for size in value.shape or ()]
        except (ValueError, ZeroDivisionError):
            continue
        if not free or all(dims.at_most(1, size) for size in inputs):
            return chosen
    raise InvalidProgramError(f"no small sizes fit the dimensions {', '.join(symbols)}")


def required_equalities(graph: Graph) -> list[tuple[Size, Size]]:
    """The pairs of sizes, not both numbers, that its ops need to be equal."""
    return [pair for pair in dict.fromkeys(_equations(graph, {})) if not dims.is_static(pair)]


def averaged(node: Node) -> Shape:
    """The sizes of the axes that a node takes a mean over."""
    if node.op_type not in ("ReduceMean", "GlobalAveragePool", *_NORMS) or not (shape := node.operands[0].shape):
        return ()
    if node.op_type != "ReduceMean":
        return shape[node.attrs.get("axis", 2) :]
    axes = node.operands[1].elements if len(node.operands) > 1 else None
    return tuple(shape[axis] for axis in axes) if axes else shape


def computes_with_a_symbol(graph: Graph) -> bool:
    """Whether a symbolic size enters its arithmetic, as the count of a mean or as an operand."""
    return any(
        not dims.is_static(averaged(node))
        or (node.op_type not in SHAPING and any(value.sizes is not None for value in node.operands))
        or (node.body is not None and computes_with_a_symbol(node.body))
        for node in graph.walk()
    )


def calls_in(size: Size) -> Iterator[dims.Call]:
    """Innermost first."""
    for monomial in size.terms if isinstance(size, Dim) else ():
        for call in (atom for atom in monomial if isinstance(atom, dims.Call)):
            yield from (*calls_in(call.left), *calls_in(call.right), call)


def _symbols(sizes: Sequence[Size] | None) -> Iterator[dims.Symbol]:
    return (symbol for size in sizes or () for symbol in dims.symbols(size))


def _solve(equations: Sequence[tuple[Size, Size]]) -> dict[str, Size]:
    solved: dict[str, Size] = {}
    for equation in equations:
        left, right = (dims.substitute(size, solved) for size in equation)
        for symbol in map(dims.from_atom, dict.fromkeys(dims.symbols(left - right))):
            options = (symbol + left - right, symbol + right - left)
            # A difference of other symbols could be negative.
            fitting = [size for size in options if symbol.atom not in set(dims.symbols(size)) and dims.at_most(0, size)]
            if fitting and symbol.name:
                solved = {name: dims.substitute(size, {symbol.name: fitting[0]}) for name, size in solved.items()}
                solved[symbol.name] = fitting[0]
                break
    return solved


def _equations(graph: Graph, outer: Mapping[str, Size]) -> Iterator[tuple[Size, Size]]:
    for value in graph.inputs:
        for size in value.shape or ():
            calls = calls_in(dims.substitute(size, outer))
            yield from (pair for c in calls if c.function == "broadcast" for pair in _aligned([(c.left,), (c.right,)]))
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


def _aligned(shapes: Sequence[Shape]) -> Iterator[tuple[Size, Size]]:
    """A size such as min(1, length) broadcasts. To equate it with the length would leave a probe only one element."""
    for axis in range(1, max(map(len, shapes)) + 1):
        sizes = [shape[-axis] for shape in shapes if len(shape) >= axis and not dims.at_most(shape[-axis], 1)]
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
        case "RNN" | "GRU" | "LSTM":
            batch_axis = 1 - node.attrs["layout"]
            states = (shape for value, shape in zip(node.operands, shapes, strict=True) if value in node.inputs[5:7])
            yield from ((shapes[0][batch_axis], shape[batch_axis]) for shape in states)
        case "Attention":
            yield from _attention_equations(node, shapes)
        case "RotaryEmbedding":
            batch_and_length = shapes[0][0], shapes[0][-2]
            yield from _aligned([batch_and_length, *(shape[:2] for shape in shapes[3:] or shapes[1:])])
            yield from _aligned(shapes[1:3])
        case "Concat":
            others = [axis for axis in range(len(result)) if axis != node.attrs["axis"] % len(result)]
            yield from ((shapes[0][axis], shape[axis]) for shape in shapes for axis in others)
        case "Reshape":
            before, after = list(shapes[0]), list(result)
            for size in (size for size in result if size in before):
                before.remove(size)
                after.remove(size)
            yield dims.product(before), dims.product(after)


def _attention_equations(node: Node, shapes: list[Shape]) -> Iterator[tuple[Size, Size]]:
    given = dict(zip((port for port, value in enumerate(node.inputs) if value), shapes, strict=True))
    query, key, value, past = given[0], given[1], given[2], [given[port] for port in (4, 5) if port in given]
    yield from ((query[0], shape[0]) for shape in (key, value, *past))
    yield from (*zip(key[:-1], value[:-1], strict=False), *pairwise(shape[-2] for shape in past))
    if 3 in given:
        heads = query[1] if len(query) == 4 else 1
        yield from _aligned([(query[0], heads, query[-2], key[-2] + (past[0][-2] if past else 0)), given[3]])
