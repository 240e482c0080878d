"""Ties a kernel to a fused op."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from converter.errors import InvalidOptionError, InvalidProgramError, ScopeFuseError
from converter.kernel.arithmetic import Number
from converter.kernel.memory import Memref
from converter.kernel.program import Function
from converter.kernel.types import MemrefType, ScalarType, f32, index, memref
from converter.plugins import ExtensionPoint

if TYPE_CHECKING:
    from converter.graph import FusedOp

KERNELS = ExtensionPoint("kernels", "converter.kernel.library")

_NAN_ONLY = ("keep_nan",)
"""These attributes only ask to pass a NaN on, which no kernel has to do. So a kernel need not take them."""


class _DeclinedError(Exception):
    pass


class Views(NamedTuple):
    """A kernel on padded buffers first takes a vector of true sizes, from which it makes a view of each buffer."""

    sizes: int
    makers: Sequence[Callable[[Memref, Sequence[Number]], Memref]]

    def of(self, sizes: Memref, *buffers: Memref) -> tuple[Memref, ...]:
        true_sizes = [sizes[position] for position in range(self.sizes)]
        return tuple(make(buffer, true_sizes) for make, buffer in zip(self.makers, buffers, strict=True))


@dataclass(frozen=True)
class AttachedKernel:
    """What `register_kernel` makes."""

    op: FusedOp | str
    trace: Callable[..., Any]
    types: tuple[ScalarType, ...]
    strided: bool
    padded: bool = False

    @property
    def composite(self) -> str:
        name = self.op if isinstance(self.op, str) else self.op.name
        return name if "." in name else f"hlir.{name}"

    def takes(self, name: str) -> bool:
        return name in inspect.signature(self.trace).parameters

    def build(
        self,
        results: Sequence[MemrefType],
        operands: Sequence[MemrefType],
        names: Sequence[str] | None,
        attributes: Mapping[str, Any],
        views: Views | None = None,
    ) -> Function | None:
        """The kernel for one use of the op, taking the operands and then the results; None if it declines the use."""
        if any(each.element not in self.types for each in (*results, *operands)):
            return None
        signature = inspect.signature(self.trace)
        attributes = {name: value for name, value in attributes.items() if name not in _NAN_ONLY or self.takes(name)}
        # The operands of an op without a definition have made-up names, and go by position.
        by_name = names if names is not None and set(names) <= signature.parameters.keys() else None

        def trace(*memrefs: Memref) -> None:
            memrefs = views.of(*memrefs) if views else memrefs
            read, written = memrefs[: len(operands)], memrefs[len(operands) :]
            named = dict(zip(by_name, read, strict=True)) if by_name else {}
            try:
                bound = signature.bind(*written, *(() if by_name else read), **named, **attributes)
            except TypeError as problem:
                raise InvalidProgramError(f"{self.trace.__name__} does not fit {self.composite}: {problem}") from None
            if self.trace(*bound.args, **bound.kwargs) is NotImplemented:
                raise _DeclinedError

        labels = by_name or [f"operand_{position}" for position in range(len(operands))]
        parameters = dict(zip(labels, operands, strict=True)) | {f"result_{i}": each for i, each in enumerate(results)}
        if views:
            parameters = {"true_sizes": memref(index, [views.sizes])} | parameters
        try:
            function = Function(self.trace.__name__, parameters, trace, **attributes)
        except _DeclinedError:
            return None
        except ScopeFuseError:
            raise
        except Exception as problem:
            frames = traceback.extract_tb(problem.__traceback__)
            own = [frame for frame in frames if frame.filename == inspect.getfile(self.trace)] or frames
            raise InvalidProgramError(f"{problem!r} at {Path(own[-1].filename).name}:{own[-1].lineno}") from problem
        if changed := sorted(function._written.intersection(labels)):
            raise InvalidProgramError(f"{function.name} writes to its operand {changed[0]!r}, which others may read")
        return function


def register_kernel(
    op: FusedOp | str, *, types: Collection[ScalarType] = (f32,), strided: bool = False, padded: bool = False
) -> Callable[[Callable[..., Any]], AttachedKernel]:
    """Makes a function the kernel of a fused op, for programs that are compiled with its module as a plugin.

    The function is traced for each use whose operands and results all have element types among `types`. It gets a
    memref with static sizes for each result, then the op's operands and attributes. It declines a use by returning
    NotImplemented. The memrefs are row-major, unless `strided` lets the runtime fold transposes into them.

    With `padded`, it also serves programs that pad their shapes: there it gets views with the true sizes, which are
    dynamic. If an operand `key` is a cache joined with new entries, a parameter `past_key` gets the cache, and `key`
    only the new ones.
    """
    if not isinstance(op, str) and not hasattr(op, "operands"):
        raise InvalidOptionError(f"write @register_kernel(OP), with a fused op or its name, not {op!r}")
    if isinstance(types, ScalarType) or not all(isinstance(each, ScalarType) for each in types):
        raise InvalidOptionError(f"types is a list of scalar types such as [f32], not {types!r}")

    def attach(trace: Callable[..., Any]) -> AttachedKernel:
        kernel = AttachedKernel(op, trace, tuple(types), strided, padded)
        return KERNELS.mark(kernel.composite)(kernel)

    return attach
