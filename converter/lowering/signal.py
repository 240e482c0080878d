"""Fourier transforms and the mel filter bank."""

import math

import numpy as np

from converter.dims import Size
from converter.errors import InvalidProgramError, UnsupportedOpError
from converter.fused.operands import widened
from converter.graph import Value, op
from converter.lowering import primitives
from converter.lowering.expansion import expands, static_elements
from converter.lowering.taps import tap_indices
from converter.windows import Window

_NUDGES = 2.0**-45, 2.0**-60


def _double(x: Value) -> Value:
    return op.Cast(x, to=np.float64)


def _size(operand: Value, name: str) -> Size:
    return (operand.elements or static_elements(operand, name))[0]


def _fitted(x: Value, length: Size) -> Value:
    """Cuts the last axis to `length`, or pads it with zeros."""
    x = op.Slice(x, [0], [length], [-1])
    return op.Pad(x, [0, length - x.known_shape[-1]], None, [-1])


def _components(x: Value) -> list[Value]:
    """The real part, and the imaginary one if there is any."""
    count = x.known_shape[-1]
    if not isinstance(count, int):
        raise UnsupportedOpError("the last dimension of its signal is symbolic. Pin it with --input-shape.")
    if count not in (1, 2):
        raise InvalidProgramError(f"the last dimension of its signal is {count}, not 1 (real) or 2 (complex)")
    return [op.Gather(widened(x), part, axis=-1) for part in range(count)]


def _transform(parts: list[Value], *, inverse: bool = False, onesided: bool = False) -> list[Value]:
    """Along the last axis. StableHLO's FFT needs a static length, so a symbolic one takes a product with the basis."""
    signal, length = parts[0], parts[0].known_shape[-1]
    steps = op.Range(0, length, 1)
    if isinstance(length, int) and len(parts) == 2:
        parts = primitives.fft(parts, "IFFT" if inverse else "FFT")
    elif isinstance(length, int):
        parts = primitives.fft(parts, "RFFT")
        if not onesided:
            # The upper half of a real signal's spectrum is the conjugate of the lower half.
            real, imaginary = (op.Gather(part, op.Min(steps, length - steps), axis=-1) for part in parts)
            parts = [real, op.Where(steps * 2 > length, -imaginary, imaginary)]
        parts = [parts[0] / length, -parts[1] / length] if inverse else parts
    else:
        turns = _double(op.Mod(op.Unsqueeze(steps, [1]) * steps, length)) / length
        cos, sin = (op.CastLike(f(turns * (math.tau if inverse else -math.tau)), signal) for f in (op.Cos, op.Sin))
        spectrum = [signal @ cos, signal @ sin]
        parts = [spectrum[0] - parts[1] @ sin, spectrum[1] + parts[1] @ cos] if len(parts) == 2 else spectrum
        parts = [part / length for part in parts] if inverse else parts
    parts = [_fitted(part, length // 2 + 1) for part in parts] if onesided else parts
    is_power_of_two = isinstance(length, int) and length.bit_count() == 1
    return parts if inverse or is_power_of_two else _off_zero(parts, signal)


def _off_zero(spectrum: list[Value], signal: Value) -> list[Value]:
    """Exporters spell a phase as Atan(imaginary / real), which is NaN at 0 / 0, and -pi where atan2 gives pi.

    Such models work on onnxruntime, whose transform leaves rounding noise in every bin unless the length is a power of
    two. Numbers far below that noise give the phases of atan2.
    """
    size = op.ReduceMax(op.Abs(signal), [-1])
    return [op.Where(op.Equal(part, 0), size * tiny, part) for part, tiny in zip(spectrum, _NUDGES, strict=True)]


def _joined(parts: list[Value], like: Value) -> Value:
    return op.CastLike(op.Concat(*(op.Unsqueeze(part, [-1]) for part in parts), axis=-1), like)


@expands("DFT")
def dft(x: Value, dft_length: Value | None = None, axis: Value | None = None, *, inverse: int, onesided: int) -> Value:
    rank = len(x.known_shape)
    index = (static_elements(axis, "axis")[0] if axis else -2) % rank
    if index == rank - 1:
        raise InvalidProgramError("its axis is the one that holds the real and imaginary parts")
    swap = [{index: rank - 2, rank - 2: index}.get(i, i) for i in range(rank)]
    size = x.known_shape[index]
    length = _size(dft_length, "dft_length") if dft_length else 2 * (size - 1) if inverse and onesided else size
    parts, half = _components(op.Transpose(x, perm=swap)), length // 2 + 1
    if inverse and onesided:
        # Each bin that has a mirror image in the missing half counts twice.
        bins = op.Range(0, half, 1)
        weights = op.CastLike(op.Where(op.Equal(bins, 0) | op.Equal(bins * 2, length), 1, 2), parts[0])
        parts = [_fitted(part, half) * weights for part in parts]
    parts = _transform([_fitted(part, length) for part in parts], inverse=bool(inverse), onesided=onesided > inverse)
    parts = parts[:1] if inverse and onesided else parts
    return op.Transpose(_joined(parts, x), perm=swap)


@expands("STFT")
def stft(
    signal: Value, step: Value, window: Value | None = None, frame_length: Value | None = None, *, onesided: int
) -> Value:
    # Its rank may have been unknown at the import.
    signal = op.Unsqueeze(signal, [2]) if signal.rank == 2 else signal
    size = signal.known_shape[1]
    length = window.known_shape[0] if window else _size(frame_length, "frame_length") if frame_length else size
    taps = tap_indices(Window(size, length, static_elements(step, "frame_step")[0]))
    frames = [op.Gather(part, taps, axis=1) * (widened(window) if window else 1) for part in _components(signal)]
    return _joined(_transform(frames, onesided=bool(onesided)), signal)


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
