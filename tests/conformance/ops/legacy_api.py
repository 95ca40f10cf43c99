"""Lets the same cases build a .pdmodel.

Paddle 3.3 moved some functions into C++, where they only build the new kind of
program. Its old kind still has their ops, so these stand-ins append them as earlier
releases did.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import paddle

from tests.conformance.ops.program import Tensor, append_op

_SAME_NAME = (
    *(
        "abs",
        "acos",
        "acosh",
        "asin",
        "atanh",
        "ceil",
        "cos",
        "cosh",
        "exp",
        "expm1",
        "floor",
    ),
    *(
        "log",
        "log10",
        "log1p",
        "log2",
        "round",
        "rsqrt",
        "sigmoid",
        "sign",
        "sin",
        "sinh",
    ),
    *("sqrt", "tanh", "bmm", "dot"),
)
_RENAMED = {
    "maximum": "elementwise_max",
    "minimum": "elementwise_min",
    "multiply": "elementwise_mul",
}
_TESTS = {
    **{
        name: name
        for name in (
            "greater_than",
            "logical_and",
            "logical_or",
            "logical_xor",
            "logical_not",
        )
    },
    **{name: f"{name}_v2" for name in ("isnan", "isinf", "isfinite")},
}


def _plain(op_type: str, dtype: str | None, *operands: Any, **_: object) -> Tensor:
    # A name may follow the tensors.
    tensors = [item for item in operands if hasattr(item, "dtype")]
    return append_op(op_type, dict(zip("XY", tensors, strict=False)), "Out", dtype)


def _as_list(axis: Any) -> list[int]:
    return [] if axis is None else paddle.utils.flatten(axis)


def _reduce(
    op_type: str, x: Tensor, axis: Any = None, keepdim: bool = False, **_: object
) -> Tensor:
    return append_op(
        op_type, {"X": x}, dim=_as_list(axis), keep_dim=keepdim, reduce_all=axis is None
    )


def _sum(
    x: Tensor,
    axis: Any = None,
    dtype: Any = None,
    keepdim: bool = False,
    *_name: object,
    **_: object,
) -> Tensor:
    dtype = dtype or (x.dtype if paddle.is_floating_point(x) else "int64")
    return _reduce("reduce_sum", paddle.cast(x, dtype), axis, keepdim)


def _arg(
    op_type: str,
    x: Tensor,
    axis: int | None = None,
    keepdim: bool = False,
    dtype: str = "int64",
) -> Tensor:
    code = {"int32": 2, "int64": 3}[dtype]
    return append_op(
        op_type,
        {"X": x},
        "Out",
        dtype,
        axis=axis or 0,
        flatten=axis is None,
        keepdims=keepdim,
        dtype=code,
    )


def _matmul(
    x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False
) -> Tensor:
    return append_op(
        "matmul_v2", {"X": x, "Y": y}, trans_x=transpose_x, trans_y=transpose_y
    )


def _isclose(
    x: Tensor, y: Tensor, rtol: float = 1e-5, equal_nan: bool = False
) -> Tensor:
    return append_op(
        "isclose",
        {"Input": x, "Other": y},
        "Out",
        "bool",
        rtol=str(rtol),
        equal_nan=equal_nan,
    )


def _index_put(
    x: Tensor, indices: Any, value: Tensor, accumulate: bool = False
) -> Tensor:
    return append_op(
        "index_put",
        {"x": x, "indices": list(indices), "value": value},
        "out",
        accumulate=accumulate,
    )


def _grid_sample(
    x: Tensor, grid: Tensor, mode: str, padding: str, corners: bool
) -> Tensor:
    return append_op(
        "grid_sampler",
        {"X": x, "Grid": grid},
        "Output",
        mode=mode,
        padding_mode=padding,
        align_corners=corners,
    )


_STAND_INS: dict[str, Callable[..., Tensor]] = {
    **{name: functools.partial(_plain, name, None) for name in _SAME_NAME},
    **{name: functools.partial(_plain, op, None) for name, op in _RENAMED.items()},
    **{name: functools.partial(_plain, op, "bool") for name, op in _TESTS.items()},
    **{
        name: functools.partial(_reduce, f"reduce_{name}")
        for name in ("all", "any", "amax", "amin")
    },
    "argmax": functools.partial(_arg, "arg_max"),
    "argmin": functools.partial(_arg, "arg_min"),
    "sum": _sum,
    "matmul": _matmul,
    "isclose": _isclose,
    "index_put": _index_put,
    "grid_sample": _grid_sample,
    "gelu": lambda x, approximate=False: append_op(
        "gelu", {"X": x}, approximate=approximate
    ),
    "softplus": lambda x, beta=1.0, threshold=20.0: append_op(
        "softplus", {"X": x}, beta=beta, threshold=threshold
    ),
    "logsumexp": lambda x, axis, keepdim=False: append_op(
        "logsumexp",
        {"X": x},
        axis=_as_list(axis) or [0],
        keepdim=keepdim,
        reduce_all=axis is None,
    ),
    "expand_as": lambda x, y: append_op(
        "expand_as_v2", {"X": x, "Y": y}, target_shape=y.shape
    ),
    "roll": lambda x, shifts, axis=None: append_op(
        "roll", {"X": x}, shifts=_as_list(shifts), axis=_as_list(axis)
    ),
    "tril": lambda x, k=0: append_op("tril_triu", {"X": x}, diagonal=k, lower=True),
    "triu": lambda x, k=0: append_op("tril_triu", {"X": x}, diagonal=k, lower=False),
    "diagonal": lambda x, offset=0, axis1=0, axis2=1: append_op(
        "diagonal", {"Input": x}, offset=offset, axis1=axis1, axis2=axis2
    ),
}


def install() -> None:
    modules = [
        item for name, item in sys.modules.items() if name.split(".")[0] == "paddle"
    ]
    for name, stand_in in _STAND_INS.items():
        original = getattr(paddle._C_ops, name)
        # Many of Paddle's modules have imported it by name.
        for module in modules:
            if vars(module).get(name) is original:
                setattr(module, name, stand_in)
