"""Chat templates: a conversation as text, and where its answers are in that text."""

import datetime
import json
import os
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.runtime
import jinja2.sandbox

from regatta._errors import InputError

Messages = Sequence[Mapping[str, Any]]
Span = tuple[int, int]  # Of characters, without the last.

# Text that no message holds, and that filters such as `trim` and `tojson` keep.
_PROBE, _OPEN, _CLOSE = (secrets.token_hex(16) for _ in range(3))
_SHOW_MARKS = "regatta_shows_marks"


class _GenerationTag(jinja2.ext.Extension):
    """`{% generation %}`, which encloses what the assistant writes."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        call = self.call_method("_enclose", [jinja2.nodes.ContextReference()])
        return jinja2.nodes.CallBlock(call, [], [], body, lineno=line)

    def _enclose(
        self, context: jinja2.runtime.Context, caller: Callable[[], str]
    ) -> str:
        return _OPEN + caller() + _CLOSE if context.get(_SHOW_MARKS) else caller()


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own sorts the keys and escapes for HTML."""
    layout: dict[str, Any] = {"indent": indent, "separators": separators}
    return json.dumps(value, ensure_ascii=ensure_ascii, sort_keys=sort_keys, **layout)


def _environment() -> jinja2.Environment:
    """What templates are written for. They come with a model, so are not trusted."""
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        extensions=[_GenerationTag, jinja2.ext.loopcontrols],
        lstrip_blocks=True,
        trim_blocks=True,
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = lambda format: (
        datetime.datetime.now().strftime(format)
    )
    return environment


def _printable(message: object) -> str:
    """A traceback reaches the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(message))


def _shared(first: str, second: str) -> int:
    """How many characters both start with."""
    return len(os.path.commonprefix([first, second]))


class Template:
    def __init__(self, source: str, origin: str, special: re.Pattern[str]) -> None:
        """`special` matches the tokens that are not text, such as a turn's end."""
        environment = _environment()
        try:
            tree = environment.parse(source)
            self._has_marks = any(
                node.name == "_enclose"
                for node in tree.find_all(jinja2.nodes.ExtensionAttribute)
            )
            self._template = environment.from_string(tree)
        except jinja2.TemplateSyntaxError as error:
            place = f"{origin}: line {error.lineno} of the chat template"
            raise InputError(f"{place}: {_printable(error.message)}") from None
        except RecursionError:
            raise InputError(f"{origin}: the chat template nests too deeply") from None
        except SyntaxError as error:  # In the Python that Jinja makes of it.
            raise InputError(f"{origin}: the chat template: {error.msg}") from None
        self._special = special

    def render(
        self, messages: Messages, variables: Mapping[str, Any], prompts: bool = False
    ) -> str:
        """`prompts` adds the start of the assistant's next turn."""
        given = {"messages": messages, "add_generation_prompt": prompts}
        try:
            return self._template.render({**variables, **given})
        except Exception as error:  # A template can raise whatever Python can.
            raise InputError(f"the chat template fails: {_printable(error)}") from None

    def answers(
        self, messages: Messages, variables: Mapping[str, Any], first: int = 0
    ) -> tuple[str, list[Span]]:
        """The text, and the assistant's turns from message `first` on.

        A turn starts after its header, and includes its end token.
        """
        text = self.render(messages, variables)
        turns = [
            index
            for index, message in enumerate(messages)
            if index >= first and message["role"] == "assistant"
        ]
        if not turns:
            return text, []
        finder = _AnswerFinder(self, messages, variables, text, turns[0])
        if not self._has_marks:
            return text, [finder.find(index) for index in turns]
        spans = finder.marked()
        if any(message["role"] == "assistant" for message in messages[:first]):
            start = finder.find(turns[0])[0]
            spans = [span for span in spans if span[1] > start]
        return text, spans


class _AnswerFinder:
    """Compares a conversation's text with that of others that are nearly the same."""

    def __init__(
        self,
        template: Template,
        messages: Messages,
        variables: Mapping[str, Any],
        text: str,
        first_turn: int,
    ) -> None:
        self._template = template
        self._messages = list(messages)
        self._variables = variables
        self._text = text
        # What follows an answer, up to its end token and after that.
        probed = self._render([*messages[:first_turn], _probe()]) or ""
        closing = probed.partition(_PROBE)[2]
        end_token = template._special.search(closing)
        cut = end_token.end() if end_token else len(closing)
        self._ending, self._separator = closing[:cut], closing[cut:]

    def _render(self, messages: Messages, prompts: bool = False) -> str | None:
        try:
            return self._template.render(messages, self._variables, prompts)
        except InputError:  # It takes the conversation, but not this part of it.
            return None

    def marked(self) -> list[Span]:
        shown = self._template.render(
            self._messages, {**self._variables, _SHOW_MARKS: True}
        )
        pieces = re.split(f"({_OPEN}|{_CLOSE})", shown)
        if "".join(pieces[::2]) != self._text:
            raise InputError("the chat template edits a {% generation %} block's text")
        spans, starts, place = [], [], 0
        for piece in pieces:
            if piece == _OPEN:
                starts.append(place)
            elif piece == _CLOSE:
                start = starts.pop()
                has_end = self._ending.strip() in self._text[start:place]
                spans.append((start, place if has_end else self._with_ending(place)))
            else:
                place += len(piece)
        return spans

    def _with_ending(self, end: int) -> int:
        return end + _shared(self._text[end : end + len(self._ending)], self._ending)

    def find(self, index: int) -> Span:
        prompt = self._render(self._messages[:index], prompts=True)
        answered = self._render(self._messages[: index + 1])
        if (
            prompt is not None
            and answered is not None
            and answered.startswith(prompt)
            and self._text.startswith(answered)
        ):
            return len(prompt), len(answered.removesuffix(self._separator))
        prompt = prompt or ""
        earlier = self._render(self._messages[:index]) or prompt
        header = prompt[_shared(prompt, earlier) :]
        if span := self._by_probe(index, header) or self._by_repeat(index, header):
            return span
        raise InputError(
            f"cannot tell where the chat template puts message {index}; enclose "
            "its answers in {% generation %} and {% endgeneration %}"
        )

    def _by_probe(self, index: int, header: str) -> Span | None:
        """For a template whose text for a turn depends on the turns after it.

        The answer is the part that changes when a probe takes its message's place.
        """
        text, earlier = self._text, self._messages[:index]
        probed = self._render([*earlier, _probe(), *self._messages[index + 1 :]]) or ""
        before, found, after = probed.partition(_PROBE)
        start = _shared(text, before)
        kept = _shared(text[start:][::-1], after[::-1])
        ending = self._ending.strip()
        changed = (before[start:], after[: len(after) - kept])
        if not found or (ending and any(ending in part for part in changed)):
            return None
        end = self._with_ending(len(text) - kept)
        # The model also writes what comes between the header and the content.
        place = text.rfind(header, 0, start)
        if place >= 0 and not (ending and ending in text[place + len(header) : start]):
            start = place + len(header)
        return start, end

    def _by_repeat(self, index: int, header: str) -> Span | None:
        """For a call of a tool, where Mistral's template refuses a plain answer.

        The answer is what a second copy of its message adds.
        """
        told, later = self._messages[: index + 1], self._messages[index:]
        once, twice = self._render(told), self._render([*told, later[0]])
        repeated = self._render([*told, *later])
        if not (once and twice and repeated and twice.startswith(once + header)):
            return None
        turn = twice[len(once) :].removesuffix(self._separator)
        place = self._text.rfind(turn, 0, _shared(self._text, repeated))
        return (place + len(header), place + len(turn)) if turn and place >= 0 else None


def _probe() -> dict[str, str]:
    return {"role": "assistant", "content": _PROBE}
