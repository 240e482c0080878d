"""A convolution that filters each channel by itself, with the channels last and so along the lanes."""

from collections.abc import Iterator
from typing import NamedTuple

from converter import kernel as k
from converter.kernel import Function, Memref, Number
from converter.kernel.arithmetic import Size
from converter.kernel.library.epilogue import Epilogue
from converter.windows import Window

_PIXELS, _CHANNELS = 16, 256


class Axis(NamedTuple):
    windows: Size
    stride: Size
    dilation: Size
    padding: Size

    @classmethod
    def of(cls, window: Window) -> "Axis":
        return cls(window.positions, window.stride, window.dilation, window.low)

    def taps(self, window: Number, size: Size, extent: Size) -> tuple[Number, Number, Number]:
        """Where a window starts, and the range of its taps that lie in the input rather than in the padding."""
        start = window * self.stride - self.padding
        inner = (start >= 0) & (start + (size - 1) * self.dilation < extent)

        def clipped() -> tuple[Number, Number]:
            return k.maximum(-(start // self.dilation), 0), k.minimum(-((start - extent) // self.dilation), size)

        first, stop = k.if_(inner, lambda: (0, size), clipped)
        return start, first, stop


def depthwise(epilogue: Epilogue) -> Function:
    """`depthwise(two axes, x, weights as [down, across, channels], *sides, result as [pixels, channels])`."""
    parameters = {
        "settings": k.memref(k.i64, [2, len(Axis._fields)]),
        "x": k.memref(k.f32, [None] * 4),
        "weights": k.memref(k.f32, [None] * 3),
        **epilogue.parameters,
    }

    def trace(given: Memref, x: Memref, weights: Memref, *others: Memref) -> None:
        *sides, result = others
        down, across = (Axis(*(given[axis, field] for field in range(given.shape[1]))) for axis in range(2))
        k.sum(0, k.fuse(weights, 0, 2), 0, zero_if_finite := k.alloca(k.f32, []))
        for image, line in k.parallel(x.shape[0], down.windows):
            block = k.alloca(k.f32, [_PIXELS, _CHANNELS], zeroed=False).named("sums")
            vertical = down.taps(line, weights.shape[0], x.shape[1])
            for pixel, pixels in _blocks(across.windows, _PIXELS):
                for channel, channels in _blocks(x.shape[3], _CHANNELS):
                    sums = block[:pixels, :channels]
                    found, factors = (each[:, :, channel : channel + channels] for each in (x[image], weights))
                    for row in k.loop(pixels):
                        horizontal = across.taps(pixel + row, weights.shape[1], x.shape[2])
                        taps = _Taps(found, factors, down, across, vertical, horizontal)
                        taps.add_up(sums, row)
                        with k.when(zero_if_finite[()] != 0):
                            taps.add_padding(sums[row])
                    epilogue.finish(
                        sums, sides, result, (image * down.windows + line) * across.windows + pixel, channel
                    )

    return Function("depthwise", parameters, trace)


def _blocks(extent: Size, most: int) -> Iterator[tuple[Number, Number]]:
    """Like `tiled`, but the body is recorded only once."""
    for block in k.loop((extent + most - 1) // most):
        yield block * most, k.minimum(extent - block * most, most)


class _Taps(NamedTuple):
    image: Memref
    weights: Memref
    down: Axis
    across: Axis
    vertical: tuple[Number, Number, Number]
    horizontal: tuple[Number, Number, Number]

    def add_up(self, sums: Memref, row: Number) -> None:
        """In the widest tiles that fit, since only those hide the latency of a sum."""
        done: Size = 0
        for width in (*(vectors * k.vector_unit().lanes for vectors in (8, 4, 1)), 1):
            tiles = (sums.shape[1] - done) // width
            for tile in k.loop(tiles):
                at = done + tile * width
                k.store_tile(self._sum(at, width), sums, row, at)
            done = done + tiles * width

    def add_padding(self, sums: Memref) -> None:
        """The zeros that `add_up` skips. Times a weight that is not finite, they are NaN."""
        (_, top, bottom), (_, left, right) = self.vertical, self.horizontal
        for line, column, channel in k.foreach(*self.weights.shape):
            with k.when((line < top) | (line >= bottom) | (column < left) | (column >= right)):
                sums[channel] += self.weights[line, column, channel] * 0

    def _sum(self, channel: Number, width: int) -> Number:
        (top, *lines), (left, *columns) = self.vertical, self.horizontal

        def add_line(line: Number, total: Number) -> Number:
            pixels, factors = self.image[top + line * self.down.dilation], self.weights[line]

            def add(column: Number, total: Number) -> Number:
                found = k.load_tile(pixels, left + column * self.across.dilation, channel, (1, width))
                return k.fma(found, k.load_tile(factors, column, channel, (1, width)), total)

            return k.for_(columns[0], columns[1], add, total)

        return k.for_(lines[0], lines[1], add_line, k.tile((1, width), 0.0))
