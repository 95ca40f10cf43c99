"""Lets Paddle 3.3 write .pdmodel files for models that multiply matrices.

Paddle 3.3 moved matmul and some others into C++, where they only build the new kind of
program. The old kind still has their ops, which these stand-ins append.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import paddle
from paddle.base.layer_helper import LayerHelper
from paddle.static import Variable


def _append(
    op_type: str, inputs: dict[str, Variable], **attributes: object
) -> Variable:
    helper = LayerHelper(op_type)
    result = helper.create_variable_for_type_inference(inputs["X"].dtype)
    helper.append_op(
        type=op_type, inputs=inputs, outputs={"Out": result}, attrs=attributes
    )
    return result


def _matmul(
    x: Variable, y: Variable, transpose_x: bool = False, transpose_y: bool = False
) -> Variable:
    return _append(
        "matmul_v2", {"X": x, "Y": y}, trans_x=transpose_x, trans_y=transpose_y
    )


def _triu(x: Variable, diagonal: int = 0) -> Variable:
    return _append("tril_triu", {"X": x}, diagonal=diagonal, lower=False)


def _gelu(x: Variable, approximate: bool = False, _name: str | None = None) -> Variable:
    return _append("gelu", {"X": x}, approximate=approximate)


def _sum(x: Variable, axis: int, keepdim: bool = False) -> Variable:
    return _append(
        "reduce_sum", {"X": x}, dim=[axis], keep_dim=keepdim, reduce_all=False
    )


def _unary(op_type: str, x: Variable, _name: str | None = None) -> Variable:
    return _append(op_type, {"X": x})


_STAND_INS: dict[str, Callable[..., Variable]] = {
    "matmul": _matmul,
    "triu": _triu,
    "gelu": _gelu,
    "sum": _sum,
    **{
        name: functools.partial(_unary, name)
        for name in ("cos", "rsqrt", "sigmoid", "sin", "tanh")
    },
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
    """Replaces Paddle's functions, for the rest of this process."""
    # As an attribute, paddle.tensor is a function that hides this module.
    tensor_module = importlib.import_module("paddle.tensor")
    for name, stand_in in _STAND_INS.items():
        for module in (paddle, tensor_module, paddle.nn.functional):
            if hasattr(module, name):
                setattr(module, name, _dispatch(getattr(module, name), stand_in))
