"""Reductions, scans and sorting."""

import numpy as np
import paddle

from tests.conformance.ops.program import Program


def add_reductions(case: Program) -> None:
    x = case.normal(6, 3, 4, unknown=1)
    mask, whole = case.bools(6, 3, 4), case.integers(-5, 9, 6, 4, dtype="int32")
    for axis, keepdim in (
        (None, False),
        (None, True),
        (0, False),
        (-1, True),
        ([0, 2], False),
    ):
        for name in (
            "sum",
            "mean",
            "max",
            "min",
            "amax",
            "amin",
            "prod",
            "logsumexp",
            "var",
            "std",
        ):
            case(getattr(paddle, name), x, axis=axis, keepdim=keepdim)
        case(paddle.any, mask, axis=axis, keepdim=keepdim)
        case(paddle.all, mask, axis=axis, keepdim=keepdim)
    for function in (paddle.sum, paddle.max, paddle.min, paddle.prod):
        case(function, whole, axis=1)
        case(function, case.normal())
    case(paddle.sum, mask, axis=1)
    case(paddle.sum, x, axis=1, dtype="float64")
    case.pir(paddle.sum, x, axis=1, dtype="int32")
    case(paddle.sum, case.normal(3, 0), axis=1)
    case.pir(paddle.mean, whole, axis=1)
    case.pir(paddle.mean, case.data([[1, 0, 0], [0, 0, 0]], "bool"), axis=1)
    case.pir(paddle.sum, case.data([200, 100], "int32").astype("uint8"))
    case(paddle.var, x, axis=1, unbiased=False)
    case(paddle.count_nonzero, whole, axis=1)
    gaps = case.data([[np.nan, 1, 2], [3, 4, 5]])
    case(paddle.nansum, gaps, axis=1)
    case(paddle.nanmean, gaps, axis=1)
    case(paddle.logsumexp, case.data([[1000, 999], [-1000, -np.inf]]), axis=1)
    for order in (0, 1, 2, 3.5, np.inf, -np.inf):
        case(paddle.linalg.vector_norm, x, p=order, axis=1)
    case(paddle.linalg.vector_norm, x, keepdim=True)
    case(paddle.linalg.norm, x, p="fro", axis=[1, 2])
    case(paddle.reduce_as, x, case.normal(3, 1))
    case(paddle.dist, x, case.normal(3, 4), 3)
    case.legacy("mean", {"X": x})
    case.legacy("squared_l2_norm", {"X": x})
    case.legacy("l1_norm", {"X": x})


def add_scans(case: Program) -> None:
    x = case.normal(6, 7, 3, unknown=1)
    ties = case.integers(0, 3, 6, 7)
    for axis in (None, 0, -2):
        for function in (paddle.argmax, paddle.argmin):
            case(function, x, axis=axis)
            case(function, ties, axis=axis, keepdim=True, dtype="int32")
        for function in (
            paddle.cumsum,
            paddle.logcumsumexp,
            paddle.cummax,
            paddle.cummin,
        ):
            case(function, x, axis=axis)
    case(paddle.argmax, case.normal())
    case(paddle.cummax, ties, axis=1)
    case(paddle.cumsum, ties, axis=1)
    case.pir(paddle.cumsum, case.integers(0, 9, 6, dtype="int32"), axis=0)
    case(paddle.cumprod, x, dim=1)
    for exclusive, reverse in ((True, False), (False, True), (True, True)):
        case.legacy("cumsum", {"X": x}, axis=1, exclusive=exclusive, reverse=reverse)
        case.legacy("cumprod", {"X": x}, dim=1, exclusive=exclusive, reverse=reverse)
    for axis, largest in ((-1, True), (1, False), (0, True)):
        case(paddle.topk, x, 2, axis=axis, largest=largest)
        case(paddle.sort, x, axis=axis, descending=largest)
        case(paddle.argsort, ties, axis=min(axis, 1), descending=largest, stable=True)
        case(paddle.kthvalue, x, 2, axis=axis, keepdim=largest)
    case(paddle.topk, x, paddle.shape(x)[0] - 2, axis=1)
    case.legacy("top_k", {"X": x}, "Out Indices", k=2)
    edges = case.data([0, 1, 1, 2, 5], "int64")
    rows = case.data(np.sort(case.random.integers(0, 3, (6, 4))), "int64")
    for right in (False, True):
        case(paddle.searchsorted, edges, ties, right=right)
        case(paddle.searchsorted, rows, ties, right=right, out_int32=True)
    for axis in (None, 0, 1):
        case.pir(paddle.median, x, axis=axis)
        case.pir(paddle.median, x, axis=axis, keepdim=True, mode="min")
    case.pir(
        paddle.median,
        case.data([[1, np.nan, 2, np.nan], [4, 2, 3, 1]]),
        axis=1,
        mode="min",
    )


def add_cases(case: Program) -> None:
    add_reductions(case)
    add_scans(case)
