"""Continuing prompts with a causal language model."""

import dataclasses
import itertools
import operator
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

from regatta import _core, _files, _options, _run, _text
from regatta._errors import InputError
from regatta._model import Model

# These may change from call to call. Any other option starts new ranks.
_PER_CALL = (
    "tokens",
    "temperature",
    "top_k",
    "top_p",
    "repetition_penalty",
    "seed",
    "end_tokens",
)


class _Ranks:
    """They continue one list of prompts at a time."""

    def __init__(self, model: Model, flags: dict[str, str]) -> None:
        self._folder = model._folder  # The ranks read the model when they start.
        self._ranks = _core.Generation(model.path, flags, _files.binary())
        self._lock = threading.RLock()
        self._starts = 0
        weakref.finalize(self, self._ranks.close)

    def start(
        self, rows: list[list[int]], flags: dict[str, str]
    ) -> Iterator[tuple[int, int]]:
        """The prompts' numbers with their new tokens, as they are drawn."""
        with self._lock:
            self._starts += 1
            self._call(self._ranks.start, rows, flags)
            return self._drawn(self._starts)

    def _drawn(self, start: int) -> Iterator[tuple[int, int]]:
        while True:
            with self._lock:
                if start != self._starts or not self.is_open:
                    raise InputError(
                        "this stream has ended, because its model was closed or "
                        "was given other work"
                    )
                drawn = self._call(self._ranks.next)
            if not drawn:
                return
            yield from drawn

    def _call(self, method: Any, *arguments: object) -> Any:
        try:
            return method(*arguments)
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


@dataclasses.dataclass
class _Prompts:
    rows: list[list[int]]
    is_text: list[bool]
    is_one: bool  # And not a list, even of one.


def _ids(prompt: Any, number: int) -> list[int]:
    try:
        ids = [operator.index(token) for token in prompt]
    except TypeError:
        raise InputError(
            f"prompt {number} must be a string, a list of messages or a list of "
            "integer ids"
        ) from None
    for index, token in enumerate(ids):
        if not 0 <= token < 2**63:
            raise InputError(
                f"prompt {number}: token {token} at index {index} is out of range"
            )
    return ids


def _listed(items: Any, name: str) -> Sequence[Any]:
    if hasattr(items, "tolist"):
        items = items.tolist()
    if isinstance(items, bytes | Set) or not isinstance(items, Iterable):
        raise InputError(f"{name} cannot be of type {type(items).__name__}")
    return items if isinstance(items, Sequence) else list(items)


def _is_flat(items: Sequence[Any]) -> bool:
    return any(not isinstance(first, Iterable) for first in items[:1])


def _unpad(encoded: Mapping[str, Any]) -> _Prompts:
    """Reads what a tokenizer gives for a text or a list of texts, padded or not."""
    if "input_ids" not in encoded:
        raise InputError("a dict of prompts needs 'input_ids'; messages go in a list")
    rows = _listed(encoded["input_ids"], "input_ids")
    is_one = _is_flat(rows)
    rows = [rows] if is_one else rows
    if encoded.get("attention_mask") is not None:
        masks = _listed(encoded["attention_mask"], "attention_mask")
        masks = [masks] if is_one else masks
        if len(masks) != len(rows):
            raise InputError("attention_mask must have a row for each of input_ids")
        rows = [_kept(row, masks[number], number) for number, row in enumerate(rows)]
    ids = [_ids(row, number) for number, row in enumerate(rows)]
    return _Prompts(ids, [False] * len(ids), is_one)


def _kept(row: Any, mask: Any, number: int) -> list[Any]:
    row = _listed(row, f"prompt {number}")
    mask = _listed(mask, f"the attention_mask of prompt {number}")
    if len(mask) != len(row) or any(flag not in (0, 1) for flag in mask):
        raise InputError(
            f"prompt {number}: its attention_mask must have a 0 or 1 for each token"
        )
    return list(itertools.compress(row, mask))


def _read(model: Model, prompts: Any, variables: Mapping[str, Any]) -> _Prompts:
    if isinstance(prompts, Mapping):
        return _unpad(prompts)
    prompts = _listed(prompts, "prompts")
    is_one = _text.is_text(prompts) or _is_flat(prompts)
    read = _Prompts([], [], is_one)
    for number, prompt in enumerate([prompts] if is_one else prompts):
        read.is_text.append(_text.is_text(prompt))
        if not read.is_text[-1]:
            read.rows.append(_ids(prompt, number))
            continue
        tokenizer = _text.tokenizer_of(model)
        try:
            read.rows.append(tokenizer.encode(prompt, **variables))
        except InputError as error:
            raise InputError(f"prompt {number}: {error}") from None
    return read


def _start(
    model: Model, prompts: Any, options: dict[str, Any]
) -> tuple[_Prompts, Iterator[tuple[int, int]]]:
    variables = options.pop("chat_template_kwargs", None) or {}
    if hasattr(options.get("end_tokens"), "tolist"):
        options["end_tokens"] = options["end_tokens"].tolist()
    flags = _options.flags(model, options)
    per_call = {name: flags.pop(name) for name in _PER_CALL if name in flags}
    read = _read(model, prompts, variables)
    with _run.turn(model):
        ranks = _run.kept_ranks(model, _Ranks, flags, lambda: _Ranks(model, flags))
        return read, ranks.start(read.rows, per_call)


def generate(
    model: Model, prompts: Any, tokens: int | None = None, **options: Any
) -> Any:
    """What follows a prompt, or each of a list of prompts.

    A string or a list of chat messages gives a string, and a list of ids gives the
    new ids. It is greedy unless `temperature` is given; see also `top_k`, `top_p`,
    `repetition_penalty`, `seed` and `end_tokens`. The ranks stay up for a next call.
    """
    with _run.turn(model):
        read, drawn = _start(model, prompts, {"tokens": tokens, **options})
        answers: list[Any] = [[] for _ in read.rows]
        for number, token in drawn:
            answers[number].append(token)
    for number, row in enumerate(read.rows):
        if read.is_text[number]:
            answers[number] = _text.tokenizer_of(model).decode(answers[number], row)
    return answers[0] if read.is_one else answers


def stream(
    model: Model, prompts: Any, tokens: int | None = None, **options: Any
) -> Iterator[Any]:
    """`generate`, piece by piece: text as its characters are complete, or ids.

    A list of prompts gives pairs of a prompt's index and a piece. Tokens are drawn
    only as they are asked for, and the model's next call ends the stream.
    """
    read, drawn = _start(model, prompts, {"tokens": tokens, **options})
    pieces = _pieces(model, read, drawn)
    return (piece for _, piece in pieces) if read.is_one else pieces


def _pieces(
    model: Model, read: _Prompts, drawn: Iterator[tuple[int, int]]
) -> Iterator[tuple[int, int | str]]:
    decoders = {
        number: _text.tokenizer_of(model).decoder(row)
        for number, row in enumerate(read.rows)
        if read.is_text[number]
    }
    for number, token in drawn:
        if number not in decoders:
            yield number, token
        elif piece := decoders[number].add(token):
            yield number, piece
    for number, decoder in decoders.items():
        if piece := decoder.rest():
            yield number, piece
