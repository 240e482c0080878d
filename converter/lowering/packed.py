"""DequantizePacked: GGUF's block formats. Each decoder turns [blocks, bytes] into float32 [blocks, elements]."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from converter import hlir
from converter.errors import InvalidProgramError, UnsupportedOpError
from converter.graph.schemas import numpy_type
from converter.hlir import Op
from converter.lowering.registry import lowers

_IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _half(blocks: Op, offset: int) -> Op:
    return hlir.bitcast(blocks[:, None, offset : offset + 2], np.float16).astype(np.float32)


def _fields(data: Op, bits: int, run: int) -> Op:
    """Of each run of bytes: the lowest field of every byte, then the next field of every byte, and so on."""
    count, width = data.shape
    shifts = hlir.constant(np.arange(0, 8, bits).reshape(-1, 1), np.int32)
    planes = data.reshape((count, width // run, 1, run)).astype(np.int32) >> shifts
    return (planes & (2**bits - 1)).reshape((count, width * (8 // bits)))


def _scaled(levels: Op, scales: Op, offsets: Op | None = None) -> Op:
    """The elements of a block fall into as many groups as it has scales."""
    count, width = levels.shape
    y = levels.reshape((*scales.shape, width // scales.shape[1])).astype(np.float32) * scales[..., None]
    return (y if offsets is None else y + offsets[..., None]).reshape((count, width))


def _times(factor: Op, integers: Op) -> Op:
    return factor * integers.astype(np.float32)


def _signed(data: Op) -> Op:
    return hlir.bitcast(data, np.int8)


def _small_block(blocks: Op, *, bits: int, has_offset: bool) -> Op:
    levels = _fields(blocks[:, -16:], 4, 16)
    if bits == 5:
        levels = levels + 16 * _fields(blocks[:, -20:-16], 1, 1)
    if has_offset:
        return _scaled(levels, _half(blocks, 0), _half(blocks, 2))
    return _scaled(levels - 2 ** (bits - 1), _half(blocks, 0))


def _looked_up(table: Sequence[int], blocks: Op) -> Op:
    return hlir.take(hlir.constant(table, np.float32), _fields(blocks[:, -16:], 4, 16), 0)


def _mxfp4(blocks: Op) -> Op:
    halved_powers = hlir.constant(np.ldexp(1.0, np.arange(-128, 128)), np.float32)
    return _scaled(_looked_up(_DOUBLED_FLOAT4, blocks), hlir.take(halved_powers, blocks[:, :1].astype(np.int32), 0))


def _q2_k(blocks: Op) -> Op:
    groups = _fields(blocks[:, :16], 4, 16)
    scales, minima = _times(_half(blocks, 80), groups[:, :16]), _times(_half(blocks, 82), groups[:, 16:])
    return _scaled(_fields(blocks[:, 16:80], 2, 32), scales, -minima)


def _q3_k(blocks: Op) -> Op:
    levels = _fields(blocks[:, 32:96], 2, 32) + 4 * _fields(blocks[:, :32], 1, 32) - 4
    groups = _fields(blocks[:, 96:104], 4, 8) + 16 * _fields(blocks[:, 104:108], 2, 4) - 32
    return _scaled(levels, _times(_half(blocks, 108), groups))


def _q4_or_q5_k(blocks: Op, *, bits: int) -> Op:
    levels = _fields(blocks[:, -128:], 4, 32)
    if bits == 5:
        levels = levels + 16 * _fields(blocks[:, 16:48], 1, 32)
    # Sixteen 6-bit numbers in twelve bytes: the later groups borrow the top bits of the earlier ones' bytes.
    whole = blocks[:, 4:12].astype(np.int32)
    early, late = whole & 63, _fields(blocks[:, 12:16], 4, 4) + 16 * (whole >> 6)
    scales, minima = (hlir.concatenate([early[:, i : i + 4], late[:, i : i + 4]], 1) for i in (0, 4))
    return _scaled(levels, _times(_half(blocks, 0), scales), -_times(_half(blocks, 2), minima))


def _q6_k(blocks: Op) -> Op:
    levels = _fields(blocks[:, :128], 4, 64) + 16 * _fields(blocks[:, 128:192], 2, 32) - 32
    return _scaled(levels, _times(_half(blocks, 208), _signed(blocks[:, 192:208])))


FORMATS: dict[str, tuple[int, int, Callable[[Op], Op]]] = {
    "gguf:q4_0": (32, 18, partial(_small_block, bits=4, has_offset=False)),
    "gguf:q4_1": (32, 20, partial(_small_block, bits=4, has_offset=True)),
    "gguf:q5_0": (32, 22, partial(_small_block, bits=5, has_offset=False)),
    "gguf:q5_1": (32, 24, partial(_small_block, bits=5, has_offset=True)),
    "gguf:q8_0": (32, 34, lambda blocks: _scaled(_signed(blocks[:, 2:]), _half(blocks, 0))),
    "gguf:iq4_nl": (32, 18, lambda blocks: _scaled(_looked_up(_IQ4_LEVELS, blocks), _half(blocks, 0))),
    "gguf:mxfp4": (32, 17, _mxfp4),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, partial(_q4_or_q5_k, bits=4)),
    "gguf:q5_k": (256, 176, partial(_q4_or_q5_k, bits=5)),
    "gguf:q6_k": (256, 210, _q6_k),
}
"""The elements and the bytes of a block, and its decoder."""


@lowers("DequantizePacked")
def dequantize_packed(x: Op, *, format: str, shape: Sequence[int], output_dtype: int) -> Op:
    if format not in FORMATS:
        raise UnsupportedOpError(f"the format {format!r} is not supported; these are: {', '.join(FORMATS)}")
    elements, size, decode = FORMATS[format]
    count = math.prod(shape) // elements
    if shape[-1] % elements or (isinstance(x.shape[0], int) and x.shape[0] != count * size):
        raise InvalidProgramError(f"{x.shape[0]} bytes of {format} do not fill the shape {list(shape)}")
    return decode(x.reshape((count, size))).reshape(shape).astype(numpy_type(output_dtype))
