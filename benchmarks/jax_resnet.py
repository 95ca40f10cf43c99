"""The zoo's ResNet-50 in JAX, with channels last and batch norm folded in."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tests.conformance.comparison import Arrays

_STAGE_DEPTHS = (3, 4, 6, 3)
_EPSILON = 1e-5


def prepare(weights: Arrays) -> Arrays:
    prepared = {"w": weights["linear_0.w_0"], "b": weights["linear_0.b_0"]}
    for i in range(sum(name.startswith("conv2d_") for name in weights)):
        scale, bias, mean, variance = (
            weights[f"batch_norm2d_{i}.{role}"] for role in ("w_0", "b_0", "w_1", "w_2")
        )
        factor = scale / np.sqrt(variance + _EPSILON)
        prepared[f"w{i}"] = weights[f"conv2d_{i}.w_0"].transpose(2, 3, 1, 0) * factor
        prepared[f"b{i}"] = bias - mean * factor
    return prepared


def forward(weights: dict[str, Any], images: jax.Array) -> jax.Array:
    # Paddle numbers layers as it makes them: a stage's shortcut before its blocks.
    numbers = itertools.count()

    def next_convolution(x: jax.Array, stride: int = 1) -> jax.Array:
        i = next(numbers)
        kernel = weights[f"w{i}"]
        pad = len(kernel) // 2
        return weights[f"b{i}"] + jax.lax.conv_general_dilated(
            x,
            kernel,
            (stride, stride),
            [(pad, pad), (pad, pad)],
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
        )

    x = jax.nn.relu(next_convolution(images.transpose(0, 2, 3, 1), 2))
    pads = ((0, 0), (1, 1), (1, 1), (0, 0))
    x = jax.lax.reduce_window(
        x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), pads
    )
    for stage, depth in enumerate(_STAGE_DEPTHS):
        for block in range(depth):
            stride = 2 if stage > 0 and block == 0 else 1
            shortcut = next_convolution(x, stride) if block == 0 else x
            x = jax.nn.relu(next_convolution(x))
            x = jax.nn.relu(next_convolution(x, stride))
            x = jax.nn.relu(next_convolution(x) + shortcut)
    return x.mean((1, 2)) @ weights["w"] + weights["b"]
