"""Text as tokens and back, by the tokenizer and chat template in a model's folder."""

import bisect
import functools
import importlib
import json
import pathlib
import re
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from regatta._errors import InputError
from regatta._model import Model

if TYPE_CHECKING:
    from regatta._chat import Messages, Span, Template

IGNORED = -100  # The label of a token that does not count.
_FORMS = ("messages", "text", "prompt", "completion")
_UNFINISHED = "\N{REPLACEMENT CHARACTER}"

_tokenizers: "weakref.WeakKeyDictionary[Model, Tokenizer]" = weakref.WeakKeyDictionary()


def tokenizer_of(model: Model) -> "Tokenizer":
    if model not in _tokenizers:
        is_folder = model.path.is_dir()
        _tokenizers[model] = Tokenizer(model.path if is_folder else model.path.parent)
    return _tokenizers[model]


def is_text(prompt: object) -> bool:
    """Whether it is one string or one conversation, and not ids or several prompts."""
    if isinstance(prompt, str):
        return True
    return (
        isinstance(prompt, Sequence)
        and len(prompt) > 0
        and isinstance(prompt[0], Mapping)
    )


def is_text_row(row: object) -> bool:
    """Rows that have ids may have kept their text beside them."""
    return (
        isinstance(row, Mapping)
        and "input_ids" not in row
        and any(row.get(form) is not None for form in _FORMS)
    )


def _read(path: pathlib.Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', error)}") from None


def _read_object(path: pathlib.Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    text = _read(path) if path.exists() else "{}"
    try:
        found = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None
    if not isinstance(found, dict):
        raise InputError(f"{path} must hold a JSON object")
    return found


def _named_tokens(config: Mapping[str, Any]) -> dict[str, str]:
    """Such as `eos_token`. Templates have them as variables."""
    extra = config.get("extra_special_tokens")
    named = {key: value for key, value in config.items() if key.endswith("_token")}
    named |= extra if isinstance(extra, dict) else {}
    texts = {
        key: value.get("content") if isinstance(value, dict) else value
        for key, value in named.items()
    }
    return {key: text for key, text in texts.items() if isinstance(text, str) and text}


def _check_messages(messages: object, key: str) -> "Messages":
    if isinstance(messages, str) or not isinstance(messages, Sequence) or not messages:
        raise InputError(f"'{key}' must be a list of one or more messages")
    for index, message in enumerate(messages):
        if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
            raise InputError(f"message {index} of '{key}' has no 'role'")
        content = message.get("content")
        if not isinstance(content, str | list) and not (
            content is None and message.get("tool_calls")
        ):
            raise InputError(f"message {index} of '{key}' has no text as its 'content'")
    return list(messages)


class Tokenizer:
    def __init__(self, folder: pathlib.Path) -> None:
        try:
            importlib.import_module("regatta._chat")
            import tokenizers
        except ModuleNotFoundError as error:
            raise InputError(
                f"text needs the package {error.name}, which comes with Regatta's "
                "extra 'text': pip install tokenizers jinja2"
            ) from None
        self._folder = folder
        path = folder / "tokenizer.json"
        if not path.exists():
            raise InputError(f"text needs a tokenizer, and there is no {path}")
        self._config = config = _read_object(folder / "tokenizer_config.json")
        if "added_tokens_decoder" not in config:  # An older layout.
            config |= _read_object(folder / "special_tokens_map.json")
        self._named = _named_tokens(config)
        text = _read(path)
        try:
            self._tokenizer = tokenizer = tokenizers.Tokenizer.from_str(text)
        except Exception as error:  # The library has no class of its own.
            raise InputError(f"{path}: {error}") from None
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = bool(config.get("split_special_tokens"))
        self._add_configured_tokens()
        self._templates: dict[str, Template] = {}

    def _add_configured_tokens(self) -> None:
        """`tokenizer_config.json` may list some that `tokenizer.json` lacks."""
        from tokenizers import AddedToken

        tokenizer = self._tokenizer
        known = {t.content for t in tokenizer.get_added_tokens_decoder().values()}
        try:
            listed = self._config.get("added_tokens_decoder", {})
            tokens = [AddedToken(**listed[key]) for key in sorted(listed, key=int)]
        except (TypeError, ValueError) as error:
            path = self._folder / "tokenizer_config.json"
            raise InputError(f"{path}: added_tokens_decoder: {error}") from None
        known_or_listed = known | {token.content for token in tokens}
        tokenizer.add_tokens([token for token in tokens if token.content not in known])
        named = dict.fromkeys(self._named.values())
        tokenizer.add_special_tokens([t for t in named if t not in known_or_listed])

    @functools.cached_property
    def _end(self) -> int | None:
        """GPT-2's folder leaves its name to the tokenizer's class."""
        if "eos_token" in self._named:
            return self._tokenizer.token_to_id(self._named["eos_token"])
        ends = _read_object(self._folder / "config.json").get("eos_token_id")
        first = ends[0] if isinstance(ends, list) and ends else ends
        return first if isinstance(first, int) else None

    def _template_sources(self) -> dict[str, tuple[object, pathlib.Path]]:
        """By name. Templates in files of their own replace all of the config's."""
        more = self._folder.glob("additional_chat_templates/*.jinja")
        files = {path.stem: path for path in more}
        if (default := self._folder / "chat_template.jinja").exists():
            files["default"] = default
        if files:
            return {name: (_read(path), path) for name, path in files.items()}
        path = self._folder / "tokenizer_config.json"
        given = self._config.get("chat_template")
        if isinstance(given, list):
            entries = [entry for entry in given if isinstance(entry, dict)]
            return {str(e.get("name")): (e.get("template"), path) for e in entries}
        return {"default": (given, path)}

    def _template(self, variables: Mapping[str, Any]) -> "Template":
        from regatta._chat import Template

        name = "default" if variables["tools"] is None else "tool_use"
        if name not in self._templates:
            sources = self._template_sources()
            source, path = sources.get(name, sources.get("default", (None, None)))
            if not isinstance(source, str):
                raise InputError(
                    f"messages need a chat template, and {self._folder} has none in "
                    "chat_template.jinja or tokenizer_config.json"
                )
            added = self._tokenizer.get_added_tokens_decoder().values()
            special = {t.content for t in added if t.special} | {*self._named.values()}
            longest_first = sorted(special, key=len, reverse=True)
            pattern = "|".join(map(re.escape, longest_first)) or "(?!)"
            self._templates[name] = Template(source, str(path), re.compile(pattern))
        return self._templates[name]

    def _variables(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"tools": None, "documents": None, **self._named, **given}

    def _tokenize(self, text: str, adds_tokens: bool) -> Any:
        try:
            text.encode()
        except UnicodeError:
            raise InputError("the text holds half of a surrogate pair") from None
        return self._tokenizer.encode(text, add_special_tokens=adds_tokens)

    def encode(self, prompt: "str | Messages", **variables: Any) -> list[int]:
        """Plain text, or a conversation and the start of the assistant's next turn."""
        if isinstance(prompt, str):
            return self._tokenize(prompt, adds_tokens=True).ids
        variables = self._variables(variables)
        messages = _check_messages(prompt, "messages")
        text = self._template(variables).render(messages, variables, prompts=True)
        return self._tokenize(text, adds_tokens=False).ids

    def encode_row(self, row: Mapping[str, Any]) -> dict[str, list[int]]:
        """The `input_ids` and `labels` of a sample of text."""
        forms = [form for form in _FORMS if row.get(form) is not None]
        if "messages" in forms:  # Data sets often repeat its first as a `prompt`.
            ids, labels = self._encode_chat(row, [], "messages")
        elif forms == ["text"]:
            ids, labels = self._encode_plain(row, "", "text")
        elif forms != ["prompt", "completion"]:
            raise InputError(
                "a row of text has 'messages', or 'text', or 'prompt' and "
                f"'completion'; this has {', '.join(map(repr, row)) or 'nothing'}"
            )
        elif isinstance(row["prompt"], str):
            ids, labels = self._encode_plain(row, row["prompt"], "completion")
        else:
            prompt = _check_messages(row["prompt"], "prompt")
            ids, labels = self._encode_chat(row, prompt, "completion")
        if all(label == IGNORED for label in labels[1:]):
            raise InputError("it has no answer to learn from")
        return {"input_ids": ids, "labels": labels}

    def _encode_chat(
        self, row: Mapping[str, Any], prompt: "Messages", key: str
    ) -> tuple[list[int], list[int]]:
        messages = [*prompt, *_check_messages(row[key], key)]
        given = row.get("chat_template_kwargs") or {}
        if not isinstance(given, Mapping):
            raise InputError("'chat_template_kwargs' must be an object")
        lists = {name: row[name] for name in ("tools", "documents") if name in row}
        for name, value in lists.items():
            if value is not None and not isinstance(value, list | tuple):
                raise InputError(f"'{name}' must be a list")
        variables = self._variables({**given, **lists})
        template = self._template(variables)
        text, answers = template.answers(messages, variables, len(prompt))
        if not answers:
            raise InputError(f"'{key}' has no message whose role is 'assistant'")
        encoding = self._tokenize(text, adds_tokens=False)
        return encoding.ids, _labels(encoding, answers)

    def _encode_plain(
        self, row: Mapping[str, Any], prompt: str, key: str
    ) -> tuple[list[int], list[int]]:
        if not isinstance(row[key], str):
            raise InputError(f"'{key}' must be a string")
        text = prompt + row[key]
        encoding = self._tokenize(text, adds_tokens=True)
        ids = encoding.ids
        labels = _labels(encoding, [(len(prompt), len(text))]) if prompt else ids.copy()
        end = self._end
        if end is None:
            return ids, labels
        if ids[-1:] == [end]:
            return ids, [*labels[:-1], end]
        return [*ids, end], [*labels, end]

    def decode(self, ids: Iterable[int], after: Sequence[int] = ()) -> str:
        """The text that `ids` add to that of `after`, without special tokens."""
        return "".join(self.decode_stream(ids, after))

    def decode_stream(
        self, ids: Iterable[int], after: Sequence[int] = ()
    ) -> Iterator[str]:
        """The same in pieces, each as soon as its last character is complete."""
        decoder = self.decoder(after)
        yield from filter(None, map(decoder.add, ids))
        if piece := decoder.rest():
            yield piece

    def decoder(self, after: Sequence[int] = ()) -> "Decoder":
        return Decoder(self._tokenizer, after)


class Decoder:
    """The text of tokens that arrive one by one."""

    def __init__(self, tokenizer: Any, after: Sequence[int]) -> None:
        self._decode = tokenizer.decode
        # A token's text depends on those before it, as a word's space does.
        self._context = [int(token) for token in after]
        self._pending: list[int] = []

    def add(self, token: int) -> str:
        """The text that is new, or nothing while its last character is incomplete."""
        self._pending.append(int(token))
        piece = self.rest()
        if not piece or piece.endswith(_UNFINISHED):
            return ""
        self._context, self._pending = self._pending, []
        return piece

    def rest(self) -> str:
        """What `add` has held back."""
        known = self._decode(self._context)
        text = self._decode(self._context + self._pending)
        if text.startswith(known):
            return text[len(known) :]
        return self._decode(self._pending)


def _labels(encoding: Any, answers: "Sequence[Span]") -> list[int]:
    """A token counts if any of its characters is in an answer."""
    ids, offsets = encoding.ids, encoding.offsets
    # Offsets may leave out a token's spaces, so it starts where the last one ended.
    starts, ends, reached = [], [], 0
    for start, end in offsets:
        starts.append(min(start, reached) if end > 0 else reached)
        reached = max(reached, end)
        ends.append(reached)
    labels = [IGNORED] * len(ids)
    for start, end in answers:
        if start < end:
            first, last = (
                bisect.bisect_right(ends, start),
                bisect.bisect_left(starts, end),
            )
            labels[first:last] = ids[first:last]
    return labels
