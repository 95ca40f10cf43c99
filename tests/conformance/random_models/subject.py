"""A random model in a form that Regatta takes."""

import abc
import json
import shutil

import paddle

from tests.conformance.random_models import model
from tests.conformance.random_models.reference import Trained
from tests.conformance.random_models.scope import Trait


class RegattaError(Exception):
    def __init__(self, status, message):
        super().__init__(message.strip()[-600:])
        self.status = status


class Subject(abc.ABC):
    def __init__(self, net, folder):
        self.recipe, self.traits, self.folder = net.recipe, net.traits, folder
        self.initial = {name: tensor.numpy() for name, tensor in net.tensors().items()}
        self.first_output = ""
        self.tensors = []  # The name and rank of each input and weight.
        self.activations = []  # The same for some results, in order.

    def has_batch_norm(self):
        return any("batch_norm" in name for name in self.initial)

    def input_specs(self):
        is_open = self.recipe.has_open_batch and Trait.FIXED_BATCH not in self.traits
        rows = None if is_open else self.recipe.B
        return [
            paddle.static.InputSpec([rows, *array.shape[1:]], array.dtype, name)
            for name, array in self.recipe.data().items()
        ]

    def _options(self, split, trains):
        """`chunk_ends` has no flag, so it goes through a plan file."""
        options = {"threads": 1, "timeout": 60} | split
        if ends := options.pop("chunk_ends", None):
            pipeline = {"stage_axis": options["stages"], "chunk_ends": ends}
            plan = {"version": 3, "mesh": options["mesh"], "pipeline": pipeline}
            if trains:
                plan["training"] = {}
            options["plan"] = self.folder / "plan.json"
            options["plan"].write_text(json.dumps(plan))
        return options

    def train(self, optimizer, splits):
        """Shares the steps among the splits, each resuming from the one before."""
        loss = self.first_output
        options = optimizer | {
            "batch": self.recipe.B,
            "loss": loss if self.recipe.losses else f"cross_entropy:{loss},labels",
        }
        if len(splits) > 1:
            options["checkpoint"] = self.folder / "checkpoint"
            shutil.rmtree(options["checkpoint"], ignore_errors=True)
        losses = []
        for done, split in enumerate(splits, 1):
            steps = model.STEPS * done // len(splits)
            trained = self._train(steps, options | self._options(split, trains=True))
            losses += trained.losses
        return Trained(losses, trained.tensors)

    def run(self, split):
        return self._run(self._options(split, trains=False))

    @abc.abstractmethod
    def _train(self, steps, options):
        """Gives a `Trained`, or raises `RegattaError`."""

    @abc.abstractmethod
    def _run(self, options):
        """Gives the outputs of a second call, or raises `RegattaError`."""
