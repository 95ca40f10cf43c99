"""Trains distilgpt2 or ResNet-18 in JAX, given the .npz of its weights.

There is one CPU device for each core that the process may use. The setting says what
they split. A whole step is one compiled program, which updates its state in place.
"""

import argparse
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import jax_model, jax_resnet18, training_peer
from benchmarks.training_peer import BETAS, EPSILON, MOMENTUM, WEIGHT_DECAY
from tests.conformance.comparison import Arrays

# For each name, the weight and then what the optimizer keeps for it.
State = dict[str, list[Any]]


def _cross_entropy(logits: jax.Array, labels: jax.Array, classes: int) -> jax.Array:
    columns = jnp.arange(logits.shape[-1])
    picked = jnp.where(columns == labels[..., None], logits, 0).sum(-1)
    real = jnp.where(columns < classes, logits, -jnp.inf)
    return (jax.nn.logsumexp(real, -1) - picked).mean()


def _momentum(state: list[Any], gradient: Any, rate: float, _: Any) -> list[Any]:
    velocity = MOMENTUM * state[1] + gradient
    return [state[0] - rate * velocity, velocity]


def _adamw(state: list[Any], gradient: Any, rate: float, count: Any) -> list[Any]:
    first = BETAS[0] * state[1] + (1 - BETAS[0]) * gradient
    second = BETAS[1] * state[2] + (1 - BETAS[1]) * gradient * gradient
    root = jnp.sqrt(1 - BETAS[1] ** count)
    gain = rate * root / (1 - BETAS[0] ** count)
    change = gain * first / (jnp.sqrt(second) + EPSILON * root)
    return [state[0] * (1 - rate * WEIGHT_DECAY) - change, first, second]


def load(arguments: argparse.Namespace, batch: Arrays) -> Callable[[], float]:
    model = jax_model.Model(arguments.model, jax_resnet18, arguments.setting)
    forward, classes = model.forward, model.classes
    update, slots = (_adamw, 2) if arguments.optimizer == "adamw" else (_momentum, 1)

    def train(
        state: State, features: Any, labels: Any, count: Any
    ) -> tuple[State, Any]:
        loss, gradients = jax.value_and_grad(
            lambda weights: _cross_entropy(forward(weights, features), labels, classes)
        )({name: kept[0] for name, kept in state.items()})
        return {
            name: update(kept, gradients[name], arguments.lr, count)
            for name, kept in state.items()
        }, loss

    state = {
        name: [
            model.place_like_weight(name, array)
            for array in (value, *(np.zeros_like(value) for _ in range(slots)))
        ]
        for name, value in model.weights.items()
    }
    labels = model.place_batch(batch.pop("labels"))
    (features,) = map(model.place_batch, batch.values())
    layouts = jax.tree.map(lambda array: array.sharding, state)
    compiled = jax.jit(train, donate_argnums=0, out_shardings=(layouts, None))
    counts = itertools.count(1.0)

    def step() -> float:
        nonlocal state
        state, loss = jax.block_until_ready(
            compiled(state, features, labels, next(counts))
        )
        return float(loss)

    return step


if __name__ == "__main__":
    training_peer.main(load, jax.__version__, ("batch", "weights"))
