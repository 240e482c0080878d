"""`Op`, the handle on one value of a function, and the structures that it lives in."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from converter.dims import Shape, Size
from converter.errors import InvalidParameterError
from converter.hlir.attributes import Attribute
from converter.hlir.types import Type


@dataclass(eq=False, slots=True)
class Block:
    """The body of a function or of a region. One with a `parent` may read the values of that."""

    parent: Block | None = None
    arguments: list[Op] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    results: list[Op] = field(default_factory=list)
    made: dict[Any, Op] = field(default_factory=dict)
    """Constants and sizes, so that each is made once."""
    carriers: dict[Size, tuple[Op, int]] = field(default_factory=dict)
    """A value and an axis to read each dynamic dimension from."""

    def reach(self) -> Iterator[Block]:
        block: Block | None = self
        while block is not None:
            yield block
            block = block.parent


@dataclass(eq=False, slots=True)
class Operation:
    """One line of a module. An argument of a block counts as an operation of its own."""

    name: str
    block: Block
    operands: Sequence[Op] = ()
    types: Sequence[Type] = ()
    attributes: dict[str, Attribute] = field(default_factory=dict)
    regions: Sequence[Block] = ()
    location: str | None = None


ARGUMENT = "argument"

OPERATOR_FUNCTIONS: dict[str, Callable[..., Op]] = {}
"""What the operators of `Op` call, by name. The functions build on this file, so the package enters them."""


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Op]:
    def apply(self: Op, *others: Any) -> Op:
        function = OPERATOR_FUNCTIONS[name]
        return function(*others, self) if reflected else function(self, *others)

    return apply


class Op:
    """A value: an argument, a constant, or one result of an operation.

    Operators follow NumPy, broadcasting included, but never change the element type: `/` on integers truncates.
    `==` compares handles; `equal` compares elements.
    """

    __slots__ = ("_index", "_known", "_operation", "type")

    def __init__(
        self, operation: Operation, index: int, type_: Type, known: Callable[[], np.ndarray] | None = None
    ) -> None:
        self._operation = operation
        self._index = index
        self._known = known
        self.type = type_

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> np.dtype:
        return self.type.dtype

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def name(self) -> str:
        """The name of an input or a weight, else that of the operation, such as "stablehlo.add"."""
        tag = self.attributes.get("hlir.name") or self.attributes.get("hlir.weight")
        return tag.value if tag else self._operation.name

    @property
    def location(self) -> str | None:
        return self._operation.location

    @property
    def attributes(self) -> dict[str, Attribute]:
        """Those of its operation. Entries that are added are printed."""
        return self._operation.attributes

    @property
    def operands(self) -> Sequence[Op]:
        return self._operation.operands

    @property
    def is_argument(self) -> bool:
        return self._operation.name == ARGUMENT

    @property
    def is_constant(self) -> bool:
        """True for a constant, and for a weight that was given its value."""
        return self._known is not None and (self.is_argument or self._operation.name == "stablehlo.constant")

    @property
    def constant(self) -> np.ndarray | None:
        return self._known() if self._known and self.is_constant else None

    @property
    def elements(self) -> list[Any] | None:
        """The flat elements of a constant, or of a tensor made by `from_sizes` (`int` and `Dim`), else None."""
        return self._known().ravel().tolist() if self._known else None

    def _retyped(self, type_: Type) -> Op:
        """The same value under a type that prints the same."""
        return Op(self._operation, self._index, type_, self._known)

    def __repr__(self) -> str:
        return f"<{self.name}: {self.type}>"

    def __bool__(self) -> bool:
        raise InvalidParameterError(f"{self} has no truth value while a module is built; use select or if_")

    # Makes NumPy leave `array * op` to the reflected operator.
    __array_ufunc__ = None
    # Indexing alone would make an Op iterable, without end along a dynamic axis.
    __iter__ = None
    __getitem__ = _operator("subscript")
    astype, reshape, transpose = _operator("convert"), _operator("reshape"), _operator("transpose")
    __neg__, __abs__, __invert__ = _operator("negate"), _operator("abs"), _operator("not_")
    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", reflected=True)
    __mod__, __rmod__ = _operator("modulo"), _operator("modulo", reflected=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", reflected=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", reflected=True)
    __and__, __rand__ = _operator("and_"), _operator("and_", reflected=True)
    __or__, __ror__ = _operator("or_"), _operator("or_", reflected=True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", reflected=True)
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")


@dataclass(eq=False)
class Function:
    """A function of a module."""

    name: str
    is_public: bool = False
    attributes: dict[str, Attribute] = field(default_factory=dict)
    _body: Block = field(default_factory=Block, repr=False)
    _result_attributes: list[dict[str, Attribute]] = field(default_factory=list, repr=False)

    @property
    def inputs(self) -> list[Op]:
        """Its arguments, weights aside."""
        return [argument for argument in self._body.arguments if "hlir.weight" not in argument.attributes]

    @property
    def outputs(self) -> list[Op]:
        return list(self._body.results)
