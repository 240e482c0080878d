"""Reads a node as the product of a tensor and a weight, whether it is a MatMul, Gemm, Einsum or pointwise Conv."""

from __future__ import annotations

from dataclasses import dataclass
from string import ascii_uppercase

from converter import dims
from converter.graph import Node, Value, is_float
from converter.graph.einsum import einsum_labels
from converter.match.axes import alike
from converter.match.drafting import reshaped, transposed
from converter.match.layers.layout import COLUMN, ROW, Layout, Run
from converter.match.walks import RESHAPES, made_by
from converter.scope import Declined, ScopeGraph

PRODUCTS = ("MatMul", "Gemm", "Einsum", "Conv")

_ON_WEIGHTS = RESHAPES | {"Cast", "Concat", "DequantizeLinear", "Div", "Gather", "Mul", "Slice", "Split", "Transpose"}
_MOST_STEPS = 4


def is_fixed(value: Value, graph: ScopeGraph, steps: int = _MOST_STEPS) -> bool:
    """Whether it is a constant, or is made of constants alone, as a dequantised weight is."""
    node = made_by(value, _ON_WEIGHTS, graph) if steps else None
    return value.is_constant or bool(node and all(is_fixed(operand, graph, steps - 1) for operand in node.operands))


def is_parameter(value: Value, graph: ScopeGraph) -> bool:
    """Also true of an input of known size: some models are fed their weights."""
    return is_fixed(value, graph) or (value.producer not in graph and dims.is_static(value.shape))


def picked_from(value: Value, rank: int, graph: ScopeGraph) -> Value | None:
    """The stack of this rank from which a Gather picks experts' weights, if the value is what it gives."""
    while node := made_by(value, RESHAPES, graph):
        if [size for size in value.known_shape if size != 1][1 - rank :] != [*node.operands[0].known_shape[1 - rank :]]:
            return None
        value = node.operands[0]
    if not (node := made_by(value, ("Gather", "GatherND"), graph)) or (stack := node.operands[0]).rank != rank:
        return None
    if node.op_type == "Gather":
        is_pick = node.attrs["axis"] % rank == 0
    else:
        is_pick = node.operands[1].known_shape[-1] == 1 and not node.attrs["batch_dims"]
    return stack if is_pick and is_parameter(stack, graph) else None


@dataclass(frozen=True)
class Product:
    """Each axis has a letter, as in an Einsum. A stack of experts' weights has one more axis, the first."""

    node: Node
    x: Value
    weight: Value
    letters: tuple[str, str, str]
    """Of `x`, of the weight less the axis of the experts, and of the result."""
    is_stacked: bool

    @classmethod
    def of(cls, node: Node, graph: ScopeGraph, *, stacks: bool = False) -> Product:
        """Raises Declined if it has no weight."""
        letters, result = _letters(node)
        for side in sorted((1, 0), key=lambda side: not is_fixed(node.operands[side], graph)):
            weight, own = node.operands[side], letters[side]
            while move := made_by(weight, ("Transpose",), graph):
                weight, own = move.operands[0], "".join(own[move.attrs["perm"].index(i)] for i in range(len(own)))
            is_weight = is_parameter(weight, graph) if side else is_fixed(weight, graph)
            stack = (weight if is_weight and weight.rank == 3 else picked_from(weight, 3, graph)) if stacks else None
            weight, own = (stack, own[-2:]) if stack else (weight, own)
            product = cls(node, node.operands[1 - side], weight, (letters[1 - side], own, result), stack is not None)
            if (stack or is_weight) and is_float(weight.dtype) and product._is_plain():
                return product
        raise Declined("a product with a weight matrix", f"another {node.op_type}", quiet=True)

    @property
    def bias(self) -> Value | None:
        """The one that a Gemm or a Conv adds itself."""
        return self.node.input(2)

    @property
    def summed(self) -> list[str]:
        return [letter for letter in self.letters[0] if letter in self.letters[1] and letter not in self.letters[2]]

    @property
    def made(self) -> list[str]:
        """The letters of the result's columns."""
        return [letter for letter in self.letters[2] if letter in self.letters[1] and letter not in self.letters[0]]

    def input_layout(self) -> Layout:
        letters, summed = self.letters[0], self.summed
        pairs = zip(letters, self.x.known_shape, strict=True)
        shape = tuple(self._sizes[letter] if letter in summed else size for letter, size in pairs)
        return Layout.of(shape, [COLUMN if letter in summed else ROW for letter in letters])

    def result_layout(self, given: Layout) -> Layout:
        """`given` is that of `x`, whose rows go on. It must have its columns, and nothing else, where the sum runs."""
        own, expected = self.letters[0], self.input_layout()
        if [*map(given.labels, range(len(own)))] != [*map(expected.labels, range(len(own)))]:
            raise Declined("a product that sums over the columns", "one over another axis", quiet=True)
        if given.runs(COLUMN) != expected.runs(COLUMN):
            raise Declined("columns that keep their order", "a permutation of them", quiet=True)
        shape, letters = self.node.output.known_shape, self.letters[2]
        axes = list(Layout.of(shape, [COLUMN if letter in self.made else ROW for letter in letters]).axes)
        for axis, letter in enumerate(letters):
            if letter in own and given.axes[own.index(letter)]:
                axes[axis] = given.axes[own.index(letter)]
            elif letter not in self.made and shape[axis] != 1:
                # Each expert gives rows of its own.
                axes[axis] = (Run(ROW, shape[axis], 0),)
        return Layout(tuple(axes))

    def matrix(self) -> Value:
        """A draft of the weight as [inputs, outputs], or as [experts, inputs, outputs]."""
        own, lead = self.letters[1], int(self.is_stacked)
        shape, sizes = self.weight.known_shape, self._sizes
        kept = [letter for letter in own if letter in (*self.summed, *self.made)]
        weight = reshaped(self.weight, [*shape[:lead], *(sizes[letter] for letter in kept)])
        weight = transposed(weight, [*range(lead), *(lead + kept.index(each) for each in (*self.summed, *self.made))])
        sides = (dims.product(sizes[letter] for letter in side) for side in (self.summed, self.made))
        return reshaped(weight, [*shape[:lead], *sides])

    @property
    def _sizes(self) -> dict[str, dims.Size]:
        return dict(zip(self.letters[1], self.weight.known_shape[self.is_stacked :], strict=True))

    def _is_plain(self) -> bool:
        (x, _, result), sizes = self.letters, self._sizes
        rest = [size for letter, size in sizes.items() if letter not in (*self.summed, *self.made)]
        given = [self.x.known_shape[x.index(letter)] for letter in self.summed]
        is_whole = alike(tuple(given), tuple(sizes[letter] for letter in self.summed))
        # The product that ends the experts may add them up too.
        keeps_rows = sum(letter not in (*result, *self.summed) for letter in x) <= self.is_stacked
        has_sides = bool(self.summed and self.made) and dims.is_static(self.weight.shape)
        return has_sides and is_whole and keeps_rows and set(rest) <= {1}


def _letters(node: Node) -> tuple[list[str], str]:
    """Those of the first two operands, and of the result."""
    attrs, ranks = node.attrs, [len(value.known_shape) for value in node.operands]
    if node.op_type == "Conv":
        is_pointwise = {*node.operands[1].known_shape[2:], *attrs.get("strides", ()), attrs["group"]} == {1}
        if is_pointwise and not any(attrs.get("pads", ())):
            pixels = ascii_uppercase[: ranks[0] - 2]
            return [f"ni{pixels}", f"oi{pixels}"], f"no{pixels}"
    elif node.op_type == "Gemm":
        if attrs["alpha"] == 1 and (attrs["beta"] == 1 or len(ranks) == 2):
            return ["ji" if attrs["transA"] else "ij", "kj" if attrs["transB"] else "jk"], "ik"
    elif len(ranks) == 2 and (node.op_type == "Einsum" or min(ranks) >= 2):
        letters, result = einsum_labels(attrs.get("equation", "...ij,...jk->...ik"), ranks)
        if all(len(set(own)) == len(own) for own in letters):
            return letters, result
    raise Declined("a plain product of two tensors", f"another {node.op_type}", quiet=True)
