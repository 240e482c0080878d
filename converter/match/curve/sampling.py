"""Samples pointwise nodes as a function of one tensor, at points from the tiniest to the largest."""

import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from converter.graph import Node, Value, is_float
from converter.match.numbers import uniform
from converter.match.walks import made_by
from converter.scope import ScopeGraph

_MAGNITUDES = np.sort([1e-30, 1e-8, 1e-3, *np.arange(0.1, 7, 0.2), 3, 9, 15, 19, 25, 60, 1e3, 1e9, 1e30])
POINTS = np.concatenate([-_MAGNITUDES[::-1], [0], _MAGNITUDES])
EXPONENTIALS = ("Exp", "Sinh", "Cosh")
_DEEPEST = 16
_LARGEST_READ = 4096

_erf = np.vectorize(math.erf, otypes=[float])
_erfc = np.vectorize(math.erfc, otypes=[float])
_softplus = partial(np.logaddexp, 0)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _gelu(x: np.ndarray, approximate: str) -> np.ndarray:
    """The tanh form as a sigmoid, whose tail does not cancel."""
    if approximate == "tanh":
        return x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))
    return x * _erfc(-x / math.sqrt(2)) / 2


SAMPLED: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Neg": np.negative,
    "Abs": np.abs,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Exp": np.exp,
    "Log": np.log,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Tanh": np.tanh,
    "Erf": _erf,
    "Sigmoid": _sigmoid,
    "Softplus": _softplus,
    "Cast": lambda x, **_: x,
    "Sum": lambda *terms: reduce(np.add, terms),
    "Mean": lambda *terms: reduce(np.add, terms) / len(terms),
    "Max": lambda *terms: reduce(np.maximum, terms),
    "Min": lambda *terms: reduce(np.minimum, terms),
    "Relu": partial(np.maximum, 0),
    "Clip": lambda x, low=None, high=None: np.clip(x, low, high),
    "HardSigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "Gelu": _gelu,
    "Swish": lambda x, alpha: x * _sigmoid(alpha * x),
    "Mish": lambda x: x * np.tanh(_softplus(x)),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Where": np.where,
}
"""What each of these ONNX ops computes."""


class Computed(NamedTuple):
    position: int
    """0 is x, 1 the result of the first step, and so on."""


class Step(NamedTuple):
    """A node without names, so that equal layers give equal steps."""

    op_type: str
    inputs: tuple[Computed | float | None, ...]
    attrs: tuple[tuple[str, Any], ...]


class Curve(NamedTuple):
    """A function of x at the points, times other tensors."""

    samples: np.ndarray
    factors: tuple[Value, ...] = ()
    numbers: tuple[float, ...] = ()
    """The constants and attributes on the way from x."""
    overflows: np.ndarray = np.zeros(POINTS.shape, bool)
    """The points at which an exponential on the way is infinite."""
    steps: tuple[Step, ...] = ()
    """What computes it: the result of the last one."""


class Sampler:
    def __init__(self, x: Value, graph: ScopeGraph) -> None:
        self._graph = graph
        self._known: dict[Value, Curve | None] = {x: Curve(POINTS)}
        self._steps: list[Step] = []

    def __call__(self, value: Value, depth: int = _DEEPEST) -> Curve | None:
        """None if the value is no function of x."""
        if value not in self._known:
            node = made_by(value, SAMPLED, self._graph) if depth else None
            self._known[value] = self._sample(node, depth) if node else None
        return self._known[value]

    def _sample(self, node: Node, depth: int) -> Curve | None:
        if not is_float(node.output.dtype) and (node.op_type == "Cast" or node.output.dtype != bool):
            return None
        sampled = [self(value, depth - 1) for value in node.operands]
        if not any(sampled):
            return None
        operands = [curve or self._free_of_x(value) for value, curve in zip(node.operands, sampled, strict=True)]
        # A factor can be moved out to the result only through the operands in which an op is linear.
        linear = {"Mul": 2, "Div": 1, "Neg": 1, "Cast": 1}.get(node.op_type, 0)
        if any(operand.factors for operand in operands[linear:]):
            return None
        present = iter(operands)
        samples = SAMPLED[node.op_type](*(value and next(present).samples for value in node.inputs), **node.attrs)
        _, factors, numbers, overflows, _ = zip(*operands, strict=True)
        read = (Computed(len(c.steps)) if c.samples.ndim else float(c.samples) for c in operands)
        inputs = tuple(next(read) if value else None for value in node.inputs)
        self._steps.append(Step(node.op_type, inputs, tuple(node.attrs.items())))
        own = [number for number in node.attrs.values() if isinstance(number, float)]
        infinite = [np.isinf(samples)] if node.op_type in EXPONENTIALS else []
        held = tuple(dict.fromkeys(chain(*numbers, own)))
        overflowed = reduce(np.logical_or, [*overflows, *infinite])
        return Curve(samples, tuple(chain(*factors)), held, overflowed, tuple(self._steps))

    def _free_of_x(self, value: Value) -> Curve:
        number = uniform(value, self._graph, _LARGEST_READ)
        return Curve(np.array(1.0), (value,)) if number is None else Curve(np.array(number, float), (), (number,))
