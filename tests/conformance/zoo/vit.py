"""The vision transformer. It indexes its fused QKV, where GPT-2 splits it."""

import paddle
from paddle import nn

from tests.conformance.zoo import layers, weights
from tests.conformance.zoo.definition import Definition, image_model


class Block(nn.Layer):
    """One transformer layer, normalised before each half."""

    def __init__(self, name: str, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.head_width = width // heads
        self.attention_norm = layers.layer_norm(f"{name}.ln1", width, 1e-6)
        self.qkv = layers.linear(f"{name}.attn.qkv", width, 3 * width)
        self.merge = layers.linear(f"{name}.attn.proj", width, width)
        self.mlp = nn.Sequential(
            layers.layer_norm(f"{name}.ln2", width, 1e-6),
            layers.linear(f"{name}.mlp.fc", width, 4 * width),
            nn.GELU(),
            layers.linear(f"{name}.mlp.proj", 4 * width, width),
        )

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        _, tokens, width = x.shape
        qkv = self.qkv(self.attention_norm(x))
        qkv = qkv.reshape([-1, tokens, 3, self.heads, self.head_width]).transpose(
            [2, 0, 3, 1, 4]
        )
        scores = (
            paddle.matmul(qkv[0], qkv[1].transpose([0, 1, 3, 2]))
            * self.head_width**-0.5
        )
        mixed = paddle.matmul(nn.functional.softmax(scores), qkv[2])
        x = x + self.merge(mixed.transpose([0, 2, 1, 3]).reshape([-1, tokens, width]))
        return x + self.mlp(x)


class Vit(nn.Layer):
    """Images to class logits."""

    def __init__(
        self, side: int, patch: int, width: int, heads: int, depth: int
    ) -> None:
        super().__init__()
        self.patches = nn.Conv2D(3, width, patch, stride=patch)
        self.class_token = self.create_parameter([1, 1, width], "class_token")
        self.positions = self.create_parameter(
            [1, (side // patch) ** 2 + 1, width], "positions"
        )
        self.blocks = nn.Sequential(
            *(Block(f"h{i}", width, heads) for i in range(depth))
        )
        self.norm = layers.layer_norm("ln_f", width, 1e-6)
        self.head = layers.linear("head", width, 1000)

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        patches = self.patches(image).flatten(2).transpose([0, 2, 1])
        class_tokens = self.class_token.expand([paddle.shape(image)[0], -1, -1])
        x = paddle.concat([class_tokens, patches], axis=1) + self.positions
        return self.head(self.norm(self.blocks(x))[:, 0])


def vit(side: int, patch: int, width: int, heads: int, depth: int) -> Definition:
    model = Vit(side, patch, width, heads, depth)
    weights.randomize(model)
    return image_model(model, side)
