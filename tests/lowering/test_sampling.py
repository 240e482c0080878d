"""Resize, GridSample and RoiAlign."""

import numpy as np

from tests.single_op import Fixed, case, levels, matches_onnxruntime, normal

IMAGE = normal(2, 3, 9, 14)
SIZES = (2, 9, 14)
GRID = normal(2, 5, 4, 2) * 1.5
ROIS = np.array([[0, 0, 13, 8], [2.5, 1, 6, 7.5], [-4, -3, 20, 5], [3, 3, 3, 3]], np.float32)
OWNERS = np.array([1, 0, 1, 0])


def scales(*spatial):
    return Fixed([1, 1, *spatial], np.float32)


test_matches_onnxruntime = matches_onnxruntime(
    *(
        case("Resize", IMAGE, None, scales(3, 0.6), mode=mode, coordinate_transformation_mode=place)
        for mode in ("nearest", "linear", "cubic")
        for place in ("half_pixel", "asymmetric", "align_corners", "half_pixel_symmetric")
    ),
    case("Resize", IMAGE, None, scales(2, 3), mode="linear", symbolic=SIZES),
    case("Resize", IMAGE, None, scales(0.5, 1.7), mode="cubic", exclude_outside=1, symbolic=SIZES),
    case(
        "Resize",
        IMAGE,
        None,
        scales(7, 41),
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
        symbolic=SIZES,
    ),
    case("Resize", IMAGE, None, None, Fixed([4, 5]), axes=[2, 3], mode="linear", antialias=1, symbolic=SIZES),
    case(
        "Resize",
        IMAGE,
        None,
        None,
        np.array([2, 3, 1, 20]),
        mode="linear",
        coordinate_transformation_mode="pytorch_half_pixel",
    ),
    case("Resize", IMAGE, None, np.float32([1, 1, 1.5, 0.5]), nearest_mode="round_prefer_ceil"),
    case("Resize", levels(1, 2, 4, 5), None, scales(2, 2), mode="linear"),
    case("Resize", IMAGE, scales(2, 0.6), opset=10),
    case("Upsample", IMAGE, scales(2, 1.5), mode="linear", opset=9),
    *(
        case("GridSample", IMAGE, GRID, mode=mode, padding_mode=padding, align_corners=corners)
        for mode in ("nearest", "linear", "cubic")
        for padding, corners in (("zeros", 0), ("border", 1), ("reflection", 0), ("reflection", 1))
    ),
    case("GridSample", IMAGE, GRID, mode="bilinear", padding_mode="reflection", opset=16, symbolic=(9, 14, 5)),
    case("MaxRoiPool", IMAGE, np.c_[OWNERS, ROIS].astype("f"), pooled_shape=[2, 3], spatial_scale=0.9, opset=16),
    case("RoiAlign", IMAGE, ROIS, OWNERS, output_height=2, output_width=3, opset=16, symbolic=SIZES),
    case("RoiAlign", IMAGE, ROIS, OWNERS, output_height=2, output_width=3, mode="max", spatial_scale=0.5, opset=10),
    case(
        "RoiAlign",
        IMAGE,
        ROIS[:0],
        OWNERS[:0],
        output_height=2,
        output_width=2,
        sampling_ratio=2,
        opset=16,
        symbolic=[0],
    ),
)
