"""Fourier transforms and the mel filter bank, in float64: a bin may be far smaller than the signal."""

import math

import numpy as np

from converter.dims import Size
from converter.errors import InvalidProgramError
from converter.graph import Value, op
from converter.graph.shapes.rules import shape_of
from converter.lowering import primitives
from converter.lowering.expansion import expands, static_elements
from converter.lowering.windows import Window


def _double(x: Value) -> Value:
    return op.Cast(x, to=np.float64)


def _size(operand: Value, name: str) -> Size:
    return (operand.elements or static_elements(operand, name))[0]


def _fitted(x: Value, length: Size) -> Value:
    """Cuts the last axis to `length`, or pads it with zeros."""
    x = op.Slice(x, [0], [length], [-1])
    return op.Pad(x, [0, length - shape_of(x)[-1]], None, [-1])


def _components(x: Value) -> tuple[Value, Value]:
    if shape_of(x)[-1] not in (1, 2):
        raise InvalidProgramError(f"the last dimension of its signal is {shape_of(x)[-1]}, not 1 (real) or 2 (complex)")
    real = op.Gather(_double(x), 0, axis=-1)
    if shape_of(x)[-1] == 1:
        return real, op.Expand(np.float64(0), op.Shape(real))
    return real, op.Gather(_double(x), 1, axis=-1)


def _transform(real: Value, imaginary: Value, *, inverse: bool = False) -> list[Value]:
    """Along the last axis. StableHLO's FFT needs a static length, so a symbolic one takes a product with the basis."""
    length = shape_of(real)[-1]
    if isinstance(length, int):
        return primitives.fft(real, imaginary, inverse=inverse)
    steps = op.Range(0, length, 1)
    angles = _double(op.Mod(op.Unsqueeze(steps, [1]) * steps, length)) * (math.tau if inverse else -math.tau) / length
    cos, sin = op.Cos(angles), op.Sin(angles)
    parts = [real @ cos - imaginary @ sin, real @ sin + imaginary @ cos]
    return [part / length for part in parts] if inverse else parts


def _joined(parts: list[Value], like: Value) -> Value:
    return op.CastLike(op.Concat(*(op.Unsqueeze(part, [-1]) for part in parts), axis=-1), like)


@expands("DFT")
def dft(x: Value, dft_length: Value | None = None, axis: Value | None = None, *, inverse: int, onesided: int) -> Value:
    rank = len(shape_of(x))
    index = (static_elements(axis, "axis")[0] if axis else -2) % rank
    if index == rank - 1:
        raise InvalidProgramError("its axis is the one that holds the real and imaginary parts")
    swap = [{index: rank - 2, rank - 2: index}.get(i, i) for i in range(rank)]
    size = shape_of(x)[index]
    length = _size(dft_length, "dft_length") if dft_length else 2 * (size - 1) if inverse and onesided else size
    parts, half = list(_components(op.Transpose(x, perm=swap))), length // 2 + 1
    if inverse and onesided:
        # Each bin that has a mirror image in the missing half counts twice.
        bins = op.Range(0, half, 1)
        weights = _double(op.Where(op.Equal(bins, 0) | op.Equal(bins * 2, length), 1, 2))
        parts = [_fitted(part, half) * weights for part in parts]
    parts = _transform(_fitted(parts[0], length), _fitted(parts[1], length), inverse=bool(inverse))
    if onesided:
        parts = parts[:1] if inverse else [_fitted(part, half) for part in parts]
    return op.Transpose(_joined(parts, x), perm=swap)


@expands("STFT")
def stft(
    signal: Value, step: Value, window: Value | None = None, frame_length: Value | None = None, *, onesided: int
) -> Value:
    signal = op.Unsqueeze(signal, [2]) if signal.rank == 2 else signal
    size = shape_of(signal)[1]
    length = shape_of(window)[0] if window else _size(frame_length, "frame_length") if frame_length else size
    taps = Window(size, length, static_elements(step, "frame_step")[0]).taps()
    frames = [op.Gather(part, taps, axis=1) * (_double(window) if window else 1) for part in _components(signal)]
    parts = _transform(*frames)
    return _joined([_fitted(part, length // 2 + 1) for part in parts] if onesided else parts, signal)


@expands("MelWeightMatrix")
def mel_weight_matrix(
    bands: Value, dft_length: Value, sample_rate: Value, lowest: Value, highest: Value, *, output_datatype: int
) -> Value:
    """Triangles whose corners are evenly spaced in mels, which are proportional to log(1 + hertz / 700)."""
    count, length = _size(bands, "num_mel_bins"), _size(dft_length, "dft_length")
    low, high = (op.Log(_double(edge) / 700 + 1) for edge in (lowest, highest))
    hertz = 700 * (op.Exp(low + _double(op.Range(0, count + 2, 1)) * (high - low) / (count + 2)) - 1)
    corners = op.Floor(hertz * (length + 1) / _double(sample_rate))
    left, centre, right = (op.Slice(corners, [start], [start + count]) for start in range(3))
    bins = _double(op.Unsqueeze(op.Range(0, length // 2 + 1, 1), [1]))
    slopes = op.Where(
        bins < centre, (bins - left) / op.Max(centre - left, 1), (right - bins) / op.Max(right - centre, 1)
    )
    return op.Cast(op.Where(op.Equal(bins, centre), 1, op.Max(slopes, 0)), to=output_datatype)
