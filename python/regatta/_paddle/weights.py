"""The names of a Layer's tensors, and how the optimizer must treat each."""

import numbers
from collections.abc import Iterable, Iterator
from typing import Any

import paddle

from regatta._errors import InputError

# A tensor's name, and the dict and the key under which a sublayer holds it.
Home = tuple[str, dict[str, Any], str]


def _slots(layer: Any) -> Iterator[tuple[str, dict[str, Any], str]]:
    """The path, the dict and the key of every parameter and buffer."""
    for path, part in layer.named_sublayers(include_self=True):
        for held in (part._parameters, part._buffers):
            for key, tensor in held.items():
                if tensor is not None:
                    yield f"{path}.{key}" if path else key, held, key


class Weights:
    """A tensor's name is its first `state_dict` key, or else its path, or a number."""

    def __init__(self, layer: Any) -> None:
        self.tensors: dict[str, Any] = {}
        self.aliases: dict[str, str] = {}
        self._names: dict[int, str] = {}
        self._constants = 0
        for key, tensor in layer.state_dict().items():
            if isinstance(tensor, paddle.Tensor) and self._add(key, tensor) != key:
                self.aliases[key] = self.name(tensor)
        self.in_state_dict = set(self.tensors)
        for path, held, key in _slots(layer):
            self._add(path, held[key])
        # Those that an optimizer would be given.
        self._parameters = {id(weight) for weight in layer.parameters()}

    def _add(self, name: str, tensor: Any) -> str:
        if id(tensor) not in self._names:
            while name in self.tensors:
                name += "_"
            self._names[id(tensor)] = name
            self.tensors[name] = tensor
        return self._names[id(tensor)]

    def put(self, name: str, tensor: Any) -> None:
        """Adds a tensor that is not the Layer's, in place of any of that name."""
        self._names.pop(id(self.tensors.pop(name, None)), None)
        self._add(name, tensor)
        self._parameters.add(id(tensor))

    def homes(self, layer: Any) -> list[Home]:
        return [(self.name(held[key]), held, key) for _, held, key in _slots(layer)]

    def name(self, tensor: Any) -> str:
        self._constants += id(tensor) not in self._names
        return self._add(f"constant_{self._constants}", tensor)

    def is_trained(self, tensor: Any) -> bool:
        return id(tensor) in self._parameters and not tensor.stop_gradient

    def optimizer_flags(self, names: Iterable[str]) -> dict[str, str]:
        """What the `ParamAttr` of these weights say, as the trainer's flags."""
        entries: dict[str, list[str]] = {}
        for name in sorted(n for n in names if self.is_trained(self.tensors[n])):
            glob = name.replace(",", "?")  # A comma would end the entry.
            for flag, value in _attributes(name, self.tensors[name]):
                entries.setdefault(flag, []).append(glob + value)
        return {flag: ",".join(texts) for flag, texts in entries.items()}


def _attributes(name: str, weight: Any) -> Iterator[tuple[str, str]]:
    rate = (getattr(weight, "optimize_attr", None) or {}).get("learning_rate", 1)
    if not isinstance(rate, numbers.Real):
        raise InputError(f"the learning rate of '{name}' is not a plain number")
    if rate != 1:
        yield "lr_scale", f"={float(rate)!r}"
    if (regularizer := getattr(weight, "regularizer", None)) is not None:
        kinds = {paddle.regularizer.L1Decay: "l1", paddle.regularizer.L2Decay: "l2"}
        if type(regularizer) not in kinds:
            raise InputError(
                f"the regularizer of '{name}' is a {type(regularizer).__name__}, "
                "and only L1Decay and L2Decay can be kept"
            )
        yield (
            "regularizer",
            f"={kinds[type(regularizer)]}:{float(regularizer._coeff)!r}",
        )
    if not getattr(weight, "need_clip", True):
        yield "no_clip", ""
