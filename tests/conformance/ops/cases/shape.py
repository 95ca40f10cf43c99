"""Ops that only move elements, and those that make tensors from sizes."""

import numpy as np
import paddle
import paddle.nn.functional as F

from tests.conformance.ops.program import Program


def add_reshapes(case: Program) -> None:
    x = case.normal(6, 1, 4, 3, unknown=1)
    batch = paddle.shape(x)[0]
    for shape in (
        [-1],
        [0, -1],
        [0, 0, 2, -1],
        [batch * 2, -1, 3],
        paddle.shape(x)[::-1],
    ):
        case(paddle.reshape, x, shape)
    case(paddle.reshape, case.normal(1), [])
    case(paddle.reshape, case.normal(0, 4), [-1, 2])
    case(paddle.flatten, x)
    case(paddle.flatten, x, 1, -2)
    case(paddle.flatten, case.normal())
    case.legacy("flatten2", {"X": x}, "Out XShape", axis=3)
    case.legacy("reshape", {"X": x}, shape=[0, -1])
    for axis in (None, 1, [-3, 2]):
        case(paddle.squeeze, x, axis)
    for axis in (0, -1, [0, 2], [3, 1], [-1, -3]):
        case(paddle.unsqueeze, x, axis)
    case(paddle.transpose, x, [3, 0, 2, 1])
    case(paddle.moveaxis, x, -1, 1)
    case(paddle.expand, x, [2, -1, 5, -1, 3])
    case(paddle.expand, case.normal(1, 3), [batch, 3])
    case(paddle.expand_as, case.normal(4, 1), case.normal(2, 4, 3))
    case(paddle.broadcast_tensors, [case.normal(4, 1), case.normal(2, 1, 3)])
    case(paddle.meshgrid, case.normal(2), case.normal(3), case.normal(4))
    for times in ([2], [2, 3, 1, 2], [2, 1, 1, 1, 2], [batch, 1]):
        case(paddle.tile, x, times)
    case.legacy("expand", {"X": x}, expand_times=[1, 2, 2, 1])
    case(paddle.shape, x)
    case(paddle.numel, x)
    case(paddle.is_empty, x)
    case(paddle.assign, x)


def add_joins(case: Program) -> None:
    x, y = case.normal(6, 4, 5, unknown=1), case.normal(6, 4, 5, unknown=1)
    for axis in (0, 1, -1):
        case(paddle.concat, [x, y, x], axis)
        case(paddle.stack, [x, y], axis)
    case(paddle.concat, [x, case.normal(6, 0, 5)], 1)
    case(paddle.split, x, 2, 1)
    case(paddle.split, x, [1, -1, 2], -1)
    case(paddle.split, x, [paddle.shape(x)[0] - 4, -1], 0)
    case(paddle.chunk, x, 4, 1)
    case(paddle.unbind, x, 1)
    case(paddle.unstack, x, -1)
    case(paddle.flip, x, [0, -1])
    case(paddle.roll, x, 7)
    case(paddle.roll, x, [-1, 9], [0, 2])
    case(paddle.rot90, x, 1, [1, 2])
    case(paddle.repeat_interleave, x, 2, 1)
    case(paddle.repeat_interleave, x, 3)
    case(paddle.repeat_interleave, x, paddle.arange(4), 1)
    for offset in (0, 2, -1):
        for function in (
            paddle.tril,
            paddle.triu,
            paddle.diagonal,
            paddle.trace,
            paddle.diag_embed,
        ):
            case(function, x, offset)
        case(paddle.diag, case.normal(3), offset, padding_value=2)
        case(paddle.diag, case.normal(3, 5), offset)
    case(paddle.diagonal, x, 1, 2, 0)
    case.pir(paddle.diagonal_scatter, case.normal(6, 4, 5), case.normal(4, 4), 1, 0, 2)
    case.pir(paddle.diagonal_scatter, case.normal(6, 4), case.normal(3), -3)
    case(paddle.diag_embed, case.normal(2, 3), 1, 2, 0)
    case(paddle.tril, case.bools(3, 4))


def add_creation(case: Program) -> None:
    x = case.normal(6, 4, unknown=2)
    rows, columns = paddle.shape(x)[0], paddle.shape(x)[1]
    for dtype in ("float32", "float64", "int32", "int64", "bool"):
        case(paddle.full, [rows, 2], 3, dtype)
        case(paddle.ones_like, x, dtype)
        case(paddle.assign, np.array([[1, 0], [3, 4]], dtype))
    for number in (np.inf, -np.inf, 0.1):
        case(paddle.full, [2], number)
    case(paddle.full, [], 2**40 + 1, "int64")
    case(paddle.full, paddle.shape(x), case.normal(1))
    case(paddle.full_like, x, -2.5)
    case(paddle.zeros, [300, 300])
    case(paddle.arange, rows)
    case(paddle.arange, 10, columns, -2, "int32")
    case(paddle.arange, 0, 1, 0.1, "float32")
    case(paddle.arange, 0.5, 3.3, 0.7, "float32")
    case(paddle.linspace, -1, 2, 7)
    case(paddle.linspace, 0, 10, 4, "int32")
    case(paddle.linspace, 3, 5, 1)
    case(paddle.logspace, 0, 3, 4, 2)
    case(paddle.eye, 3)
    case(paddle.eye, 2, 4, "int64")
    case(F.one_hot, case.integers(0, 5, 6, 2), 5)
    case(F.sequence_mask, case.integers(0, 5, 6), 7, "float32")
    case(F.sequence_mask, paddle.arange(rows))
    case(F.sequence_mask, case.data([1.5, 2, 0.1]), 3)
    case.legacy(
        "fill_constant_batch_size_like",
        {"Input": x},
        shape=[2, 1],
        value=1.5,
        input_dim_idx=1,
        output_dim_idx=1,
    )


def add_cases(case: Program) -> None:
    add_reshapes(case)
    add_joins(case)
    add_creation(case)
