"""Puts calls of kernels in place of the decompositions and layers of one program."""

from __future__ import annotations

import hashlib
import inspect
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.errors import LibraryLoadError, ScopeFuseError, context
from converter.kernel.arguments import thread_count
from converter.kernel.attachment import KERNELS, AttachedKernel
from converter.kernel.program import code_generator
from converter.plugins import BUILT_IN
from converter.runtime import mlir
from converter.runtime.native import layers, marking, probe
from converter.runtime.native.calls import KernelWarning, Native, call, register, warn_unused
from converter.runtime.native.ports import Port, is_supported, operand_port, result_port
from converter.runtime.options import CompileOptions
from converter.runtime.rewrites.channels_last import put_channels_last


class Substitution:
    def __init__(self, origins: dict[AttachedKernel, str], options: CompileOptions, xla: probe.Compiler) -> None:
        """`origins` has the kernels in the order in which they are tried."""
        self._origins = origins
        self._xla = xla
        self._options = options
        self._verdicts: dict[str, Native | None] = {}
        names = ", ".join(map(_fingerprint, [*(kernel.trace for kernel in origins), *layers.SOURCES]))
        self.toolchain = f"{names} ({code_generator().toolchain()})"

    @classmethod
    def of(cls, module: ir.Module, options: CompileOptions, xla: probe.Compiler) -> Substitution | None:
        """Marks the composites that have a kernel. None if kernels are off, or nothing in the module has one."""
        if not options.kernels:
            return None
        names = set(map(marking.name_of, mlir.nested_operations(module.operation)))
        origins = {each.item: each.origin for each in KERNELS.find(options.extensions) if each.key in names}
        if not origins and names.isdisjoint(layers.OPS):
            return None
        try:
            substitution = cls(origins, options, xla)
        except LibraryLoadError as error:
            # Built-in kernels are an extra that nobody has asked for by name.
            if set(origins.values()) - {BUILT_IN}:
                notice = f"{error} Until then, fused ops run as their decompositions."
                warnings.warn(notice, KernelWarning, stacklevel=1)
            return None
        marking.mark(module, {kernel.composite for kernel in origins})
        return substitution

    def substitute(self, module: ir.Module) -> list[Native]:
        """Changes a static module, and gives the code that it then calls."""
        natives = [native for use in marking.uses(module) if (native := self._substitute(use))]
        # XLA would drop the decompositions too, but they would count as readers of a layer, and sway its options.
        mlir.run_passes(module, "trivial-dce")
        if self._options.hlir == "default":
            put_channels_last(module)
            natives += layers.substitute(module, thread_count(self._options.resource), self._xla)
        return natives

    def _substitute(self, use: marking.Use) -> Native | None:
        supported = all(map(is_supported, use.marker.operands))
        for kernel in (each for each in self._origins if supported and each.composite == use.name):
            found = [operand_port(value, kernel.strided) for value in use.operands]
            operands = [port for port, _ in found]
            results = [result_port(value, kernel.strided) for value in use.marker.results[: len(use.decomposed)]]
            key = repr((id(kernel), operands, results, use.attributes, use.operand_names, use.decomposition))
            if key not in self._verdicts:
                self._verdicts[key] = self._prepare(kernel, use, operands, results)
            if native := self._verdicts[key]:
                with ir.InsertionPoint(use.marker), use.marker.location:
                    called = _call(native, [value for _, value in found], results, use)
                use.resolve(called)
                return native
        use.resolve(use.decomposed)
        return None

    def _prepare(
        self, kernel: AttachedKernel, use: marking.Use, operands: list[Port], results: list[Port]
    ) -> Native | None:
        built = None
        try:
            with context(f"The kernel of {use.name}"):
                built = probe.candidate(kernel, use, operands, results)
            if built is None:
                return None
            if (problem := probe.problem_of(kernel, use, built, self._xla)) is None:
                return register(Native(use.name, built.function.object_code))
        except ScopeFuseError as error:
            # A plugin's author wants to hear of a mistake. A built-in kernel has met another op of its name.
            if built is None and self._origins[kernel] != BUILT_IN:
                raise
            problem = str(error)
        warn_unused(kernel.trace.__name__, use.name, problem)
        return None


def _call(native: Native, operands: Sequence[ir.Value], ports: Sequence[Port], use: marking.Use) -> list[ir.Value]:
    like = zip(ports, use.decomposed, strict=True)
    types = [ir.RankedTensorType.get(port.stored_shape, value.type.element_type) for port, value in like]
    # XLA cancels this against the transpose that follows.
    return [stablehlo.transpose(x, port.order) for x, port in zip(call(native, operands, types), ports, strict=True)]


def _fingerprint(trace: Callable[..., Any]) -> str:
    """Changes with the kernel's source file, so that stored code does not outlive an edit."""
    path = Path(inspect.getfile(trace))
    source = path.read_bytes() if path.is_file() else trace.__code__.co_code
    return f"{trace.__name__}@{hashlib.sha256(source).hexdigest()[:8]}"
