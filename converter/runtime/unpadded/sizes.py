"""The size of every axis in a stage as a formula, and the conditions under which the stage is valid.

The padding rules know both, so they are run on a copy that is then thrown away.
"""

from collections.abc import Sequence

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func

from converter import dims
from converter.dims import Dim, Shape, Size
from converter.runtime import mlir
from converter.runtime.padding.arithmetic import SizeArithmetic
from converter.runtime.padding.assumptions import Assumptions
from converter.runtime.padding.rewriting import rewrite


class Unbounded(Assumptions):
    """Assumes no upper bounds. The copy is padded for the example alone."""

    def __init__(self, example: dict[str, int]) -> None:
        # A second set of sizes tells those that are equal from those that happen to be.
        super().__init__(example, {name: size + 2 + 3 * index for index, (name, size) in enumerate(example.items())})
        self.example = example

    def bound(self, size: Size) -> int:
        self.require(size)
        return max(int(isinstance(size, Dim)), int(dims.bounds(dims.substitute(size, self.example))[0]))


class Sizes:
    """Of the top-level values of a stage without control flow. It raises what `rewrite` does."""

    def __init__(self, module: ir.Module, arguments: Sequence[Shape], assumptions: Assumptions) -> None:
        self.assume = assumptions
        values = _values(module)
        with mlir.parsed(mlir.bytecode(module)) as copy:
            end = mlir.terminator(mlir.body(mlir.main_function(copy)))
            func.ReturnOp(_values(copy), ip=ir.InsertionPoint(end))
            end.erase()
            self._shapes = dict(zip(values, rewrite(copy, arguments, [], [], assumptions).results, strict=True))
        # An empty axis is made static, so that the compiler never meets one that it does not know of.
        for size in dict.fromkeys(size for shape in self._shapes.values() for size in shape):
            if not assumptions.holds(size - 1):
                assumptions.pinned(size)
        self._arithmetic = SizeArithmetic(assumptions)
        for value in values:
            if reader := mlir.producer(value, "stablehlo.get_dimension_size"):
                axis = mlir.attribute(reader, "dimension").value
                self._arithmetic.known[value] = [self._shapes[reader.operands[0]][axis]]

    def shape(self, value: ir.Value) -> Shape:
        return tuple(map(self.assume.simplest, self._shapes[value]))

    def elements(self, value: ir.Value) -> list[Size]:
        """Of a tensor that holds sizes."""
        return self._arithmetic.sizes(value)


def _values(module: ir.Module) -> list[ir.Value]:
    block = mlir.body(mlir.main_function(module))
    return [*block.arguments, *(result for op in block.operations for result in op.results)]
