"""Data in the forms that people hold it in, as the extension takes it."""

import contextlib
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from regatta import _arrays, _core, _text
from regatta._errors import InputError
from regatta._feed import Feed
from regatta._model import Model

Data: TypeAlias = Mapping[str, Any] | str | os.PathLike[str] | Iterable[Any]

DEFAULT_BATCH = 32
_END = object()


class Reader:
    """Knows what a model's steps read, and so tells a sample from a batch."""

    def __init__(self, model: Model, loss: str) -> None:
        self._model = model
        inputs = [tensor.name for tensor in model.inputs]
        # Only the default loss shifts the labels, and reads them at all.
        self._takes_text = model._is_language and not loss.strip()
        labels = loss.rpartition(",")[2].strip() if ":" in loss else "labels"
        # A tuple has these in this order.
        self._names = list(dict.fromkeys([*inputs, labels]))
        self._needed = {*self._names, "attention_mask", "position_ids"}

    def open(self, data: Data, name: str, batch: int | None) -> _core.Data | Feed:
        """All of it if its samples can be counted, and else its batches in turn."""
        if isinstance(data, str | os.PathLike):
            return self._file(os.path.expanduser(data))
        if hasattr(data, "items"):
            return self._columns(data, name)
        items = _iterate(data)
        first = next(items, _END)
        if first is _END:
            hint = ""
            if hasattr(data, "batch_sampler") and _length(data):
                hint = (
                    "; a DataLoader drops batches without arrays, so give its dataset"
                )
            raise InputError(f"{name} is empty{hint}")
        is_once = items is data
        items = itertools.chain([first], items)
        if not self._is_sample(first):
            if isinstance(data, Sequence) and _is_array(first):
                raise _unnamed(data)  # It may as well be (x, y).
            again = None if is_once else lambda: _iterate(data)
            feed = Feed(name, items, again, self.batch, _skipper(data))
            feed.length = _length(data)
            return feed
        if _length(data) is not None:
            return self._samples(enumerate(items), name)
        size = batch or DEFAULT_BATCH
        again = None if is_once else lambda: _groups(_iterate(data), size)
        feed = Feed(name, _groups(items, size), again, self._group)
        feed.samples = size
        return feed

    def batch(self, batch: Any, name: str) -> _core.Data:
        if _is_rows(batch):
            return self._group(batch, name)
        if self._is_sample(batch):
            if self._takes_text and isinstance(batch, list) and not _is_array(batch):
                return self._group(batch, name)  # Rows of ids.
            raise InputError(f"{name} is one sample; a batch has a row for each")
        return self._columns(self._named(batch), name)

    def _named(self, item: Any) -> Mapping[str, Any]:
        if hasattr(item, "items"):
            return item
        if isinstance(item, str):
            raise InputError("a sample of text is a dict, as in {'text': ...}")
        if _is_array(item) or not isinstance(item, list | tuple):
            return {self._names[0]: item}
        if len(item) > len(self._names):
            raise InputError(
                f"a step reads {', '.join(self._names)}, but the data gives "
                f"{len(item)} arrays at a time; name them in a dict"
            )
        return dict(zip(self._names, item, strict=False))

    def _is_text(self, row: object) -> bool:
        if "input_ids" not in self._names or not _text.is_text_row(row):
            return False
        if not self._takes_text:
            raise InputError(
                "only a language model's folder, with its default loss, trains on "
                "text; give 'input_ids'"
            )
        return True

    def _is_sample(self, item: Any) -> bool:
        if _is_rows(item):
            return False
        if self._is_text(item):
            return not _is_text_columns(item)
        named = self._named(item)
        for tensor in self._model.inputs:
            if tensor.name in named:
                return _dimensions(named[tensor.name]) < len(tensor.shape)
        return False

    def _columns(self, columns: Any, name: str) -> _core.Data:
        """Lists of text, or of arrays whose sizes differ, are taken row by row."""
        if self._is_text(columns):
            if not _is_text_columns(columns):
                raise InputError(f"{name} is one sample; put it in a list")
            keys = [key for key in columns if isinstance(columns[key], list | tuple)]
        else:
            arrays = _arrays.prepare_each(columns)
            keys = [key for key in arrays if key in self._needed]
            if not any(
                isinstance(arrays[key], str) and isinstance(columns[key], list)
                for key in keys
            ):
                return _core.Data.of_arrays(arrays, name)
        counts = {key: _length(columns[key]) for key in keys}
        if len(set(counts.values())) > 1:
            raise InputError(f"{name}: the numbers of rows differ: {counts}")
        rows = zip(*(columns[key] for key in keys), strict=True)
        return self._group((dict(zip(keys, row, strict=True)) for row in rows), name)

    def _group(self, samples: Iterable[Any], name: str) -> _core.Data:
        return self._samples(enumerate(samples), name)

    def _samples(
        self, numbered: Iterable[tuple[int, Any]], name: str, unit: str = "row"
    ) -> _core.Data:
        samples, numbers = [], []
        for number, sample in numbered:
            tokenizer = (
                _text.tokenizer_of(self._model) if self._is_text(sample) else None
            )
            try:
                named = (
                    tokenizer.encode_row(sample) if tokenizer else self._named(sample)
                )
                samples.append(self._numbers(named))
            except InputError as error:
                raise InputError(f"{name}: {unit} {number}: {error}") from None
            numbers.append(number)
        return _core.Data.of_samples(samples, name, numbers if unit == "line" else [])

    def _numbers(self, sample: Mapping[str, Any]) -> _arrays.Prepared:
        arrays = _arrays.prepare_each(sample)
        for key, array in arrays.items():
            if isinstance(array, str) and key in self._needed:
                raise InputError(f"'{key}': {array}")
        if self._takes_text and "input_ids" not in arrays:
            raise InputError(
                "it needs 'input_ids', 'messages', 'text', or 'prompt' and "
                f"'completion', and has {', '.join(map(repr, sample)) or 'nothing'}"
            )
        return {key: got for key, got in arrays.items() if not isinstance(got, str)}

    def _file(self, path: str) -> _core.Data:
        """Ids are left to the extension, which does not hold them in memory."""
        if (
            self._takes_text
            and path.lower().endswith(".jsonl")
            and os.path.isfile(path)
        ):
            rows = _lines(path)
            first = list(itertools.islice(rows, 1))
            if first and "input_ids" not in first[0][1]:
                return self._samples(itertools.chain(first, rows), path, "line")
        return _core.Data.open(path)


def _lines(path: str) -> Iterator[tuple[int, dict[str, Any]]]:
    try:
        with open(path, "rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    text = line.decode("utf-8-sig")
                    if not text.strip():
                        continue
                    row = json.loads(text)
                except (ValueError, RecursionError) as error:
                    cause = getattr(error, "msg", error)
                    if isinstance(error, json.JSONDecodeError):
                        cause = f"it is not JSON ({cause}, at column {error.pos + 1})"
                    raise InputError(f"{path}: line {number}: {cause}") from None
                if not isinstance(row, dict):
                    raise InputError(f"{path}: line {number}: it is not a JSON object")
                yield number, row
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _unnamed(data: object) -> InputError:
    return InputError(
        f"arrays go by name, as in {{'x': x}}; this is a {type(data).__name__}"
    )


def _iterate(data: Any) -> Iterator[Any]:
    if hasattr(data, "__array__"):
        raise _unnamed(data)
    if isinstance(data, Iterable):
        return iter(data)
    if not hasattr(data, "__getitem__") or _length(data) is None:
        raise _unnamed(data)
    # Paddle's Dataset need not raise IndexError at its end.
    return (data[index] for index in range(len(data)))


def _length(data: Any) -> int | None:
    # Paddle's IterableDataset and its DataLoader have a `__len__` that raises.
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        return len(data)
    return None


def _skipper(data: Any) -> Iterable[Any] | None:
    """A way through an epoch that does not load its batches."""
    # A sampler draws a DataLoader's random numbers, and counts its epochs.
    return () if isinstance(data, Sequence) else getattr(data, "batch_sampler", None)


def _groups(items: Iterator[Any], size: int) -> Iterator[list[Any]]:
    while group := list(itertools.islice(items, size)):
        yield group


def _dimensions(value: Any) -> int:
    if isinstance(value, list | tuple):
        return 1 + (_dimensions(value[0]) if value else 0)
    return int(np.ndim(value))


def _is_array(item: Any) -> bool:
    """A list of numbers is one, and a tuple has several."""
    if isinstance(item, list):
        return all(isinstance(value, int | float | np.number) for value in item)
    return hasattr(item, "__array__")


def _is_rows(item: Any) -> bool:
    return isinstance(item, list | tuple) and bool(item) and hasattr(item[0], "items")


def _is_text_columns(item: Mapping[str, Any]) -> bool:
    """Whether it has a list of texts or of conversations where a row has one."""
    values = (item.get(key) for key in ("messages", "text", "prompt"))
    return any(
        isinstance(value, list | tuple) and value and isinstance(value[0], str | list)
        for value in values
    )
