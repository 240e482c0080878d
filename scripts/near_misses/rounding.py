"""How far a source's own rounding can move its results. Nothing that ScopeFuse wrote enters here."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

_DRAWS = 100
_DOMAIN = "rounding"
_BEFORE_HALF = "before a cast to float16"
_APPROXIMATED = ("Erf", "Tanh", "Sigmoid", "Exp", "Log")
"""No runtime rounds these to the nearest number, so either neighbour is as likely."""
_NEAR_A_TIE = 5e-5
"""Half the tolerance of a wide type. What is this near to a tie may go either way in a cast to float16."""


class Erf(OpRun):
    """The evaluator's own rounds to float32."""

    def _run(self, x: Any) -> tuple[Any]:
        return (np.vectorize(math.erf, otypes=[x.dtype])(x),)


def roundings(source: onnx.ModelProto, exact: onnx.ModelProto, feeds: dict[str, Any], dtype: type) -> Iterator[Any]:
    """What ONNX's own evaluator gives for the source, for its `exact` form in float64, and for that rounded at random.

    Each op's result goes to one of its two neighbours in `dtype`, the likelier the nearer. So a sum that absorbs a
    term wholly, as the lowest float does a score, stays as it is.
    """
    dice, wide = np.random.default_rng(0), {name: x.astype(np.float64) for name, x in feeds.items()}

    class Rounded(OpRun):
        op_domain = _DOMAIN

        def _run(self, x: Any, *, after: str) -> tuple[Any]:
            if x.dtype != np.float64:
                return (x,)
            if after == _BEFORE_HALF:
                return (x * (1 + _NEAR_A_TIE * dice.uniform(-1, 1, x.shape)),)
            if dtype == np.float64 and after == "Exp":
                # No wider type shows the neighbours. They matter for a subnormal result, which has few bits.
                return (np.maximum(np.nextafter(x, x + dice.integers(-1, 2, x.shape)), 0),)
            near = x.astype(dtype)
            far = np.nextafter(near, np.where(x > near, np.inf, -np.inf).astype(dtype))
            chance = (x != near) / 2 if after in _APPROXIMATED else (x - near) / (far - near)
            return (np.where(dice.random(x.shape) < chance, far, near).astype(np.float64),)

    # It rounds after each op, where onnxruntime keeps float32 between half-precision ones.
    yield _run(ReferenceEvaluator(source), feeds)
    yield _run(ReferenceEvaluator(exact, new_ops=[Erf]), wide)
    evaluator, step = ReferenceEvaluator(_rounding_each_op(exact), new_ops=[Erf, Rounded]), np.finfo(dtype).eps / 2
    for _ in range(_DRAWS):
        # The last bits of the inputs stand for the rounding inside a product or a sum that reads them.
        yield _run(evaluator, {name: x * (1 + step * dice.uniform(-1, 1, x.shape)) for name, x in wide.items()})


def hides_an_overflow(source: onnx.ModelProto, exact: onnx.ModelProto, feeds: dict[str, Any]) -> bool:
    """Whether a tensor of the source is finite, although its exact values do not fit its type.

    A float16 norm whose squares overflow gives zeros. A fused one gives the true values, which may overflow later.
    """
    inner: Any = ReferenceEvaluator(source).run(None, feeds, intermediate=True)
    wide = {name: x.astype(np.float64) for name, x in feeds.items()}
    true: Any = ReferenceEvaluator(exact, new_ops=[Erf]).run(None, wide, intermediate=True)
    pairs = ((inner[name], true[name]) for name in filter(None, true) if inner[name].shape == true[name].shape)
    return any((np.isfinite(x) & np.isinf(unrounded.astype(x.dtype))).any() for x, unrounded in pairs)


def _run(evaluator: ReferenceEvaluator, feeds: dict[str, Any]) -> Any:
    return np.asarray(next(iter(evaluator.run(None, feeds))), np.float64)


def _rounding_each_op(model: onnx.ModelProto) -> onnx.ModelProto:
    result = onnx.ModelProto.FromString(model.SerializeToString())
    result.opset_import.append(helper.make_opsetid(_DOMAIN, 1))
    del result.graph.node[:]
    for node in model.graph.node:
        if node.op_type == "Cast" and node.attribute[0].i == onnx.TensorProto.FLOAT16:
            moved = f"moved_{node.output[0]}"
            result.graph.node.append(
                helper.make_node("Rounded", node.input, [moved], domain=_DOMAIN, after=_BEFORE_HALF)
            )
            node = helper.make_node("Cast", [moved], node.output, to=onnx.TensorProto.FLOAT16)
        result.graph.node.append(node)
        result.graph.node[-1].output[0] = unrounded = f"unrounded_{node.output[0]}"
        rounded = helper.make_node("Rounded", [unrounded], node.output[:1], domain=_DOMAIN, after=node.op_type)
        result.graph.node.append(rounded)
    return result
