"""`generate`, against transformers and against Paddle's whole forward passes."""

import json
import os
import shutil
import signal
import threading

import numpy as np
import paddle
import pytest
import safetensors.numpy
from paddle import nn
from paddle.static import InputSpec

from tests.conformance import hub
from tests.conformance.harness import BAD_INPUT

FAMILIES = ["llama", "mistral", "qwen2", "qwen3", "ernie4_5", "gpt2"]


def folder(family):
    return hub.reference("tiny") / family


def reference(*arguments):
    path = hub.reference("generation", *arguments) / "tokens.json"
    return json.loads(path.read_text())


def padded(prompts, left=False):
    ids = np.full([len(prompts), max(map(len, prompts))], -1)
    for row, prompt in zip(ids, prompts, strict=True):
        start = len(row) - len(prompt) if left else 0
        row[start : start + len(prompt)] = prompt
    return {"input_ids": ids, "attention_mask": ids >= 0}


def inputs(regatta, prompts, left=False):
    path = regatta.scratch / "prompts.npz"
    np.savez(path, **padded(prompts, left))
    return f"--inputs={path}"


def generate(regatta, model, prompts, *flags, left=False):
    prompts = inputs(regatta, prompts, left)
    return regatta.report("generate", model, prompts, "--threads=1", *flags)


def refusal(regatta, model, prompts, *flags):
    process = regatta.call("generate", model, inputs(regatta, prompts), *flags)
    assert process.returncode == BAD_INPUT, process.stderr
    return process.stderr


def heads(family, axis):
    if family == "gpt2":
        return f"--shard=*.c_attn.weight=[_,{axis}];*.c_fc.weight=[_,{axis}]"
    return f"--shard=*.[qkv]_proj.weight=[{axis},_];*.up_proj.weight=[{axis},_]"


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_gives_transformers_tokens(regatta, family):
    prompts, tokens = reference()[family].values()
    for left, flags in [
        (False, []),
        (True, ["--mesh=2x2", "--nosearch", heads(family, "y")]),
        (False, ["--mesh=2", "--stages=x", "--microbatches=2"]),
    ]:
        flags = [*flags, "--tokens=24"]
        report = generate(regatta, folder(family), prompts, *flags, left=left)
        assert report["tokens"] == tokens, flags
        assert report["first_token_seconds"] > 0
        assert report["tokens_per_second"] > 0


@pytest.mark.parametrize(
    "flags",
    [
        ["--mesh=3", "--nosearch"],
        ["--mesh=3", "--nosearch", heads("mistral", "x")],
        ["--mesh=2", "--nosearch", "--shard=input_ids=[_,x]"],
        ["--mesh=2x2"],
        ["--mesh=2x2", "--stages=x", "--nosearch", heads("mistral", "y")],
        ["--mesh=2", "--stages=x", "--interleave=2", "--nofuse"],
        ["--mesh=2", "--batch=3", "--memory-limit=160KiB"],
    ],
    ids=" ".join,
)
def test_other_splits(regatta, flags):
    prompts, tokens = reference()["mistral"].values()
    report = generate(regatta, folder("mistral"), prompts, "--tokens=24", *flags)
    assert report["tokens"] == tokens


def test_prompts_of_several_chunks_from_a_jsonl(regatta):
    prompts, tokens = reference()["long"].values()
    path = regatta.scratch / "prompts.jsonl"
    path.write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in prompts))
    command = ["generate", folder("llama"), f"--inputs={path}", "--tokens=8"]
    assert regatta.report(*command)["tokens"] == tokens

    path.write_text('{"input_ids": [1]}\n\n{"input_ids": [3, 97]}\n')
    process = regatta.call(*command)
    assert process.returncode == BAD_INPUT
    assert "prompts.jsonl: line 3: token 97 at index 1" in process.stderr
    for text, message in [
        ("\n", "has no prompts"),
        ('{"input_ids": [[1]]}', "line 1: 'input_ids' must be one list of integers"),
        ('{"input_ids": [1], "attention_mask": [0]}', "line 1 has no tokens"),
        ('{"text": "Hello"}', "regatta.generate"),
    ]:
        path.write_text(text)
        assert message in regatta.call(*command).stderr


def test_the_cache_counts_against_the_memory_limit(regatta):
    flags = ["--memory-limit=1MiB", "--end-tokens=none"]
    generate(regatta, folder("llama"), [[5]], *flags, "--tokens=4")
    # 2 layers of keys and values, each 4,000 x 24 floats.
    process = regatta.call(
        "generate", folder("llama"), inputs(regatta, [[5]]), *flags, "--tokens=4000"
    )
    assert process.returncode != 0
    assert "a cache of 1 row (--batch) and 4000 positions" in process.stderr


def test_a_seed_gives_the_same_samples_on_any_mesh(regatta):
    prompts, greedy = reference()["llama"].values()

    def sample(rows, *flags):
        flags = ["--tokens=24", "--temperature=0.9", "--top-p=0.95", *flags]
        return generate(regatta, folder("llama"), rows, *flags)["tokens"]

    first = sample(prompts, "--seed=3")
    assert first != greedy
    assert first != sample(prompts, "--seed=4")
    split = ["--mesh=2", "--nosearch", heads("llama", "x"), "--batch=2"]
    assert first == sample(prompts, "--seed=3", *split)
    assert first[1] == sample([[9, 9], prompts[1]], "--seed=3")[1]
    assert sample(prompts, "--top-k=1") == greedy


def test_samples_have_the_distribution_of_transformers_processors(regatta):
    options, shares = reference()["sampled"].values()
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    prompts = [reference()["llama"]["prompts"][0]] * 4000
    drawn = generate(regatta, folder("llama"), prompts, "--tokens=1", *flags)["tokens"]
    counts = np.bincount(np.ravel(drawn), minlength=len(shares))
    expected = np.array(shares) * len(prompts)
    assert np.all(np.abs(counts - expected) <= 4 * np.sqrt(expected))


def test_a_repetition_penalty_gives_transformers_tokens(regatta):
    prompts, plain = reference()["llama"].values()
    flags = ["--tokens=24", "--repetition-penalty=1.3", "--batch=3"]
    made = generate(regatta, folder("llama"), prompts, *flags)["tokens"]
    assert made == reference()["penalized"] != plain


def test_a_folder_says_where_rows_and_positions_end(regatta):
    variant = hub.reference("generation") / "variant"
    prompts, tokens, endless = reference()["variant"].values()
    assert generate(regatta, variant, prompts)["tokens"] == tokens != endless
    assert generate(regatta, variant, prompts, "--end-tokens=none")["tokens"] == endless
    assert "at most 12 new" in refusal(regatta, variant, prompts, "--tokens=13")


def test_bfloat16_follows_float32_at_first(regatta):
    prompts, tokens = reference()["qwen3"].values()
    flags = ["--dtype=bfloat16", "--tokens=2", "--mesh=2"]
    made = generate(regatta, folder("qwen3"), prompts, *flags)["tokens"]
    assert made == [row[:2] for row in tokens]


def test_bad_requests_are_refused_with_their_place(regatta):
    gpt2 = folder("gpt2")
    assert "row 1 has 257 tokens" in refusal(regatta, gpt2, [[1], [1] * 257])
    assert "at most 7 new" in refusal(regatta, gpt2, [[1] * 250], "--tokens=8")
    assert "row 1 has no tokens" in refusal(regatta, gpt2, [[1], []])
    assert "prompts.npz: row 0: token 97" in refusal(regatta, gpt2, [[1, 97]])
    assert "need --temperature" in refusal(regatta, gpt2, [[1]], "--top-k=3")
    assert "the end tokens" in refusal(regatta, gpt2, [[1]], "--end-tokens=97")


def test_logits_that_are_not_finite_fail(regatta):
    broken = shutil.copytree(folder("llama"), regatta.scratch / "broken")
    weights = safetensors.numpy.load_file(broken / "model.safetensors")
    weights["lm_head.weight"][5, 0] = np.nan
    safetensors.numpy.save_file(weights, broken / "model.safetensors")
    process = regatta.call("generate", broken, inputs(regatta, [[1]]))
    assert process.returncode == 1
    assert "row 0: new token 0: the logit of token 5 is" in process.stderr


class Gpt(nn.Layer):
    """Built from Paddle's own layers, with no code for a cache."""

    def __init__(self, twist=lambda x: x, is_causal=True):
        super().__init__()
        paddle.seed(0)
        self.tokens = nn.Embedding(40, 16)
        self.positions = nn.Embedding(24, 16)
        self.blocks = nn.LayerList(
            nn.TransformerEncoderLayer(16, 4, 32, 0.0, normalize_before=True)
            for _ in range(2)
        )
        self.head = nn.Linear(16, 40)
        self.twist, self.is_causal = twist, is_causal
        self.eval()

    def forward(self, ids):
        length = paddle.shape(ids)[1]
        x = self.twist(self.tokens(ids) + self.positions(paddle.arange(length)))
        mask = paddle.triu(paddle.full([length, length], -1e9), 1)
        for block in self.blocks:
            x = block(x, mask if self.is_causal else None)
        return self.head(x)

    def greedy(self, prompt, count):
        row = list(prompt)
        for _ in range(count):
            row.append(int(self(paddle.to_tensor([row]))[0, -1].argmax()))
        return row[len(prompt) :]


class MaskedGpt(Gpt):
    def forward(self, input_ids, position_ids, attention_mask):
        length = paddle.shape(input_ids)[1]
        x = self.tokens(input_ids) + self.positions(position_ids)
        mask = paddle.triu(paddle.full([length, length], -1e4), 1)
        mask = mask + (1 - attention_mask.astype("float32"))[:, None, None] * -1e4
        for block in self.blocks:
            x = block(x, mask)
        return self.head(x)


class BiasedGpt(Gpt):
    """Its heads are part of the batch, and have a learned bias for each distance."""

    def __init__(self):
        super().__init__()
        self.distances = nn.Embedding(24, 4)

    def forward(self, ids):
        rows, length = paddle.shape(ids)[0], paddle.shape(ids)[1]
        x = self.tokens(ids) * 4
        y = x.reshape([rows, length, 4, 4]).transpose([0, 2, 1, 3]).flatten(0, 1)
        places = paddle.arange(length)
        bias = self.distances(paddle.clip(places[:, None] - places, 0, 23)) * 4
        bias = bias.transpose([2, 0, 1]).tile([rows, 1, 1])
        mask = paddle.triu(paddle.full([length, length], -1e9), 1)
        scores = paddle.matmul(y, y, transpose_y=True) + bias + mask
        y = paddle.matmul(nn.functional.softmax(scores), y)
        y = y.reshape([rows, 4, length, 4]).transpose([0, 2, 1, 3]).flatten(2)
        return self.head(x + y)


def save(layer, regatta, shape=(None, None), names=("ids",)):
    prefix = regatta.scratch / "saved" / "gpt"
    specs = [InputSpec(list(shape), "int64", name) for name in names]
    paddle.jit.save(layer, str(prefix), specs)
    return prefix


PROMPTS = [[3, 1, 4, 1, 5, 9, 2, 6], [7], [11, 30, 2]]


@pytest.mark.parametrize("shape", [(None, None), (2, 20)], ids=["open", "fixed"])
def test_a_saved_gpt_gives_the_tokens_of_its_forward_passes(regatta, shape):
    wanted = [Gpt().greedy(prompt, 12) for prompt in PROMPTS]
    saved = save(Gpt(), regatta, shape)
    assert generate(regatta, saved, PROMPTS, "--tokens=12")["tokens"] == wanted

    end = wanted[0][3]
    flags = ["--tokens=12", "--mesh=2", f"--end-tokens={end}"]
    assert generate(regatta, saved, PROMPTS, *flags)["tokens"] == [
        row[: row.index(end) + 1] if end in row else row for row in wanted
    ]
    message = refusal(regatta, saved, PROMPTS, "--tokens=18")
    assert "row 0 has 8 tokens" in message
    assert "positions" in message


def test_a_size_that_depends_on_the_tokens_is_refused_by_name(regatta):
    saved = save(Gpt(lambda x: x + x[x > 0].mean()), regatta)
    assert "depend on the data" in refusal(regatta, saved, PROMPTS)


def test_a_saved_gpt_stops_where_its_positions_end(regatta):
    saved = save(Gpt(), regatta)
    assert generate(regatta, saved, [[7]])["tokens"] == [Gpt().greedy([7], 24)]

    def scale_long_ones(x):
        return x * paddle.clip(paddle.shape(x)[1].astype("float32") / 10, min=1)

    saved = save(Gpt(scale_long_ones), regatta)
    assert generate(regatta, saved, [[7]])["tokens"] == [Gpt().greedy([7], 10)]
    message = refusal(regatta, saved, [[7]], "--tokens=11")
    assert "at most 10 new tokens" in message
    assert "depend on the length" in message


def test_heads_in_the_batch_and_a_learned_bias_in_microbatches(regatta):
    saved = save(BiasedGpt(), regatta)
    report = generate(regatta, saved, PROMPTS, "--tokens=12", "--microbatches=3")
    assert report["tokens"] == [BiasedGpt().greedy(row, 12) for row in PROMPTS]


def test_a_saved_gpt_gets_its_mask_and_its_positions(regatta):
    names = ["input_ids", "position_ids", "attention_mask"]
    saved = save(MaskedGpt(), regatta, names=names)
    assert generate(regatta, saved, PROMPTS, "--tokens=12")["tokens"] == [
        Gpt().greedy(prompt, 12) for prompt in PROMPTS
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"is_causal": False}, "is not causal"),
        ({"twist": lambda x: x.cumsum(1)}, "cumsum"),
        (
            {"twist": lambda x: x / paddle.shape(x)[1].astype("float32")},
            "depend on the length",
        ),
    ],
)
def test_a_model_that_a_cache_would_change_is_refused(regatta, options, message):
    saved = save(Gpt(**options), regatta)
    assert message in refusal(regatta, saved, PROMPTS, "--tokens=4")


def test_python_takes_each_form_of_prompts_on_ranks_that_stay_up(rg):
    prompts, tokens = reference()["llama"].values()
    model = rg.load(folder("llama"))
    assert rg.generate(model, prompts, 24, mesh=2) == tokens
    ranks = model._ranks[1]
    assert rg.generate(model, padded(prompts, left=True), 24, mesh=2) == tokens
    assert rg.generate(model, np.array(prompts[0]), 24, mesh=2) == tokens[0]
    assert rg.generate(model, {"input_ids": prompts}, 24, mesh=2) == tokens
    masked = {"input_ids": [0, *prompts[1]], "attention_mask": [0, 1]}
    assert rg.generate(model, masked, 24, mesh=2) == tokens[1]
    with pytest.raises(rg.InputError, match="prompt 0: its attention_mask"):
        rg.generate(model, masked | {"attention_mask": [1]}, mesh=2)
    assert rg.generate(model, [], mesh=2) == []
    with pytest.raises(rg.InputError, match="prompt 1: token 97"):
        rg.generate(model, [[1], [97]], mesh=2)
    with pytest.raises(rg.InputError, match="prompt 0 must be"):
        rg.generate(model, [1.5], mesh=2)
    long_prompts, long_tokens = reference()["long"].values()
    assert rg.generate(model, long_prompts[0], 8, mesh=2, seed=1) == long_tokens[0]

    pairs = list(rg.stream(model, prompts[:2], 24, mesh=2))
    assert [number for number, _ in pairs[:4]] == [0, 1, 0, 1]
    assert [token for number, token in pairs if number == 1] == tokens[1]
    stream = rg.stream(model, prompts[0], 24, mesh=2)
    assert next(stream) == tokens[0][0]
    assert list(rg.stream(model, prompts[2], 24, mesh=2)) == tokens[2]
    with pytest.raises(rg.InputError, match="this stream has ended"):
        next(stream)
    assert model._ranks[1] is ranks
    model.close()


def test_training_generates_from_its_latest_weights_and_goes_on(rg):
    prompts, tokens = reference()["llama"].values()
    wanted = [40, 41, 42, 43]
    data = {"input_ids": np.array([prompts[0] + wanted] * 2)}
    model = rg.load(folder("llama"))
    options = {"batch": 2, "lr": 0.01, "mesh": 1, "threads": 1}
    with rg.train(model, data, 30, **options) as undisturbed:
        losses = undisturbed.losses
    with rg.train(model, data, 1, **options) as training:
        assert training.generate(prompts[0], 4) != wanted
        training.train(until=30)
        assert training.generate(prompts[0], 4) == wanted
        assert training.losses == losses
    assert rg.generate(model, prompts[0], 24, threads=1) == tokens[0]
    model.close()


def test_ctrl_c_stops_generating(rg):
    prompts, tokens = reference()["llama"].values()
    model = rg.load(folder("llama"))
    threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        rg.generate(model, prompts[0], 100_000, end_tokens=[], threads=1)
    assert rg.generate(model, prompts[0], 24, threads=1) == tokens[0]
    model.close()


def test_smollm2_answers_as_in_transformers_on_two_ranks(rg):
    wanted = reference(hub.smollm2())
    model = rg.load(hub.smollm2())
    assert rg.generate(model, wanted["prompts"], 12, mesh=2) == wanted["tokens"]
    texts = ["", ""]
    for number, piece in rg.stream(model, wanted["chats"], 12, mesh=2):
        texts[number] += piece
    assert texts == wanted["texts"]
    model.close()
