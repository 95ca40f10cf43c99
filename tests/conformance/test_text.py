"""Text becomes the ids that `transformers` gives, and only answers count."""

import importlib
import itertools
import json
import random
import shutil
import string
import sys

import pytest
import tokenizers

from tests.conformance import hub

# What counts in the reference's conversation, in each style of template.
ANSWERS = {
    "smollm2": ["Yes<|im_end|>", "A sloop ⛵<|im_end|>"],
    "reasoning": ["Yes<|im_end|>", "<think>\n\n</think>\n\nA sloop ⛵<|im_end|>"],
    "headers": ["Yes<|im_end|>", "A sloop ⛵<|im_end|>"],
    "labels": [" Yes<|im_end|>", " A sloop ⛵<|im_end|>"],
    "brackets": ["Yes</s>", "A sloop ⛵</s>"],
    "marked": ["Yes</s>\n", "A sloop ⛵</s>\n"],
}
ASKED = {"role": "user", "content": "Hi"}
ANSWERED = {"role": "assistant", "content": "Ahoy"}


@pytest.fixture(scope="module")
def folders():
    return hub.reference("text", str(hub.smollm2()))


@pytest.fixture(scope="module")
def expected(folders):
    return json.loads((folders / "expected.json").read_text())


@pytest.fixture(scope="module")
def load(rg):
    return importlib.import_module("regatta._text").Tokenizer


def counted(folder, row):
    """The text of each run of tokens that count."""
    decode = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).decode
    pairs = zip(row["input_ids"], row["labels"], strict=True)
    assert all(label in (token, -100) for token, label in pairs)
    runs = itertools.groupby(row["labels"], lambda label: label != -100)
    return [decode([*run], skip_special_tokens=False) for kept, run in runs if kept]


def with_template(folders, tmp_path, template):
    shutil.copytree(folders / "brackets", tmp_path, dirs_exist_ok=True)
    (tmp_path / "chat_template.jinja").write_text(template)
    return tmp_path


@pytest.mark.parametrize("style", ANSWERS)
def test_ids_are_transformers_and_answers_count(load, folders, expected, style):
    tokenizer, wanted = load(folders / style), expected[style]
    messages = wanted["messages"]
    row = tokenizer.encode_row({"messages": messages})
    assert row["input_ids"] == wanted["chat"]
    assert counted(folders / style, row) == ANSWERS[style]
    if "mask" in wanted:
        assert [label != -100 for label in row["labels"]] == wanted["mask"]
    assert tokenizer.encode(messages[:-1], enable_thinking=False) == wanted["prompt"]
    assert tokenizer.encode(messages[3]["content"]) == wanted["plain"]

    last = tokenizer.encode_row({"prompt": messages[:-1], "completion": messages[-1:]})
    assert last["input_ids"] == wanted["chat"]
    assert counted(folders / style, last) == ANSWERS[style][1:]


def test_the_tokenizers_file_has_the_last_word(load, folders, expected):
    text, ids = expected["digits"]
    assert load(folders / "smollm2").encode(text) == ids


def test_calls_count_and_dropped_reasoning_does_not(load, folders, expected):
    wanted = expected["reasoning"]
    row = load(folders / "reasoning").encode_row(wanted["calls"])
    assert row["input_ids"] == wanted["calls_ids"]
    assert counted(folders / "reasoning", row) == [
        '<call>{"to": 1}</call><|im_end|>',
        "Nine<|im_end|>",
        "<think>\nEnough\n</think>\n\nGo<|im_end|>",
    ]


def test_a_mark_gets_the_end_token_that_follows_it(load, folders, tmp_path):
    template = (
        "{% for m in messages %}{% if m.role == 'user' %}{{ m.content }}:{% else %}"
        "{% generation %}{{ m.content }}{% endgeneration %}</s>.{% endif %}{% endfor %}"
    )
    folder = with_template(folders, tmp_path, template)
    row = load(folder).encode_row({"messages": [ASKED, ANSWERED] * 2})
    assert counted(folder, row) == ["Ahoy</s>"] * 2


def test_a_call_counts_where_an_answer_could_not_stand(load, folders, tmp_path):
    template = """
        {%- for m in messages if m.role != 'tool' and not m.tool_calls %}
          {%- if (m.role == 'user') != loop.index is odd %}{{ raise_exception('no') }}
          {%- endif %}
        {%- endfor %}
        {%- for m in messages %}
          {%- if m.role == 'user' %}[Q{{ '!' if loop.last }}]{{ m.content }}
          {%- elif m.role == 'tool' %}[Tool gives]{{ m.content }}
          {%- elif m.tool_calls %}[Tool call]{{ m.tool_calls[0] }}</s>
          {%- else %}{{ m.content }}</s>{% endif %}
        {%- endfor %}"""
    call = {"role": "assistant", "tool_calls": ["wind"]}
    messages = [ASKED, call, {"role": "tool", "content": "9"}, ANSWERED] * 2
    folder = with_template(folders, tmp_path, template)
    row = load(folder).encode_row({"messages": messages})
    assert counted(folder, row) == ["[Tool call]wind</s>", "Ahoy</s>"] * 2


def test_the_config_may_name_the_end_token(load, folders, tmp_path):
    shutil.copy(folders / "brackets/tokenizer.json", tmp_path)
    (tmp_path / "config.json").write_text('{"eos_token_id": [2, 0]}')
    assert load(tmp_path).encode_row({"text": "A"})["labels"][-1] == 2


def test_plain_text_ends_with_one_end_token(load, folders):
    folder = folders / "labels"
    encode = load(folder).encode_row
    for text in ("Set sail", "Set sail<|im_end|>"):
        assert counted(folder, encode({"text": text})) == ["Set sail<|im_end|>"]
    for prompt, completion in (("Set sa", "il now"), ("Set", " sail now")):
        row = encode({"prompt": prompt, "completion": completion})
        assert counted(folder, row) == [" sail now<|im_end|>"]

    row = load(folders / "brackets").encode_row({"prompt": "A", "completion": " Yes"})
    assert row["input_ids"][0] == 1
    assert counted(folders / "brackets", row) == ["Yes</s>"]


@pytest.mark.parametrize("style", ["smollm2", "brackets"])
def test_a_stream_breaks_no_character(load, folders, style):
    tokenizer, draw = load(folders / style), random.Random(0)
    for _ in range(50):
        rest = " " + "".join(draw.choices("Yes A\n船⛵é🧭", k=12))
        prompt, ids = tokenizer.encode("A⛵"), tokenizer.encode("A⛵" + rest)
        pieces = list(tokenizer.decode_stream(ids[len(prompt) :], after=prompt))
        assert "".join(pieces) == rest
        assert len(pieces) > 3
    cut = tokenizer.decode(tokenizer.encode("Yes🧭")[:-1])
    assert cut.rstrip("\N{REPLACEMENT CHARACTER}") == "Yes" != cut


@pytest.fixture
def spelling(rg, tmp_path):
    """A tiny Llama whose tokens are letters, from 3 on."""
    folder = shutil.copytree(hub.reference("tiny") / "llama", tmp_path / "model")
    words = ["<unk>", "<s>", "</s>", *string.ascii_letters, ":"]
    letters = tokenizers.models.BPE({word: i for i, word in enumerate(words)}, [])
    tokenizers.Tokenizer(letters).save(str(folder / "tokenizer.json"))
    template = "{% for m in messages %}{{ m.content }}{{ ':' if m.role == 'user' else "
    config = {"eos_token": "</s>", "chat_template": template + "'</s>' }}{% endfor %}"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return rg.load(folder)


def test_text_in_any_form_trains_as_its_ids_do(rg, spelling, tmp_path):
    def spelt(prompt, answer):
        ids = [3 + (string.ascii_letters + ":").index(c) for c in prompt + answer] + [2]
        return {"input_ids": ids, "labels": [-100] * len(prompt) + ids[len(prompt) :]}

    rows = [{"messages": [ASKED, ANSWERED]}, {"prompt": "Sea", "completion": "gulls"}]
    rows += [{"text": "Keel"}, {"text": "Mainsail"}]
    ids = [spelt("Hi:", "Ahoy"), spelt("Sea", "gulls")]
    ids += [spelt("", "Keel"), spelt("", "Mainsail")]
    path = tmp_path / "rows.jsonl"
    path.write_text("\r\n\r\n".join(map(json.dumps, rows)), "utf-8-sig")
    with rg.train(spelling, ids, mesh=1, batch=2) as training:
        expected, held_out = training.losses, training.evaluate(ids)
    with rg.train(spelling, path, mesh=1, batch=2, eval_data=rows) as training:
        assert (training.losses, training.eval_losses) == (expected, [held_out])
    with rg.train(spelling, [rows[:2], {"text": ["Keel", "Mainsail"]}], mesh=1) as run:
        assert run.losses == pytest.approx(expected, rel=1e-5)
        assert run.evaluate([ids[:1], ids[1:]]) == pytest.approx(held_out, rel=1e-5)
        with rg.Training(spelling, mesh=1) as fresh:
            rows_of_ids = [row["input_ids"] for row in ids[2:]]
            assert fresh.evaluate(rows[2:]) == pytest.approx(fresh.step(rows_of_ids))
        ragged = {key: [row[key] for row in ids] for key in ids[0]}
        assert run.step(ragged) == pytest.approx(held_out, rel=1e-5)


def test_a_bad_line_is_named(rg, spelling, tmp_path):
    path = tmp_path / "rows.jsonl"
    for line, cause in [
        (b'{"text": "a"', "not JSON"),
        (b'{"text": "\xff"}', "can't decode"),
        (b"[]", "not a JSON object"),
        (b'{"txt": "a"}', "and has 'txt'"),
        (b'{"messages": [{"role": "user", "content": "a"}]}', "'assistant'"),
        (b'{"text": "%b"}' % (b"a" * 5000), "5001|5,001"),
    ]:
        path.write_bytes(b'{"text": "Keel"}\n\n' + line)
        with pytest.raises(rg.InputError, match=f"rows.jsonl: line 3.*({cause})"):
            rg.train(spelling, path, 1, mesh=1)
    # Another loss would not shift the labels, and so would teach it to copy.
    with pytest.raises(rg.InputError, match="with its default loss"):
        rg.train(spelling, [{"text": "a"}], loss="cross_entropy:logits,labels")
    with pytest.raises(rg.InputError, match="a sample of text is a dict"):
        rg.train(spelling, ["Keel"])


def test_bad_rows_are_refused(rg, load, folders):
    encode = load(folders / "headers").encode_row
    for row, cause in [
        ({"messages": []}, "one or more messages"),
        ({"messages": [ASKED]}, "no message whose role is 'assistant'"),
        ({"messages": [{"from": "human"}]}, "message 0 of 'messages' has no 'role'"),
        ({"messages": [ASKED, {"role": "assistant"}]}, "message 1 .* 'content'"),
        ({"messages": [ASKED | {"role": "cook"}]}, "no such role: cook"),
        ({"prompt": "Hi"}, "this has 'prompt'"),
        ({"prompt": "Hi", "completion": 3}, "'completion' must be a string"),
        ({"text": ""}, "no answer"),
        ({"text": "\ud83d"}, "surrogate"),
    ]:
        with pytest.raises(rg.InputError, match=cause):
            encode(row)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("\n{% if %}", "chat_template.jinja: line 2"),
        ("{% break %}", "chat_template.jinja.*outside loop"),
        ("{{ raise_exception('\x1b[2J') }}", r"fails: \\x1b"),
        ("{% include 'tokenizer.json' %}", "no loader"),
        ("{{ messages.pop() }}", "unsafe"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ messages[-1].content }}", "cannot tell where"),
    ],
)
def test_bad_templates_are_refused(rg, load, folders, tmp_path, template, cause):
    tokenizer = load(with_template(folders, tmp_path, template))
    with pytest.raises(rg.InputError, match=cause):
        tokenizer.encode_row({"messages": [ASKED, ANSWERED] * 2})


def test_what_is_missing_is_named(rg, load, folders, tmp_path, monkeypatch):
    with pytest.raises(rg.InputError, match=r"there is no .*tokenizer\.json"):
        load(tmp_path)
    shutil.copy(folders / "brackets/tokenizer.json", tmp_path)
    with pytest.raises(rg.InputError, match="need a chat template"):
        load(tmp_path).encode([ASKED])
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(rg.InputError, match="pip install tokenizers jinja2"):
        load(tmp_path)
