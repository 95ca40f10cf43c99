"""Convolution and pooling."""

import numpy as np
import paddle
import paddle.nn.functional as F

from tests.conformance.ops.program import Program


def add_convolutions(case: Program) -> None:
    x, last = case.normal(3, 4, 9, 8, unknown=1), case.normal(3, 9, 8, 4, unknown=1)
    filters, bias = case.normal(6, 4, 3, 2), case.normal(6)
    options: list[dict[str, object]] = [
        {},
        {"stride": 2, "padding": 1},
        {"stride": [1, 3], "padding": [2, 0, 1, 3]},
        {"dilation": [2, 3], "padding": [1, 2]},
        {"stride": 2, "padding": "SAME"},
        {"dilation": 2, "padding": "SAME"},
        {"stride": 2, "padding": "VALID"},
    ]
    transposed = case.normal(4, 6, 3, 4)
    for option in options:
        case(F.conv2d, x, filters, bias, **option)
        case(F.conv2d_transpose, x, transposed, bias, **option)
    case(F.conv2d, last, filters, bias, padding=1, data_format="NHWC")
    case(F.conv2d, x, case.normal(6, 2, 3, 3), groups=2)
    case(F.conv2d, x, case.normal(8, 1, 3, 3), groups=4, padding=1)
    case(F.conv2d_transpose, last, transposed, bias, stride=2, data_format="NHWC")
    case(F.conv2d_transpose, x, transposed, stride=2, groups=2, output_padding=1)
    case(F.conv2d_transpose, x, transposed, stride=3, output_size=[29, 26])
    case(F.conv2d_transpose, x, case.normal(4, 1, 3, 3), stride=2, groups=4)
    line, volume = case.normal(3, 4, 9), case.normal(3, 2, 4, 5, 6)
    case(F.conv1d, line, case.normal(6, 4, 3), bias, stride=2, padding=[1, 2])
    case(F.conv1d, line, case.normal(6, 9, 3), bias, data_format="NLC")
    case(F.conv1d, line, case.normal(4, 1, 3), case.normal(4), groups=4)
    case(F.conv1d_transpose, line, case.normal(4, 6, 3), bias, stride=2)
    case(
        F.conv3d, volume, case.normal(6, 2, 2, 3, 3), bias, stride=[1, 2, 1], padding=1
    )
    case(F.conv3d, volume, case.normal(3, 6, 2, 2, 2), data_format="NDHWC")
    case(
        F.conv3d_transpose,
        volume,
        case.normal(2, 6, 2, 3, 3),
        bias,
        stride=2,
        padding=1,
    )
    for mode in ("reflect", "circular"):
        case(paddle.nn.Conv2D(4, 2, 3, padding=1, padding_mode=mode), x)
    deform = paddle.vision.ops.deform_conv2d
    case(deform, case.normal(3, 4, 5, 6), case.normal(3, 12, 3, 5), filters, bias)
    case(
        deform,
        case.normal(3, 4, 5, 6),
        case.normal(3, 24, 2, 4),
        case.normal(6, 2, 3, 2),
        stride=2,
        padding=1,
        dilation=[2, 1],
        deformable_groups=2,
        groups=2,
        mask=case.normal(3, 12, 2, 4),
    )


def add_pools(case: Program) -> None:
    x = case.normal(3, 2, 9, 8, unknown=1)
    options: list[dict[str, object]] = [
        {"kernel_size": 2},
        {"kernel_size": 3, "stride": 2, "padding": 1},
        {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True},
        {"kernel_size": [2, 3], "stride": [2, 3], "ceil_mode": True},
        {"kernel_size": 3, "stride": 1, "padding": [0, 2, 1, 0]},
        {"kernel_size": 3, "stride": 2, "padding": "SAME"},
        {"kernel_size": 3, "stride": 2, "padding": "VALID"},
        {"kernel_size": [10, 2]},
        {"kernel_size": 2, "stride": 1, "data_format": "NHWC"},
    ]
    for option in options:
        case(F.max_pool2d, x, **option)
        case(F.avg_pool2d, x, **option)
        case(F.avg_pool2d, x, exclusive=False, **option)
    case(F.avg_pool2d, x, 2, divisor_override=3)
    case(F.max_pool2d, x, 3, 2, 1, return_mask=True)
    case(F.max_pool2d, x, 2, 2, return_mask=True, ceil_mode=True)
    case(
        lambda: F.max_unpool2d(
            *F.max_pool2d(case.normal(3, 2, 6, 4), 2, return_mask=True), 2
        )
    )
    case(F.lp_pool2d, x, 2.0, 3, 2)
    case(F.lp_pool2d, x, np.inf, 3, 2)
    case(F.lp_pool2d, x, 4.0, 3, 2, 1, ceil_mode=True)
    for size in (1, [3, 4], [4, 5], [11, 3], [None, 2]):
        case(F.adaptive_avg_pool2d, x, size)
        case(F.adaptive_max_pool2d, x, size, return_mask=True)
    case(F.adaptive_avg_pool2d, x, [2, 4], data_format="NHWC")
    case.legacy(
        "pool2d",
        {"X": x},
        ksize=[2, 2],
        paddings=[1, 1],
        global_pooling=True,
        pooling_type="avg",
    )
    line, volume = case.normal(3, 2, 9), case.normal(3, 2, 4, 5, 6)
    for function in (F.max_pool1d, F.avg_pool1d):
        case(function, line, 3, 2, 1)
    for function in (F.max_pool3d, F.avg_pool3d):
        case(function, volume, [2, 3, 2], 2, 1)
        case(function, volume, 2, data_format="NDHWC", ceil_mode=True)
    case(F.max_pool3d, volume, 2, return_mask=True)
    case(F.adaptive_avg_pool1d, line, 4)
    case(F.adaptive_max_pool1d, line, 4)
    case(F.adaptive_avg_pool3d, volume, [2, 3, 4])
    case(F.adaptive_max_pool3d, volume, [3, 1, 4])


def add_cases(case: Program) -> None:
    add_convolutions(case)
    add_pools(case)
