"""A saved model."""

import dataclasses
import os
import pathlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from regatta import _core, _files
from regatta._errors import InputError

if TYPE_CHECKING:
    from regatta._paddle.convert import Saved


@dataclasses.dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: str
    shape: tuple[int, ...]  # -1 is a size that the model leaves open.


class Model:
    """What `load` and `from_paddle` return."""

    def __init__(self) -> None:
        self.path = pathlib.Path()
        self.inputs: list[TensorInfo] = []
        self.outputs: list[TensorInfo] = []
        self.parameters: list[TensorInfo] = []
        self.unsupported_ops: list[str] = []
        # The other `state_dict` keys of tied weights, with the first key of each.
        self.aliases: dict[str, str] = {}
        # What `from_paddle` could not compare with the dynamic graph, and why.
        self.unchecked: list[str] = []
        self._is_language = False  # Built from a config.json.
        self._saved: Saved | None = None
        self._folder: _files.Scratch | None = None
        # What `run` left up, and the flags that it was started with.
        self._ranks: tuple[dict[str, str], Any] | None = None

    def _read(self, path: pathlib.Path) -> "Model":
        self.path = path.expanduser().absolute()
        *tensors, self.unsupported_ops, self._is_language = _core.inspect(self.path)
        self.inputs, self.outputs, self.parameters = (
            [TensorInfo(*tensor) for tensor in kind] for kind in tensors
        )
        return self

    def _for_training(
        self, flags: dict[str, str], updates: bool
    ) -> tuple[pathlib.Path, dict[str, str]]:
        """The program to train, and `flags` with what only its Layer knew."""
        if self._saved is None:
            return self.path, flags
        if self._saved.cannot_train:
            raise InputError(self._saved.cannot_train)
        flags = {"modes": "saved"} | flags
        for name, own in self._saved.optimizer_flags.items() if updates else ():
            # The last entry for a weight counts.
            flags[name] = ",".join(filter(None, [own, flags.get(name)]))
        return self._saved.training, flags

    def close(self) -> None:
        """Ends the ranks that `run` left up. Dropping the model does too."""
        if self._ranks is not None:
            self._ranks[1].close()
            self._ranks = None

    def __repr__(self) -> str:
        return f"<regatta.Model {self.path}>"


def load(path: str | os.PathLike[str]) -> Model:
    """Opens a .json or .pdmodel file, its prefix or folder, or a language model's."""
    return Model()._read(pathlib.Path(path))


def from_paddle(
    layer: Any,
    input_spec: Any,
    *,
    check: bool = True,
    example: Mapping[str, ArrayLike] | None = None,
) -> Model:
    """Saves a `paddle.nn.Layer` as it is now, naming weights as `state_dict` does.

    `check` compares outputs, gradients and buffers with the dynamic graph's, on the
    arrays in `example` or on made-up ones. A difference raises `InputError`.
    """
    from regatta._paddle import convert

    model = Model()
    model._folder = _files.Scratch()
    saved = convert.save(layer, input_spec, model._folder / "", check, example)
    model.aliases, model.unchecked, model._saved = saved.aliases, saved.unchecked, saved
    return model._read(saved.inference)
