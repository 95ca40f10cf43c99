"""A random model on disk, and what the regatta command makes of it."""

import collections
import json
import math
import os
import shutil
import struct

import numpy as np
import paddle

from tests.conformance import comparison
from tests.conformance.random_models import model
from tests.conformance.random_models.reference import Trained
from tests.conformance.random_models.scope import Trait

_PINNED_OPS = ("matmul", "tanh", "softmax", "layer_norm", "conv2d", "concat", "gelu")


class CommandError(Exception):
    def __init__(self, process):
        super().__init__(process.stderr.strip()[-600:])
        self.status = process.returncode


def _activations(ops, counts, is_top=True):
    """Some results of a .json's ops, with the names that pins know them by."""
    for op in ops:
        kind = op["#"].partition(".")[2].rstrip("_")
        if is_top and kind in _PINNED_OPS:
            shape = op["O"][0]["TT"]["D"][1]
            yield {"name": f"{kind}_{counts[kind]}.out", "shape": shape}
        counts[kind] += 1
        for region in op.get("regions", []):
            yield from _activations(region["blocks"][0]["ops"], counts, False)


def _read_weights(path, weights):
    """In order of name, each follows a header that ends with a description's size."""
    found = {}
    with path.open("rb") as file:
        for weight in sorted(weights, key=lambda weight: weight["name"]):
            [size] = struct.unpack("<16xi", file.read(20))
            file.seek(size, os.SEEK_CUR)
            values = np.fromfile(file, weight["dtype"], math.prod(weight["shape"]))
            found[weight["name"]] = values.reshape(weight["shape"])
    return found


class Saved:
    def __init__(self, recipe, format_name, regatta):
        self.recipe, self._regatta, self._folder = recipe, regatta, regatta.scratch
        net = model.build(recipe)
        self.traits = net.traits
        self.initial = {name: tensor.numpy() for name, tensor in net.tensors().items()}
        self._in_eval = recipe.is_saved_in_eval and not self.traits & {
            Trait.RANDOM,
            Trait.MODAL,
        }
        if self._in_eval:
            net.eval()
        is_open = recipe.has_open_batch and Trait.FIXED_BATCH not in self.traits
        specs = [
            paddle.static.InputSpec(
                [None if is_open else recipe.B, *array.shape[1:]], array.dtype, name
            )
            for name, array in recipe.data().items()
        ]
        static = paddle.jit.to_static(net, input_spec=specs, full_graph=True)
        paddle.jit.save(static, str(self._folder / "model"))
        np.savez(self._folder / "data.npz", **recipe.data())
        np.savez(self._folder / "inputs.npz", **recipe.batch(0))
        self.path = self._folder / f"model.{format_name}"
        self.summary = self._report("inspect", self.path)
        self.activations = []
        if format_name == "json":
            [region] = json.loads(self.path.read_bytes())["program"]["regions"]
            ops = region["blocks"][0]["ops"]
            self.activations = list(_activations(ops, collections.Counter()))

    def has_batch_norm(self):
        return any("batch_norm" in name for name in self.initial)

    def _report(self, *arguments):
        process = self._regatta.call(*arguments, "--json")
        if process.returncode != 0:
            raise CommandError(process)
        return json.loads(process.stdout)

    def _flags(self, options):
        """`chunk_ends` has no flag, so it goes through a plan file."""
        options = {"threads": 1, "timeout": 60} | options
        if ends := options.pop("chunk_ends", None):
            training = {"stage_axis": options["stages"], "chunk_ends": ends}
            plan = {"version": 2, "mesh": options["mesh"], "training": training}
            options["plan"] = self._folder / "plan.json"
            options["plan"].write_text(json.dumps(plan))
        return [f"--{name}={value}" for name, value in options.items()]

    def train(self, options, splits):
        """Shares the steps among the splits, each resuming from the one before."""
        first = self.summary["outputs"][0]["name"]
        options = options | {
            "data": self._folder / "data.npz",
            "batch": self.recipe.B,
            "loss": first if self.recipe.losses else f"cross_entropy:{first},labels",
            "export": self._folder / "trained",
        }
        if self._in_eval:
            options["batch-norm"] = "train"
        if len(splits) > 1:
            options["checkpoint"] = self._folder / "checkpoint"
            shutil.rmtree(options["checkpoint"], ignore_errors=True)
        losses = []
        for done, split in enumerate(splits, 1):
            steps = {"steps": model.STEPS * done // len(splits)}
            flags = self._flags(options | split | steps)
            losses += self._report("train", self.path, *flags)["losses"]
        exported = self._folder / "trained.pdiparams"
        return Trained(losses, _read_weights(exported, self.summary["parameters"]))

    def run(self, split):
        files = {name: self._folder / f"{name}.npz" for name in ("inputs", "outputs")}
        self._report("run", self.path, *self._flags(split | files))
        return list(comparison.load(files["outputs"]).values())
