"""Training on ranks that stay up."""

import operator
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from numpy.typing import ArrayLike

from regatta import _arrays, _core, _files, _options
from regatta._model import Model

Data = Mapping[str, ArrayLike] | str | os.PathLike[str]
OnStep = Callable[[int, float], object]


class Training:
    """A run of `steps` steps, which may be taken a few at a time."""

    def __init__(self, model: Model, data: Data, steps: int, **options: Any) -> None:
        flags = _options.flags(model, options | {"steps": steps})
        path, flags = model._for_training(flags, updates=True)
        source = (
            os.path.expanduser(data)
            if isinstance(data, str | os.PathLike)
            else _arrays.prepare_each(data)
        )
        self._model = model
        self._steps = int(steps)
        self._training = _core.Training(path, source, flags, _files.binary())
        self._lock = threading.RLock()
        weakref.finalize(self, self._training.close)
        self.losses: list[float] = []
        self.frozen = self._training.frozen()  # "NAME: why"

    @property
    def steps_done(self) -> int:
        """With those of the checkpoint that it resumed from."""
        return self._training.steps()

    def train(self, until: int | None = None, on_step: OnStep | None = None) -> Self:
        """Steps until `until` are done, by default all.

        Ctrl-C, or an exception from `on_step(step, loss)`, stops it after the step
        that is under way. It can then go on. A second Ctrl-C ends the ranks at once.
        """
        last = self._steps if until is None else operator.index(until)
        with self._lock:
            self._training.train(last, self.losses, on_step)
        return self

    def state_dict(self, *, adapter: bool = False) -> _arrays.Arrays:
        """The weights as they are now, for `Layer.set_state_dict`.

        LoRA's factors are merged into them. With `adapter`, it gives only what is
        trained: the factors, and any whole weights.
        """
        with self._lock:
            weights = self._training.weights(adapter)
        for name in self._model._saved.private if self._model._saved else ():
            weights.pop(name, None)
        aliases = self._model.aliases.items()
        return weights | {
            key: weights[name] for key, name in aliases if name in weights
        }

    def export(
        self,
        prefix: str | os.PathLike[str],
        outputs: Sequence[str] = (),
        *,
        adapter: bool = False,
        dtype: str | None = None,
    ) -> None:
        """Writes the model in the form that it came in, or LoRA's `adapter` for PEFT.

        A saved program keeps only `outputs`, if any are named. A folder's weights
        are float32, unless `dtype` is "bfloat16" or "float16".
        """
        names = [outputs] if isinstance(outputs, str) else list(outputs)
        # A Layer's program for training has its dropout and its updates.
        inference = self._model.path if self._model._saved else None
        with self._lock:
            path = os.path.expanduser(prefix)
            self._training.export(inference, path, names, adapter, dtype)

    def close(self) -> None:
        self._training.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def train(
    model: Model, data: Data, steps: int, on_step: OnStep | None = None, **options: Any
) -> Training:
    """Trains as `regatta train` does. `data` has arrays by name, or is their path."""
    training = Training(model, data, steps, **options)
    try:
        return training.train(on_step=on_step)
    except BaseException as error:
        if training.steps_done > 0 and options.get("checkpoint") is None:
            setattr(error, "training", training)  # noqa: B010
        else:
            # A notebook keeps the traceback, which would keep the checkpoints locked.
            training.close()
        raise
