"""Times JAX on GPT-2 or ResNet-50, given the .npz of its weights.

There is one CPU device for each core that the process may use.
"""

import argparse

import jax
import numpy as np

from benchmarks import jax_model, jax_resnet, peer_process
from tests.conformance.comparison import Arrays


def load(
    arguments: argparse.Namespace, inputs: Arrays
) -> tuple[peer_process.Step, peer_process.Outputs]:
    model = jax_model.Model(arguments.model, jax_resnet, arguments.split)
    weights = {
        name: model.place_like_weight(name, value)
        for name, value in model.weights.items()
    }
    (batch,) = map(model.place_batch, inputs.values())
    compiled = jax.jit(model.forward).lower(weights, batch).compile()
    classes = model.classes
    last: list[jax.Array] = []

    def step() -> None:
        last.clear()
        last.append(compiled(weights, batch).block_until_ready())

    return step, lambda: {"logits": np.asarray(last[0])[..., :classes]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--split", choices=("none", "batch", "weights"), required=True)
    peer_process.main(load, jax.__version__, parser)
