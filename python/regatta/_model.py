"""A saved model."""

import dataclasses
import json
import os
import pathlib
from collections.abc import Sequence
from typing import Any

from regatta import _core, _files
from regatta._errors import InputError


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
        self._folder: _files.Scratch | None = None
        # What `run` left up, and the flags that it was started with.
        self._ranks: tuple[dict[str, str], Any] | None = None

    def _read(self, path: pathlib.Path) -> "Model":
        self.path = path.expanduser().absolute()
        inputs, outputs, parameters, self.unsupported_ops = _core.inspect(self.path)
        self.inputs, self.outputs, self.parameters = (
            [TensorInfo(*tensor) for tensor in kind]
            for kind in (inputs, outputs, parameters)
        )
        return self

    def close(self) -> None:
        """Ends the ranks that `run` left up. Dropping the model does too."""
        if self._ranks is not None:
            self._ranks[1].close()
            self._ranks = None

    def __repr__(self) -> str:
        return f"<regatta.Model {self.path}>"


def load(path: str | os.PathLike[str]) -> Model:
    """Opens a .json or .pdmodel file, its prefix or its folder."""
    return Model()._read(pathlib.Path(path))


def _check_outputs_were_saved(program: pathlib.Path) -> None:
    """Paddle 3.3 saves the output `x + 1` as `x`, if `x` is an input or a weight.

    Its `normalize_pir_program` skips a last `scale` by 1, whatever the bias.
    """
    [region] = json.loads(program.read_bytes())["program"]["regions"]
    shifted = set()
    fetched = {}
    for op in region["blocks"][0]["ops"]:
        if op["#"] not in ("1.scale", "1.fetch"):
            continue
        attrs = {attr["N"]: attr["AT"].get("D") for attr in op["A"]}
        if op["#"] == "1.fetch":
            fetched[attrs["name"]] = op["I"][0]["%"]
        elif attrs["bias"] != 0:
            shifted.add(op["I"][0]["%"])
    for name, value in fetched.items():
        if value in shifted and not name.startswith("fetch_name_"):
            raise InputError(
                f"Paddle saves an output such as '{name} + 1' without the addition; "
                f"return a copy of it, as in ({name} + 1).clone(), and of '{name}' "
                "if that is an output too"
            )


def from_paddle(layer: Any, input_spec: Sequence[Any]) -> Model:
    """Saves a `paddle.nn.Layer` as it is now, naming weights as `state_dict` does."""
    import paddle

    is_one = isinstance(input_spec, paddle.static.InputSpec | paddle.Tensor)
    specs = [input_spec] if is_one else list(input_spec)
    model = Model()
    keys: dict[int, str] = {}
    originals = []
    modes = [(part, part.training) for part in layer.sublayers(include_self=True)]
    model._folder = _files.Scratch()
    prefix = model._folder / "model"
    try:
        for key, tensor in layer.state_dict().items():
            if keys.setdefault(id(tensor), key) != key:
                model.aliases[key] = keys[id(tensor)]
                continue
            originals.append((tensor, tensor.name))
            tensor.name = key
        paddle.jit.save(layer, str(prefix), input_spec=specs)
    finally:
        for tensor, name in originals:
            tensor.name = name
        for part, training in modes:
            part.training = training
    if prefix.with_suffix(".json").exists():  # Paddle 2 writes a .pdmodel.
        _check_outputs_were_saved(prefix.with_suffix(".json"))
    return model._read(prefix)
