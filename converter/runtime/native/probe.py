"""Runs a kernel and the op's decomposition on the same telling inputs. Agreement is evidence, not proof."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxlib.mlir import ir

from converter.agreement.comparison import Implementation, disagreement
from converter.agreement.inputs import Operand
from converter.errors import ScopeFuseError
from converter.kernel import Function
from converter.kernel.attachment import AttachedKernel
from converter.runtime import mlir
from converter.runtime.native.fitting import Fit
from converter.runtime.native.marking import Use
from converter.runtime.native.ports import Port
from converter.runtime.rewrites.inlining import inline_calls
from converter.runtime.stages.specialising import refined

# Beyond this size of a tensor inside the decomposition, a probe would spend the memory that the kernel saves.
_MOST_ELEMENTS = 2**22
# A multiple of the usual block sizes, so that a smaller size leaves the same remainders.
_PERIOD = 192

# Integer operands may be indices, which a kernel must get right only where they are valid.
_LEAST_ROWS = 4

Compiler = Callable[[ir.Module], Implementation]
"""Makes a static module a function of arrays. It may change the module."""


class Candidate(NamedTuple):
    function: Function
    fit: Fit

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """On the operands as the decomposition takes them."""
        fit, given = self.fit, list(inputs)
        for (at, axis), past in zip(fit.pasts, fit.operands[len(inputs) :], strict=True):
            first, given[at] = np.split(inputs[at], [past.shape[axis]], axis)
            given.append(first)
        # Not zeros, so that an element that is never written shows.
        outputs = [port.array(101) for port in fit.results]
        buffers = (buffer for buffer, _ in (*map(Port.array, fit.operands, given), *outputs))
        self.function(*([np.array(fit.sizes, np.int64)] if fit.sizes else []), *buffers)
        return [elements for _, elements in outputs]


def problem_of(kernel: AttachedKernel, use: Use, built: Candidate, xla: Compiler) -> str | None:
    """How the kernel differs from the decomposition, or None if it does not."""
    module = static(use.decomposition, built.fit.whole_operands())
    if not built.fit.sizes and _largest_tensor(module) > _MOST_ELEMENTS:
        built, module = _smaller(kernel, use, built) or (built, module)
    with mlir.parsed(module) as parsed:
        reference = xla(parsed)

    def run_unless_refused(inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        try:
            return built.run(inputs)
        except ScopeFuseError:
            return reference(inputs)

    operands = operands_of(use, built.fit.whole_operands())
    problem = disagreement(built.run, reference, [operand._replace(rows=_LEAST_ROWS) for operand in operands])
    has_integers = any(operand.dtype.kind in "iu" for operand in operands)
    return problem or (disagreement(run_unless_refused, reference, operands) if has_integers else None)


def operands_of(use: Use, ports: Sequence[Port]) -> list[Operand]:
    operands = [Operand(port.shape, port.dtype) for port in ports]
    if use.name == "hlir.attention" and "bias" in (names := use.operand_names or ()):
        operands[names.index("bias")] = operands[names.index("bias")]._replace(kind="mask")
    return operands


def shortened(port: Port) -> Port:
    return port._replace(shape=tuple(min(size, _PERIOD + size % _PERIOD) for size in port.shape))


def static(text: str, operands: Sequence[Port]) -> bytes:
    with mlir.parsed(text) as module:
        inline_calls(module)
        return refined(module, [port.shape for port in operands], [])


def _largest_tensor(static_module: bytes) -> int:
    with mlir.parsed(static_module) as module:
        results = (result for operation in mlir.nested_operations(module.operation) for result in operation.results)
        return max((math.prod(getattr(result.type, "shape", ())) for result in results), default=0)


def _smaller(kernel: AttachedKernel, use: Use, built: Candidate) -> tuple[Candidate, bytes] | None:
    """The same kernel and the op's definition with every long axis shortened; None if either does not allow that."""
    operands, results = tuple(map(shortened, built.fit.operands)), tuple(map(shortened, built.fit.results))
    if operands == built.fit.operands:
        return None
    try:
        text = traced(kernel.op, use, operands, results)
        small = (fit := Fit(operands, results)).build(kernel, use)
        return (Candidate(small, fit), static(text, operands)) if small and text else None
    except ScopeFuseError:
        return None


def traced(op: Any, use: Use, operands: Sequence[Port], results: Sequence[Port]) -> str | None:
    """The module of a fused op, given by itself or by name, for other shapes than those of its use."""
    import converter.fused as fused
    from converter.dims import symbol
    from converter.graph.builder import GraphBuilder
    from converter.graph.definition import FusedOp
    from converter.graph.ir import Model, Value
    from converter.lowering import lower

    definition: Any = getattr(fused, use.name.removeprefix("hlir."), None) if isinstance(op, str) else op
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
