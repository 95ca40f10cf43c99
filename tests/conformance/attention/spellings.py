"""A Layer with attention in the ways that people write it."""

import math
from typing import Any

import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.distributed.fleet.utils import recompute

WIDTH, HEADS, POSITIONS, VOCABULARY = 16, 4, 12, 23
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
