"""A linear layer: a product with a weight, a bias, and the moves and slices that follow."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from converter import dims
from converter.graph import Node, Value, op
from converter.match.axes import padded
from converter.match.drafting import reshaped
from converter.match.layers.layout import COLUMN, CUTS, MOST_MOVES, MOVES, Layout, Placed, Rearrangement
from converter.match.layers.products import PRODUCTS, Product, is_parameter, picked_from
from converter.match.walks import made_by, only_reader
from converter.scope import Declined, ScopeGraph


@dataclass(frozen=True)
class Linear:
    product: Product
    end: Placed
    """Where the walk from the product has got to."""
    addend: tuple[Value, np.ndarray] | None = None
    """The bias, and the column that each of its elements belongs to."""

    @classmethod
    def into(cls, value: Value, graph: ScopeGraph, *, stacks: bool = False) -> Linear:
        """The layer that computes a value. With `stacks`, its weights may be those of several experts."""
        steps: list[tuple[Node, Value]] = []
        while len(steps) < MOST_MOVES and (node := made_by(value, MOVES | CUTS | {"Add"}, graph)):
            steps.append((node, value))
            is_biased_first = node.op_type == "Add" and _bias_in(node.operands[0], graph, stacks)
            value = node.operands[bool(is_biased_first)]
        if (node := made_by(value, PRODUCTS, graph)) is None:
            found = value.producer.op_type if value.producer else "an input"
            raise Declined("a linear layer", f"the result of {found}", quiet=True)
        product = Product.of(node, graph, stacks=stacks)
        linear = cls._begun(product, product.input_layout(), graph)
        for node, result in reversed(steps):
            if node.op_type != "Add":
                linear = replace(linear, end=Placed(result, linear.end.layout.after(node, result)))
            elif (biased := linear._plus(node, graph)) is not None:
                linear = biased
            else:
                raise Declined("a linear layer with one bias, the same for each row", "another sum", quiet=True)
        return linear

    @classmethod
    def after(cls, start: Placed, graph: ScopeGraph, *, stacks: bool = False) -> Linear:
        """The layer that alone reads a value, up to its bias."""
        *_, (value, layout) = start.later(graph)
        node = only_reader(value, PRODUCTS, graph)
        known = node and None not in [operand.shape for operand in node.operands]
        if not (node and known) or (product := Product.of(node, graph, stacks=stacks)).x is not value:
            readers = ", ".join(reader.op_type for reader in graph.readers(value)) or "none"
            raise Declined("a linear layer as the only reader", readers, quiet=True)
        linear = cls._begun(product, layout, graph)
        *_, last = linear.end.later(graph)
        add = only_reader(last.value, ("Add",), graph)
        return (add and replace(linear, end=last)._plus(add, graph)) or linear

    @property
    def start(self) -> Placed:
        return Placed(self.product.x, self.product.input_layout())

    def rearranged(self, how: Rearrangement) -> Linear:
        """Only its layout goes on, which says what the columns of `weight` and `bias` are."""
        return replace(self, end=self.end._replace(layout=self.end.layout.rearranged(how)))

    def weight(self) -> Value:
        """A draft: the columns that reach the end, in the order in which they stand there."""
        return _selected(self.product.matrix(), self.end.layout.columns())

    def bias(self) -> Value | None:
        if self.addend is None:
            return None
        bias, columns = self.addend
        flat = reshaped(bias, [*self.product.weight.known_shape[: self.product.is_stacked], len(columns)])
        order = np.argsort(columns)
        return _selected(flat, order[np.searchsorted(columns, self.end.layout.columns(), sorter=order)])

    def named(self, name: str) -> dict[str, Value | None]:
        """As the operands of a layer's op."""
        return {f"{name}_weight": self.weight(), f"{name}_bias": self.bias()}

    def nodes(self, graph: ScopeGraph) -> set[Node]:
        """From the product to the end."""
        found, value = {self.product.node}, self.end.value
        while (node := graph.producer(value)) and node not in found:
            found.add(node)
            is_biased_first = node.op_type == "Add" and _bias_in(node.operands[0], graph, self.product.is_stacked)
            value = node.operands[bool(is_biased_first)]
        return found

    @classmethod
    def _begun(cls, product: Product, layout: Layout, graph: ScopeGraph) -> Linear:
        linear = cls(product, Placed(product.node.output, product.result_layout(layout)))
        if product.bias is None:
            return linear
        # That of a convolution lacks the axes of the pixels.
        pixels = len(product.x.known_shape) - 2 if product.node.op_type == "Conv" else 0
        if (biased := linear._with_bias(product.bias, pixels, graph)) is None:
            raise Declined("a bias that is the same for each row", product.bias.type_text, quiet=True)
        return biased

    def _plus(self, add: Node, graph: ScopeGraph) -> Linear | None:
        other = add.operands[add.operands[0] is self.end.value]
        is_plain = self.addend is None and add.output.shape == self.end.value.shape and other.shape is not None
        biased = self._with_bias(other, 0, graph) if is_plain else None
        return biased and replace(biased, end=self.end._replace(value=add.output))

    def _with_bias(self, given: Value, missing: int, graph: ScopeGraph) -> Linear | None:
        layout, is_stacked = self.end.layout, self.product.is_stacked
        if (bias := _bias_in(given, graph, is_stacked)) is None:
            return None
        sizes = padded((*given.known_shape, *[1] * missing), len(layout.axes))
        columns = layout.columns()
        for axis, (size, whole) in enumerate(zip(sizes, layout.shape, strict=True)):
            is_columns = layout.labels(axis) == {COLUMN}
            if size != (whole if is_columns else 1) and (is_columns or not is_stacked):
                return None
        experts = self.product.weight.known_shape[0] if is_stacked else 1
        is_whole = dims.product(bias.known_shape) == experts * len(columns)
        return replace(self, addend=(bias, columns)) if is_whole else None


def _bias_in(value: Value, graph: ScopeGraph, stacks: bool) -> Value | None:
    return (stacks and picked_from(value, 2, graph)) or (value if is_parameter(value, graph) else None)


def _selected(tensor: Value, columns: np.ndarray) -> Value:
    first, step = int(columns[0]), int(columns[1] - columns[0]) if len(columns) > 1 else 1
    if step < 1 or not np.array_equal(columns, first + step * np.arange(len(columns))):
        return op.Gather(tensor, columns.astype(np.int64), axis=-1)
    if len(columns) == tensor.known_shape[-1]:
        return tensor
    return op.Slice(tensor, [first], [int(columns[-1]) + 1], [-1], [step])
