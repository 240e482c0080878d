"""The graph that every stage works on. Its vocabulary is ONNX's, with the newest form of each op."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from converter.dims import Shape, labelled
from converter.errors import UnsupportedOpError
from converter.graph.budget import Budget
from converter.graph.data import ArrayData, Data

if TYPE_CHECKING:
    from onnx import ModelProto, TypeProto

ScopePath: TypeAlias = tuple[str, ...]

BASE_OPSET = 23
"""Ops of older opsets are upgraded to this one on import. Later opsets only add to it."""

FUSED_DOMAIN = "hlir"
FUSED_DOMAIN_VERSION = 1
FUSED_ATTRIBUTES_KEY = "hlir.attributes"
"""In the metadata of an exported ONNX function: the attributes of the fused op that it stands for, as JSON."""
ML_DOMAIN = "ai.onnx.ml"
SIZES_DOMAIN = "scopefuse"
REQUIRE = "<Require>"
"""The op that passes its other inputs on where the first is true, and else fails. See `requirements`."""


class NodeSink(Protocol):
    """What the operators of a Value, and the rules that simplify and fold, need of `GraphBuilder`, which uses them."""

    budget: Budget

    def emit(self, op_type: str, inputs: Sequence[Any], attrs: Any = None, *, outputs: int = 1) -> list[Value]: ...
    def sizes(self, elements: Any, dtype: Any = ...) -> Value: ...
    def literal(self, given: Any) -> Value: ...


active_sink: ContextVar[NodeSink] = ContextVar("active_builder")


def emit(op_type: str, *inputs: Any, **attrs: Any) -> Value:
    """Adds an op of one result to the graph that is being built."""
    return active_sink.get().emit(op_type, inputs, attrs)[0]


def _operator(op_type: str, *, reflected: bool = False) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Any) -> Value:
        return emit(op_type, other, self) if reflected else emit(op_type, self, other)

    return apply


@dataclass(eq=False, slots=True, repr=False)
class Value:
    """An edge of the graph: an input, a constant, or the output of a node.

    `dtype` and `shape` are None where they are unknown. Inside a definition, operators add nodes.
    """

    name: str = ""
    dtype: np.dtype | None = None
    shape: Shape | None = None
    producer: Node | None = None
    data: Data | None = None
    """Set for a constant, which has no producer and may be used in any graph."""
    sizes: np.ndarray | None = None
    """Set for the output of a `Sizes` node: its elements, as an array of `int` and `Dim` objects."""
    container: TypeProto | None = None
    """Set for a sequence, an optional or a map: its ONNX type."""
    items: tuple[Value, ...] | None = None
    """Set for a sequence of known length (or an optional known to be full or empty): its members."""
    consumers: list[Node] = field(default_factory=list)
    """The nodes that read or capture it. Kept up to date only while a ScopeGraph exists."""

    @classmethod
    def of(cls, data: Data | np.ndarray | np.generic, name: str = "") -> Value:
        """A constant."""
        data = data if isinstance(data, Data) else ArrayData(np.asarray(data))
        return cls(name, data.dtype, data.shape, data=data)

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    def made_by(self, *op_types: str) -> Node | None:
        """Its producer, if that is one of these ops of ONNX. Another domain may mean anything by the same name."""
        node = self.producer
        return node if node and not node.domain and node.op_type in op_types else None

    @property
    def constant(self) -> np.ndarray | None:
        """The elements of a constant. This reads a weight from its file."""
        return None if self.data is None else self.data.array()

    @property
    def scalar(self) -> Any:
        """The Python number in a constant of one element, else None."""
        return self.data.array().item() if self.data is not None and self.data.size == 1 else None

    @property
    def elements(self) -> list[Any] | None:
        """The flat elements of a constant or of a value computed from shapes (`int` and `Dim`), else None."""
        known = self.sizes if self.data is None else self.data.array()
        return None if known is None else known.ravel().tolist()

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def known_shape(self) -> Shape:
        """`shape`, for code that cannot do without the rank. Raises UnsupportedOpError where that is unknown."""
        if self.shape is None:
            raise UnsupportedOpError(
                f"the rank of {self.name!r} is unknown. Give the inputs' shapes with --input-shape."
            )
        return self.shape

    @property
    def type_text(self) -> str:
        shape = "?" if self.shape is None else ", ".join(str(labelled(size)) for size in self.shape)
        return f"{'?' if self.dtype is None else self.dtype.name}[{shape}]"

    def __repr__(self) -> str:
        return f"<{self.name!r}: {self.type_text}>"

    def __neg__(self) -> Value:
        return emit("Neg", self)

    def __invert__(self) -> Value:
        return emit("Not", self)

    # Makes NumPy leave `array * value` to the reflected operator.
    __array_ufunc__ = None
    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __pow__, __matmul__ = _operator("Pow"), _operator("MatMul")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__ = _operator("And"), _operator("Or")


class SourceOp(NamedTuple):
    """A node as the model file had it. All nodes that it became share this one object."""

    name: str
    op_type: str
    attrs: Mapping[str, Any]


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """One op.

    `attrs` holds Python values (numbers, strings, tuples, arrays, graphs), with the schema's defaults filled in.
    Optional inputs keep their position, as None; trailing ones are left off. `name` is unique in the model.

    Two domains are ScopeFuse's own. A fused op (`hlir`) has a `body`, which is traced from its `definition`, or holds
    the matched nodes where there is none. `scopefuse.Sizes` stands for all shape arithmetic: its output's `sizes` says
    what it computes, and `attrs["sources"]` gives, for each input, the `(axis, Dim)` that is read from its shape.
    """

    op_type: str
    inputs: list[Value | None]
    outputs: list[Value]
    attrs: dict[str, Any]
    domain: str = ""
    name: str = ""
    scope: ScopePath = ()
    source: SourceOp | None = None
    captures: tuple[Value, ...] = ()
    """The values of enclosing graphs that its subgraphs read, constants aside."""
    body: Graph | None = None
    definition: Any = None
    """The FusedOp that `body` was traced from."""
    obstacle: str = ""
    """Why the importer left an op of another domain as it was, where it knows other uses of that op."""
    was: tuple[str, ...] = ()
    """For a fused op: the types of the ops whose place it took."""

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def operands(self) -> list[Value]:
        """Every value that it depends on: the inputs that are present, then the captures."""
        return [value for value in (*self.inputs, *self.captures) if value is not None]

    @property
    def subgraphs(self) -> list[Graph]:
        """The branches of an If, or the body of a Loop or Scan."""
        return [attr for attr in self.attrs.values() if isinstance(attr, Graph)]

    @property
    def is_fused(self) -> bool:
        return self.body is not None

    @property
    def is_sizes(self) -> bool:
        return self.domain == SIZES_DOMAIN

    def find_captures(self) -> None:
        self.captures = tuple(dict.fromkeys(value for graph in self.subgraphs for value in graph.free_values()))

    def input(self, port: int) -> Value | None:
        """The input at a port, or None if it is left out."""
        return self.inputs[port] if port < len(self.inputs) else None

    def __repr__(self) -> str:
        return f"<{self.op_type} {self.name!r}>"


@dataclass(eq=False, slots=True)
class Graph:
    """Nodes in topological order. An output may be any value: an input, a constant, a capture, or another output."""

    inputs: list[Value]
    nodes: list[Node]
    outputs: list[Value]

    def walk(self) -> Iterator[Node]:
        """All nodes, those of subgraphs before their owner. The bodies of fused ops are not entered."""
        for node in self.nodes:
            for subgraph in node.subgraphs:
                yield from subgraph.walk()
            yield node

    def free_values(self) -> list[Value]:
        """What it reads from enclosing graphs, constants aside."""
        own = {*self.inputs, *(value for node in self.nodes for value in node.outputs)}
        read = [*(value for node in self.nodes for value in node.operands), *self.outputs]
        return [value for value in dict.fromkeys(read) if value not in own and not value.is_constant]

    def remove_dead_nodes(self) -> None:
        live, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if not live.isdisjoint(node.outputs):
                kept.append(node)
                live.update(node.operands)
        self.nodes = kept[::-1]


@dataclass(eq=False)
class Model:
    """A normalised graph, and what its file said besides."""

    graph: Graph
    output_names: list[str]
    """One per output of the graph. Inputs go by the names of their values."""
    name: str = "model"
    path: Path | None = None
    framework: Literal["onnx", "tensorflow"] = "onnx"
    source_node_count: int = 0
    opsets: dict[str, int] = field(default_factory=lambda: {"": BASE_OPSET})
    module_classes: dict[ScopePath, str] = field(default_factory=dict)
    header: ModelProto | None = None
    """The producer, doc strings and metadata of an ONNX file."""
    files: set[Path] = field(default_factory=set)
    """Every file that the model was read from."""
    source_names: dict[str, Value] = field(default_factory=dict)
    """The value that stands for each tensor name of the source's main graph. It may have been removed as dead."""
    frozen: dict[str, np.ndarray] = field(default_factory=dict)
    """Inputs of the source that became constants."""
    is_cut: bool = False
    """Whether its inputs or outputs are other tensors than the file's."""
    attributes: dict[str, Any] = field(default_factory=dict)
    """What transforms record for a runtime, as attributes of the HLIR module. Each name has a namespace: `my.limit`."""
    labels: dict[str, list[Any]] = field(default_factory=dict)
    """By output: the labels of its columns, in the place of maps, or those that it indexes, in the place of strings."""
    notes: list[str] = field(default_factory=list)
    """Where it differs from its source, for the user."""
