"""Tokenizers and chat templates in several families' styles, and their ids.

Each sub-folder has a tokenizer, and `expected.json` has an entry for each.
"""

import json
import pathlib
import shutil
import sys

import tokenizers
import transformers
from tokenizers import decoders, models, pre_tokenizers, processors

# Reasoning is kept only after the last question, where it is never absent.
REASONING = r"""
{%- set state = namespace(last=0) %}
{%- for m in messages %}
  {%- if m.role != 'user' %}{% continue %}{% endif %}
  {%- set state.last = loop.index0 %}
{%- endfor %}
{%- if tools %}{{ '<|im_start|>tools\n' + tools | tojson + '<|im_end|>\n' }}{% endif %}
{%- for m in messages %}
  {{- '<|im_start|>' + m.role + '\n' }}
  {%- set parts = (m.content or '').split('</think>') %}
  {%- if m.role == 'assistant' and loop.index0 > state.last %}
    {%- set thought = parts[0].split('<think>')[-1] if parts | length > 1 else '' %}
    {{- '<think>\n' + thought + '\n</think>\n\n' }}
  {%- endif %}
  {{- parts[-1] }}
  {%- for call in m.tool_calls %}{{ '<call>' + call | tojson + '</call>' }}{% endfor %}
  {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<|im_start|>assistant\n' }}
  {%- if enable_thinking is false %}{{ '<think>\n\n</think>\n\n' }}{% endif %}
{%- endif %}"""

# Contents are trimmed, and the lines of the template itself leave no trace.
HEADERS = r"""{{ bos_token }}Century: {{ strftime_now('%C') }}
{% for m in messages %}
    {% if m.role not in ['system', 'user', 'assistant'] %}
        {{- raise_exception('no such role: ' + m.role) }}
    {% endif %}
<|im_start|>{{ m.role }}

{{ m.content | trim }}<|im_end|>{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant

{% endif %}
"""

# The system's message moves to the last question, and answers have no header.
BRACKETS = r"""
{%- set system = messages[0].content + ' ' if messages[0].role == 'system' else '' %}
{%- set asked = messages | selectattr('role', 'eq', 'user') | list %}
{{- bos_token }}
{%- for m in messages if m.role != 'system' %}
  {%- if m.role == 'user' %}
    {{- '[Q] ' + (system if m is sameas asked[-1] else '') + m.content + ' [A]' }}
  {%- else %}{{ ' ' + m.content + eos_token }}{% endif %}
{%- endfor %}"""

# The header ends in a space, which joins the answer's first word.
LABELS = r"""
{%- for m in messages %}
  {{- m.role | title + ': ' + m.content }}
  {{- eos_token if m.role == 'assistant' else '\n' }}
{%- endfor %}
{%- if add_generation_prompt %}Assistant: {% endif %}"""

MARKED = r"""
{%- for m in messages %}
  {{- m.role + ': ' }}
  {%- if m.role == 'assistant' %}
    {%- generation %}{{ m.content + eos_token + '\n' }}{% endgeneration %}
  {%- else %}{{ m.content + '\n' }}{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}assistant: {% endif %}"""

CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Yes"},
    {"role": "assistant", "content": "Yes"},
    {"role": "user", "content": "Name 12 boats:\n1. é 船 ⛵"},
    {"role": "assistant", "content": "A sloop ⛵"},
]
DIGITS = "Boats:\n\n1.  2"
TOOLS = [{"name": "wind", "about": "<é & knots>"}]
CALLS = [
    {"role": "user", "content": "Wind?"},
    {"role": "assistant", "content": "<think>Ask</think>", "tool_calls": [{"to": 1}]},
    {"role": "tool", "content": "9"},
    {"role": "assistant", "content": "<think>Light</think>Nine"},
    {"role": "user", "content": "Sail?"},
    {"role": "assistant", "content": "<think>Enough</think>Go"},
]


def pieces_tokenizer() -> tokenizers.Tokenizer:
    """In SentencePiece's style: spaces start words, and rare characters are bytes."""
    words = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    words += ["▁", *map(chr, range(33, 127)), "▁Y", "▁A", "es"]
    merges = [("▁", "Y"), ("▁", "A"), ("e", "s")]
    vocabulary = {word: index for index, word in enumerate(words)}
    made = tokenizers.Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
    made.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    made.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    made.post_processor = processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", 1)]
    )
    return made


def main(out: pathlib.Path, smollm2: pathlib.Path) -> None:
    ignored = shutil.ignore_patterns("*.safetensors")
    shutil.copytree(smollm2, out / "smollm2", ignore=ignored)
    bytes_tokenizer = tokenizers.Tokenizer.from_file(str(smollm2 / "tokenizer.json"))
    bytes_tokenizer.post_processor = processors.ByteLevel(trim_offsets=True)
    on_bytes = (bytes_tokenizer, "<|endoftext|>", "<|im_end|>")
    on_pieces = (pieces_tokenizer(), "<s>", "</s>")
    styles = {
        "reasoning": (REASONING, *on_bytes),
        "headers": (HEADERS, *on_bytes),
        "labels": (LABELS, *on_bytes),
        "brackets": (BRACKETS, *on_pieces),
        "marked": (MARKED, *on_pieces),
    }
    for name, (template, tokenizer, first, last) in styles.items():
        transformers.TokenizersBackend(
            tokenizer_object=tokenizer,
            bos_token=first,
            eos_token=last,
            chat_template=template,
        ).save_pretrained(out / name)

    expected = {}
    for name in ["smollm2", *styles]:
        tokenizer = transformers.AutoTokenizer.from_pretrained(out / name)
        apply = tokenizer.apply_chat_template
        prompt = apply(CHAT[:-1], add_generation_prompt=True, enable_thinking=False)
        expected[name] = {
            "messages": CHAT,
            "chat": apply(CHAT)["input_ids"],
            "prompt": prompt["input_ids"],
            "plain": tokenizer(CHAT[3]["content"])["input_ids"],
        }
        if name == "marked":
            marked = apply(CHAT, return_assistant_tokens_mask=True)
            expected[name]["mask"] = marked["assistant_masks"]
        if name == "reasoning":
            expected[name]["calls"] = {"messages": CALLS, "tools": TOOLS}
            expected[name]["calls_ids"] = apply(CALLS, tools=TOOLS)["input_ids"]
    # Its class GPT2Tokenizer drops the rule for digits that tokenizer.json has.
    as_saved = transformers.TokenizersBackend.from_pretrained(out / "smollm2")
    expected["digits"] = [DIGITS, as_saved(DIGITS)["input_ids"]]
    (out / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main(*map(pathlib.Path, sys.argv[1:]))
