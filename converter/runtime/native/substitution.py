"""Puts calls of kernels in place of the decompositions and layers of one program."""

from __future__ import annotations

import hashlib
import inspect
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.errors import LibraryLoadError, ScopeFuseError, context
from converter.kernel import library
from converter.kernel.arguments import thread_count
from converter.kernel.attachment import KERNELS, AttachedKernel
from converter.kernel.program import code_generator
from converter.plugins import BUILT_IN
from converter.runtime import mlir
from converter.runtime.native import layers, marking, probe
from converter.runtime.native.calls import KernelWarning, Native, call, register, warn_unused
from converter.runtime.native.fitting import Fit, Fitted, fits
from converter.runtime.native.ports import is_supported
from converter.runtime.options import CompileOptions
from converter.runtime.rewrites.channels_last import put_channels_last
from converter.runtime.rewrites.transposes import inverse


class Substitution:
    def __init__(self, origins: dict[AttachedKernel, str], options: CompileOptions, xla: probe.Compiler) -> None:
        """`origins` has the kernels in the order in which they are tried."""
        self._origins = origins
        self._xla = xla
        self._options = options
        self._verdicts: dict[str, Native | None] = {}
        added = (_fingerprint(kernel.trace) for kernel, origin in origins.items() if origin != BUILT_IN)
        names = ", ".join([*added, _library_fingerprint()])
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
            for fitted in fits(kernel, use):
                key = repr((id(kernel), fitted.fit, use.attributes, use.operand_names, use.decomposition))
                if key not in self._verdicts:
                    self._verdicts[key] = self._prepare(kernel, use, fitted.fit)
                if native := self._verdicts[key]:
                    with ir.InsertionPoint(use.marker), use.marker.location:
                        called = _call(native, fitted, use)
                    use.resolve(called)
                    return native
        use.resolve(use.decomposed)
        return None

    def _prepare(self, kernel: AttachedKernel, use: marking.Use, fit: Fit) -> Native | None:
        built = None
        try:
            with context(f"The kernel of {use.name}"):
                built = fit.build(kernel, use)
            if built is None:
                return None
            if (problem := probe.problem_of(kernel, use, probe.Candidate(built, fit), self._xla)) is None:
                return register(Native(use.name, built.object_code))
        except ScopeFuseError as error:
            # A plugin's author wants to hear of a mistake. A built-in kernel has met another op of its name.
            if built is None and self._origins[kernel] != BUILT_IN:
                raise
            problem = str(error)
        warn_unused(kernel.trace.__name__, use.name, problem)
        return None


def _call(native: Native, fitted: Fitted, use: marking.Use) -> list[ir.Value]:
    ports, sizes = fitted.fit.results, [marking.true_sizes(use.marker, fitted.places)] if fitted.places else []
    types = [
        ir.RankedTensorType.get([value.type.shape[axis] for axis in inverse(port.order)], value.type.element_type)
        for port, value in zip(ports, use.decomposed, strict=True)
    ]
    results = call(native, [*sizes, *fitted.values], types)
    # XLA cancels this against the transpose that follows.
    return [stablehlo.transpose(x, port.order) for x, port in zip(results, ports, strict=True)]


def _fingerprint(trace: Callable[..., Any]) -> str:
    """Changes with the kernel's source file, so that stored code does not outlive an edit."""
    path = Path(inspect.getfile(trace))
    source = path.read_bytes() if path.is_file() else trace.__code__.co_code
    return f"{trace.__name__}@{hashlib.sha256(source).hexdigest()[:8]}"


@cache
def _library_fingerprint() -> str:
    sources = (path.read_bytes() for path in sorted(Path(inspect.getfile(library)).parent.rglob("*.py")))
    return f"library@{hashlib.sha256(b''.join(sources)).hexdigest()[:8]}"
