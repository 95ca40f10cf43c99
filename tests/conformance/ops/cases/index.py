"""Slices, gathers and scatters."""

import numpy as np
import paddle
import paddle.nn.functional as F

from tests.conformance.ops.program import Program, Tensor


def assign(x: Tensor, index: object, value: object) -> Tensor:
    return paddle.static.setitem(x * 1, index, value)


def add_slices(case: Program) -> None:
    x = case.normal(6, 5, 4, unknown=1)
    batch = paddle.shape(x)[0]
    s = np.s_
    for index in (
        *(s[1], s[-1], s[:, 2], s[..., -2], s[1, 2, 3], s[1:4], s[:, -3:], s[:, 2:100]),
        *(s[:, 3:1], s[::2], s[:, ::-1], s[4:0:-2, :, 1::2], s[:, None, 1], s[-100:2]),
        *(s[batch - 2], s[batch - 7], s[:, : batch - 3], s[:, 3:-100:-1]),
    ):
        case(x.__getitem__, index)
    case(paddle.slice, x, [0, 2], [1, -3], [batch, -1])
    case(paddle.strided_slice, x, [1, 2], [4, 0], [-6, 4], [-2, 3])
    case(paddle.crop, x, [2, -1, 3], [1, 2, 0])
    for index in (
        s[1],
        s[:, 1:3],
        s[::2, :, -1],
        s[:, ::-2],
        s[batch - 1, None],
        s[:, 4:2],
        s[batch - 7],
        s[-1],
    ):
        case(assign, x, index, 7.5)
    case(assign, x, s[:, 2], case.normal(6, 4))
    case(assign, x, s[1:5:3, 1:], case.normal(4))
    case(assign, x, s[:, 1:3, 0], case.normal(1, 6, 1))
    case(assign, x, s[::-1], case.normal(6, 1, 1))
    case(assign, x, s[0, :2], np.arange(8, dtype="float32").reshape(2, 4))
    case(assign, case.integers(0, 5, 6, 2), s[:, 0], 9)
    case(assign, case.bools(6, 2), s[2:], True)
    rows, columns = case.data([4, -1, 0], "int64"), case.data([1, 3, -2], "int64")
    for index in (
        s[rows],
        s[:, columns],
        s[rows, columns],
        s[rows, :, columns],
        s[[0, 2]],
    ):
        case(x.__getitem__, index)
        case.pir(assign, x, index, 2.0)
    case.pir(assign, x, s[rows, columns], case.normal(3, 4))
    case.pir(assign, x, x > 0, 0.5)
    case.pir(assign, x, case.bools(6, 5), 0.5)
    position = case.data(2, "int64")
    for index in (s[position], s[:, position - 3], s[:, position - 4]):
        case(x.__getitem__, index)
        case(assign, x, index, 2.0)


def add_gathers(case: Program) -> None:
    x = case.normal(6, 5, 4, unknown=1)
    picks = case.integers(0, 4, 7)
    for axis in (0, 1, -1):
        case(paddle.gather, x, picks, axis)
        case(paddle.index_select, x, picks, axis)
    case(paddle.gather, x, case.integers(0, 4, 3, 1, dtype="int32"), 1)
    case(paddle.gather, x, case.data(2, "int64"), 1)
    case.pir(paddle.gather, x, case.data([-1, -6], "int64"))
    for count in (1, 2, 3):
        case(paddle.gather_nd, x, case.integers(-4, 4, 3, 2, count))
    case(
        paddle.take_along_axis,
        case.normal(6, 5, 4),
        case.data(case.random.integers(0, 4, (1, 3, 1)), "int64", 0),
        1,
    )
    case(paddle.take_along_axis, x, case.integers(0, 4, 6, 5, 2), -1, broadcast=False)
    case(paddle.take_along_axis, x, case.integers(0, 4, 2, 3, 4), 1, broadcast=False)
    case(paddle.index_sample, case.normal(6, 5), case.integers(0, 5, 6, 2))
    case(
        paddle.multiplex,
        [case.normal(6, 3), case.normal(6, 3)],
        case.integers(0, 2, 6, 1, dtype="int32"),
    )
    case(F.gather_tree, case.integers(0, 99, 4, 6, 3), case.integers(0, 3, 4, 6, 3))
    table = case.normal(5, 3)
    for padding in (None, 0, -2):
        case(F.embedding, case.integers(0, 5, 6, 4), table, padding)
    case.legacy(
        "lookup_table", {"W": table, "Ids": case.integers(0, 5, 6, 1)}, padding_idx=2
    )


def add_scatters(case: Program) -> None:
    x = case.normal(6, 4)
    repeated = case.data([4, 1, 4], "int64", 0)
    for overwrite in (True, False):
        case(paddle.scatter, x, repeated, case.normal(3, 4), overwrite)
    case(paddle.scatter, x, case.data(2, "int64"), case.normal(4))
    coordinates = case.data(case.random.integers(0, 4, (7, 2)), "int64", 0)
    case(paddle.scatter_nd_add, x, coordinates, case.normal(7))
    case(paddle.scatter_nd_add, x, coordinates[:, :1], case.normal(7, 4))
    case(paddle.scatter_nd, coordinates, case.normal(7), [4, 5])
    case(paddle.index_add, x, repeated, 0, case.normal(3, 4))
    case(paddle.index_fill, x, repeated, 0, -1.0)
    for accumulate in (False, True):
        case(paddle.index_put, x, (repeated, repeated - 1), case.normal(3), accumulate)
    index = case.data(case.random.integers(0, 4, (6, 3)), "int64", 0)
    values = case.normal(6, 3)
    for reduce in ("assign", "add", "mul", "mean", "amax", "amin"):
        for include_self in (True, False):
            case(
                paddle.put_along_axis,
                x,
                index,
                values,
                1,
                reduce,
                include_self,
                broadcast=False,
            )
    case(paddle.put_along_axis, x, index[:2, :2], values, 0, broadcast=False)
    case(paddle.put_along_axis, x, index[:, :1], 9.0, 1)
    whole, places = case.data([[2, -3]], "int64", 0), case.data([[1, 0]], "int64", 0)
    case(paddle.put_along_axis, whole, places, whole - 6, 1, "mean", broadcast=False)


def add_cases(case: Program) -> None:
    add_slices(case)
    add_gathers(case)
    add_scatters(case)
