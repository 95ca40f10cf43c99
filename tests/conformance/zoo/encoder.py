"""Paddle's own nn.TransformerEncoder, with its default parameter names."""

import numpy as np
from paddle import nn
from paddle.static import InputSpec

from tests.conformance.zoo import weights
from tests.conformance.zoo.definition import Arrays, Definition, padding_mask


def transformer_encoder(width: int, heads: int, depth: int, length: int) -> Definition:
    """An encoder of vectors, with a boolean padding mask."""
    model = nn.TransformerEncoder(
        nn.TransformerEncoderLayer(width, heads, 4 * width), depth
    )
    weights.randomize(model)

    def make_inputs(rng: np.random.Generator, batch: int) -> Arrays:
        return {
            "src": rng.standard_normal((batch, length, width), np.float32),
            "mask": padding_mask(rng, batch, length)[:, None, None, :],
        }

    specs = [
        InputSpec([None, None, width], "float32", "src"),
        InputSpec([None, 1, 1, None], "bool", "mask"),
    ]
    return Definition(model, specs, make_inputs)
