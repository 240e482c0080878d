"""Gives a model's inputs their shapes, from what the file declares and what the user asks for."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from converter.dims import Shape, Size, Symbol, from_atom
from converter.errors import InvalidParameterError, context, suggestion
from converter.frontend.options import ImportOptions, SizeRequest
from converter.graph.builder import GraphBuilder
from converter.graph.inference import require_possible
from converter.graph.ir import Value
from converter.graph.names import unique_name


class DeclaredInput(NamedTuple):
    dtype: np.dtype | None
    shape: Sequence[int | str | None] | None
    """Each dimension is a size, a name, or None for neither. The whole is None where the rank is unknown."""


def add_inputs(
    builder: GraphBuilder, declared: Mapping[str, DeclaredInput], options: ImportOptions
) -> dict[str, Value]:
    """The value of each declared input: a constant if it is frozen, else a new input of the graph."""
    for flag, names in (("--input-shape", options.input_shapes), ("--freeze", options.frozen)):
        for name in names:
            if name not in declared:
                raise InvalidParameterError(f"{flag}: the model has no input {name!r}. {suggestion(name, declared)}")
    frozen = {name: _frozen(name, declared[name], array) for name, array in options.frozen.items()}
    requests = {**options.input_shapes, **{name: array.shape for name, array in frozen.items()}}
    named: dict[str, SizeRequest] = {}
    for name, request in requests.items():
        _require_fit(name, declared[name], request)
        for size, wanted in zip(declared[name].shape or (), request, strict=False):
            if isinstance(size, str) and wanted is not None:
                named.setdefault(size, wanted)

    values = {}
    taken: dict[str, int] = {}
    for name, (dtype, shape) in declared.items():
        if name in options.frozen:
            values[name] = Value.of(frozen[name], name)
        else:
            if shape is None and dtype is not None and name not in requests and name in options.example_shapes:
                shape = [None] * len(options.example_shapes[name])
            values[name] = builder.input(name, dtype, _shape(name, shape, requests.get(name), named, taken))
            with context(f"input {name!r}"):
                require_possible(values[name].shape or ())
    return values


def _frozen(name: str, declared: DeclaredInput, array: np.ndarray) -> np.ndarray:
    """A lone number also serves an input of one element, and 0 and 1 serve as truth values."""
    dtype, shape = declared
    if not array.ndim and shape and all(size == 1 for size in shape):
        array = array.reshape([1] * len(shape))
    if dtype is None:
        return array
    is_whole = array.dtype.kind in "biu" and dtype.kind in "biu"
    if not (np.array_equal(array.astype(dtype), array) if is_whole else np.can_cast(array.dtype, dtype, "same_kind")):
        raise InvalidParameterError(f"--freeze: input {name!r} is {dtype}, which cannot hold the {array.dtype} given")
    return array.astype(dtype)


def _require_fit(name: str, declared: DeclaredInput, request: Sequence[SizeRequest]) -> None:
    if declared.shape is None:
        return
    shown = f"[{', '.join('?' if size is None else str(size) for size in declared.shape)}]"
    if len(request) != len(declared.shape):
        raise InvalidParameterError(
            f"input {name!r} has {len(declared.shape)} dimensions, {shown}, but was given {len(request)}. "
            "Give one size for each, or -1 to leave it open."
        )
    for axis, (size, wanted) in enumerate(zip(declared.shape, request, strict=True)):
        if isinstance(size, int) and wanted not in (None, size):
            raise InvalidParameterError(
                f"input {name!r} is {shown}: the model fixes dimension {axis} at {size}. Give {size} or -1 there."
            )


def _shape(
    name: str,
    declared: Sequence[int | str | None] | None,
    request: Sequence[SizeRequest] | None,
    named: Mapping[str, SizeRequest],
    taken: dict[str, int],
) -> Shape | None:
    """Each open axis is a symbol of its own: exporters give one name to different sizes, and runtimes accept that."""
    if declared is None:
        if request is None:
            return None
        declared = [None] * len(request)

    def size(axis: int, given: int | str | None) -> Size:
        if isinstance(given, int):
            return given
        shared = named.get(given) if given else None
        wanted = shared if request is None or request[axis] is None else request[axis]
        if isinstance(wanted, int):
            return wanted
        # A dimension that is asked to differ from its namesakes is a dimension of its own.
        label = given if given and wanted == shared else f"{name}.{axis}"
        own, (lower, upper) = unique_name(label, taken, "#"), wanted or (0, math.inf)
        return from_atom(Symbol(own, lower, upper, "" if own == label else label))

    return tuple(size(axis, given) for axis, given in enumerate(declared))
