"""A Llama-style decoder (RMSNorm, rotary, grouped queries), dense or with experts."""

from collections.abc import Callable

import numpy as np
import paddle
from paddle import nn

from tests.conformance.zoo import layers, weights
from tests.conformance.zoo.definition import Definition, token_model

WIDTH = 64
HEAD_WIDTH = 16
QUERY_HEADS = 4
KEY_HEADS = 2
HIDDEN_WIDTH = 96
VOCABULARY = 101
POSITIONS = 64
EXPERTS = 4
EXPERTS_PER_TOKEN = 2


class RmsNorm(nn.Layer):
    """Divides by the root mean square, then scales."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.weight = self.create_parameter([WIDTH], f"{name}.w")

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return x * paddle.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.weight


class Rotary(nn.Layer):
    """Turns pairs of features by an angle that grows with the position."""

    def __init__(self) -> None:
        super().__init__()
        speeds = 1e4 ** -(np.arange(0, HEAD_WIDTH, 2) / HEAD_WIDTH)
        angles = np.outer(np.arange(POSITIONS), np.tile(speeds, 2))
        self.register_buffer("cos", paddle.to_tensor(np.cos(angles), "float32"))
        self.register_buffer("sin", paddle.to_tensor(np.sin(angles), "float32"))

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        length = paddle.shape(x)[2]
        turned = paddle.concat(
            [-x[..., HEAD_WIDTH // 2 :], x[..., : HEAD_WIDTH // 2]], axis=-1
        )
        return x * self.cos[:length] + turned * self.sin[:length]


def _split_heads(x: paddle.Tensor, heads: int) -> paddle.Tensor:
    return x.reshape([0, 0, heads, HEAD_WIDTH]).transpose([0, 2, 1, 3])


def _repeat_for_queries(x: paddle.Tensor) -> paddle.Tensor:
    repeated = x.unsqueeze(2).tile([1, 1, QUERY_HEADS // KEY_HEADS, 1, 1])
    return repeated.flatten(1, 2)


class Attention(nn.Layer):
    """Attention in which several query heads share each key and value head."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.q = layers.linear(f"{name}.q", WIDTH, QUERY_HEADS * HEAD_WIDTH, bias=False)
        self.k = layers.linear(f"{name}.k", WIDTH, KEY_HEADS * HEAD_WIDTH, bias=False)
        self.v = layers.linear(f"{name}.v", WIDTH, KEY_HEADS * HEAD_WIDTH, bias=False)
        self.merge = layers.linear(
            f"{name}.proj", QUERY_HEADS * HEAD_WIDTH, WIDTH, bias=False
        )
        self.rotary = Rotary()

    def forward(self, x: paddle.Tensor, mask: paddle.Tensor) -> paddle.Tensor:
        q = self.rotary(_split_heads(self.q(x), QUERY_HEADS))
        k = _repeat_for_queries(self.rotary(_split_heads(self.k(x), KEY_HEADS)))
        v = _repeat_for_queries(_split_heads(self.v(x), KEY_HEADS))
        scores = paddle.matmul(q * HEAD_WIDTH**-0.5, k, transpose_y=True)
        mixed = paddle.matmul(nn.functional.softmax(scores + mask), v)
        return self.merge(
            mixed.transpose([0, 2, 1, 3]).reshape([0, 0, QUERY_HEADS * HEAD_WIDTH])
        )


class GatedMlp(nn.Layer):
    """The SwiGLU feed-forward layer."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.gate = layers.linear(f"{name}.gate", WIDTH, HIDDEN_WIDTH, bias=False)
        self.up = layers.linear(f"{name}.up", WIDTH, HIDDEN_WIDTH, bias=False)
        self.down = layers.linear(f"{name}.proj", HIDDEN_WIDTH, WIDTH, bias=False)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return self.down(nn.functional.silu(self.gate(x)) * self.up(x))


class MixtureOfExperts(nn.Layer):
    """Each token gets a weighted sum of the experts that a router ranks highest."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.router = layers.linear(f"{name}.router", WIDTH, EXPERTS, bias=False)
        self.experts = nn.LayerList(
            [GatedMlp(f"{name}.expert{i}") for i in range(EXPERTS)]
        )

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        shares, chosen = paddle.topk(
            nn.functional.softmax(self.router(x)), EXPERTS_PER_TOKEN
        )
        shares = shares / paddle.sum(shares, axis=-1, keepdim=True)
        gates = paddle.sum(
            nn.functional.one_hot(chosen, EXPERTS) * shares.unsqueeze(-1), axis=-2
        )
        results = paddle.stack([expert(x) for expert in self.experts], axis=-2)
        return paddle.sum(results * gates.unsqueeze(-1), axis=-2)


class Block(nn.Layer):
    """One transformer layer, normalised before each half."""

    def __init__(self, name: str, make_mlp: Callable[[str], nn.Layer]) -> None:
        super().__init__()
        self.attention_norm = RmsNorm(f"{name}.norm1")
        self.attention = Attention(f"{name}.attn")
        self.mlp_norm = RmsNorm(f"{name}.norm2")
        self.mlp = make_mlp(f"{name}.mlp")

    def forward(self, x: paddle.Tensor, mask: paddle.Tensor) -> paddle.Tensor:
        x = x + self.attention(self.attention_norm(x), mask)
        return x + self.mlp(self.mlp_norm(x))


class Llama(nn.Layer):
    """Token ids to logits."""

    def __init__(self, make_mlp: Callable[[str], nn.Layer]) -> None:
        super().__init__()
        self.tokens = layers.embedding("tokens", VOCABULARY, WIDTH)
        self.blocks = nn.LayerList([Block(f"h{i}", make_mlp) for i in range(2)])
        self.norm = RmsNorm("norm")
        self.head = layers.linear("head", WIDTH, VOCABULARY, bias=False)

    def forward(self, ids: paddle.Tensor) -> paddle.Tensor:
        mask = layers.causal_mask(paddle.shape(ids)[1])
        x = self.tokens(ids)
        for block in self.blocks:
            x = block(x, mask)
        return self.head(self.norm(x))


def llama(with_experts: bool, length: int) -> Definition:
    model = Llama(MixtureOfExperts if with_experts else GatedMlp)
    weights.randomize(model)
    return token_model(model, VOCABULARY, length)
