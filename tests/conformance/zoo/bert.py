"""BERT with its pooler, built on nn.TransformerEncoder as Paddle's users build it."""

import numpy as np
import paddle
from paddle import nn
from paddle.static import InputSpec

from tests.conformance.zoo import weights
from tests.conformance.zoo.definition import Arrays, Definition, padding_mask


class Bert(nn.Layer):
    """Tokens to a vector for each token and one for each sequence."""

    def __init__(self, width: int, heads: int, depth: int, vocabulary: int) -> None:
        super().__init__()
        self.words = nn.Embedding(vocabulary, width, padding_idx=0)
        self.positions = nn.Embedding(512, width)
        self.segments = nn.Embedding(2, width)
        self.norm = nn.LayerNorm(width, epsilon=1e-12)
        self.dropout = nn.Dropout(0.1)
        layer = nn.TransformerEncoderLayer(
            width,
            heads,
            4 * width,
            activation="gelu",
            act_dropout=0,
            layer_norm_eps=1e-12,
        )
        self.encoder = nn.TransformerEncoder(layer, depth)
        self.pooler = nn.Linear(width, width)

    def forward(
        self, ids: paddle.Tensor, segments: paddle.Tensor
    ) -> tuple[paddle.Tensor, paddle.Tensor]:
        ones = paddle.ones_like(ids)
        positions = paddle.cumsum(ones, axis=-1) - ones
        x = self.words(ids) + self.positions(positions) + self.segments(segments)
        mask = paddle.unsqueeze((ids == 0).astype("float32") * -1e4, [1, 2])
        x = self.encoder(self.dropout(self.norm(x)), mask)
        return x, paddle.tanh(self.pooler(x[:, 0]))


def bert(
    width: int, heads: int, depth: int, vocabulary: int, length: int
) -> Definition:
    model = Bert(width, heads, depth, vocabulary)
    weights.randomize(model)

    def make_inputs(rng: np.random.Generator, batch: int) -> Arrays:
        ids = rng.integers(1, vocabulary, (batch, length))
        return {
            "ids": ids * padding_mask(rng, batch, length),
            "segments": rng.integers(2, size=(batch, length)),
        }

    specs = [InputSpec([None, None], "int64", name) for name in ("ids", "segments")]
    return Definition(model, specs, make_inputs)
