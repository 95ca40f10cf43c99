"""GPT-2, with the fused QKV weight and tied output head of the original."""

import dataclasses

import huggingface_hub
import paddle
import safetensors.numpy
from paddle import nn

from tests.conformance.zoo import layers, weights
from tests.conformance.zoo.definition import Definition, token_model


@dataclasses.dataclass(frozen=True)
class Config:
    """Sizes; the defaults are GPT-2's."""

    depth: int = 12
    width: int = 768
    heads: int = 12
    vocabulary: int = 50257
    positions: int = 1024


class Attention(nn.Layer):
    """Multi-head self-attention from one fused projection."""

    def __init__(self, name: str, config: Config) -> None:
        super().__init__()
        self.heads = config.heads
        self.head_width = config.width // config.heads
        self.c_attn = layers.linear(f"{name}.qkv", config.width, 3 * config.width)
        self.c_proj = layers.linear(f"{name}.proj", config.width, config.width)

    def split_heads(self, x: paddle.Tensor) -> paddle.Tensor:
        return x.reshape([0, 0, self.heads, self.head_width]).transpose([0, 2, 1, 3])

    def forward(self, x: paddle.Tensor, mask: paddle.Tensor) -> paddle.Tensor:
        q, k, v = paddle.split(self.c_attn(x), 3, axis=-1)
        q, k, v = self.split_heads(q), self.split_heads(k), self.split_heads(v)
        scores = paddle.matmul(q, k, transpose_y=True) * self.head_width**-0.5
        mixed = paddle.matmul(nn.functional.softmax(scores + mask), v)
        merged = mixed.transpose([0, 2, 1, 3]).reshape(
            [0, 0, self.heads * self.head_width]
        )
        return self.c_proj(merged)


class Mlp(nn.Layer):
    """The feed-forward half of a block."""

    def __init__(self, name: str, width: int) -> None:
        super().__init__()
        self.c_fc = layers.linear(f"{name}.fc", width, 4 * width)
        self.c_proj = layers.linear(f"{name}.proj", 4 * width, width)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return self.c_proj(nn.functional.gelu(self.c_fc(x), approximate=True))


class Block(nn.Layer):
    """One transformer layer, normalised before each half."""

    def __init__(self, name: str, config: Config) -> None:
        super().__init__()
        self.ln_1 = layers.layer_norm(f"{name}.ln1", config.width)
        self.attn = Attention(f"{name}.attn", config)
        self.ln_2 = layers.layer_norm(f"{name}.ln2", config.width)
        self.mlp = Mlp(f"{name}.mlp", config.width)
        self.dropout = nn.Dropout(0.1)

    def forward(self, x: paddle.Tensor, mask: paddle.Tensor) -> paddle.Tensor:
        x = x + self.dropout(self.attn(self.ln_1(x), mask))
        return x + self.dropout(self.mlp(self.ln_2(x)))


class Gpt(nn.Layer):
    """Token ids to logits. Attributes are named as in the published checkpoints."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.wte = layers.embedding("tokens", config.vocabulary, config.width)
        self.wpe = layers.embedding("positions", config.positions, config.width)
        self.h = nn.LayerList([Block(f"h{i}", config) for i in range(config.depth)])
        self.ln_f = layers.layer_norm("ln_f", config.width)

    def forward(self, ids: paddle.Tensor) -> paddle.Tensor:
        length = paddle.shape(ids)[1]
        x = self.wte(ids) + self.wpe(paddle.arange(length, dtype="int64"))
        mask = layers.causal_mask(length)
        for block in self.h:
            x = block(x, mask)
        return paddle.matmul(self.ln_f(x), self.wte.weight, transpose_y=True)


def _pretrained(repository: str, config: Config, length: int) -> Definition:
    path = huggingface_hub.hf_hub_download(repository, "model.safetensors")
    published = {
        key.removeprefix("transformer."): value
        for key, value in safetensors.numpy.load_file(path).items()
    }
    model = Gpt(config)
    for key, parameter in model.named_parameters():
        parameter.set_value(published[key])
    model.eval()
    return token_model(model, config.vocabulary, length)


def distilgpt2(length: int) -> Definition:
    return _pretrained("distilbert/distilgpt2", Config(depth=6), length)


def gpt2(length: int) -> Definition:
    return _pretrained("openai-community/gpt2", Config(), length)


def small_gpt(length: int) -> Definition:
    config = Config(depth=2, width=48, heads=6, vocabulary=101, positions=64)
    model = Gpt(config)
    weights.randomize(model)
    return token_model(model, config.vocabulary, length)
