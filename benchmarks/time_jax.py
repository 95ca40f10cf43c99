"""Times JAX on GPT-2 or ResNet-50, given the .npz of its weights.

There is one CPU device for each core that the process may use.
"""

import argparse
import os

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from benchmarks import jax_gpt, jax_resnet, peer_process
from tests.conformance import comparison
from tests.conformance.comparison import Arrays


def load(
    arguments: argparse.Namespace, inputs: Arrays
) -> tuple[peer_process.Step, peer_process.Outputs]:
    jax.config.update("jax_num_cpu_devices", len(os.sched_getaffinity(0)))
    mesh = Mesh(np.array(jax.devices("cpu")), ("x",))
    saved = comparison.load(arguments.model)
    is_gpt = "tokens.w" in saved
    prepare, forward = (
        (jax_gpt.prepare, jax_gpt.forward)
        if is_gpt
        else (jax_resnet.prepare, jax_resnet.forward)
    )
    classes = len(saved["tokens.w" if is_gpt else "linear_0.b_0"])

    def place(value: object, split: str, layout: PartitionSpec) -> jax.Array:
        chosen = layout if arguments.split == split else PartitionSpec()
        return jax.device_put(value, NamedSharding(mesh, chosen))

    weights = {
        name: place(value, "weights", jax_gpt.megatron_layout(name))
        for name, value in prepare(saved).items()
    }
    (batch,) = (place(value, "batch", PartitionSpec("x")) for value in inputs.values())
    compiled = jax.jit(forward).lower(weights, batch).compile()
    last: list[jax.Array] = []

    def step() -> None:
        last.clear()
        last.append(compiled(weights, batch).block_until_ready())

    return step, lambda: {"logits": np.asarray(last[0])[..., :classes]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--split", choices=("none", "batch", "weights"), required=True)
    peer_process.main(load, jax.__version__, parser)
