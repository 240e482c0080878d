"""Makes a flattened graph small, and runs it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from converter import dims
from converter.fusion.probe.shrinking import TARGET_PORT, fixed_shape, is_depthwise
from converter.fusion.probe.thresholds import Threshold, thresholds
from converter.graph import Node, Value, is_float, op
from converter.graph.builder import GraphBuilder, active_builder
from converter.graph.evaluate import EvaluationError, Evaluator
from converter.graph.ir import Graph
from converter.graph.replay import Replay
from converter.graph.to_onnx import Serialiser

_SINGLE_PRECISION = frozenset(
    "Acos Acosh Asin Asinh Atan Atanh AveragePool Celu Conv ConvTranspose Cosh Elu Erf Gelu GlobalAveragePool "
    "GlobalMaxPool HardSigmoid HardSwish InstanceNormalization LeakyRelu Mish PRelu Resize Selu Sinh Softplus Softsign "
    "ThresholdedRelu".split()
)
"""onnxruntime has no float64 kernel for these, and they are so well conditioned that float32 will do."""

_ARITHMETIC = ("Add", "Sub", "Mul", "Div")

Shapes: TypeAlias = Mapping[Value, tuple[int, ...]]


@dataclass
class Runnable:
    """Its graph takes the operands and then `constants`, and returns the results and then what `thresholds` compare."""

    graph: Graph
    constants: list[np.ndarray]
    """Single numbers that may have been rounded. They are inputs, so that the effect of that can be measured.

    A 1 among them multiplies one operand of each sum, and stands for the rounding of that operand.
    """
    thresholds: list[Threshold]
    results: int
    falls_back: Callable[[EvaluationError], bool]
    """Whether to turn to onnx.reference after this failure of onnxruntime."""
    _uses_reference: bool = False

    def __call__(self, operands: Sequence[np.ndarray], constants: Sequence[np.ndarray] | None = None) -> list[Any]:
        inputs = [*operands, *(self.constants if constants is None else constants)]
        if not self._uses_reference:
            try:
                return self._evaluator(inputs)
            except EvaluationError as error:
                if not self.falls_back(error):
                    raise
                self._uses_reference = True
        try:
            with np.errstate(all="ignore"):
                return self._reference.run(None, dict(zip(self._reference.input_names, inputs, strict=True)))
        except Exception as error:  # Each op of onnx.reference raises what it likes.
            raise EvaluationError(f"{type(error).__name__}: {error}") from None

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self.graph)

    @cached_property
    def _reference(self) -> Any:
        from onnx.reference import ReferenceEvaluator

        return ReferenceEvaluator(Serialiser().model(self.graph))


def runnable(graph: Graph, shapes: Shapes, falls_back: Callable[[EvaluationError], bool]) -> Runnable:
    shrink = _Shrink(shapes, set(graph.nodes))
    with GraphBuilder(simplify=False) as builder:
        operands = [builder.input(value.name, value.dtype, shrink.shape(value)) for value in graph.inputs]
        results = shrink.call(graph, operands, keep_scopes=False)
        found = thresholds(graph)
        watched = [op.Cast(shrink.value(v), to=np.float64) for threshold in found for v in threshold.operands]
        constants = [np.asarray(value.constant) for value in shrink.as_inputs]
        return Runnable(builder.finish([*results, *watched]), constants, found, len(results), falls_back)


class _Shrink(Replay):
    def __init__(self, small: Shapes, top_level: set[Node]) -> None:
        super().__init__()
        self._small, self._top_level = small, top_level
        self._is_deep = sum(node.op_type in ("Conv", "MatMul", "Gemm") for node in top_level) > 1
        self.as_inputs: dict[Value, Value] = {}
        self._one = Value.of(np.float64(1))

    def shape(self, value: Value) -> tuple[int, ...]:
        return self._small.get(value) or fixed_shape(value)

    def value(self, old: Value) -> Value:
        if old not in self.values and old.is_constant and (shape := self.shape(old)) != old.shape:
            self.values[old] = Value.of(np.asarray(old.constant)[tuple(map(slice, shape))])
        return super().value(old)

    def copy(self, node: Node, inputs: list[Value | None]) -> Sequence[Value]:
        if node.op_type in TARGET_PORT and self._small and (target := self._target(node, inputs)):
            inputs[TARGET_PORT[node.op_type]] = target
        if node.op_type in _ARITHMETIC and node in self._top_level:
            inputs = [self._as_input(v) if v and is_float(v.dtype) and _is_inexact(v.scalar) else v for v in inputs]
        if node.op_type in ("Add", "Sub") and node in self._top_level and node.output.dtype == np.float64:
            inputs[0] = op.Mul(inputs[0], self._as_input(self._one))
        if is_depthwise(node):
            node = replace(node, attrs=node.attrs | {"group": self.shape(node.operands[1])[0]})
        if self._is_deep and node.output.dtype == np.float64 and (exact := _respelled(node, inputs)):
            return [exact]
        if node.op_type not in _SINGLE_PRECISION or node.output.dtype != np.float64:
            return super().copy(node, inputs)
        narrow = [op.Cast(v, to=np.float32) if v and v.dtype == np.float64 else v for v in inputs]
        return [op.Cast(value, to=np.float64) for value in super().copy(node, narrow)]

    def _target(self, node: Node, inputs: list[Value | None]) -> Value | None:
        """A size that depends on data stays as the node states it."""
        shape, small = node.output.shape, iter(self.shape(node.output))
        if dims.is_static(shape):
            return Value.of(np.array(list(small), np.int64))
        stated = (given := inputs[TARGET_PORT[node.op_type]]) and given.elements
        if not shape or not stated:
            return None
        pairs = zip(shape, [1] * (len(shape) - len(stated)) + stated, strict=True)
        return active_builder.get().sizes([next(small) if isinstance(size, int) else own for size, own in pairs])

    def _as_input(self, constant: Value) -> Value:
        if constant not in self.as_inputs:
            self.as_inputs[constant] = active_builder.get().input("constant", constant.dtype, constant.shape)
        return self.as_inputs[constant]


def _respelled(node: Node, inputs: list[Value | None]) -> Value | None:
    """A pool or a convolution of single pixels in ops that have float64. Two layers magnify float32's rounding."""
    x, weight, bias = (*inputs, None, None)[:3]
    if x is None or node.op_type not in ("Conv", "GlobalAveragePool", "AveragePool") or any(node.attrs.get("pads", ())):
        return None
    pixels = list(range(2, len(x.known_shape)))
    if weight is None:
        is_whole = tuple(node.attrs.get("kernel_shape", x.known_shape[2:])) == x.known_shape[2:]
        return op.ReduceMean(x, pixels) if is_whole and set(fixed_shape(node.output)[2:]) == {1} else None
    if {*weight.known_shape[2:], *node.attrs.get("strides", ()), node.attrs["group"]} != {1}:
        return None
    product = op.Einsum(x, op.Squeeze(weight, pixels), equation="ni...,oi->no...")
    return product if bias is None else product + op.Unsqueeze(bias, [axis - 1 for axis in pixels])


def _is_inexact(number: float | None) -> bool:
    """Whole numbers and the likes of 0.5 and 0.375 are what their author meant."""
    return number is not None and math.isfinite(number) and number % 1 != 0 and math.frexp(number)[0] * 16 % 1 != 0
