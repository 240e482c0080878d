"""Memrefs and groups. Every index is checked: while building if it is known, else when the kernel runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from converter.kernel.arithmetic import Number, Operand, Size, require, scalar, size
from converter.kernel.ir import Value, builder, emit, error
from converter.kernel.types import MemrefType, ScalarType, i8, i32, index, memref, u8


class Memref(Value):
    """A view of memory. `x[i, j]` loads and stores; with a slice or too few indices it is a `subview`."""

    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    root: Value
    """The argument or the alloca whose memory this is."""

    @property
    def element(self) -> ScalarType:
        return self.type.element

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def T(self) -> Memref:
        return permute(self, range(self.rank)[::-1])

    def __getitem__(self, key: Any) -> Any:
        key = key if isinstance(key, tuple) else (key,)
        if len(key) == self.rank and not any(isinstance(each, slice) for each in key):
            return load(self, *key)
        if len(key) > self.rank or any(isinstance(each, slice) and each.step is not None for each in key):
            raise error(f"{self} takes at most {self.rank} indices, and slices without a step")
        offsets, sizes = [], []
        for each, extent in zip((*key, *[slice(None)] * self.rank), self.shape, strict=False):
            if isinstance(each, slice):
                offsets.append(0 if each.start is None else each.start)
                stop = extent if each.stop is None else each.stop
                sizes.append(stop if each.start is None else stop - each.start)
            else:
                offsets.append(each)
                sizes.append(None)
        return subview(self, offsets, sizes)

    def __setitem__(self, key: Any, value: Operand) -> None:
        store(value, self, *(key if isinstance(key, tuple) else (key,)))

    def __iter__(self) -> Any:
        raise error(f"{self} cannot be iterated: use loop, foreach or parallel")

    def measure(self, root: Value) -> Memref:
        """Reads the dynamic sizes and strides of a memref that comes from the caller."""
        self.root = root
        self.shape = tuple(_extent(self, "size", axis, n) for axis, n in enumerate(self.type.shape))
        self.strides = tuple(_extent(self, "stride", axis, n) for axis, n in enumerate(self.type.strides))
        return self


class Group(Value):
    """A list of memrefs: `group[i]`, for i below `group.size`."""

    size: Size

    def __getitem__(self, position: Size) -> Memref:
        _require_index(size(position), self.size, self, 0)
        emit("member", [self, scalar(position)], [member := Memref(self.type.member)])
        return member.measure(self)

    __iter__ = Memref.__iter__

    def measure(self) -> Group:
        self.size = _extent(self, "size", 0, self.type.size)
        return self


def load(source: Memref, *indices: Size) -> Number:
    emit("load", [source, *_checked_indices(source, indices)], [result := Number(source.element)])
    return result


def store(value: Operand, target: Memref, *indices: Size) -> None:
    checked = _checked_indices(target, indices)
    emit("store", [scalar(value, target.element), target, *checked])
    builder().written.add(target.root)


def prefetch(source: Memref, *indices: Size) -> None:
    """Asks for an element's cache line ahead of its use. It reads nothing, so the indices may lie outside."""
    require_rank(source, len(indices))
    emit("prefetch", [source, *map(scalar, indices)])


def alloca(element: ScalarType, shape: Sequence[int], *, zeroed: bool = True) -> Memref:
    """Memory on the stack, until the end of the clause. Inside a parallel loop, each iteration has its own.

    Unless it is `zeroed`, it starts with arbitrary values.
    """
    if not isinstance(element, ScalarType) or not all(isinstance(n, int) and n >= 0 for n in shape):
        raise error(f"alloca takes a scalar type and sizes that are known while building, not {element}, {shape}")
    builder().reserve_stack(math.prod(shape) * element.dtype.itemsize)
    emit("alloca" if zeroed else "alloca_unzeroed", [], [result := Memref(memref(element, shape))])
    return result.measure(result)


def subview(source: Memref, offsets: Sequence[Size], sizes: Sequence[Size | None]) -> Memref:
    """A block of `source`. An axis whose size is None is indexed, and so dropped."""
    require_rank(source, len(offsets))
    require_rank(source, len(sizes))
    offsets = [size(each) for each in offsets]
    for axis, (offset, count) in enumerate(zip(offsets, sizes, strict=True)):
        if count is None:
            _require_index(offset, source.shape[axis], source, axis)
        else:
            require_span(source, axis, offset, size(count))
    kept = [axis for axis, count in enumerate(sizes) if count is not None]
    return _view("subview", source, [size(sizes[a]) for a in kept], [source.strides[a] for a in kept], offsets)


def expand(source: Memref, axis: int, sizes: Sequence[Size]) -> Memref:
    """Splits an axis into several, whose sizes multiply to its own."""
    _require_axes(source, axis, axis)
    sizes = [size(each) for each in sizes]
    message = f"the sizes do not multiply to that of axis {axis} of {source}"
    strides, left = [source.strides[axis]], source.shape[axis]
    require(bool(sizes), message)
    # By division, since a product could wrap around.
    for each in reversed(sizes[1:]):
        require(each > 0, message)
        require(left % each == 0, message)
        left = left // each
        strides.insert(0, strides[0] * each)
    require(left == sizes[0], message)
    shape = [*source.shape[:axis], *sizes, *source.shape[axis + 1 :]]
    return _view("expand", source, shape, [*source.strides[:axis], *strides, *source.strides[axis + 1 :]])


def fuse(source: Memref, first: int, last: int) -> Memref:
    """Joins the axes from `first` to `last`, inclusive. They must follow each other in memory without gaps."""
    _require_axes(source, first, last)
    count = source.shape[last]
    for axis in reversed(range(first, last)):
        extent = source.shape[axis]
        packed = (extent <= 1) | (count == 0) | (source.strides[axis] == source.strides[last] * count)
        require(packed, f"the axes {first} to {last} of {source} are not contiguous")
        count = count * extent
    shape = [*source.shape[:first], count, *source.shape[last + 1 :]]
    return _view("fuse", source, shape, [*source.strides[:first], *source.strides[last:]])


def permute(source: Memref, order: Sequence[int]) -> Memref:
    """The same memory with its axes in another order."""
    require_rank(source, len(order))
    require(sorted(order) == list(range(source.rank)), f"{list(order)} is not an order of the axes of {source}")
    return _view("permute", source, [source.shape[a] for a in order], [source.strides[a] for a in order])


def broadcast(source: Memref, shape: Sequence[Size]) -> Memref:
    """Repeats `source` along new leading axes and along those of the static size 1, as NumPy does."""
    shape = [size(each) for each in shape]
    require_rank(source, *range(len(shape) + 1))
    strides: list[Size] = [0] * (added := len(shape) - source.rank)
    for axis, wanted in enumerate(shape[added:]):
        repeated = source.type.shape[axis] == 1
        require(repeated or source.shape[axis] == wanted, f"{source} does not broadcast to {shape}")
        strides.append(0 if repeated else source.strides[axis])
    for each in shape:
        require(each >= 0, "a size is negative")
    return _view("broadcast", source, shape, strides)


def words(source: Memref) -> Memref:
    """Bytes whose last axis has four adjacent ones, as i32 without that axis."""
    if not isinstance(source, Memref) or source.element not in (u8, i8) or source.type.shape[-1:] != (4,):
        raise error(f"words takes u8 or i8 with a last axis of 4, not {source}")
    require(source.strides[-1] == 1, f"the bytes of {source} are not adjacent")
    for stride in source.strides[:-1]:
        require(stride % 4 == 0, f"the strides of {source} are no whole words")
    return _view("words", source, [*source.shape[:-1]], [stride // 4 for stride in source.strides[:-1]], element=i32)


def require_rank(source: Memref, *ranks: int) -> None:
    if not isinstance(source, Memref) or source.rank not in ranks:
        raise error(f"expected a memref of rank {' or '.join(map(str, ranks))}, found {source}")


def require_span(source: Memref, axis: int, offset: Size, count: Size) -> None:
    message = f"a block reaches outside axis {axis} of {source}"
    require(count >= 0, message)
    require(count <= source.shape[axis], message)
    require(offset >= 0, message)
    require(offset <= source.shape[axis] - count, message)


def _require_axes(source: Memref, first: int, last: int) -> None:
    if not isinstance(source, Memref) or not 0 <= first <= last < source.rank:
        raise error(f"{source} has no {f'axis {first}' if first == last else f'axes {first} to {last}'}")


def _checked_indices(source: Memref, indices: Sequence[Size]) -> list[Number]:
    require_rank(source, len(indices))
    for axis, each in enumerate(indices):
        _require_index(size(each), source.shape[axis], source, axis)
    return [scalar(each) for each in indices]


def _require_index(position: Size, extent: Size, source: Value, axis: int) -> None:
    message = f"an index is outside axis {axis} of {source}"
    active = builder()
    body = active.open[-1]
    stops = [stop for argument, stop in zip(body.arguments, body.extents, strict=False) if argument is position]
    if not stops or source.clause is body:
        require(position >= 0, message)
        require(position < extent, message)
    elif stops[0] is not extent:
        # Once, in front of the loop: LLVM does not vectorise a loop that can be left in the middle.
        with active.before_clause():
            fits = stops[0] <= extent
            for other in body.extents:
                fits = fits | (other <= 0)
            require(fits, message)


def _view(
    name: str, source: Memref, shape: list[Size], strides: list[Size], offsets: Sequence[Size] = (), element: Any = None
) -> Memref:
    def static(extents: list[Size]) -> tuple[int | None, ...]:
        return tuple(each if isinstance(each, int) else None for each in extents)

    view = Memref(MemrefType(element or source.element, static(shape), static(strides)))
    view.root, view.shape, view.strides = source.root, tuple(shape), tuple(strides)
    dynamic = [each for each in (*shape, *strides) if isinstance(each, Value)]
    emit(name, [source, *map(scalar, offsets), *dynamic], [view])
    return view


def _extent(source: Value, name: str, axis: int, static: int | None) -> Size:
    if static is not None:
        return static
    emit(name, [source], [result := Number(index)], axis=axis)
    return result
