"""XLA's CPU target, with calls of native kernels in place of the decompositions that they beat."""

import hashlib
import threading
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors.numpy
from jax.errors import JaxRuntimeError
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from converter.errors import LibraryLoadError, ScopeFuseError, context
from converter.kernel.attachment import AttachedKernel
from converter.kernel.library import BUILT_IN
from converter.kernel.program import code_generator
from converter.runtime import mlir
from converter.runtime.native import layouts, marking, probe
from converter.runtime.native.catalogue import find_kernels, fingerprint
from converter.runtime.options import CompileOptions
from converter.runtime.targets import Kernel, Target

# XLA cannot forget a handler, so its code stays for the life of the process.
_registered: dict[str, Any] = {}
_registering = threading.Lock()


class KernelWarning(UserWarning):
    """A kernel cannot be used, so the op runs as its decomposition."""


class _Native(NamedTuple):
    composite: str
    code: bytes

    @property
    def symbol(self) -> str:
        return f"scopefuse.{hashlib.sha256(self.code).hexdigest()[:24]}"


class _Compiled:
    """XLA's executable, and the object code that it calls by name."""

    def __init__(self, executable: Kernel, natives: Sequence[_Native]) -> None:
        self._executable = executable
        self._natives = natives

    def __call__(self, operands: Sequence[Any], result_types: Sequence[np.dtype]) -> Sequence[Any]:
        return self._executable(operands, result_types)

    def code(self) -> bytes:
        parts = {"executable": self._executable.code()}
        parts |= {f"{native.symbol} {native.composite}": native.code for native in self._natives}
        return safetensors.numpy.save({name: np.frombuffer(part, np.uint8) for name, part in parts.items()})


class NativeTarget:
    def __init__(self, inner: Target, kernels: Sequence[AttachedKernel]) -> None:
        self.devices, self.upload, self.download, self.finish = (
            inner.devices,
            inner.upload,
            inner.download,
            inner.finish,
        )
        self.composites = {kernel.composite for kernel in kernels}
        self.used: set[str] = set()
        """The composites that run on a kernel in the code so far."""
        self._inner = inner
        self._kernels = kernels
        self._verdicts: dict[str, _Native | None] = {}
        names = ", ".join(map(fingerprint, kernels))
        self.toolchain = inner.toolchain | {"kernels": f"{names} ({code_generator().toolchain()})"}

    def compile(self, module: bytes, device: int) -> _Compiled:
        with mlir.parsed(module) as parsed:
            natives = [self._substitute(marking.read(marker)) for marker in marking.markers(parsed)]
            module = mlir.bytecode(parsed)
        return self._compiled(self._inner.compile(module, device), [each for each in natives if each])

    def load(self, code: bytes, device: int) -> _Compiled:
        parts = {name: part.tobytes() for name, part in safetensors.numpy.load(code).items()}
        executable = parts.pop("executable")
        natives = [_register(_Native(name.partition(" ")[2], part)) for name, part in parts.items()]
        return self._compiled(self._inner.load(executable, device), natives)

    def _compiled(self, executable: Kernel, natives: Sequence[_Native]) -> _Compiled:
        self.used.update(native.composite for native in natives)
        return _Compiled(executable, list(dict.fromkeys(natives)))

    def _substitute(self, use: marking.Use) -> _Native | None:
        supported = all(map(layouts.is_supported, use.marker.operands))
        for kernel in (each for each in self._kernels if supported and each.composite == use.name):
            found = [layouts.operand_port(value, kernel.strided) for value in use.operands]
            operands = [port for port, _ in found]
            results = [
                layouts.result_port(value, kernel.strided) for value in use.marker.results[: len(use.decomposed)]
            ]
            key = repr((id(kernel), operands, results, use.attributes, use.operand_names, use.decomposition))
            if key not in self._verdicts:
                self._verdicts[key] = self._prepare(kernel, use, operands, results)
            if native := self._verdicts[key]:
                with ir.InsertionPoint(use.marker), use.marker.location:
                    called = _call(native.symbol, [value for _, value in found], results, use.decomposed)
                use.resolve(called)
                return native
        use.resolve(use.decomposed)
        return None

    def _prepare(
        self, kernel: AttachedKernel, use: marking.Use, operands: list[layouts.Port], results: list[layouts.Port]
    ) -> _Native | None:
        built = None
        try:
            with context(f"The kernel of {use.name}"):
                built = probe.candidate(kernel, use, operands, results)
            if built is None:
                return None
            if (problem := probe.disagreement(kernel, use, built, self._inner)) is None:
                return _register(_Native(use.name, built.function._object_code))
        except ScopeFuseError as error:
            # A plugin's author wants to hear of a mistake. A built-in kernel has met another op of its name.
            if built is None and kernel not in BUILT_IN:
                raise
            problem = str(error).rstrip(".")
        notice = f"The kernel {kernel.trace.__name__} is not used for {use.name}: {problem}."
        warnings.warn(notice, KernelWarning, stacklevel=1)
        return None


def with_kernels(target: Target, hlir: str, options: CompileOptions) -> Target:
    """A `NativeTarget` around `target`, if kernels are allowed and the module has a composite that has one."""
    if not options.kernels or options.arch != "xla-cpu":
        return target
    kernels = [kernel for kernel in find_kernels(options.plugins) if f'"{kernel.composite}"' in hlir]
    if not kernels:
        return target
    try:
        return NativeTarget(target, kernels)
    except LibraryLoadError as error:
        # Built-in kernels are an extra that nobody has asked for by name.
        if any(kernel not in BUILT_IN for kernel in kernels):
            warnings.warn(f"{error} Until then, fused ops run as their decompositions.", KernelWarning, stacklevel=1)
        return target


def _register(native: _Native) -> _Native:
    with _registering:
        if native.symbol not in _registered:
            linked = code_generator().link(native.code)
            try:
                jax.ffi.register_ffi_target(native.symbol, jax.ffi.pycapsule(linked.handler), platform="cpu")
            except JaxRuntimeError as error:
                raise LibraryLoadError(f"this jaxlib does not take the kernel: {error}") from None
            _registered[native.symbol] = linked
    return native


def _call(
    symbol: str, operands: Sequence[ir.Value], results: Sequence[layouts.Port], like: Sequence[ir.Value]
) -> list[ir.Value]:
    def row_major(types: Sequence[Any]) -> ir.ArrayAttr:
        orders = (np.arange(each.rank - 1, -1, -1, dtype=np.int64).data for each in types)
        return ir.ArrayAttr.get([ir.DenseIntElementsAttr.get(order, type=ir.IndexType.get()) for order in orders])

    types = [ir.RankedTensorType.get(p.stored_shape, v.type.element_type) for p, v in zip(results, like, strict=True)]
    call = stablehlo.CustomCallOp(
        types,
        operands,
        call_target_name=symbol,
        api_version=ir.IntegerAttr.get(ir.IntegerType.get_signless(32), 4),
        backend_config=ir.DictAttr.get({}),
        operand_layouts=row_major([value.type for value in operands]),
        result_layouts=row_major(types),
    )
    # XLA cancels this against the transpose that follows.
    return [stablehlo.transpose(value, port.order) for value, port in zip(call.results, results, strict=True)]
