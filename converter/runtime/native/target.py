"""XLA's CPU target, with calls of native kernels in place of the decompositions that they beat."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import safetensors.numpy
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.errors import LibraryLoadError, ScopeFuseError, context
from converter.kernel.arguments import thread_count
from converter.kernel.attachment import AttachedKernel
from converter.kernel.library import BUILT_IN
from converter.kernel.program import code_generator
from converter.runtime import mlir
from converter.runtime.native import layers, marking, ports, probe
from converter.runtime.native.calls import KernelWarning, Native, call, register, warn_unused
from converter.runtime.native.catalogue import find_kernels, fingerprint
from converter.runtime.options import CompileOptions
from converter.runtime.rewrites.channels_last import put_channels_last
from converter.runtime.targets import Kernel, Target


class _Compiled:
    """XLA's executable, and the object code that it calls by name."""

    def __init__(self, executable: Kernel, natives: Sequence[Native]) -> None:
        self._executable = executable
        self._natives = natives

    def __call__(self, operands: Sequence[Any], result_types: Sequence[np.dtype]) -> Sequence[Any]:
        return self._executable(operands, result_types)

    def code(self) -> bytes:
        parts = {"executable": self._executable.code()}
        parts |= {f"{native.symbol} {native.op}": native.code for native in self._natives}
        return safetensors.numpy.save({name: np.frombuffer(part, np.uint8) for name, part in parts.items()})


class NativeTarget:
    def __init__(self, inner: Target, kernels: Sequence[AttachedKernel], options: CompileOptions) -> None:
        self.devices, self.upload, self.download, self.finish = (
            inner.devices,
            inner.upload,
            inner.download,
            inner.finish,
        )
        self.composites = {kernel.composite for kernel in kernels}
        self.used: set[str] = set()
        """The composites and ops that run on a kernel in the code so far."""
        self._inner = inner
        self._kernels = kernels
        self._layers = (
            layers.Layers(inner, options.resource or thread_count(None)) if options.hlir == "default" else None
        )
        self._verdicts: dict[str, Native | None] = {}
        names = ", ".join(map(fingerprint, [*(kernel.trace for kernel in kernels), *layers.SOURCES]))
        self.toolchain = inner.toolchain | {"kernels": f"{names} ({code_generator().toolchain()})"}

    def compile(self, module: bytes, device: int) -> _Compiled:
        with mlir.parsed(module) as parsed:
            natives = [self._substitute(marking.read(marker)) for marker in marking.markers(parsed)]
            if self._layers is not None:
                put_channels_last(parsed)
                natives += self._layers.substitute(parsed)
            module = mlir.bytecode(parsed)
        return self._compiled(self._inner.compile(module, device), [each for each in natives if each])

    def load(self, code: bytes, device: int) -> _Compiled:
        parts = {name: part.tobytes() for name, part in safetensors.numpy.load(code).items()}
        executable = parts.pop("executable")
        natives = [register(Native(name.partition(" ")[2], part)) for name, part in parts.items()]
        return self._compiled(self._inner.load(executable, device), natives)

    def _compiled(self, executable: Kernel, natives: Sequence[Native]) -> _Compiled:
        self.used.update(native.op for native in natives)
        return _Compiled(executable, list(dict.fromkeys(natives)))

    def _substitute(self, use: marking.Use) -> Native | None:
        supported = all(map(ports.is_supported, use.marker.operands))
        for kernel in (each for each in self._kernels if supported and each.composite == use.name):
            found = [ports.operand_port(value, kernel.strided) for value in use.operands]
            operands = [port for port, _ in found]
            results = [ports.result_port(value, kernel.strided) for value in use.marker.results[: len(use.decomposed)]]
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
        self, kernel: AttachedKernel, use: marking.Use, operands: list[ports.Port], results: list[ports.Port]
    ) -> Native | None:
        built = None
        try:
            with context(f"The kernel of {use.name}"):
                built = probe.candidate(kernel, use, operands, results)
            if built is None:
                return None
            if (problem := probe.disagreement(kernel, use, built, self._inner)) is None:
                return register(Native(use.name, built.function._object_code))
        except ScopeFuseError as error:
            # A plugin's author wants to hear of a mistake. A built-in kernel has met another op of its name.
            if built is None and kernel not in BUILT_IN:
                raise
            problem = str(error)
        warn_unused(kernel.trace.__name__, use.name, problem)
        return None


def with_kernels(target: Target, hlir: str, options: CompileOptions) -> Target:
    """A `NativeTarget` around `target`, if kernels are allowed and the module has an op that has one."""
    if not options.kernels or options.arch != "xla-cpu":
        return target
    kernels = [kernel for kernel in find_kernels(options.plugins) if f'"{kernel.composite}"' in hlir]
    if not kernels and not any(name in hlir for name in layers.OPS):
        return target
    try:
        return NativeTarget(target, kernels, options)
    except LibraryLoadError as error:
        # Built-in kernels are an extra that nobody has asked for by name.
        if any(kernel not in BUILT_IN for kernel in kernels):
            warnings.warn(f"{error} Until then, fused ops run as their decompositions.", KernelWarning, stacklevel=1)
        return target


def _call(
    native: Native, operands: Sequence[ir.Value], results: Sequence[ports.Port], use: marking.Use
) -> list[ir.Value]:
    like = zip(results, use.decomposed, strict=True)
    types = [ir.RankedTensorType.get(port.stored_shape, value.type.element_type) for port, value in like]
    # XLA cancels this against the transpose that follows.
    return [stablehlo.transpose(x, port.order) for x, port in zip(call(native, operands, types), results, strict=True)]
