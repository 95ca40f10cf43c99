"""Inference on ranks that stay up."""

import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar

from numpy.typing import ArrayLike

from regatta import _arrays, _core, _files, _options
from regatta._errors import InputError
from regatta._model import Model

_Kept = TypeVar("_Kept")
_turns: weakref.WeakKeyDictionary[Model, Any] = weakref.WeakKeyDictionary()


def turn(model: Model) -> Any:
    """Threads that call on one model take turns, so none ends another's ranks."""
    return _turns.setdefault(model, threading.RLock())


def kept_ranks(
    model: Model, kind: type[_Kept], flags: dict[str, str], start: Callable[[], _Kept]
) -> _Kept:
    """Those that the model's last call left up, if they suit, or else new ones."""
    kept = model._ranks
    if kept and kept[0] == flags and kept[1].is_open and type(kept[1]) is kind:
        return kept[1]
    model.close()
    ranks = start()
    model._ranks = (flags, ranks)
    return ranks


class Ranks:
    """A model on a mesh. Each `run` may bring new input sizes."""

    def __init__(self, model: Model, **options: Any) -> None:
        flags = _options.flags(model, options)
        self._folder = model._folder  # The ranks read the model when they start.
        self._ranks = _core.Ranks(model.path, flags, _files.binary())
        self._lock = threading.RLock()
        weakref.finalize(self, self._ranks.close)

    def run(
        self, inputs: Mapping[str, ArrayLike], check: bool = False
    ) -> _arrays.Arrays:
        """Returns the outputs by name. Ctrl-C or a failed run closes the ranks."""
        arrays = _arrays.prepare_each(inputs)
        with self._lock:
            try:
                return self._ranks.run(arrays, bool(check))
            except InputError:
                raise
            except BaseException:
                self.close()
                raise

    @property
    def is_open(self) -> bool:
        return self._ranks.is_open()

    def close(self) -> None:
        self._ranks.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def run(
    model: Model, inputs: Mapping[str, ArrayLike], check: bool = False, **options: Any
) -> _arrays.Arrays:
    """Runs the model once. Its ranks stay up for a next call with these options."""
    flags = _options.flags(model, options)
    with turn(model):
        ranks = kept_ranks(model, Ranks, flags, lambda: Ranks(model, **options))
        return ranks.run(inputs, check)
