"""Layers that several models share. Parameters get readable names, for short pins."""

import paddle
from paddle import nn


def linear(name: str, inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    """A linear layer whose parameters are NAME.w and NAME.b."""
    bias_attr = paddle.ParamAttr(f"{name}.b") if bias else False
    return nn.Linear(inputs, outputs, paddle.ParamAttr(f"{name}.w"), bias_attr)


def layer_norm(name: str, width: int, epsilon: float = 1e-5) -> nn.LayerNorm:
    """A layer norm whose parameters are NAME.w and NAME.b."""
    return nn.LayerNorm(
        width,
        epsilon,
        weight_attr=paddle.ParamAttr(f"{name}.w"),
        bias_attr=paddle.ParamAttr(f"{name}.b"),
    )


def embedding(name: str, count: int, width: int) -> nn.Embedding:
    """An embedding whose table is NAME.w."""
    return nn.Embedding(count, width, weight_attr=paddle.ParamAttr(f"{name}.w"))


def causal_mask(length: paddle.Tensor) -> paddle.Tensor:
    """What to add to attention scores so that no token sees a later one."""
    return paddle.triu(paddle.full([length, length], -1e9, "float32"), 1)
