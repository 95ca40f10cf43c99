"""Computes in float32 where Paddle's CPU has no kernel for 16-bit numbers.

Paddle refuses even to trace such an op.
"""

from collections.abc import Iterable
from typing import Any

import paddle
from paddle import _C_ops
from paddle.utils import flatten, map_structure

from regatta._paddle.patches import Function, Patches
from regatta._paddle.writes import VIEW_OPS

HALVES = (paddle.float16, paddle.bfloat16)
_METHODS = [
    *("matmul", "__neg__"),
    *(
        f"__{side}{name}__"
        for name in ("add", "sub", "mul", "truediv", "pow", "matmul")
        for side in ("", "r")
    ),
]
_COMPLAINTS = ("Check data type error", "(NotFound) The kernel")


def are_among(tensors: Iterable[Any]) -> bool:
    return any(tensor.dtype in HALVES for tensor in tensors)


def _dtype(x: Any) -> Any:
    return x.dtype if isinstance(x, paddle.Tensor | paddle.pir.Value) else None


def widen(x: Any) -> Any:
    return x.astype("float32") if _dtype(x) in HALVES else x


def _widening(op: Function, always: bool) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        given = flatten([args, kwargs])
        halves = [x.dtype for x in given if _dtype(x) in HALVES]
        if not halves:
            return op(*args, **kwargs)
        # The result of a mixed op, or of one that is told its dtype, may be wide.
        is_mixed = any(
            _dtype(x) == paddle.float32 or isinstance(x, paddle.dtype) for x in given
        )
        if is_mixed or not always:
            try:
                return op(*args, **kwargs)
            except (RuntimeError, TypeError) as error:
                if not any(text in str(error) for text in _COMPLAINTS):
                    raise
        return map_structure(
            lambda y: y.astype(halves[0]) if _dtype(y) == paddle.float32 else y,
            op(*map_structure(widen, args), **map_structure(widen, kwargs)),
        )

    return call


def install(patches: Patches, weights: Iterable[Any]) -> None:
    if paddle.get_device() != "cpu" or not are_among(weights):
        return
    # In the dynamic graph, an op with a kernel may still lack one for its gradient.
    is_dynamic = paddle.in_dynamic_mode()
    patches.replace(
        {
            op: _widening(op, is_dynamic and name not in (*VIEW_OPS, "cast"))
            for name, op in vars(_C_ops).items()
            if callable(op) and not name.startswith("_") and not name.endswith("_")
        }
    )
    for name in _METHODS if is_dynamic else ():
        patches.set(paddle.Tensor, name, _widening(getattr(paddle.Tensor, name), True))
