"""Arithmetic, comparisons and logic."""

import numpy as np
import paddle

from tests.conformance.ops.program import Program


def add_arithmetic(case: Program) -> None:
    x, y = case.normal(6, 1, 4, unknown=1), case.normal(3, 4)
    whole = case.integers(-20, 20, 6, 4)
    divisor = case.data([3, -4, 5, -1], "int64")
    for name in (
        "add",
        "subtract",
        "multiply",
        "divide",
        "floor_divide",
        "remainder",
        "maximum",
        "minimum",
        "fmax",
        "fmin",
    ):
        case(getattr(paddle, name), x, y)
        case(getattr(paddle, name), whole, divisor)
    gaps = case.data([np.nan, 1, np.nan, -0.0]), case.data([2, np.nan, np.nan, 3])
    for name in ("fmax", "fmin", "maximum", "minimum"):
        case(getattr(paddle, name), *gaps)
    case(paddle.atan2, y, case.normal(3, 4))
    case(paddle.heaviside, case.data([-1, 0, 2, 0]), y)
    case.pir(paddle.copysign, y, case.data([-1, 0, 2, -0.0]))
    case.pir(paddle.divide, x, y, rounding_mode="trunc")
    case.pir(paddle.divide, whole, divisor, rounding_mode="trunc")
    case.pir(paddle.hypot, x, y)
    case(paddle.logaddexp, x, y)
    positive = case.uniform(0.5, 3, 3, 4)
    case(paddle.pow, positive, x)
    for power in (2, 3, 0.5, -1.5, 0):
        case(paddle.pow, positive, power)
    case(paddle.pow, whole, 4)
    case(paddle.scale, x, 2.5, 1.0)
    case(paddle.scale, x, 2.5, 1.0, bias_after_scale=False)
    case(paddle.scale, x, case.normal(1), 0.5)
    case(paddle.scale, whole, 3.0, -2.0)
    case(paddle.clip, x, -0.5, 0.3)
    case(paddle.clip, x, max=0.1)
    case(paddle.clip, x, case.data([-0.2], unknown=0), case.data([0.6], unknown=0))
    case(paddle.clip, whole, min=-3)
    case(paddle.clip, case.integers(-9, 9, 6, dtype="int32"), min=2)
    case.pir(lambda: paddle._C_ops.clip_(x * 2, -0.5, 0.5) + 1)
    case.pir(paddle.lerp, x, y, 0.3)
    case.legacy("lerp", {"X": x, "Y": y, "Weight": positive})
    case(paddle.add_n, [y, positive, y])
    case(lambda: paddle.increment(case.normal(1) * 2, 3.0))
    case(lambda: (2 - x) / 3 + 2 / positive - x**2)
    case(lambda: (whole * 0.5, whole // 3 + whole % 5))
    case(lambda: x + case.data(y.shape[1:] * 4, "float64"))
    cube = case.normal(6, 3, 4)
    for other, axis in (((3,), 1), ((6,), 0), ((6, 3), 0), ((3, 1), 1), ((4,), 2)):
        case.legacy("elementwise_sub", {"X": cube, "Y": case.normal(*other)}, axis=axis)
    case.legacy("elementwise_sub", {"X": case.normal(3), "Y": cube}, axis=1)


def add_logic(case: Program) -> None:
    x, y = case.integers(0, 3, 6, 4), case.integers(0, 3, 4)
    left = case.data([np.nan, 1, 2, np.inf, 1, np.inf])
    right = case.data([np.nan, 1.000001, np.nan, np.inf, 1.2, -np.inf])
    for name in (
        "equal",
        "not_equal",
        "less_than",
        "less_equal",
        "greater_than",
        "greater_equal",
    ):
        case(getattr(paddle, name), x, y)
        case(
            getattr(paddle, name), case.data([np.nan, 1, 2, 3]), case.data([1, 1, 3, 2])
        )
    mask, other = case.bools(6, 4), case.bools(4)
    for name in (
        "logical_and",
        "logical_or",
        "logical_xor",
        "bitwise_and",
        "bitwise_or",
        "bitwise_xor",
    ):
        case(getattr(paddle, name), mask, other)
        case(getattr(paddle, name), x, y)
    case.pir(paddle.add, mask, other)
    case.pir(paddle.multiply, mask, other)
    for function in (paddle.logical_not, paddle.bitwise_not):
        case(function, mask)
        case(function, x)
    for function in (paddle.bitwise_left_shift, paddle.bitwise_right_shift):
        for dtype in ("int32", "int64"):
            bits = case.data([0, 1, 5, 30, 31, 32, 63, 64, -1], dtype)
            case.pir(function, case.data([[-1000], [77]], dtype), bits)
    case(paddle.isclose, left, right)
    case(paddle.isclose, left, right, rtol=0.5, equal_nan=True)
    case(paddle.allclose, left, left)
    case(paddle.allclose, left, left, equal_nan=True)
    case(paddle.equal_all, x, x)
    case(paddle.equal_all, x, case.integers(0, 3, 6, 4))
    values = case.normal(6, 4, unknown=1)
    case(paddle.where, mask, values, case.normal(6, 4, unknown=1))
    case(paddle.where, other, values, case.normal(6, 1))
    case(paddle.where, mask, values, -1.0)
    case(paddle.masked_fill, values, other, -np.inf)


def add_quantization(case: Program) -> None:
    x, one = case.normal(6, 4, 3), case.data([1.5], unknown=0)
    each = case.data([1, 2, 0.5, 3], unknown=0)
    for round_type in (0, 1):
        options = {"bit_length": 4, "round_type": round_type}
        outputs = "Out OutScale"
        case.legacy("fake_quantize_dequantize_abs_max", {"X": x}, outputs, **options)
        case.legacy(
            "fake_channel_wise_quantize_dequantize_abs_max",
            {"X": x},
            outputs,
            quant_axis=1,
            **options,
        )
        case.legacy(
            "fake_quantize_dequantize_moving_average_abs_max",
            {"X": x, "InScale": one},
            outputs,
            is_test=True,
            **options,
        )
        for op_type in ("quantize_linear", "dequantize_linear"):
            for axis, scale in ((-1, one), (1, each)):
                inputs = {"X": x, "Scale": scale, "ZeroPoint": scale * 0}
                case.legacy(
                    op_type, inputs, "Y", quant_axis=axis, round_type=round_type
                )
    case.legacy("moving_average_abs_max_scale", {"X": x}, "Out OutScale", is_test=True)


def add_cases(case: Program) -> None:
    add_quantization(case)
    add_arithmetic(case)
    add_logic(case)
