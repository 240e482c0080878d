"""Follows where the rows and columns of a layer go through reshapes, transposes and slices."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from converter import dims
from converter.dims import Shape, Size
from converter.graph import Node, Value
from converter.graph.shapes.movement import slice_range
from converter.match import drafting
from converter.match.walks import RESHAPES, made_by, only_reader
from converter.scope import Declined, ScopeGraph

ROW, COLUMN = "row", "column"
MOVES = RESHAPES | {"Transpose"}
CUTS = frozenset({"Slice", "Split", "Gather"})
MOST_MOVES = 12

_ANY_SIZE = 64


class Run(NamedTuple):
    """`size` of the things that are called `label`, `stride` apart."""

    label: str
    size: Size
    stride: Size


class Rearrangement(NamedTuple):
    """A reshape, a transpose and a reshape."""

    parts: Shape
    perm: tuple[int, ...]
    shape: Shape

    def applied(self, x: Value) -> Value:
        if list(self.perm) != sorted(self.perm):
            x = drafting.transposed(drafting.reshaped(x, self.parts), self.perm)
        return regrouped(x, self.shape)


@dataclass(frozen=True)
class Layout:
    """The runs that make up each axis of a tensor, outermost first. An axis of size 1 has none.

    The keys among 3 * 4 * 8 packed columns may be the axes (4 columns, 8 apart) and (8 columns, 1 apart), from 32 on.
    """

    axes: tuple[tuple[Run, ...], ...]
    first_column: int = 0

    @classmethod
    def of(cls, shape: Shape, labels: Sequence[str]) -> Layout:
        """The axes of one label count through it together, the last one fastest."""
        axes = []
        strides: dict[str, Size] = dict.fromkeys(labels, 1)
        for size, label in zip(shape[::-1], labels[::-1], strict=True):
            axes.append(() if size == 1 else (Run(label, size, strides[label]),))
            strides[label] *= size
        return cls(tuple(axes[::-1]))

    @property
    def shape(self) -> Shape:
        return tuple(dims.product(run.size for run in axis) for axis in self.axes)

    def runs(self, label: str | None = None) -> tuple[Run, ...]:
        """Those of a label, or all, in order and joined where they go on from one another."""
        return _joined(run for axis in self.axes for run in axis if label in (None, run.label))

    def labels(self, axis: int) -> set[str]:
        return {run.label for run in self.axes[axis]}

    def columns(self) -> np.ndarray:
        """The numbers of the columns that it holds, in order."""
        found = np.array([self.first_column])
        for run in self.runs(COLUMN):
            found = np.add.outer(found, np.arange(_fixed(run.size)) * _fixed(run.stride)).ravel()
        return found

    def renumbered(self) -> Layout:
        """The same, with its columns counted from 0 in the order in which they stand."""
        stride = dims.product(run.size for run in self.runs(COLUMN))
        axes = [list(axis) for axis in self.axes]
        for axis in axes:
            for place, run in enumerate(axis):
                if run.label == COLUMN:
                    axis[place] = run._replace(stride=(stride := stride // run.size))
        return Layout(tuple(map(_joined, axes)))

    def transposed(self, perm: Iterable[int]) -> Layout:
        return replace(self, axes=tuple(self.axes[axis] for axis in perm))

    def reshaped(self, shape: Shape) -> Layout:
        axes = _dealt(self.runs(), shape, _quotient)
        if axes is None:
            # Each input has its own symbols for the batch and the sequence, and a model mixes them as it likes.
            axes = _dealt([run for axis in self.axes for run in axis], shape, _likely_quotient)
        if axes is None:
            raise _tangled(f"a reshape from {list(self.shape)} to {list(shape)}")
        return replace(self, axes=axes)

    def after(self, node: Node, result: Value) -> Layout:
        """That of a result of one of the MOVES or CUTS."""
        if node.op_type == "Transpose":
            return self.transposed(node.attrs["perm"])
        layout = self
        for axis, span in _spans(node, result) if node.op_type in CUTS else ():
            layout = layout._cut(axis, span)
        return layout.reshaped(result.known_shape)

    def before(self, node: Node) -> Layout:
        """That of the operand of one of the MOVES."""
        if node.op_type == "Transpose":
            return self.transposed(np.argsort(node.attrs["perm"]))
        return self.reshaped(node.operands[0].known_shape)

    def into(self, other: Layout) -> Rearrangement:
        """What turns a tensor of this layout into one of the other."""
        marks = {(run.label, mark) for run in (*self.runs(), *other.runs()) for mark in _ends(run)}
        own, wanted = ([part for run in side.runs() for part in _split(run, marks)] for side in (self, other))
        if set(own) != set(wanted):
            raise _tangled(f"{list(self.shape)} that cannot be turned into {list(other.shape)}")
        return Rearrangement(tuple(run.size for run in own), tuple(map(own.index, wanted)), other.shape)

    def rearranged(self, how: Rearrangement) -> Layout:
        return self.reshaped(how.parts).transposed(how.perm).reshaped(how.shape)

    def _cut(self, axis: int, span: range) -> Layout:
        outer, *inner = _joined(self.axes[axis]) or [Run(COLUMN, 1, 1)]
        block = dims.product(run.size for run in inner)
        is_even = not inner or (span.step == 1 and span.start % block == len(span) % block == 0)
        if self.labels(axis) - {COLUMN} or not is_even or span.step < 1 or not span:
            raise _tangled("a slice of other things than whole groups of columns")
        count = len(span) // block
        kept = (*([] if count == 1 else [Run(COLUMN, count, outer.stride * span.step)]), *inner)
        first = self.first_column + _fixed(span.start // block * outer.stride)
        return Layout((*self.axes[:axis], kept, *self.axes[axis + 1 :]), first)


class Placed(NamedTuple):
    """A value and its layout."""

    value: Value
    layout: Layout

    def as_laid_out(self, layout: Layout) -> Value:
        """A draft of the value in another layout."""
        return self.layout.into(layout).applied(self.value)

    def earlier(self, graph: ScopeGraph) -> Iterator[Placed]:
        """Itself, then each value that only MOVES lead from."""
        value, layout = self
        for _ in range(MOST_MOVES):
            yield Placed(value, layout)
            if (node := made_by(value, MOVES, graph)) is None:
                return
            try:
                value, layout = node.operands[0], layout.before(node)
            except Declined:
                return

    def later(self, graph: ScopeGraph) -> Iterator[Placed]:
        """Itself, then each value that only MOVES lead to, as long as nothing else reads the one before."""
        value, layout = self
        for _ in range(MOST_MOVES):
            yield Placed(value, layout)
            if (node := only_reader(value, MOVES, graph)) is None or node.operands[0] is not value:
                return
            try:
                value, layout = node.output, layout.after(node, node.output)
            except Declined:
                return


def _tangled(found: str) -> Declined:
    return Declined("moves that keep a layer's rows and columns apart", found, quiet=True)


def _fixed(size: Size) -> int:
    if not isinstance(size, int):
        raise Declined("a known number of columns", size, quiet=True)
    return size


def _quotient(whole: Size, part: Size) -> Size | None:
    return whole // part if whole != 0 and part != 0 and whole // part * part == whole else None


def regrouped(x: Value, shape: Shape) -> Value:
    """A size that the model left open with -1 is left open again: its formula may need sizes that are out of reach."""
    calls = [size.atom if isinstance(size, dims.Dim) else None for size in shape]
    divided = [axis for axis, call in enumerate(calls) if isinstance(call, dims.Call) and call.function == "floordiv"]
    if x.shape == shape or len(divided) != 1 or shape[divided[0]] in x.known_shape:
        return drafting.reshaped(x, shape)
    return drafting.reshaped(x, [-1 if axis in divided else size for axis, size in enumerate(shape)])


def likely(size: Size) -> Size:
    """The size if all symbols were one number, which is enough to tell how a reshape groups its axes."""
    try:
        return dims.substitute(size, {symbol.name: _ANY_SIZE for symbol in dims.symbols(size)})
    except (ValueError, ZeroDivisionError):
        return size


def _likely_quotient(whole: Size, part: Size) -> Size | None:
    if (count := _quotient(likely(whole), likely(part))) is None:
        return None
    return 1 if count == 1 else _quotient(whole, part) or whole // part


def _dealt(
    runs: Iterable[Run], shape: Shape, divided: Callable[[Size, Size], Size | None]
) -> tuple[tuple[Run, ...], ...] | None:
    pending, axes = list(runs), []
    for size in shape:
        axis: list[Run] = []
        while size != 1:
            if not pending:
                return None
            run = pending.pop(0)
            if (outer := divided(size, run.size)) is not None:
                size = outer
            elif (inner := divided(run.size, size)) is not None:
                pending.insert(0, run._replace(size=inner))
                run, size = Run(run.label, size, run.stride * inner), 1
            else:
                return None
            axis.append(run)
        axes.append(_joined(axis))
    return None if pending else tuple(axes)


def _joined(runs: Iterable[Run]) -> tuple[Run, ...]:
    joined: list[Run] = []
    for run in runs:
        if joined and (joined[-1].label, joined[-1].stride) == (run.label, run.size * run.stride):
            run = run._replace(size=joined.pop().size * run.size)
        joined.append(run)
    return tuple(joined)


def _ends(run: Run) -> tuple[Size, Size]:
    return run.stride, run.stride * run.size


def _split(run: Run, marks: set[tuple[str, Size]]) -> list[Run]:
    """Cut at each stride that lies inside it."""
    for label, mark in marks:
        inner = _quotient(mark, run.stride) if label == run.label and mark not in _ends(run) else None
        if inner is not None and (outer := _quotient(run.size, inner)) is not None:
            return [*_split(Run(label, outer, mark), marks), *_split(run._replace(size=inner), marks)]
    return [run]


def _spans(node: Node, result: Value) -> Iterator[tuple[int, range]]:
    """Each axis that one of the CUTS shortens, and the indices that it keeps."""
    shape, given = node.operands[0].known_shape, [value.elements if value else None for value in node.inputs[1:]]
    if any(value and not value.is_constant for value in node.inputs[1:]):
        raise _tangled(f"a {node.op_type} at places that are computed")
    axis = node.attrs.get("axis", 0) % len(shape)
    if node.op_type == "Split":
        start = sum(_fixed(part.known_shape[axis]) for part in node.outputs[: node.outputs.index(result)])
        yield axis, range(start, start + _fixed(result.known_shape[axis]))
    elif node.op_type == "Gather":
        indices = [index % _fixed(shape[axis]) for index in given[0] or ()]
        if not indices or indices != list(span := range(indices[0], indices[-1] + 1)):
            raise _tangled("a Gather of scattered places")
        yield axis, span
    else:
        starts, ends, axes, steps = (*given, None, None)[:4]
        for place, (start, end) in enumerate(zip(starts or (), ends or (), strict=True)):
            axis, step = (axes[place] if axes else place) % len(shape), steps[place] if steps else 1
            if shape[axis] != result.known_shape[axis] or step != 1:
                yield axis, slice_range(_fixed(shape[axis]), start, end, step)
