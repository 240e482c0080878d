"""Runs `hlir.attention` on cuDNN, through a function that JAX lowers, once a probe has confirmed it."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func

from converter.agreement.comparison import disagreement
from converter.errors import ScopeFuseError
from converter.runtime import mlir
from converter.runtime.native import marking, probe
from converter.runtime.native.calls import warn_unused
from converter.runtime.native.ports import Port, operand_port
from converter.runtime.rewrites.inlining import inline_calls

COMPOSITE = "hlir.attention"
_WIDTH_STEP, _MOST_WIDTH = 8, 128
# Added to a number below this, a float32 score is lost.
_ABSORBING = -1e8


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
                problem = disagreement(self._xla(ours), self._xla(theirs), probe.operands_of(use, small))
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
            return _attention(**named, **use.attributes, implementation=self._implementation)

        types = (jax.ShapeDtypeStruct(port.shape, port.dtype) for port in ports)
        return jax.jit(body, keep_unused=True).lower(*types).as_text()


def _fits(use: marking.Use, ports: Sequence[Port]) -> bool:
    if marking.is_padded(use.places) or not use.operand_names:
        return False
    query, key, value = ports[:3]
    is_half = query.dtype == key.dtype == value.dtype and query.dtype.itemsize == 2
    width, given = query.shape[3], use.attributes
    is_plain = not given["softcap"] and not given["bias_after_mask"] and given["mask_value"] <= _ABSORBING
    has_shapes = key.shape == value.shape and key.shape[0] == query.shape[0] and query.shape[1] % key.shape[1] == 0
    return is_half and is_plain and has_shapes and width % _WIDTH_STEP == 0 and 0 < width <= _MOST_WIDTH


def _attention(query: Any, key: Any, value: Any, bias: Any = None, mask: Any = None, **given: Any) -> Any:
    def fused(query: Any, key: Any, **options: Any) -> Any:
        operands = (x.swapaxes(1, 2) for x in (query, key, value))
        attend = partial(jax.nn.dot_product_attention, scale=given["scale"], implementation=given["implementation"])
        return attend(*operands, **options).swapaxes(1, 2)

    if bias is None and mask is None and not given["zero_masked_rows"]:
        return fused(query, key, is_causal=given["causal"])
    scores = (query.shape[2], key.shape[2])
    seen = jnp.ones((1, 1, *scores), bool) & (True if mask is None else mask)
    seen &= jnp.tri(*scores, dtype=bool) if given["causal"] else True
    total = jnp.where(seen, jnp.float32(0) if bias is None else bias.astype(jnp.float32), given["mask_value"])
    # cuDNN adds its mask, which would not hide a NaN. So such a key is cleared, and spoils only the rows that see it.
    is_nan = jnp.isnan(key).any(-1)
    spoilt = (seen & jnp.repeat(is_nan, query.shape[1] // key.shape[1], 1)[:, :, None]).any(-1, keepdims=True)
    # It takes the bias in half precision, which holds it once the largest of each row is 0.
    top = total.max(-1, keepdims=True)
    relative = jnp.maximum(jnp.where(top == -math.inf, 0, total - top), jnp.finfo(query.dtype).min)
    query, key = jnp.where(top <= _ABSORBING, 0, query), jnp.where(is_nan[..., None], 0, key)
    y = fused(query, key, bias=relative.astype(query.dtype))
    if not given["zero_masked_rows"]:
        return jnp.where(spoilt | (top == -math.inf), math.nan, y)
    # Where the values are finite, a NaN can only have come from the weights.
    is_finite = jnp.repeat(jnp.isfinite(value).all(2, keepdims=True), query.shape[1] // key.shape[1], 1)
    if given.get("keep_nan"):
        return jnp.where(top == -math.inf, jnp.where(is_finite, 0, math.nan), jnp.where(spoilt, math.nan, y))
    return jnp.where(is_finite & (spoilt | (top == -math.inf) | jnp.isnan(y)), 0, y)


def _call(module: ir.Module, text: str, use: marking.Use) -> list[ir.Value]:
    inline_calls(lowered := ir.Module.parse(text))
    copy = mlir.main_function(lowered).clone(ip=ir.InsertionPoint(module.body)).operation
    ir.SymbolTable.set_symbol_name(copy, name := f"fused_attention_{len(module.body.operations)}")
    copy.attributes["sym_visibility"] = ir.StringAttr.get("private")
    with ir.InsertionPoint(use.marker), use.marker.location:
        return list(func.CallOp([value.type for value in use.decomposed], name, use.operands).results)
