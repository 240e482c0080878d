"""Runs `hlir.attention` on cuDNN, through a function that JAX lowers, once a probe has confirmed it."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func

from converter.agreement.comparison import Implementation, disagreement
from converter.errors import ScopeFuseError
from converter.runtime import mlir
from converter.runtime.native import guarded_attention, marking, probe
from converter.runtime.native.calls import warn_unused
from converter.runtime.native.ports import Port, operand_port
from converter.runtime.rewrites.inlining import inline_calls

COMPOSITE = "hlir.attention"
_WIDTH_STEP, _MOST_WIDTH = 8, 128


class FusedAttention:
    def __init__(self, xla: probe.Compiler, implementation: str = "cudnn") -> None:
        """`implementation` is that of `jax.nn.dot_product_attention`."""
        self._xla, self._implementation = xla, implementation
        self._texts: dict[str, str | None] = {}

    def substitute(self, module: ir.Module) -> bool:
        """Changes a static module, and says whether any use was taken."""
        taken = False
        for use in marking.uses(module):
            ports = [operand_port(value, strided=False)[0] for value in use.operands]
            if (key := repr((ports, use.attributes, use.operand_names, use.places))) not in self._texts:
                self._texts[key] = self._confirmed(use, ports) if _fits(use, ports) else None
            text = self._texts[key]
            use.resolve(_call(module, text, use) if text else use.decomposed)
            taken |= bool(text)
        inline_calls(module)
        mlir.run_passes(module, "trivial-dce")
        return taken

    def _confirmed(self, use: marking.Use, ports: Sequence[Port]) -> str | None:
        small = list(map(probe.shortened, ports))
        result = small[0]._replace(shape=(*small[0].shape[:3], small[2].shape[3]))
        try:
            definition = probe.traced(COMPOSITE, use, small, [result])
            if definition is None:
                raise ScopeFuseError("it cannot be probed")
            with mlir.parsed(self._lowered(use, small)) as ours, mlir.parsed(probe.static(definition, small)) as theirs:
                problem = _problem(self._xla(ours), self._xla(theirs), use, small)
            if problem is None:
                return self._lowered(use, ports)
        except (ScopeFuseError, NotImplementedError, RuntimeError, ValueError) as error:
            # The last three are how JAX declines a card, a version of cuDNN or a shape.
            problem = str(error)
        warn_unused(self._implementation, COMPOSITE, problem)
        return None

    def _lowered(self, use: marking.Use, ports: Sequence[Port]) -> str:
        def body(*operands: Any) -> Any:
            named = dict(zip(use.operand_names or (), operands, strict=True))
            return guarded_attention.attention(**named, **use.attributes, implementation=self._implementation)

        types = (jax.ShapeDtypeStruct(port.shape, port.dtype) for port in ports)
        return jax.jit(body, keep_unused=True).lower(*types).as_text()


def _problem(ours: Implementation, theirs: Implementation, use: marking.Use, ports: Sequence[Port]) -> str | None:
    """Random masks never reach the causal form of the kernel, nor random float32 biases any, so those are laid out."""
    operands = probe.operands_of(use, ports)
    earlier = np.tri(ports[0].shape[2], ports[1].shape[2], dtype=bool)
    patterns = [earlier | use.attributes["causal"], ~np.eye(*earlier.shape, 1, dtype=bool)]

    def masked(run: Implementation, seen: np.ndarray) -> Implementation:
        def laid_out(like: np.ndarray) -> np.ndarray:
            corner = seen[tuple(slice(size) for size in (1, 1, *like.shape)[-2:])]
            cells = corner if like.dtype == bool else np.where(corner, 0, -np.inf)
            return np.broadcast_to(cells, (1, 1, *like.shape)).reshape(like.shape).astype(like.dtype)

        return lambda inputs: run([*inputs[:3], *map(laid_out, inputs[3:])])

    pairs = [(ours, theirs), *((masked(ours, seen), masked(theirs, seen)) for seen in patterns if len(ports) > 3)]
    return next(filter(None, (disagreement(*pair, operands) for pair in pairs)), None)


def _fits(use: marking.Use, ports: Sequence[Port]) -> bool:
    if marking.is_padded(use.places) or not use.operand_names:
        return False
    query, key, value = ports[:3]
    is_half = query.dtype == key.dtype == value.dtype and query.dtype.itemsize == 2
    width, given = query.shape[3], use.attributes
    is_plain = not given["softcap"] and not given["bias_after_mask"] and given["mask_value"] <= guarded_attention.HIDING
    has_shapes = key.shape == value.shape and key.shape[0] == query.shape[0] and query.shape[1] % key.shape[1] == 0
    is_filled = all(0 not in port.shape for port in ports)
    return is_filled and is_half and is_plain and has_shapes and width % _WIDTH_STEP == 0 and width <= _MOST_WIDTH


def _call(module: ir.Module, text: str, use: marking.Use) -> list[ir.Value]:
    inline_calls(lowered := ir.Module.parse(text))
    copy = mlir.main_function(lowered).clone(ip=ir.InsertionPoint(module.body)).operation
    ir.SymbolTable.set_symbol_name(copy, name := f"fused_attention_{len(module.body.operations)}")
    copy.attributes["sym_visibility"] = ir.StringAttr.get("private")
    with ir.InsertionPoint(use.marker), use.marker.location:
        return list(func.CallOp([value.type for value in use.decomposed], name, use.operands).results)
