"""The forms of norms, softmax and activations."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from converter import dims, fused
from converter.dims import Shape
from converter.export.onnx.forms.form import Attributes, Form, Forms, Operands, Setting, require
from converter.fused.operands import cast_like, reshaped, widened
from converter.graph import FusedOp, Value, op

_SLOW_SOFTMAX_STRIDE = 1024
"""onnxruntime transposes around a Softmax on an inner axis. From this stride on, the definition is 4 times faster."""
_MOST_FILLED = 1 << 24
"""Elements of the ones that stand in for a missing scale. Beyond that, the definition does without them."""


def _trailing_norm(
    name: str, x: Value, scale: Value | None = None, bias: Value | None = None, *, axes: tuple[int, ...], epsilon: float
) -> Value:
    require(axes == tuple(range(axes[0], len(x.known_shape))))
    norm = partial(getattr(op, name), x, scale or _filled(1, x.known_shape[axes[0] :], x), axis=-len(axes))
    if bias and name == "RMSNormalization":
        return norm(epsilon=epsilon) + bias
    return norm(bias, epsilon=epsilon)


def _with_axes_last(name: str, x: Value, *, axes: tuple[int, ...], epsilon: float, **affine: Value) -> Value:
    rank = len(x.known_shape)
    order = [axis for axis in range(rank) if axis not in axes] + list(axes)

    def moved(factor: Value) -> Value:
        padded = (1,) * (rank - len(factor.known_shape)) + factor.known_shape
        return reshaped(widened(factor), [padded[axis] for axis in axes])

    last = tuple(range(rank - len(axes), rank))
    factors = {role: moved(factor) for role, factor in affine.items()}
    y = _trailing_norm(name, op.Transpose(widened(x), perm=order), **factors, axes=last, epsilon=epsilon)
    return cast_like(_transposed_back(y, order), x)


def _norm_forms(name: str, operands: Operands, attrs: Attributes, setting: Setting) -> Iterator[Form]:
    if name == "LayerNormalization" or "bias" not in operands:
        yield Form(name, partial(_trailing_norm, name))
    yield Form(None, partial(_with_axes_last, name))


def _instance_norm(
    x: Value, scale: Value | None = None, bias: Value | None = None, *, groups: int, channel_axis: int, epsilon: float
) -> Value:
    require(channel_axis == 1 and len(x.known_shape) > 2 and x.known_shape[1] == groups)
    scale, bias = scale or _filled(1, (groups,), x), bias or _filled(0, (groups,), x)
    return op.InstanceNormalization(x, scale, bias, epsilon=epsilon)


def _groups_as_instances(
    x: Value, *, groups: int, channel_axis: int, epsilon: float, centred: bool, **affine: Value
) -> Value:
    """Not GroupNormalization: onnxruntime runs ONNX's function for it, which is slower and whose variance cancels."""
    order = [0, channel_axis, *(axis for axis in range(1, len(x.known_shape)) if axis != channel_axis)]
    y = op.Transpose(widened(x), perm=order)
    batch, channels, *others = shape = y.known_shape
    affine = {name: widened(factor) for name, factor in affine.items()}

    def instances(x: Value, *factors: Value | None) -> Value:
        # The op scales before it subtracts the mean, so the bias of a flat channel would be rounded away.
        x = x - op.ReduceMean(x, list(range(2, len(x.known_shape)))) if centred else x
        return _instance_norm(x, *factors, groups=groups, channel_axis=1, epsilon=epsilon)

    if channels == groups and others and centred:
        return cast_like(_transposed_back(instances(y, affine.get("scale"), affine.get("bias")), order), x)
    y = reshaped(instances(reshaped(y, [batch, groups, dims.product([channels // groups, *others])])), shape)
    for name, factor in affine.items():
        y = (op.Mul if name == "scale" else op.Add)(y, reshaped(factor, [channels, *[1] * len(others)]))
    return cast_like(_transposed_back(y, order), x)


def _group_norm_forms(operands: Operands, attrs: Attributes, setting: Setting) -> Iterator[Form]:
    if setting.was == ("InstanceNormalization",):
        yield Form(setting.was[0], _instance_norm)
    yield Form(None, partial(_groups_as_instances, centred="InstanceNormalization" not in setting.was))


def _l2_norm(x: Value, *, axes: tuple[int, ...], epsilon: float, guard: str) -> Value:
    require(len(axes) == 1 and guard == "zero" and not epsilon)
    return op.LpNormalization(x, axis=axes[0])


def _softmax(name: str, x: Value, *, axes: tuple[int, ...]) -> Value:
    return cast_like(getattr(op, name)(widened(x), axis=axes[0]), x)


def _log_of_sum(x: Value, *, axes: tuple[int, ...]) -> Value:
    """In float64, onnxruntime lacks the definition's Asinh, and its LogSoftmax gives numbers beside a NaN."""
    shifted = x - op.ReduceMax(x, list(axes))
    return shifted - op.Log(op.ReduceSum(op.Exp(shifted), list(axes)))


def _softmax_forms(name: str, operands: Operands, attrs: Attributes, setting: Setting) -> Iterator[Form]:
    x, (axis, *others) = operands["x"], attrs["axes"]
    stride = dims.bounds(dims.product(x.known_shape[axis + 1 :]))[1]
    if name == "LogSoftmax" and x.dtype == np.float64 and (others or name not in setting.was):
        yield Form(None, _log_of_sum)
    elif not others and (name != "Softmax" or stride < _SLOW_SOFTMAX_STRIDE):
        yield Form(name if x.dtype in (np.float32, np.float64) else None, partial(_softmax, name))


def _plainly(name: str, x: Value, **attrs: str) -> Value:
    require(attrs.get("approximate") != "sigmoid")
    return getattr(op, name)(x, **attrs)


def softplus(x: Value) -> Value:
    """ONNX's own function overflows. log(u) * e / (u - 1) is log(1 + e), less the error of rounding u."""
    u = (e := op.Exp(-op.Abs(x))) + 1
    return op.Max(x, 0) + op.Where(u > 1, op.Log(u) * e / (u - 1), e)


def mish_by_exponential(x: Value) -> Value:
    """tanh(softplus(x)) = 1 / (1 + 2 / (e² + 2e)) for e = exp(x), which also holds where e is 0 or infinite."""
    e = op.Exp(wide := widened(x))
    return cast_like(wide / (2 / (e * (e + 2)) + 1), x)


def _mish_forms(operands: Operands, attrs: Attributes, setting: Setting) -> Iterator[Form]:
    """In float16, Mish would bring in onnxruntime's slow Softplus kernel, which the source's own nodes avoid."""
    yield (
        Form("Mish", partial(_plainly, "Mish"))
        if operands["x"].dtype == np.float32
        else Form(None, mish_by_exponential)
    )


def _always(*forms: Form) -> Forms:
    return lambda *_: iter(forms)


FORMS: dict[FusedOp, Forms] = {
    fused.layer_norm: partial(_norm_forms, "LayerNormalization"),
    fused.rms_norm: partial(_norm_forms, "RMSNormalization"),
    fused.group_norm: _group_norm_forms,
    fused.l2_norm: _always(Form("LpNormalization", _l2_norm)),
    fused.softmax: partial(_softmax_forms, "Softmax"),
    fused.log_softmax: partial(_softmax_forms, "LogSoftmax"),
    fused.gelu: _always(Form("Gelu", partial(_plainly, "Gelu"))),
    fused.mish: _mish_forms,
    fused.hard_swish: _always(Form("HardSwish", partial(_plainly, "HardSwish"))),
}


def _transposed_back(x: Value, order: Sequence[int]) -> Value:
    return op.Transpose(x, perm=np.argsort(order).tolist())


def _filled(number: float, shape: Shape, like: Value) -> Value:
    require(dims.is_static(shape) and dims.at_most(dims.product(shape), _MOST_FILLED))
    return Value.of(np.full([size for size in shape if isinstance(size, int)], number, like.dtype))
