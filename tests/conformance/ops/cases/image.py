"""Padding, resizing, sampling and rearranging images, and decoding boxes."""

import itertools

import numpy as np
import paddle
import paddle.nn.functional as F

from tests.conformance.ops.program import Program, Tensor


def add_pads(case: Program) -> None:
    x = case.normal(3, 4, 5, 6, unknown=1)
    for mode in ("constant", "reflect", "replicate", "circular"):
        case(F.pad, x, [1, 2, 3, 0], mode, 1.5)
        case(F.pad, x, [2, 1, 0, 3], mode, data_format="NHWC")
        case(F.pad, case.normal(3, 2, 5), [2, 1], mode, data_format="NCL")
        case(
            F.pad,
            case.normal(3, 2, 3, 4, 5),
            [1, 2, 0, 1, 2, 1],
            mode,
            data_format="NCDHW",
        )
    case(F.pad, x, [1, 0, 0, 2, 1, 1, 0, 3], value=-2.0)
    case(F.pad, case.integers(0, 9, 3, 2), [0, 1, 2, 0], value=7)
    case(F.pad, x, paddle.cast(paddle.shape(x), "int32") - 2)
    case(F.zeropad2d, x, [1, 2, 3, 4])


def add_resizes(case: Program) -> None:
    x = case.normal(3, 2, 5, 7, unknown=4)
    sizes: list[dict[str, object]] = [
        {"size": [9, 4]},
        {"size": [1, 7]},
        {"scale_factor": 2},
        {"scale_factor": [1.7, 0.6]},
        {"scale_factor": [1.1, 3.0]},
        {"scale_factor": 1.1},
    ]
    for size in sizes:
        case(F.interpolate, x, mode="nearest", **size)
        for corners in (False, True):
            case(F.interpolate, x, mode="bilinear", align_corners=corners, **size)
            case(F.interpolate, x, mode="bicubic", align_corners=corners, **size)
        case(F.interpolate, x, mode="bilinear", align_mode=1, **size)
    case(F.interpolate, x, [paddle.shape(x)[2] * 2, 3], mode="bilinear")
    case(F.interpolate, x, paddle.shape(x)[:2] + 4, mode="nearest")
    case(F.interpolate, x, scale_factor=paddle.full([1], 1.5), mode="bilinear")
    for factor in (1.1, 0.3, 0.7, 1 / 3, 2.3):
        # Here rounding decides both the size and the neighbours.
        case(
            F.interpolate,
            case.normal(1, 1, 30, 90, unknown=4),
            scale_factor=factor,
            mode="nearest",
        )
    case(F.interpolate, case.normal(1, 1, 21, 62), [49, 26], mode="nearest")
    case(F.interpolate, x, [4, 9], mode="bilinear", data_format="NHWC")
    case(F.interpolate, case.normal(3, 2, 5, 7), [2, 3], mode="area")
    line, volume = case.normal(3, 2, 7), case.normal(3, 2, 3, 4, 5)
    for corners in (False, True):
        case(
            F.interpolate,
            line,
            [11],
            mode="linear",
            align_corners=corners,
            data_format="NCW",
        )
        case(F.interpolate, volume, [5, 1, 7], mode="trilinear", align_corners=corners)
        case(
            F.interpolate,
            line,
            [1],
            mode="linear",
            align_corners=corners,
            data_format="NCW",
        )
        case.legacy(
            "nearest_interp_v2",
            {"X": x},
            out_h=9,
            out_w=13,
            interp_method="nearest",
            align_corners=corners,
        )
        for method in ("nearest", "bilinear"):
            case.legacy(
                f"{method}_interp",
                {"X": x},
                scale=1.7,
                interp_method=method,
                align_corners=corners,
                align_mode=0,
            )
    for mode, factor in itertools.product((0, 1), (1.1, 1.7, 0.6)):
        options = {"scale_factor": factor, "align_mode": mode}
        case(F.interpolate, line, mode="linear", data_format="NCW", **options)
        case(F.interpolate, volume, mode="trilinear", **options)
    case(F.interpolate, volume, scale_factor=1.7, mode="nearest", data_format="NCDHW")


def add_samples(case: Program) -> None:
    x, grid = case.normal(3, 2, 5, 6), case.uniform(-2.5, 2.5, 3, 4, 7, 2)
    volume, points = case.normal(3, 2, 3, 4, 5), case.uniform(-1.5, 1.5, 3, 2, 3, 4, 3)
    for options in itertools.product(
        ("bilinear", "nearest"), ("zeros", "border", "reflection"), (True, False)
    ):
        case(F.grid_sample, x, grid, *options)
        case(F.grid_sample, volume, points, *options)
    for corners in (True, False):
        case(F.affine_grid, case.normal(3, 2, 3), [3, 1, 4, 5], corners)
        case(F.affine_grid, case.normal(3, 3, 4), [3, 1, 2, 4, 5], corners)


def add_rearrangements(case: Program) -> None:
    x = case.normal(6, 8, 4, 12, unknown=1)
    for data_format in ("NCHW", "NHWC"):
        for function in (F.pixel_shuffle, F.pixel_unshuffle, F.channel_shuffle):
            case(function, x, 2, data_format)
        case(F.temporal_shift, x, 3, 0.3, data_format=data_format)
    case.legacy("shuffle_channel", {"X": x}, group=4)
    case(F.unfold, x, [2, 3])
    case(F.unfold, x, [2, 3], [1, 2], [1, 0, 2, 1], [2, 1])
    case(F.fold, case.normal(3, 12, 9), [4, 5], [2, 3])
    case(F.fold, case.normal(3, 12, 12), [4, 5], [2, 3], [1, 2], 1, [2, 1])


def add_boxes(case: Program) -> None:
    ops = paddle.vision.ops
    sizes = case.data([[100, 120], [64, 48], [90, 90]], "int32")
    anchors = [10, 13, 16, 30]
    case(ops.yolo_box, case.normal(3, 16, 4, 5), sizes, anchors, 3, 0.4, 8)
    case(
        ops.yolo_box,
        case.normal(3, 18, 4, 5),
        sizes,
        anchors,
        3,
        0.4,
        8,
        False,
        scale_x_y=1.2,
        iou_aware=True,
        iou_aware_factor=0.3,
    )
    x, image = case.normal(3, 2, 4, 5), case.normal(3, 3, 16, 30)
    case(ops.prior_box, x, image, [4.0], clip=True)
    for order in (False, True):
        case(
            ops.prior_box,
            x,
            image,
            [2.0, 5.0],
            [4.0, 9.0],
            [2.0, 0.5, 3.0],
            flip=True,
            steps=[3.0, 4.0],
            min_max_aspect_ratios_order=order,
        )

    def boxes(count: int) -> Tensor:
        corner = case.random.uniform(-1, 5, (count, 2))
        size = case.random.uniform(0.5, 6, (count, 2))
        return case.data(np.hstack([corner, corner + size]), unknown=0)

    for variance, normalized in (
        ([0.1, 0.1, 0.2, 0.2], True),
        (case.data(np.full((6, 4), 0.3), unknown=0), False),
    ):
        case(
            ops.box_coder,
            boxes(6),
            variance,
            boxes(3),
            "encode_center_size",
            normalized,
        )
        for axis in (0, 1):
            case(
                ops.box_coder,
                boxes(6),
                variance,
                case.normal(6, 6, 4),
                "decode_center_size",
                normalized,
                axis,
            )
    counts = case.data([2, 0, 4], "int32")
    for aligned in (False, True):
        case(ops.roi_align, x, boxes(6), counts, (2, 3), 0.7, 2, aligned)


def add_cases(case: Program) -> None:
    add_pads(case)
    add_resizes(case)
    add_samples(case)
    add_rearrangements(case)
    add_boxes(case)
    # Paddle declares 63 columns and gives 62. Last, as declarations then go unchecked.
    case(F.interpolate, case.normal(1, 1, 30, 90), scale_factor=0.7, mode="nearest")
