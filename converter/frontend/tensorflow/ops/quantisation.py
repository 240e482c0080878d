"""Fake quantisation. Each step rounds as TensorFlow does, since one rounding can move a value a whole level."""

from functools import partial

import numpy as np

from converter.errors import InvalidProgramError
from converter.frontend.tensorflow.moves import unsqueeze
from converter.frontend.tensorflow.operands import like, rank_of, static
from converter.frontend.tensorflow.registry import imports
from converter.graph import Value, op
from converter.graph.shapes.rules import axis_of


def _fake_quant(
    divide: bool, x: Value, low: Value, high: Value, *, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    if not 2 <= num_bits <= 16:
        raise InvalidProgramError(f"num_bits must be between 2 and 16, not {num_bits}")
    first, last = int(narrow_range), 2**num_bits - 1
    step, per_unit = (high - low) / (last - first), (last - first) / (high - low)
    # The range is nudged so that zero falls on a level.
    zero = op.Floor(op.Max(op.Min(first - low / step, last), first) + 0.5)
    bottom, top = (first - zero) * step, (last - zero) * step
    above = op.Max(op.Min(x, top), bottom) - bottom
    levels = op.Floor((above / step if divide else above * per_unit) - (zero - first) + 0.5)
    return op.Where(op.Equal(low, 0) & op.Equal(high, 0), like(x, 0), levels * step)


@imports("FakeQuantWithMinMaxArgs")
def fake_quant_args(
    x: Value, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    return _fake_quant(False, x, like(x, min), like(x, max), num_bits=num_bits, narrow_range=narrow_range)


imports("FakeQuantWithMinMaxVars")(partial(_fake_quant, True))
imports("FakeQuantWithMinMaxVarsPerChannel")(partial(_fake_quant, False))


@imports("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
def quantise_and_dequantise(
    x: Value,
    low: Value,
    high: Value,
    bits: Value | None = None,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Value:
    """An `axis` of -1 means one range for the whole tensor. V3 has the number of bits as an input."""
    (num_bits,) = static(bits.elements, "number of bits") if bits else [num_bits]
    if not 1 <= num_bits <= 62 - signed_input:
        raise InvalidProgramError(f"num_bits must be between 1 and {62 - signed_input}, not {num_bits}")
    others = [other for other in range(rank_of(x)) if other != axis]
    if not range_given:
        low, high = (op.ReduceMin(x, others), op.ReduceMax(x, others)) if others else (x, x)
    elif axis != -1:
        low, high = (unsqueeze(limit, *range(1, rank_of(x) - axis_of(axis, rank_of(x)))) for limit in (low, high))
    first = -(2 ** (num_bits - 1)) + narrow_range if signed_input else 0
    last = 2 ** (num_bits - signed_input) - 1
    largest = like(x, np.finfo(x.dtype or np.float32).max)
    from_low = op.Where(low * first > 0, first / low, largest)
    from_high = op.Where(high * last > 0, last / high, largest)
    low_decides = from_low < from_high
    step = op.Where(low_decides, low / (first or 1), high / last)
    if range_given:
        bottom, top = op.Where(low_decides, low, step * first), op.Where(low_decides, step * last, high)
        x = op.Max(op.Min(x, top), bottom)
    levels = x * op.Min(from_low, from_high)
    return (op.Round(levels) if round_mode == "HALF_TO_EVEN" else op.Floor(levels + 0.5)) * step


imports("QuantizeAndDequantizeV3")(partial(quantise_and_dequantise, range_given=True))
