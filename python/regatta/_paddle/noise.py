"""Fixed numbers in place of random ones, so that Paddle and Regatta can be compared."""

import random
from typing import Any

import numpy as np
import paddle
from paddle import _C_ops

from regatta._paddle.patches import Function, Patches

_dropout, _rnn, _rrelu = _C_ops.dropout, _C_ops.rnn, _C_ops.rrelu


def pattern(like: Any) -> Any:
    """Scattered numbers between 0 and 1, which every device computes exactly."""
    places = paddle.arange(paddle.numel(like), dtype="int64") % 4099
    numbers = ((places * places + places * 37) % 127 * 2 + 1).astype("float32") / 256
    return numbers.reshape(paddle.shape(like))


def _of_shape(shape: Any) -> Any:
    return pattern(paddle.zeros(shape, "float32"))


def _scaling_dropout(x: Any, seed: Any, p: Any, is_test: bool, *rest: Any) -> Any:
    """It still shows whether dropout is on, and at what rate."""
    return _dropout(x, seed, p, True, *rest) if is_test else x * (1 + p / 2)


def _uniform(shape: Any, dtype: Any, low: Any, high: Any, *_: Any, **__: Any) -> Any:
    return (_of_shape(shape) * (high - low) + low).astype(dtype)


def _gaussian(
    shape: Any, mean: float, std: float, _seed: int, dtype: Any, *_: Any, **__: Any
) -> Any:
    return _uniform(shape, dtype, mean - 2 * std, mean + 2 * std)


def _randint(low: int, high: int, shape: Any, dtype: Any, *_: Any, **__: Any) -> Any:
    return (_of_shape(shape) * (high - low)).astype(dtype) + low


def _bernoulli(x: Any, *_: Any, **__: Any) -> Any:
    return (pattern(x).astype(x.dtype) < x).astype(x.dtype)


def _fixed_rrelu(x: Any, low: float, high: float, is_test: bool) -> Any:
    return _rrelu(x, low, high if is_test else low, True)


def fix_host_draws(patches: Patches, fraction: float) -> None:
    """Python's and NumPy's uniform numbers then lie this far along their range."""

    def uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        number = low + (high - low) * fraction
        return number if size is None else np.full(size, number)

    functions: dict[Function, Function] = {
        random.random: uniform,
        random.uniform: lambda a, b: uniform(a, b),
        np.random.rand: lambda *size: uniform(size=size or None),
        np.random.random: lambda size=None: uniform(size=size),
        np.random.uniform: uniform,
    }
    patches.replace(functions)


def install(patches: Patches) -> None:
    functions: dict[Function, Function] = {
        _C_ops.dropout: _scaling_dropout,
        _C_ops.uniform: _uniform,
        _C_ops.gaussian: _gaussian,
        _C_ops.randint: _randint,
        _C_ops.bernoulli: _bernoulli,
        _C_ops.rnn: lambda *args: _rnn(*args[:5], 0.0, *args[6:]),
        _C_ops.rrelu: _fixed_rrelu,
    }
    patches.replace(functions)
