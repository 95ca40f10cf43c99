"""Lets Paddle 3.3 write .pdmodel files for models that multiply matrices.

Paddle 3.3 moved matmul and some others into C++, where they only build the new kind of
program. The old kind still has their ops, which these stand-ins append.
"""

import functools
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle.base.layer_helper import LayerHelper
from paddle.static import Variable

Axes = int | Sequence[int]


def _append(
    op_type: str, inputs: dict[str, Variable], result_type: Any = None, **attrs: object
) -> Variable:
    helper = LayerHelper(op_type)
    result = helper.create_variable_for_type_inference(result_type or inputs["X"].dtype)
    helper.append_op(type=op_type, inputs=inputs, outputs={"Out": result}, attrs=attrs)
    return result


def _listed(axes: Axes) -> list[int]:
    return [axes] if isinstance(axes, int) else list(axes)


def _matmul(
    x: Variable,
    y: Variable,
    transpose_x: bool = False,
    transpose_y: bool = False,
    name: str | None = None,
) -> Variable:
    return _append(
        "matmul_v2", {"X": x, "Y": y}, trans_x=transpose_x, trans_y=transpose_y
    )


def _triu(x: Variable, diagonal: int = 0) -> Variable:
    return _append("tril_triu", {"X": x}, diagonal=diagonal, lower=False)


def _gelu(x: Variable, approximate: bool = False, name: str | None = None) -> Variable:
    return _append("gelu", {"X": x}, approximate=approximate)


def _softplus(
    x: Variable, beta: float = 1, threshold: float = 20, name: str | None = None
) -> Variable:
    return _append("softplus", {"X": x}, beta=float(beta), threshold=float(threshold))


def _sum(
    x: Variable,
    axis: Axes | None = None,
    dtype: Any = None,
    keepdim: bool = False,
    name: str | None = None,
) -> Variable:
    if dtype or x.dtype == paddle.bool:
        x = x.astype(dtype or "int64")
    axes = {"dim": _listed(axis or 0), "reduce_all": axis is None}
    return _append("reduce_sum", {"X": x}, keep_dim=keepdim, **axes)


def _logsumexp(x: Variable, axis: Axes, keepdim: bool = False) -> Variable:
    return _append(
        "logsumexp", {"X": x}, axis=_listed(axis), keepdim=keepdim, reduce_all=False
    )


def _argmax(x: Variable, axis: int) -> Variable:
    return _append("arg_max", {"X": x}, "int64", axis=axis, dtype=int(paddle.int64))


def _roll(x: Variable, shifts: Axes, axis: Axes) -> Variable:
    return _append("roll", {"X": x}, shifts=_listed(shifts), axis=_listed(axis))


def _unary(op_type: str, x: Variable, name: str | None = None) -> Variable:
    return _append(op_type, {"X": x})


def _binary(
    op_type: str, x: Variable, y: Variable, name: str | None = None
) -> Variable:
    return _append(op_type, {"X": x, "Y": y})


_UNARY = (
    "abs",
    "cos",
    "exp",
    "floor",
    "log",
    "rsqrt",
    "sigmoid",
    "sin",
    "sqrt",
    "tanh",
)

_STAND_INS: dict[str, Callable[..., Variable]] = {
    "matmul": _matmul,
    "triu": _triu,
    "gelu": _gelu,
    "softplus": _softplus,
    "sum": _sum,
    "logsumexp": _logsumexp,
    "argmax": _argmax,
    "roll": _roll,
    "logical_not": functools.partial(_unary, "logical_not"),
    "bmm": functools.partial(_binary, "bmm"),
    "multiply": functools.partial(_binary, "elementwise_mul"),
    "maximum": functools.partial(_binary, "elementwise_max"),
    "minimum": functools.partial(_binary, "elementwise_min"),
    **{name: functools.partial(_unary, name) for name in _UNARY},
}


def _dispatch(
    original: Callable[..., Any], stand_in: Callable[..., Any]
) -> Callable[..., Any]:
    @paddle.jit.not_to_static
    def call(*arguments: Any, **keywords: Any) -> Any:
        return (original if paddle.in_dynamic_mode() else stand_in)(
            *arguments, **keywords
        )

    return call


def install() -> None:
    """Replaces Paddle's functions and methods, for the rest of this process."""
    # Paddle's own layers and losses import them by name.
    users = [
        module
        for name, module in sys.modules.items()
        if re.match(r"paddle($|\.tensor|\.nn)", name)
    ]
    for name, stand_in in _STAND_INS.items():
        for module in {*users, paddle.tensor}:
            if callable(original := getattr(module, name, None)):
                setattr(module, name, _dispatch(original, stand_in))
        setattr(Variable, name, _dispatch(stand_in, stand_in))
