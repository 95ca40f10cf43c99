"""Seeded weights under which a mistake anywhere in a model shows in its output.

Paddle's defaults would hide many: biases and means are 0, scales and variances 1.
"""

import math

import numpy as np
import paddle
from paddle import nn

from tests.conformance.zoo.definition import Array


def _draw(
    owner: nn.Layer, role: str, shape: list[int], rng: np.random.Generator
) -> Array:
    if role == "_variance" or (role == "weight" and len(shape) == 1):
        return rng.uniform(0.7, 1.3, shape)
    noise = rng.standard_normal(shape, np.float32)
    if role in ("bias", "_mean"):
        return 0.2 * noise
    if isinstance(owner, nn.Embedding):
        return 0.5 * noise
    fan_in = math.prod(shape[1:]) if isinstance(owner, nn.Conv2D) else shape[-2]
    return noise / math.sqrt(fan_in)


def randomize(model: nn.Layer) -> None:
    """Replaces every parameter and batch-norm statistic, and selects inference mode."""
    rng = np.random.default_rng(0)
    for layer in model.sublayers(include_self=True):
        for role, parameter in layer.named_parameters(include_sublayers=False):
            parameter.set_value(
                _draw(layer, role, parameter.shape, rng).astype(np.float32)
            )
    model.eval()


def calibrate(model: nn.Layer, images: Array) -> None:
    """Scales each convolution and linear layer to give values of size 1 on images."""

    def rescale(layer: nn.Layer, _: object, output: paddle.Tensor) -> paddle.Tensor:
        size = output.square().mean().sqrt()
        for parameter in layer.parameters():
            parameter.set_value(parameter / size)
        return output / size

    hooks = [
        layer.register_forward_post_hook(rescale)
        for layer in model.sublayers()
        if isinstance(layer, (nn.Conv2D, nn.Linear))
    ]
    with paddle.no_grad():
        model(paddle.to_tensor(images))
    for hook in hooks:
        hook.remove()
