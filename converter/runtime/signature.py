"""What a program takes and gives, and the checks of inputs against it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from jaxlib.mlir import ir

from converter.errors import InvalidParameterError, InvalidProgramError, context, suggestion
from converter.runtime import mlir
from converter.runtime.stages.steps import IllShapedError

T = TypeVar("T")
ByNameOrIndex = Mapping[Any, T] | Sequence[T]

# StableHLO reads a tensor's size as a 32-bit integer.
_LARGEST_SIZE = 2**31 - 1


@dataclass(frozen=True)
class TensorInfo:
    """An input or output."""

    name: str
    dtype: np.dtype
    shape: tuple[int | None, ...]
    """None stands for a dynamic size."""
    dims: tuple[str | None, ...]
    """The names of the dynamic sizes. Sizes of one name need be equal only if the program relies on that."""
    bounds: tuple[tuple[int, int | None], ...]
    """The least and the greatest size on each axis."""
    symbols: tuple[str | None, ...] = field(default=(), repr=False, compare=False)
    """Like `dims`, but sizes of one symbol must be equal."""

    def __str__(self) -> str:
        sizes = (name or "?" if size is None else str(size) for size, name in zip(self.shape, self.dims, strict=True))
        return f"{self.dtype}[{', '.join(sizes)}]"


@dataclass(frozen=True)
class Signature:
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    weights: dict[int, TensorInfo]
    """By position among the arguments."""

    @staticmethod
    def of(function: ir.Operation) -> Signature:
        kind = mlir.attribute(function, "function_type").value
        inputs: list[TensorInfo] = []
        weights = {}
        for position, (tensor, tags) in enumerate(_tagged(function, "arg_attrs", kind.inputs)):
            if "hlir.weight" in tags:
                weights[position] = _describe(tensor, tags, "hlir.weight", "")
            else:
                inputs.append(_describe(tensor, tags, "hlir.name", f"input{len(inputs)}"))
        results = enumerate(_tagged(function, "res_attrs", kind.results))
        outputs = tuple(_describe(tensor, tags, "hlir.name", f"output{index}") for index, (tensor, tags) in results)
        if len({info.name for info in inputs}) < len(inputs):
            raise InvalidProgramError("Two inputs of @main have the same hlir.name.")
        return Signature(tuple(inputs), outputs, weights)

    def in_order(self, given: ByNameOrIndex[T]) -> list[T]:
        """One item for each input."""
        if type(given) is dict and len(given) == len(self.inputs):
            with suppress(KeyError):
                return [given[info.name] for info in self.inputs]
        found = by_index(given, self.inputs, "input")
        if missing := [f"{info.name!r} ({info})" for index, info in enumerate(self.inputs) if index not in found]:
            raise InvalidParameterError(f"Missing input: {', '.join(missing)}.")
        return [found[index] for index in range(len(found))]

    def named_sizes(self, shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
        """The size of each symbol. Refuses shapes that the inputs do not allow."""
        seen: dict[str, tuple[int, str]] = {}
        for info, shape in zip(self.inputs, shapes, strict=True):
            if problem := _problem(info, shape, seen):
                raise InvalidParameterError(f"Input {info.name!r} has shape {list(shape)}, but {problem}.")
        return {symbol: size for symbol, (size, _) in seen.items()}

    @contextmanager
    def blaming_namesakes(self, shapes: Sequence[tuple[int, ...]]) -> Iterator[None]:
        """Where shapes fail inside the model, the likely cause is two axes of one name that differ."""
        try:
            yield
        except IllShapedError as error:
            seen: dict[str, tuple[int, str]] = {}
            for info, shape in zip(self.inputs, shapes, strict=True):
                for axis, (name, size) in enumerate(zip(info.dims, shape, strict=True)):
                    place = f"axis {axis} of {info.name!r}"
                    if name and (first := seen.setdefault(name, (size, place)))[0] != size:
                        cause = f"{first[1]} and {place} are both called {name!r}, but are {first[0]} and {size}"
                        raise IllShapedError(f"{str(error).rstrip('.')}. Note that {cause}.") from None
            raise


def _problem(info: TensorInfo, shape: tuple[int, ...], seen: dict[str, tuple[int, str]]) -> str | None:
    """`seen` has the size of each symbol so far, and the input that it came from."""
    if len(shape) != len(info.shape):
        return f"the model takes {info}"
    for axis, size in enumerate(shape):
        if (fixed := info.shape[axis]) is not None:
            if size != fixed:
                return f"the model takes {info}"
            continue
        name, (least, most) = info.dims[axis], info.bounds[axis]
        if size < least or (most is not None and size > most):
            allowed = f"at least {least}" if most is None else f"from {least} to {most}"
            return f"axis {axis}{f' ({name})' if name else ''} must be {allowed}"
        if size > _LARGEST_SIZE:
            return f"a dynamic size can be at most {_LARGEST_SIZE:,}"
        if (symbol := info.symbols[axis]) and (first := seen.setdefault(symbol, (size, info.name)))[0] != size:
            return f"its axis {axis} is the dimension {name!r}, which is {first[0]} in {first[1]!r}"
    return None


def fits(shape: tuple[int, ...], info: TensorInfo) -> bool:
    return len(shape) == len(info.shape) and all(b in (None, a) for a, b in zip(shape, info.shape, strict=True))


def read_weight(weights: Mapping[str, np.ndarray], info: TensorInfo) -> np.ndarray:
    """In its real type, where that is stored as unsigned integers."""
    if info.name not in weights:
        raise InvalidProgramError(f"The weights lack {info.name!r}. They must come from the same conversion.")
    weight = np.asarray(weights[info.name])
    if info.dtype.isbuiltin != 1 and weight.dtype == f"u{info.dtype.itemsize}":
        weight = weight.view(info.dtype)
    if weight.dtype != info.dtype or not fits(weight.shape, info):
        raise InvalidProgramError(
            f"The weight {info.name!r} is {weight.dtype}{list(weight.shape)}, but the module takes {info}."
        )
    return weight


def by_index(given: ByNameOrIndex[T], infos: Sequence[TensorInfo], role: str) -> dict[int, T]:
    if not isinstance(given, Mapping | list | tuple):
        raise InvalidParameterError(f"Give the {role}s as a dict or a list, not as {type(given).__name__}.")
    positions = {info.name: index for index, info in enumerate(infos)}
    found: dict[int, T] = {}
    for key, item in given.items() if isinstance(given, Mapping) else enumerate(given):
        if isinstance(key, int) and not 0 <= key < len(infos):
            raise InvalidParameterError(f"There is no {role} {key}: the model has {len(infos)}, counted from 0.")
        if not isinstance(key, int) and key not in positions:
            raise InvalidParameterError(f"The model has no {role} {key!r}. {suggestion(str(key), positions)}")
        if (index := key if isinstance(key, int) else positions[key]) in found:
            raise InvalidParameterError(f"The {role} {infos[index].name!r} is given twice, by name and by index.")
        found[index] = item
    return found


def _tagged(function: ir.Operation, key: str, types: Sequence[ir.Type]) -> list[tuple[ir.Type, Any]]:
    tags = list(mlir.attribute(function, key)) if key in function.attributes else [{}] * len(types)
    return list(zip(types, tags, strict=True))


def _describe(tensor: ir.Type, tags: Any, key: str, default_name: str) -> TensorInfo:
    try:
        name = ir.StringAttr(tags[key]).value if key in tags else default_name
        with context(repr(name)):
            dtype, shape = mlir.dtype_of(tensor), mlir.declared_shape(tensor)
        dims = _names(tags, "hlir.dims", shape)
        symbols = _names(tags, "hlir.symbols", shape) if "hlir.symbols" in tags else dims
        least = list(ir.DenseI64ArrayAttr(tags["hlir.min_shape"])) if "hlir.min_shape" in tags else [0] * len(shape)
        most = list(ir.DenseI64ArrayAttr(tags["hlir.max_shape"])) if "hlir.max_shape" in tags else [-1] * len(shape)
        axes = list(zip(shape, least, most, strict=True))
    except (TypeError, ValueError):
        raise InvalidProgramError(f"The attributes {tags} of @main do not describe a {tensor}.") from None
    bounds = tuple((low, high if high >= 0 else None) if size is None else (size, size) for size, low, high in axes)
    return TensorInfo(name, dtype, shape, dims, bounds, symbols)


def _names(tags: Any, key: str, shape: mlir.DeclaredShape) -> tuple[str | None, ...]:
    names = [ir.StringAttr(each).value for each in tags[key]] if key in tags else ["?"] * len(shape)
    axes = zip(shape, names, strict=True)
    return tuple(name if size is None and name not in ("", "?") else None for size, name in axes)
