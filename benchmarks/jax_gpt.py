"""The zoo's GPT-2 in JAX."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from tests.conformance.comparison import Arrays

_HEAD_WIDTH = 64
_EPSILON = 1e-5
# How Megatron splits the weights whose names end so. The rest are replicated.
_MEGATRON = {
    "qkv.w": (None, None, "x"),
    "qkv.b": (None, "x"),
    "fc.w": (None, "x"),
    "fc.b": ("x",),
    "proj.w": ("x",),
    "tokens.w": ("x",),
}


def prepare(weights: Arrays) -> Arrays:
    """Gives Q, K and V a dimension of their own, so that a split goes by heads."""
    prepared = {
        name: value.reshape(*value.shape[:-1], 3, -1) if ".qkv." in name else value
        for name, value in weights.items()
    }
    # JAX splits only evenly, and the vocabulary is odd.
    table = weights["tokens.w"]
    return prepared | {"tokens.w": np.pad(table, [(0, len(table) % 2), (0, 0)])}


def megatron_layout(name: str) -> PartitionSpec:
    return PartitionSpec(*_MEGATRON.get(".".join(name.split(".")[-2:]), ()))


def _linear(weights: dict[str, Any], name: str, x: jax.Array) -> jax.Array:
    return jnp.tensordot(x, weights[f"{name}.w"], 1) + weights[f"{name}.b"]


def _layer_norm(weights: dict[str, Any], name: str, x: jax.Array) -> jax.Array:
    centred = x - x.mean(-1, keepdims=True)
    variance = jnp.square(centred).mean(-1, keepdims=True)
    normalised = centred * jax.lax.rsqrt(variance + _EPSILON)
    return normalised * weights[f"{name}.w"] + weights[f"{name}.b"]


def _attention(weights: dict[str, Any], name: str, x: jax.Array) -> jax.Array:
    qkv = _linear(weights, f"{name}.qkv", x)
    q, k, v = (qkv[:, :, i].reshape(*x.shape[:2], -1, _HEAD_WIDTH) for i in range(3))
    mixed = jax.nn.dot_product_attention(q, k, v, is_causal=True)
    return _linear(weights, f"{name}.proj", mixed.reshape(x.shape))


def forward(weights: dict[str, Any], ids: jax.Array) -> jax.Array:
    """The logits, with one for the row that `prepare` added."""
    x = weights["tokens.w"][ids] + weights["positions.w"][: ids.shape[1]]
    for i in range(sum(name.endswith(".qkv.w") for name in weights)):
        x += _attention(weights, f"h{i}.attn", _layer_norm(weights, f"h{i}.ln1", x))
        hidden = _linear(weights, f"h{i}.mlp.fc", _layer_norm(weights, f"h{i}.ln2", x))
        x += _linear(weights, f"h{i}.mlp.proj", jax.nn.gelu(hidden, approximate=True))
    return _layer_norm(weights, "ln_f", x) @ weights["tokens.w"].T
