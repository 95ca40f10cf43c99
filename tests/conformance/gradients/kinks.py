"""Cases for single_ops.py where a function has no derivative, or barely one."""

import numpy as np
import paddle
import paddle.nn.functional as F

from tests.conformance.ops.program import Program


def add_bounds(case: Program) -> None:
    x = case.data([-3, -1, -0.5, 0, 0.5, 1, 3, 6])
    for function in (
        *(F.relu, F.relu6, F.leaky_relu, F.elu, F.celu, F.selu, F.hardsigmoid),
        *(F.hardswish, F.hardtanh, F.hardshrink, F.softshrink, F.log_sigmoid),
        *(F.thresholded_relu, F.softsign, F.mish, paddle.abs, paddle.asinh),
    ):
        case(function, x)
    for function in (paddle.heaviside, paddle.copysign, paddle.fmax, paddle.logaddexp):
        case(function, x, x)
    case(F.prelu, x, case.data([0.3]))
    case(paddle.pow, x, case.data([0, 1, 2, 0, 1, 2, 0, 1]))
    case(paddle.logit, x, 0.1)
    case(paddle.clip, x, -1, 3)
    for loss in (F.l1_loss, F.smooth_l1_loss, F.binary_cross_entropy_with_logits):
        case(loss, x, case.data([0, 1] * 4))
    case(F.binary_cross_entropy, case.data([0, 1, 0, 1]), case.data([1, 0, 0, 1]))
    case(F.cross_entropy, case.normal(1, 3), case.data([[1, 1, 0]]), soft_label=True)
    case(paddle.nanmean, case.data([np.nan, 1, 2]))


def add_ties(case: Program) -> None:
    x = case.integers(-1, 2, 2, 4, 5, 6, dtype="float32")
    case(F.maxout, x, 2)
    case(F.maxout, x, 3, axis=3)
    case(F.max_pool2d, x, 2)
    for size in ([2, 4], [2, 3], [1, 4], [1, 1]):
        case(F.adaptive_max_pool2d, x, size)
    for function in (paddle.max, paddle.amin, paddle.cummax, paddle.logcumsumexp):
        case(function, x, -1)
    for order in (1, 2, 3, np.inf):
        case(paddle.linalg.vector_norm, x, order, -1)


def add_zeros(case: Program) -> None:
    x = case.data([[0, 2, 3], [0, 0, 4], [0, 0, 0], [1, 2, 3]])
    for function in (paddle.prod, paddle.cumprod, paddle.std):
        case(function, x, 1)
    case(F.normalize, x)
    case(F.cosine_similarity, x, case.normal(4, 3))


def add_arguments_without_gradients(case: Program) -> None:
    x, y, number = case.normal(2, 3), case.normal(2, 3), case.data([0.3])
    case(paddle.lerp, x, y, case.normal(2, 3))
    case(lambda x, value: x * paddle.full([2, 3], value), x, number)
    case(lambda x, value: x * paddle.full_like(x, value), x, number)
    case(paddle.scale, x, number)


def add_cases(case: Program) -> None:
    add_bounds(case)
    add_ties(case)
    add_zeros(case)
    add_arguments_without_gradients(case)
