"""What a module of the zoo says about a model, and its seeded inputs."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle

from tests.conformance.zoo.saved_model import SavedModel

Array = np.ndarray[Any, Any]
Arrays = dict[str, Array]
# Draws the inputs, by name, for a batch of the given size.
InputMaker = Callable[[np.random.Generator, int], Arrays]


@dataclasses.dataclass(frozen=True)
class Definition:
    """A layer with its final weights, ready for paddle.jit.save."""

    layer: paddle.nn.Layer
    input_specs: list[paddle.static.InputSpec]
    make_inputs: InputMaker

    def save(self, saved: SavedModel) -> None:
        paddle.jit.save(self.layer, str(saved.prefix), self.input_specs)


def random_images(
    rng: np.random.Generator, batch: int, height: int, width: int, channels: int = 3
) -> Array:
    """Noise with a tint for each image, so that pooled features tell them apart."""
    tint = rng.standard_normal((batch, channels, 1, 1))
    tint /= np.sqrt(np.mean(tint**2, axis=1, keepdims=True))
    noise = rng.standard_normal((batch, channels, height, width))
    images: Array = (0.6 * tint + 0.8 * noise).astype(np.float32)
    return images


def padding_mask(rng: np.random.Generator, batch: int, length: int) -> Array:
    """For each row, true on a prefix of its own length."""
    mask: Array = np.arange(length) < rng.integers(length // 2, length + 1, (batch, 1))
    return mask


def image_model(layer: paddle.nn.Layer, side: int, channels: int = 3) -> Definition:
    """A model of square images, in batches of any size."""
    return Definition(
        layer,
        [paddle.static.InputSpec([None, channels, side, side], "float32", "image")],
        lambda rng, batch: {"image": random_images(rng, batch, side, side, channels)},
    )


def token_model(layer: paddle.nn.Layer, vocabulary: int, length: int) -> Definition:
    """A model of token ids, in batches and sequences of any size."""
    return Definition(
        layer,
        [paddle.static.InputSpec([None, None], "int64", "ids")],
        lambda rng, batch: {"ids": rng.integers(vocabulary, size=(batch, length))},
    )
