"""Runs a kernel and the op's decomposition on the same telling inputs. Agreement is evidence, not proof."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from converter.errors import ScopeFuseError
from converter.kernel import Function
from converter.kernel.attachment import AttachedKernel
from converter.runtime import mlir
from converter.runtime.native.marking import Use
from converter.runtime.native.ports import Port, operand_port
from converter.runtime.rewrites.inlining import inline_calls
from converter.runtime.stages.specialising import specialise
from converter.runtime.stages.steps import Stage
from converter.runtime.targets import Target

# Beyond this size of a tensor inside the decomposition, a probe would spend the memory that the kernel saves.
_MOST_ELEMENTS = 2**22
# A multiple of the usual block sizes, so that a smaller size leaves the same remainders.
_PERIOD = 192

_FLOATS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "ordinary": lambda normal: normal,
    "large": lambda normal: normal * 12,
    "tiny": lambda normal: normal / 512,
    "negative": lambda normal: -np.abs(normal) - 0.5,
}

_Runner = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


class Candidate(NamedTuple):
    function: Function
    operands: list[Port]
    results: list[Port]


def candidate(kernel: AttachedKernel, use: Use, operands: list[Port], results: list[Port]) -> Candidate | None:
    written, read = ([port.memref for port in ports] for ports in (results, operands))
    function = kernel.build(written, read, use.operand_names, use.attributes)
    return None if function is None else Candidate(function, operands, results)


def disagreement(kernel: AttachedKernel, use: Use, built: Candidate, target: Target) -> str | None:
    """How the kernel differs from the decomposition, or None if it does not."""
    module = _static(use.decomposition, built.operands)
    if _largest_tensor(module) > _MOST_ELEMENTS:
        built, module = _smaller(kernel, use, built) or (built, module)

    def run(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        # Not zeros, so that an element that is never written shows.
        outputs = [port.array(101) for port in built.results]
        built.function(*inputs, *outputs)
        return outputs

    return _compared(run, _runner(module, [port.dtype for port in built.results], target), built.operands)


def module_disagreement(module: bytes, reference: bytes, target: Target) -> str | None:
    """The same for a static module that calls a kernel, against one that does not."""
    with mlir.parsed(reference) as parsed:
        main = mlir.main_function(parsed)
        operands = [operand_port(argument, strided=False)[0] for argument in mlir.body(main).arguments]
        types = list(map(mlir.dtype_of, mlir.attribute(main, "function_type").value.results))
    return _compared(_runner(module, types, target), _runner(reference, types, target), operands)


def _runner(module: bytes, result_types: Sequence[np.dtype], target: Target) -> _Runner:
    code = target.compile(module, 0)
    return lambda inputs: list(map(target.download, code([target.upload(each, 0) for each in inputs], result_types)))


def _compared(run: _Runner, reference: _Runner, operands: Sequence[Port]) -> str | None:
    def expected(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [each.astype(np.float64) for each in reference(inputs)]

    random = np.random.default_rng(0)
    for label, inputs in _samples(operands, random):
        try:
            outputs = run(inputs)
        except ScopeFuseError as error:
            return f"it fails on {label} inputs: {error}"
        nudged = expected([_nudged(each, random) for each in inputs])
        for found, wanted, nearby in zip(outputs, expected(inputs), nudged, strict=True):
            if (wrong := np.argwhere(~_agrees(found, wanted, nearby))).shape[0]:
                at = tuple(map(int, wrong[0]))
                return f"on {label} inputs it gives {float(found[at]):.7g} for {wanted[at]:.7g} at {list(at)}"
    return None


def _samples(ports: Sequence[Port], random: np.random.Generator) -> Iterator[tuple[str, list[np.ndarray]]]:
    def sample(port: Port, shaping: Callable[[np.ndarray], np.ndarray], all_false: bool) -> np.ndarray:
        if port.dtype.kind == "b":
            return port.array(random.random(port.shape) < (0 if all_false else 0.7))
        if port.dtype.kind in "iu":
            return port.array(random.integers(0, 4, port.shape))
        return port.array(shaping(random.standard_normal(port.shape, np.float32)))

    for label, shaping in _FLOATS.items():
        yield label, [sample(port, shaping, False) for port in ports]
    if any(port.dtype.kind == "b" for port in ports):
        yield "fully masked", [sample(port, _FLOATS["ordinary"], True) for port in ports]


def _nudged(array: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Moved by about one rounding error, to learn how far such errors move the results."""
    if array.dtype not in (np.float32, np.float64):
        return array
    return np.asarray(array + np.spacing(array) * random.integers(-1, 2, array.shape, np.int8))


def _agrees(found: np.ndarray, wanted: np.ndarray, nearby: np.ndarray) -> np.ndarray:
    if found.dtype.kind in "biu":
        return found == wanted
    with np.errstate(invalid="ignore"):
        scale, noise = (np.abs(x[np.isfinite(x)]).max(initial=0) for x in (wanted, nearby - wanted))
    rounding = float(ml_dtypes.finfo(found.dtype).eps) * (2 if found.itemsize == 2 else 32)
    return np.isclose(found.astype(np.float64), wanted, 0, rounding * scale + 8 * noise, equal_nan=True)


def _static(text: str, operands: Sequence[Port]) -> bytes:
    with mlir.parsed(text) as module:
        inline_calls(module)
        mlir.run_passes(module, "symbol-dce")
        stage = Stage(mlir.bytecode(module), "", (), (), (), (), dynamic=True)
    return specialise(stage, [port.shape for port in operands], [])


def _largest_tensor(static_module: bytes) -> int:
    with mlir.parsed(static_module) as module:
        results = (result for operation in mlir.nested_operations(module.operation) for result in operation.results)
        return max((math.prod(getattr(result.type, "shape", ())) for result in results), default=0)


def _smaller(kernel: AttachedKernel, use: Use, built: Candidate) -> tuple[Candidate, bytes] | None:
    """The same kernel and the op's definition with every long axis shortened; None if either does not allow that."""

    def shortened(port: Port) -> Port:
        return port._replace(shape=tuple(min(size, _PERIOD + size % _PERIOD) for size in port.shape))

    operands, results = list(map(shortened, built.operands)), list(map(shortened, built.results))
    if operands == built.operands:
        return None
    try:
        text = _traced(kernel, use, operands, results)
        small = candidate(kernel, use, operands, results)
        return (small, _static(text, operands)) if small and text else None
    except ScopeFuseError:
        return None


def _traced(kernel: AttachedKernel, use: Use, operands: Sequence[Port], results: Sequence[Port]) -> str | None:
    import converter.fused as fused
    from converter.dims import symbol
    from converter.graph.builder import GraphBuilder
    from converter.graph.definition import FusedOp
    from converter.graph.ir import Model, Value
    from converter.lowering import lower

    definition: Any = getattr(fused, use.name.removeprefix("hlir."), None) if isinstance(kernel.op, str) else kernel.op
    if not isinstance(definition, FusedOp) or use.operand_names is None:
        return None

    def loose(port: Port) -> tuple[Any, ...]:
        """Symbols for the long axes, or a mask that follows from their sizes would be folded into a weight."""
        return tuple(symbol(f"n{size}") if size >= _PERIOD else size for size in port.shape)

    with GraphBuilder() as builder:
        ports = zip(use.operand_names, operands, strict=True)
        made = definition(**{name: builder.input(name, p.dtype, loose(p)) for name, p in ports}, **use.attributes)
        graph = builder.finish([made] if isinstance(made, Value) else made)
    if [each.shape for each in graph.outputs] != list(map(loose, results)):
        return None
    lowered = lower(Model(graph, [f"result_{position}" for position in range(len(results))]))
    return None if lowered.weights else lowered.builder.text
