"""A model of the zoo in JAX, on one CPU device for each core of the process."""

import os
import pathlib
import types

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from benchmarks import jax_gpt
from tests.conformance import comparison


class Model:
    """The GPT whose weights the .npz holds, or else the network of `resnet`.

    The devices split the "batch", the "weights" or nothing.
    """

    def __init__(self, npz: pathlib.Path, resnet: types.ModuleType, split: str) -> None:
        jax.config.update("jax_num_cpu_devices", len(os.sched_getaffinity(0)))
        self._mesh = Mesh(np.array(jax.devices("cpu")), ("x",))
        self._split = split
        saved = comparison.load(npz)
        is_gpt = "tokens.w" in saved
        module = jax_gpt if is_gpt else resnet
        self.forward, self.weights = module.forward, module.prepare(saved)
        self.classes = len(saved["tokens.w" if is_gpt else "linear_0.b_0"])

    def _place(self, value: object, split: str, layout: PartitionSpec) -> jax.Array:
        chosen = layout if self._split == split else PartitionSpec()
        return jax.device_put(value, NamedSharding(self._mesh, chosen))

    def place_batch(self, value: object) -> jax.Array:
        return self._place(value, "batch", PartitionSpec("x"))

    def place_like_weight(self, name: str, value: object) -> jax.Array:
        return self._place(value, "weights", jax_gpt.megatron_layout(name))
