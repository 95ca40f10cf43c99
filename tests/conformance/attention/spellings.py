"""A Layer with attention in the ways that people write it."""

import math
from typing import Any

import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.distributed.fleet.utils import recompute

WIDTH, HEADS, VOCABULARY = 16, 4, 23
POSITIONS = 260  # Masks of this size are too large to be folded into constants.
LOWEST = paddle.finfo(paddle.float32).min


def _tril(length: Any) -> Any:
    return paddle.tril(paddle.ones([length, length], "bool"))


class Block(nn.Layer):
    """Subclasses turn the scores into what the softmax reads."""

    key_heads = HEADS

    def __init__(self, dropout: float = 0) -> None:
        super().__init__()
        self.q = nn.Linear(WIDTH, WIDTH)
        self.kv = nn.Linear(WIDTH, 2 * self.key_heads * WIDTH // HEADS)
        self.dropout = nn.Dropout(dropout)

    def mask(self, scores: Any, real: Any, length: Any) -> Any:
        raise NotImplementedError

    def mix(self, q: Any, k: Any, v: Any, real: Any) -> Any:
        length = paddle.shape(q)[1]
        if self.key_heads != HEADS:
            k, v = (x.repeat_interleave(HEADS // self.key_heads, 2) for x in (k, v))
        scores = q.transpose([0, 2, 1, 3]) @ k.transpose([0, 2, 3, 1])
        scores = self.mask(scores / math.sqrt(WIDTH // HEADS), real, length)
        mixed = self.dropout(F.softmax(scores)) @ v.transpose([0, 2, 1, 3])
        return mixed.transpose([0, 2, 1, 3])

    def forward(self, x: Any, real: Any) -> Any:
        q = self.q(x).reshape([0, 0, HEADS, WIDTH // HEADS])
        k, v = (
            self.kv(x).reshape([0, 0, 2 * self.key_heads, WIDTH // HEADS]).chunk(2, 2)
        )
        return x + self.mix(q, k, v, real).reshape([0, 0, WIDTH]).tanh()


class Window(Block):
    key_heads = 2

    def mask(self, scores: Any, real: Any, length: Any) -> Any:
        distance = paddle.arange(length)[:, None] - paddle.arange(length)[None]
        return scores.masked_fill((distance < 0) | (distance >= 3), -math.inf)


class PaddedAndCausal(Block):
    key_heads = 1

    def mask(self, scores: Any, real: Any, length: Any) -> Any:
        shown = real[:, None, None].astype("bool") & _tril(length)
        zero, lowest = (paddle.full([], n, "float32") for n in (0, LOWEST))
        return scores + paddle.where(shown, zero, lowest)


class PaddedPlusCausal(Block):
    def mask(self, scores: Any, real: Any, length: Any) -> Any:
        later = paddle.triu(paddle.full([length, length], -1e9), 1)
        return scores + (later + (1 - real[:, None, None].astype("float32")) * -1e9)


class Filled(Block):
    def mask(self, scores: Any, real: Any, length: Any) -> Any:
        shown = real[:, None, None].astype("bool") & _tril(length)
        return paddle.where(shown, scores, paddle.full_like(scores, -1e4))


class Buffered(Block):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("shown", _tril(POSITIONS).astype("float32")[None, None])

    def mask(self, scores: Any, real: Any, length: Any) -> Any:
        return scores.masked_fill(self.shown[:, :, :length, :length] == 0, -math.inf)


class Sloped(Block):
    """ALiBi."""

    def mask(self, scores: Any, real: Any, length: Any) -> Any:
        slopes = 0.5 ** paddle.arange(1, HEADS + 1, dtype="float32")[:, None, None]
        later = paddle.triu(paddle.full([length, length], -1e4), 1)
        return scores + slopes * paddle.arange(length).astype("float32") + later


class Relative(Block):
    """A trained bias for each distance, under a mask of Paddle's own."""

    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Embedding(2 * POSITIONS, HEADS)

    def mask(self, scores: Any, real: Any, length: Any) -> Any:
        distance = paddle.arange(length)[:, None] - paddle.arange(length)[None]
        bias = self.table(distance + POSITIONS).transpose([2, 0, 1]) * 4
        return (scores + bias).masked_fill(~_tril(length), -1e9)


class Prefix(Block):
    """Almost causal: the first two tokens see each other."""

    def mask(self, scores: Any, real: Any, length: Any) -> Any:
        shown = _tril(length) | (paddle.arange(length) < 2)
        return scores + (shown.astype("float32") - 1) * 1e4


class HeadsInBatch(Block):
    """With the heads outermost, and dropout that scales down in eval mode."""

    def mix(self, q: Any, k: Any, v: Any, real: Any) -> Any:
        batch, length = paddle.shape(q)[0], paddle.shape(q)[1]
        q, k, v = (x.transpose([2, 0, 1, 3]).flatten(0, 1) for x in (q, k, v))
        scores = paddle.bmm(q, k.transpose([0, 2, 1]))
        scores = scores.reshape([HEADS, batch, length, length])
        scores = (scores + (real[:, None].astype("float32") - 1) * 1e9) * 0.5
        weights = F.softmax(scores.flatten(0, 1))
        weights = F.dropout(weights, 0.25, training=False, mode="downscale_in_infer")
        mixed = paddle.bmm(weights, v).reshape([HEADS, batch, length, WIDTH // HEADS])
        return mixed.transpose([1, 2, 0, 3])


class Einsum(Block):
    def mix(self, q: Any, k: Any, v: Any, real: Any) -> Any:
        scores = paddle.einsum("bshd,bthd->bhst", q, k)
        scores = scores.masked_fill(~_tril(paddle.shape(q)[1]), LOWEST)
        return paddle.einsum("bhst,bthd->bshd", F.softmax(scores), v)


class Entropy(Block):
    """Its probabilities have a second reader."""

    def mix(self, q: Any, k: Any, v: Any, real: Any) -> Any:
        weights = F.softmax(q.transpose([0, 2, 1, 3]) @ k.transpose([0, 2, 3, 1]))
        mixed = weights @ v.transpose([0, 2, 1, 3])
        entropy = -(weights * (weights + 1e-6).log()).sum(-1, keepdim=True)
        return (mixed * entropy).transpose([0, 2, 1, 3])


class NanToOne(Block):
    """A query that sees only padding gets NaN, which the model then replaces."""

    def mask(self, scores: Any, real: Any, length: Any) -> Any:
        shown = real[:, None, None].astype("bool") & _tril(length)
        return scores.masked_fill(~shown, -math.inf)

    def mix(self, q: Any, k: Any, v: Any, real: Any) -> Any:
        return paddle.nan_to_num(Block.mix(self, q, k, v, real), 1.0)


class Functional(Block):
    def mix(self, q: Any, k: Any, v: Any, real: Any) -> Any:
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)


class Library(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.attention = nn.MultiHeadAttention(WIDTH, HEADS)

    def forward(self, x: Any, real: Any) -> Any:
        return x + self.attention(x, attn_mask=real[:, None, None].astype("bool"))


class Decoder(nn.Layer):
    def __init__(self, blocks: list[nn.Layer], recomputes: bool = False) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.LayerList(blocks)
        self.head = nn.Linear(WIDTH, VOCABULARY)
        self.recomputes = recomputes

    def forward(self, input_ids: Any, attention_mask: Any) -> Any:
        x = self.tokens(input_ids) * 4
        for block in self.blocks:
            if self.recomputes:
                x = recompute(block, x, attention_mask)
            else:
                x = block(x, attention_mask)
        return self.head(x)
