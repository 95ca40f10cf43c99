"""A random model that paddle.jit.save wrote, for the regatta command."""

import collections
import json
import math
import os
import struct

import numpy as np
import paddle

from tests.conformance import comparison
from tests.conformance.random_models import model
from tests.conformance.random_models.reference import Trained
from tests.conformance.random_models.scope import Trait
from tests.conformance.random_models.subject import RegattaError, Subject

_PINNED_OPS = ("matmul", "tanh", "softmax", "layer_norm", "conv2d", "concat", "gelu")


def _activations(ops, counts, is_top=True):
    """Some results of a .json's ops, with the names that pins know them by."""
    for op in ops:
        kind = op["#"].partition(".")[2].rstrip("_")
        if is_top and kind in _PINNED_OPS:
            shape = op["O"][0]["TT"]["D"][1]
            yield f"{kind}_{counts[kind]}.out", len(shape)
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


class Saved(Subject):
    def __init__(self, recipe, format_name, regatta):
        net = model.build(recipe)
        super().__init__(net, regatta.scratch)
        self._regatta = regatta
        is_modal = self.traits & {Trait.RANDOM, Trait.MODAL}
        self._in_eval = recipe.is_saved_in_eval and not is_modal
        if self._in_eval:
            net.eval()
        static = paddle.jit.to_static(net, self.input_specs(), full_graph=True)
        paddle.jit.save(static, str(self.folder / "model"))
        np.savez(self.folder / "data.npz", **recipe.data())
        np.savez(self.folder / "inputs.npz", **recipe.batch(0))
        self.path = self.folder / f"model.{format_name}"
        summary = self._report("inspect", {})
        self._weights = summary["parameters"]
        self.first_output = summary["outputs"][0]["name"]
        self.tensors = [
            (tensor["name"], len(tensor["shape"]))
            for tensor in summary["inputs"] + self._weights
        ]
        if format_name == "json":
            [region] = json.loads(self.path.read_bytes())["program"]["regions"]
            ops = region["blocks"][0]["ops"]
            self.activations = list(_activations(ops, collections.Counter()))

    def _report(self, command, options):
        flags = [f"--{name}={value}" for name, value in options.items()]
        process = self._regatta.call(command, self.path, *flags, "--json")
        if process.returncode != 0:
            raise RegattaError(process.returncode, process.stderr)
        return json.loads(process.stdout)

    def _train(self, steps, options):
        options = options | {
            "steps": steps,
            "data": self.folder / "data.npz",
            "export": self.folder / "trained",
        }
        if self._in_eval:
            options["batch-norm"] = "train"
        # What a file cannot say, and its owner knows.
        options["modes"] = "train"
        if self.path.suffix == ".pdmodel":
            options["stop-gradient"] = "none"
        losses = self._report("train", options)["losses"]
        exported = self.folder / "trained.pdiparams"
        return Trained(losses, _read_weights(exported, self._weights))

    def _run(self, options):
        files = {name: self.folder / f"{name}.npz" for name in ("inputs", "outputs")}
        self._report("run", options | files | {"repeat": 2})
        return list(comparison.load(files["outputs"]).values())
