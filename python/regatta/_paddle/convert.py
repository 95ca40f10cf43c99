"""Saves a Layer as a program for inference and one for training."""

import contextlib
import dataclasses
import pathlib
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import paddle

from regatta._errors import InputError
from regatta._paddle import check, examples, snapshot
from regatta._paddle.observe import Experiment
from regatta._paddle.program import Program
from regatta._paddle.signature import Signature
from regatta._paddle.trace import TraceError, Tracer
from regatta._paddle.weights import Weights

# Patches to Paddle are global.
_patching = threading.RLock()


@dataclasses.dataclass
class Saved:
    inference: pathlib.Path
    training: pathlib.Path
    aliases: dict[str, str]
    # The weights that `state_dict` has no key for.
    private: set[str]
    optimizer_flags: dict[str, str]
    cannot_train: str = ""
    unchecked: list[str] = dataclasses.field(default_factory=list)


@contextlib.contextmanager
def _evaluating(layer: Any) -> Iterator[None]:
    with snapshot.Attributes(layer):
        layer.eval()
        yield


def save(
    layer: Any,
    input_spec: Any,
    folder: pathlib.Path,
    checks: bool,
    example: Mapping[str, Any] | None,
) -> Saved:
    if not isinstance(layer, paddle.nn.Layer):
        raise TypeError(
            f"a paddle.nn.Layer is needed; this is a {type(layer).__name__}"
        )
    if not paddle.in_dynamic_mode():
        raise InputError("from_paddle needs Paddle's dynamic mode")
    with _patching, snapshot.global_state():
        return _Conversion(layer, input_spec).save(folder, checks, example)


class _Conversion:
    def __init__(self, layer: Any, input_spec: Any) -> None:
        self._layer, self._weights = layer, Weights(layer)
        self._refuse_eval_that_writes()
        self._tracer = Tracer(layer, Signature(layer, input_spec), self._weights)
        with _evaluating(layer):
            self._inference = self._training = self._tracer.trace()
        self._cannot_train = ""
        if any(part.training for part in layer.sublayers(include_self=True)):
            try:
                self._training = self._tracer.trace()
            except TraceError as error:  # It may need inputs that inference does not.
                self._cannot_train = f"in training mode, {error}"

    def _refuse_eval_that_writes(self) -> None:
        """Such as one that merges adapters into their weights."""
        if getattr(self._layer.eval, "__func__", None) is paddle.nn.Layer.eval:
            return
        tensors = [x for x in self._weights.tensors.values() if x._is_initialized()]
        with snapshot.contents(tensors) as written, _evaluating(self._layer):
            pass
        for tensor in written:
            raise InputError(
                f"the Layer's eval() rewrites '{self._weights.name(tensor)}', so its "
                "modes cannot share their weights; call layer.eval() first"
            )

    def save(
        self, folder: pathlib.Path, checks: bool, example: Mapping[str, Any] | None
    ) -> Saved:
        inference, training, tracer = self._inference, self._training, self._tracer
        inference.declare_weights_of(training)
        training.declare_weights_of(inference)
        tensors = {name: self._weights.tensors[name] for name in inference.weights}
        saved = Saved(
            inference=folder / "model.json",
            training=folder / "model.json",
            aliases=self._weights.aliases,
            private=inference.weights - self._weights.in_state_dict,
            optimizer_flags=self._weights.optimizer_flags(inference.weights),
            cannot_train=self._cannot_train,
        )
        has_numbers = all(
            tensor._is_initialized() or 0 in tensor.shape for tensor in tensors.values()
        )
        inference.save(saved.inference, tensors if has_numbers else None)
        if training.text() != inference.text():
            # `load` takes a folder that has one model.
            saved.training = folder / "training/model.json"
            saved.training.parent.mkdir()
            training.save(saved.training, None)
            if (weights := saved.inference.with_suffix(".pdiparams")).exists():
                saved.training.with_suffix(".pdiparams").symlink_to(weights)

        if not has_numbers:
            saved.unchecked.append("everything: the weights have no values")
            return saved
        # The modes in which something was compared.
        compared: set[str] = set()
        try:
            if not checks:
                raise check.Refused("check=False")
            compared = self._check(saved, example)
        except check.Refused as refusal:
            saved.unchecked.append(f"everything: {refusal}")
        if tracer.shortcuts and not compared:
            raise InputError(
                f"a branch on whether all of '{min(tracer.shortcuts)}' is true cannot "
                "be traced, and only the check can do without it "
                f"({saved.unchecked[0].partition(': ')[2]})"
            )
        if tracer.custom_gradients and not (
            saved.cannot_train or "training" in compared
        ):
            saved.cannot_train = f"{min(tracer.custom_gradients)} cannot be traced"
        return saved

    def _check(self, saved: Saved, example: Mapping[str, Any] | None) -> set[str]:
        compared = set()
        with _evaluating(self._layer):
            running = self._experiment(self._inference, trains=False)
            calls = self._inputs(running, example)
            try:
                check.check(running, calls)
                compared.add("inference")
            except check.Refused as refusal:
                saved.unchecked.append(f"inference: {refusal}")
        if saved.cannot_train:
            return compared
        training = self._experiment(self._training, trains=True)
        try:
            check.check(training, calls)
            return compared | {"training"}
        except check.Refused as refusal:
            whole = f"training: {refusal}"
        # A loss may need only some of the outputs.
        names = self._training.outputs
        for name in names if len(names) > 1 else ():
            try:
                check.check(
                    dataclasses.replace(training, outputs=frozenset([name])), calls
                )
                compared.add("training")
            except check.Refused as refusal:
                saved.unchecked.append(f"training on '{name}': {refusal}")
        if len(names) == 1:
            saved.unchecked.append(whole)
        return compared

    def _experiment(self, program: Program, trains: bool) -> Experiment:
        return Experiment(self._tracer, trains, frozenset(program.written))

    def _inputs(
        self, experiment: Experiment, example: Mapping[str, Any] | None
    ) -> examples.Calls:
        inputs = self._tracer.signature.inputs
        first, second = check.first_accepted(
            experiment,
            examples.made_up(self._layer, inputs)
            if example is None
            else [examples.given(inputs, example)],
        )
        # The branch that the program leaves out must give the same.
        for name in self._tracer.shortcuts:
            second[name] = np.ones_like(second[name])
        return first, second
