"""Inputs to check a Layer on."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import paddle
from numpy.typing import NDArray

from regatta import _arrays
from regatta._errors import InputError
from regatta._paddle.signature import Input

# The inputs of two calls in a row, which have the same shapes.
Calls = tuple[_arrays.Arrays, _arrays.Arrays]

_ROWS = 3
# Sizes that suit sequences, and then images that are pooled more and more often.
_LENGTHS = (8, 32, 64, 224)


def given(inputs: Sequence[Input], example: Mapping[str, Any]) -> Calls:
    arrays = _arrays.prepare(example)
    names = [wanted.name for wanted in inputs]
    if set(arrays) != set(names):
        raise InputError(f"the example has {list(arrays)}, but the inputs are {names}")
    for wanted in inputs:
        array = arrays[wanted.name]
        sizes = zip(wanted.shape, array.shape, strict=False)
        if array.ndim != len(wanted.shape) or any(a not in (-1, b) for a, b in sizes):
            raise InputError(
                f"the example's '{wanted.name}' has the shape {list(array.shape)}, "
                f"but its spec has {list(wanted.shape)}"
            )
        if array.dtype.kind == "f" and not _is_float(wanted):
            raise InputError(f"the example's '{wanted.name}' must be {wanted.dtype}")
    first = {wanted.name: _as_input(arrays[wanted.name], wanted) for wanted in inputs}
    return first, _unlike(first)


def _unlike(arrays: _arrays.Arrays) -> _arrays.Arrays:
    """Inputs that are as valid, but show whatever a first call has kept of `arrays`."""
    rows = {array.shape[:1] for array in arrays.values()}
    if len(rows) == 1 and () not in rows:
        # A mere reversal would have the same statistics.
        [(count,)] = rows
        order = np.maximum(np.arange(count)[::-1], min(1, count - 1))
        arrays = {name: array[order] for name, array in arrays.items()}
    # Whole numbers may be masks or labels.
    return {
        name: np.asarray(array * array.dtype.type(0.875))
        if array.dtype.kind == "f" and (np.floor(array) != array).any()
        else array
        for name, array in arrays.items()
    }


def made_up(layer: Any, inputs: Sequence[Input]) -> Iterator[Calls]:
    """Candidates, from the most searching to the most likely to be accepted."""
    tables = [
        part.weight.shape[0]
        for part in layer.sublayers(include_self=True)
        if isinstance(part, paddle.nn.Embedding)
    ]
    kinds = [(min(tables, default=2), True), (2, True), (2, False), (1, False)]
    tried = []
    for length in _LENGTHS:
        shapes = [_shape(wanted, inputs, length) for wanted in inputs]
        if shapes in tried:
            continue
        tried.append(shapes)
        for ids, is_signed in dict.fromkeys(kinds):
            rng = np.random.default_rng(0)
            first, second = (
                {
                    wanted.name: _as_input(
                        _make(wanted, shape, rng, ids, is_signed, pads), wanted
                    )
                    for wanted, shape in zip(inputs, shapes, strict=True)
                }
                for pads in (True, False)
            )
            tensors = {x.name: first[x.name] for x in inputs if x.example is not None}
            yield first, second | _unlike(tensors)


def _is_float(wanted: Input) -> bool:
    return "float" in wanted.dtype


def _as_input(array: NDArray[Any], wanted: Input) -> NDArray[Any]:
    """NumPy has no bfloat16, so both sides round such an input from float32."""
    return array.astype("float32" if wanted.dtype == "bfloat16" else wanted.dtype)


def _shape(wanted: Input, inputs: Sequence[Input], length: int) -> list[int]:
    rows = next((x.shape[0] for x in inputs if x.shape and x.shape[0] > 0), _ROWS)
    return [
        size if size >= 0 else length if axis else rows
        for axis, size in enumerate(wanted.shape)
    ]


def _make(
    wanted: Input,
    shape: list[int],
    rng: np.random.Generator,
    ids: int,
    is_signed: bool,
    pads: bool,
) -> NDArray[Any]:
    name = wanted.name.lower()
    if wanted.example is not None:
        return wanted.example
    if "mask" in name and len(shape) > 1:
        mask = np.ones(shape)
        if pads and shape[-1] > 1:
            mask[-1:, ..., -1] = 0
        return mask
    if _is_float(wanted):
        return rng.standard_normal(shape) if is_signed else rng.uniform(0.1, 0.9, shape)
    if ids == 1 or "len" in name:
        return np.ones(shape)
    # A label may have far fewer classes than a table has rows.
    is_id = len(shape) > 1 and wanted.dtype != "bool"
    return np.asarray(rng.integers(ids if is_id else 2, size=shape))
