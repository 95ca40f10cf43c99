"""How named tensors become a Layer's arguments, and its results named tensors."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import paddle
from paddle.jit.dy2static.program_translator import unwrap_decorators
from paddle.static import InputSpec

from regatta._errors import InputError


@dataclasses.dataclass(frozen=True)
class Input:
    name: str
    shape: tuple[int, ...]  # -1 is an open size.
    dtype: str
    example: Any = None


def _name_of(spec: Any) -> str | None:
    return spec.name if isinstance(spec, InputSpec) else None


def _like(sequence: Any, items: list[Any]) -> Any:
    return getattr(sequence, "_make", type(sequence))(items)


def _map(function: Any, nested: Any) -> Any:
    if isinstance(nested, Mapping):
        return {key: _map(function, item) for key, item in nested.items()}
    if isinstance(nested, list | tuple):
        return _like(nested, [_map(function, item) for item in nested])
    return function(nested)


class Signature:
    """Specs go to the parameters that they name, and otherwise in order."""

    def __init__(self, layer: Any, input_spec: Any) -> None:
        parameters = inspect.signature(unwrap_decorators(layer.forward)[1]).parameters
        kind = inspect.Parameter
        positions = [
            name
            for name, p in parameters.items()
            if p.kind <= kind.POSITIONAL_OR_KEYWORD
        ]
        keywords = [
            name
            for name, p in parameters.items()
            if p.kind in (kind.POSITIONAL_OR_KEYWORD, kind.KEYWORD_ONLY)
        ]
        kinds = {p.kind for p in parameters.values()}
        takes_any_name = kind.VAR_KEYWORD in kinds and kind.VAR_POSITIONAL not in kinds

        ordered: list[Any] = []
        named: dict[str, Any] = {}
        if isinstance(input_spec, Mapping):
            named = dict(input_spec)
        else:
            is_one = isinstance(input_spec, InputSpec | paddle.Tensor)
            ordered = [input_spec] if is_one else list(input_spec)
        while ordered and (name := _name_of(ordered[-1])) and name not in named:
            is_extra = takes_any_name and len(ordered) > len(positions)
            if not (name in keywords or is_extra):
                break
            named = {name: ordered.pop()} | named
        if (
            not isinstance(input_spec, Mapping)
            and named.keys() & positions[: len(ordered)]
        ):
            ordered, named = [*ordered, *named.values()], {}

        self.inputs: list[Input] = []
        defaults = [*positions, *(f"input_{i}" for i in range(len(ordered)))]
        self._args = [
            self._declare(*pair) for pair in zip(ordered, defaults, strict=False)
        ]
        self._kwargs = {key: self._declare(spec, key) for key, spec in named.items()}
        # Hooks see only the arguments that are passed by position.
        for name in positions[len(self._args) :]:
            if name not in self._kwargs:
                break
            self._args.append(self._kwargs.pop(name))

    def _declare(self, spec: Any, name: str) -> Any:
        """Puts an `Input` for each spec. Those with no name get `jit.save`'s."""
        if isinstance(spec, Mapping):
            return {key: self._declare(item, str(key)) for key, item in spec.items()}
        if isinstance(spec, list | tuple):
            items = [self._declare(x, f"{name}_{i}") for i, x in enumerate(spec)]
            return _like(spec, items)
        if not isinstance(spec, InputSpec | paddle.Tensor):
            return spec
        name = _name_of(spec) or name
        if any(given.name == name for given in self.inputs):
            raise InputError(f"two inputs are named '{name}'")
        dtype = str(spec.dtype).rpartition(".")[2].lower()
        example = None
        if isinstance(spec, paddle.Tensor):
            example = (spec.astype("float32") if dtype == "bfloat16" else spec).numpy()
        self.inputs.append(Input(name, tuple(spec.shape), dtype, example))
        return self.inputs[-1]

    def call(self, layer: Any, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """Gives the outputs by name."""

        def fill(item: Any) -> Any:
            return tensors[item.name] if isinstance(item, Input) else item

        result = layer(*_map(fill, self._args), **_map(fill, self._kwargs))
        outputs: dict[str, Any] = {}
        for key, tensor in tensors_in(result):
            is_usable = key and key not in outputs and key not in tensors
            outputs[key if is_usable else f"fetch_name_{len(outputs)}"] = tensor
        return outputs


def tensors_in(result: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Each with the keys that lead to it, or "" if it is in no dict."""
    if isinstance(result, paddle.Tensor | paddle.pir.Value):
        yield key, result
    elif isinstance(result, list | tuple):
        for position, item in enumerate(result):
            yield from tensors_in(item, key and f"{key}.{position}")
    elif isinstance(result, Mapping):
        for name, item in result.items():
            yield from tensors_in(item, f"{key}.{name}" if key else str(name))
    elif dataclasses.is_dataclass(result):
        fields = dataclasses.fields(result)
        yield from tensors_in({f.name: getattr(result, f.name) for f in fields}, key)
