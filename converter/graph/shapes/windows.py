"""Symbolic shapes of convolution, pooling and resizing. ONNX infers the static ones."""

from converter import dims
from converter.dims import Dim, Shape, Size
from converter.graph.ir import Value
from converter.graph.shapes.rules import axis_of, fresh_size, non_negative, shape_of, shape_rule

Ints = tuple[int, ...]


def _positions(sizes: Shape, kernel: Shape, auto_pad: str, pads: Ints, strides: Ints, dilations: Ints) -> Shape:
    rank = len(sizes)
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    if auto_pad.startswith("SAME"):
        return tuple(dims.ceildiv(size, stride) for size, stride in zip(sizes, strides, strict=True))
    pads = pads if pads and auto_pad != "VALID" else (0,) * 2 * rank
    axes = zip(sizes, kernel, pads[:rank], pads[rank:], strides, dilations, strict=True)
    return non_negative([(n + low + high - (k - 1) * d - 1) // s + 1 for n, k, low, high, s, d in axes])


@shape_rule("Conv ConvInteger")
def conv(
    x: Value, w: Value, *rest: Value | None, auto_pad: str, pads: Ints = (), strides: Ints = (), dilations: Ints = ()
) -> Shape:
    source, weights = shape_of(x), shape_of(w)
    return source[0], weights[0], *_positions(source[2:], weights[2:], auto_pad, pads, strides, dilations)


@shape_rule("MaxPool AveragePool LpPool")
def pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str,
    ceil_mode: int,
    pads: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
) -> Shape | None:
    source = shape_of(x)
    if ceil_mode or dims.is_static(source[2:]):
        return None
    return *source[:2], *_positions(source[2:], kernel_shape, auto_pad, pads, strides, dilations)


@shape_rule("Resize")
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    keep_aspect_ratio_policy: str,
    coordinate_transformation_mode: str,
    axes: Ints = (),
) -> Shape | None:
    result = list(shape_of(x))
    resized = [axis_of(axis, len(result)) for axis in axes] or range(len(result))
    if sizes and sizes.sizes is not None and keep_aspect_ratio_policy == "stretch":
        wanted: list[Size] = sizes.sizes.tolist()
    elif scales and scales.elements and not dims.is_static(result) and "crop" not in coordinate_transformation_mode:
        pairs = list(zip((result[axis] for axis in resized), scales.elements, strict=True))
        if any(not isinstance(size, Dim) and scale % 1 for size, scale in pairs):
            return None
        wanted = [fresh_size() if scale % 1 else size * int(scale) for size, scale in pairs]
    else:
        return None
    for axis, size in zip(resized, wanted, strict=True):
        result[axis] = size
    return non_negative(result)
