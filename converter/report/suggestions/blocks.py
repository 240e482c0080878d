"""The parts of a graph that could become one op: those with one result, whose inner values nothing else needs."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from converter.graph import Node, Value, is_float
from converter.scope import Region, ScopeGraph

_ARITHMETIC = frozenset(
    "Abs Acos Acosh Add And Asin Asinh Atan Atanh Cast Ceil Celu Clip Cos Cosh Div Elu Equal Erf Exp Floor Greater "
    "GreaterOrEqual HardSigmoid LeakyRelu Less LessOrEqual Log Max Min Mod Mul Neg Not Or Pow PRelu Reciprocal "
    "ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Round "
    "Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Tan Tanh ThresholdedRelu Where Xor".split()
)
_ACTIVATIONS = ("gelu", "silu", "mish", "hard_swish", "softmax", "log_softmax")
"""The composites that a formula may call."""
PRODUCTS = ("MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose")

_SAME_FOR_ANY_SIZE = ("Squeeze", "Unsqueeze")
_LONGEST_FORMULA = 48
_LARGEST_BLOCK = 4000


@dataclass(frozen=True, eq=False)
class Block:
    graph: ScopeGraph
    members: frozenset[Node]
    last: Node

    @cached_property
    def nodes(self) -> list[Node]:
        """Each after its operands, in an order that depends on the block's structure alone."""
        ordered: dict[Node, None] = {}
        pending = [self.last]
        while pending:
            made = (value.producer for value in pending[-1].operands)
            if first := next((node for node in made if node in self.members and node not in ordered), None):
                pending.append(first)
            else:
                ordered[pending.pop()] = None
        return list(ordered)

    @cached_property
    def is_formula(self) -> bool:
        is_short = len(self.members) <= _LONGEST_FORMULA
        return is_short and is_float(self.last.output.dtype) and all(map(_fits_formula, self.members))

    @cached_property
    def structure(self) -> Hashable:
        """Equal for blocks that one plugin takes. Their sizes, weights and float constants may differ."""
        numbers: dict[Value, int] = {}

        def read(value: Value | None) -> Hashable:
            if value is None or (not self.is_formula and is_given(value)):
                return value and "given"
            if value.is_constant:
                return "float" if is_float(value.dtype) else repr(value.elements)
            return numbers.setdefault(value, len(numbers))

        return tuple(
            (node.op_type, self.is_formula and repr(node.attrs), *map(read, (*node.inputs, *node.outputs)))
            for node in self.nodes
        )


def is_given(value: Value) -> bool:
    """Whether it is known without running the model."""
    return value.is_constant or value.sizes is not None


def computes(node: Node) -> bool:
    """Whether it is unfused arithmetic, other than a bias, which belongs to the product before it."""
    if node.op_type == "Add" and any(value.is_constant for value in node.operands):
        return not any(value.producer and value.producer.op_type in PRODUCTS for value in node.operands)
    return node.op_type in _ARITHMETIC and not node.domain


def block_of(graph: ScopeGraph, nodes: Iterable[Node]) -> Block | None:
    region = Region(graph, nodes)
    is_plain = all(node.op_type.isidentifier() and not node.subgraphs for node in region.members)
    is_known = all(node.is_fused or not node.domain for node in region.members)
    if not (is_plain and is_known) or len(region.members) > _LARGEST_BLOCK or len(outputs := region.outputs) != 1:
        return None
    last = outputs[0].producer
    return Block(graph, frozenset(region.members), last) if last and last.output is outputs[0] else None


def blocks_in(graph: ScopeGraph) -> Iterator[Block]:
    """Its named scopes, its runs of arithmetic, and what lies between each fork and its join."""
    scopes = (scope.members for scope in graph.scope_tree.root.all_sub_scopes)
    grown = (nodes for node in graph.nodes.values() for find in (_formulas, _branches) for nodes in find(node, graph))
    found = dict.fromkeys(frozenset(nodes) for nodes in (*scopes, *grown) if len(nodes) > 1)
    return filter(None, (block_of(graph, nodes) for nodes in found))


def _fits_formula(node: Node) -> bool:
    is_move = node.op_type in _SAME_FOR_ANY_SIZE and len(node.operands) == 2 and node.operands[1].is_constant
    is_arithmetic = node.definition is not None if node.is_fused else not node.domain
    is_arithmetic &= node.op_type in (*_ARITHMETIC, *_ACTIVATIONS)
    has_fixed_axes = not node.op_type.startswith("Reduce") or all(value.is_constant for value in node.operands[1:])
    return (is_move or is_arithmetic) and has_fixed_axes and all(value.sizes is None for value in node.operands)


def _serves_only(node: Node, members: set[Node], graph: ScopeGraph) -> bool:
    return not any(graph.is_output(v) or not members.issuperset(graph.readers(v)) for v in node.outputs)


def _formulas(last: Node, graph: ScopeGraph) -> Iterator[set[Node]]:
    """The arithmetic that only leads to a node: all of it, and each part that reads a single tensor."""
    if not (computes(last) and _fits_formula(last)):
        return
    members, read = {last}, {value for value in last.operands if not is_given(value)}
    while len(members) < _LONGEST_FORMULA:
        if len(read) == 1:
            yield set(members)
        makers = (node for node in map(graph.producer, read) if node and _fits_formula(node))
        free = [node for node in makers if computes(node) or node.op_type in _SAME_FOR_ANY_SIZE]
        if not (free := graph.ordered(node for node in free if _serves_only(node, members, graph))):
            break
        members.add(free[-1])
        read = read - {free[-1].output} | {value for value in free[-1].operands if not is_given(value)}
    yield members


def _branches(join: Node, graph: ScopeGraph) -> Iterator[set[Node]]:
    """The nodes from the nearest value that all of a node's operands come from."""
    waiting = {value: {port} for port, value in enumerate(v for v in dict.fromkeys(join.operands) if not is_given(v))}
    ports, members = len(waiting), {join}
    while ports > 1 and len(members) < _LARGEST_BLOCK:
        makers = graph.ordered({node for node in map(graph.producer, waiting) if node})
        reached = [value for value in waiting if not makers or value.producer is makers[-1]]
        if forks := [value for value in reached if len(waiting[value]) == ports]:
            yield graph.dependents(forks, join) & members
            return
        if not makers:
            return
        leads_to = set().union(*map(waiting.pop, reached))
        if _serves_only(makers[-1], members, graph):
            members.add(makers[-1])
            for value in (value for value in makers[-1].operands if not is_given(value)):
                waiting.setdefault(value, set()).update(leads_to)
        if len(set().union(*waiting.values())) < ports:
            return
