"""Activations, and functions of one tensor."""

import numpy as np
import paddle
import paddle.nn.functional as F

from tests.conformance.ops.program import Program


def add_activations(case: Program) -> None:
    x = case.data(np.linspace(-7, 7, 30).reshape(6, 5))
    extreme = case.data([-200, -30, -1e-3, 0, 1e-3, 30, 200])
    for function in (
        *(
            F.relu,
            F.relu6,
            F.leaky_relu,
            F.elu,
            F.celu,
            F.selu,
            F.gelu,
            F.silu,
            F.swish,
        ),
        *(F.mish, F.sigmoid, F.hardsigmoid, F.hardswish, F.hardtanh, F.hardshrink),
        *(F.softshrink, F.softplus, F.softsign, F.log_sigmoid, F.tanhshrink, F.tanh),
        *(F.thresholded_relu, paddle.stanh, F.softmax),
    ):
        case(function, x)
        case(function, extreme)
    case(F.gelu, x, approximate=True)
    for slope in (0.3, -0.5):
        case(F.leaky_relu, x, slope)
    case(F.elu, x, 0.4)
    case(F.celu, x, 2.5)
    case(F.selu, x, 1.2, 0.7)
    case(F.hardsigmoid, x, 0.3, 0.1)
    case(F.hardtanh, x, -2.0, 3.0)
    case(F.hardshrink, x, 2.0)
    case(F.softshrink, x, 2.0)
    case(F.softplus, x, 2.0, 3.0)
    case(F.thresholded_relu, x, 2.0, -4.0)
    case(paddle.stanh, x, 0.2, 3.0)
    case.pir(F.rrelu, x, 0.1, 0.4, training=False)
    image = case.normal(3, 4, 2, 6)
    case(F.prelu, image, case.normal(1))
    case(F.prelu, image, case.normal(4))
    case(F.prelu, image, case.normal(6), data_format="NHWC")
    case.legacy("prelu", {"X": image, "Alpha": case.normal(1, 4, 2, 6)}, mode="element")
    case(F.maxout, image, 2)
    case(F.maxout, image, 3, axis=3)
    case(F.glu, image)
    case.pir(F.swiglu, image)
    case.pir(F.swiglu, image, case.normal(3, 4, 2, 6))
    for axis in (0, 1, -1):
        case(F.softmax, image, axis)
        case(F.log_softmax, image, axis)
    case(F.softmax, case.normal())
    case(F.log_softmax, case.normal())
    for mode in ("upscale_in_train", "downscale_in_infer"):
        case(F.dropout, x, 0.3, training=False, mode=mode)


def add_math(case: Program) -> None:
    x = case.uniform(-3, 3, 6, 5)
    unit = case.uniform(-0.99, 0.99, 6, 5)
    positive = case.uniform(0.1, 9, 6, 5)
    special = case.data([np.nan, np.inf, -np.inf, 0, -0.0, 0.5, 1.5, -2.5])
    for name in (
        *(
            "abs",
            "neg",
            "sign",
            "floor",
            "ceil",
            "round",
            "trunc",
            "exp",
            "expm1",
            "erf",
        ),
        *("sin", "cos", "atan", "sinh", "cosh", "asinh", "square", "reciprocal"),
        *("isnan", "isinf", "isfinite"),
    ):
        case(getattr(paddle, name), x)
        case(getattr(paddle, name), special)
    for name in ("tan", "asin", "acos", "atanh"):
        case(getattr(paddle, name), unit)
    for name in ("log", "log2", "log10", "log1p", "sqrt", "rsqrt"):
        case(getattr(paddle, name), positive)
    for name in ("sinh", "asinh", "atanh"):
        case(getattr(paddle, name), case.data([1e-6, -3e-7]))
    case(paddle.acosh, case.data([1, 1.001, 2, 50, 1e30]))
    case(paddle.asinh, case.data([-1e30, 1e20]))
    case(paddle.logit, case.uniform(0.01, 0.99, 6))
    case(paddle.logit, unit, 0.2)
    case.pir(paddle.round, x, 1)
    case.pir(paddle.round, case.uniform(-300, 300, 6), -1)
    case(paddle.nan_to_num, special, 1.0, 2.0, 3.0)
    whole = case.integers(1, 9, 6)
    for name in ("abs", "sign", "square", "exp", "log"):
        case.pir(getattr(paddle, name), whole)
    for dtype in ("bool", "int32", "int64", "float64"):
        case(paddle.cast, x, dtype)
    case(paddle.cast, positive, "uint8")
    case(paddle.cast, case.bools(6), "float32")


def add_cases(case: Program) -> None:
    add_activations(case)
    add_math(case)
