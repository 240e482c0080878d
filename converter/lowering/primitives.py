"""The StableHLO ops that expansions need and ONNX has no plain spelling for."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from converter import dims, hlir
from converter.dims import Shape
from converter.graph import Node, Value
from converter.graph.builder import active_builder
from converter.hlir import Op
from converter.hlir.reductions import greater_first
from converter.lowering.emitter import Emitter
from converter.lowering.registry import lowers
from converter.windows import Window

_PRIMITIVE = "<StableHLO>"


@lowers(_PRIMITIVE)
def _lower(*operands: Op, build: Callable[..., Any], emitter: Emitter, **sizes: Any) -> Op | Sequence[Op]:
    return build(*operands, **{name: np.frompyfunc(emitter.size, 1, 1)(each).tolist() for name, each in sizes.items()})


def _primitive(build: Callable[..., Any], inputs: Sequence[Value], *types: tuple[Any, Shape], **sizes: Any) -> Any:
    """Adds a node with results of these types and shapes. `build` lowers it, given `sizes` in the builder's symbols."""
    results = [Value(dtype=np.dtype(dtype), shape=shape) for dtype, shape in types]
    active_builder.get().append(Node(_PRIMITIVE, [*inputs], results, {"build": build, **sizes}))
    return results[0] if len(results) == 1 else results


def _counts(windows: Sequence[Window]) -> Shape:
    return tuple(dims.maximum(window.positions, 0) for window in windows)


def convolution(
    x: Value, weights: Value, windows: Sequence[Window], groups: int, spread_by: Sequence[int] = ()
) -> Value:
    """`weights` is [features, channels, *taps]. With `spread_by`, this is the transposed convolution."""

    def build(x: Op, weights: Op, padding: Sequence[Shape]) -> Op:
        return hlir.convolution(
            x,
            hlir.reverse(weights, range(2, weights.rank)) if spread_by else weights,
            strides=[w.stride for w in windows],
            padding=padding,
            input_dilation=spread_by,
            kernel_dilation=[w.dilation for w in windows],
            groups=groups,
        )

    shape = (x.known_shape[0], weights.known_shape[0], *_counts(windows))
    return _primitive(build, [x, weights], (x.dtype, shape), padding=[(w.low, w.high) for w in windows])


def reduce_window(x: Value, windows: Sequence[Window], combiner: str, identity: float) -> Value:
    """Folds windows over the axes after batch and channels, with the function of `converter.hlir` of that name."""
    whole = [Window(size, 1) for size in x.known_shape[:2]] + list(windows)

    def build(x: Op, padding: Sequence[Shape]) -> Op:
        return hlir.reduce_window(
            x,
            identity,
            getattr(hlir, combiner),
            [w.taps for w in whole],  # type: ignore[misc]
            strides=[w.stride for w in whole],
            padding=padding,
            dilations=[w.dilation for w in whole],
        )

    return _primitive(build, [x], (x.dtype, _counts(whole)), padding=[(w.low, w.high) for w in whole])


def integer_product(a: Value, b: Value) -> Value:
    """The int32 product of two int8 stacks of matrices."""
    left, right = a.known_shape, b.known_shape
    shape = (*dims.broadcast_shapes(left[:-2], right[:-2]), left[-2], right[-1])
    return _primitive(lambda a, b: hlir.matmul(a, b, np.int32), [a, b], (np.int32, shape))


def divide(x: Value, divisor: Value) -> Value:
    """A correctly rounded quotient. XLA would multiply by the reciprocal of a broadcast divisor, which moves ties."""
    shape = dims.broadcast_shapes(x.known_shape, divisor.known_shape)
    is_power_of_two = divisor.scalar is not None and np.frexp(float(divisor.scalar))[0] == 0.5
    if is_power_of_two or (x.is_constant and divisor.is_constant):
        return x / divisor

    def build(divisor: Op, shape: Shape) -> Op:
        return hlir.barrier(hlir.broadcast_to(divisor, shape))

    return x / _primitive(build, [divisor], (x.dtype, shape), shape=shape)


def sort(x: Value, axis: int, *, descending: bool = False) -> list[Value]:
    """The elements in order, and where each came from. Equal ones keep their order, and NaN is the greatest."""

    def build(x: Op) -> list[Op]:
        return hlir.sort([x, hlir.iota(x.shape, axis)], axis, greater_first if descending else None)

    return _primitive(build, [x], (x.dtype, x.known_shape), (np.int64, x.known_shape))


def greatest(x: Value, k: int, axis: int) -> list[Value]:
    """The start of a descending `sort`, which a back end can find faster."""
    shape = list(x.known_shape)
    shape[axis] = k

    def build(x: Op) -> list[Op]:
        # chlo.top_k would put 0 before an earlier -0.
        x = hlir.select(hlir.equal(x, 0), 0, x)
        values, places = (hlir.move_axis(found, -1, axis) for found in hlir.top_k(hlir.move_axis(x, axis, -1), k))
        return [values, hlir.convert(places, np.int64)]

    return _primitive(build, [x], (x.dtype, tuple(shape)), (np.int64, tuple(shape)))


def fft(parts: Sequence[Value], kind: Literal["FFT", "IFFT", "RFFT"]) -> list[Value]:
    """From the real part (and the imaginary one, unless RFFT) to both parts, along the last axis, which is static."""
    *rows, length = parts[0].known_shape
    assert isinstance(length, int)

    def build(*parts: Op) -> list[Op]:
        spectrum = hlir.fft(parts[0] if kind == "RFFT" else hlir.complex(*parts), kind, [length])
        return [hlir.real(spectrum), hlir.imag(spectrum)]

    return _primitive(build, parts, *[(parts[0].dtype, (*rows, length // 2 + 1 if kind == "RFFT" else length))] * 2)


def rng(distribution: Literal["UNIFORM", "NORMAL"], shape: Shape, dtype: np.dtype) -> Value:
    return _primitive(partial(hlir.rng, distribution, dtype=dtype), [], (dtype, shape), shape=shape)
