"""Data of changing sizes, and evaluation, against transformers and Paddle."""

import json

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn
from paddle.static import InputSpec

from tests.conformance import hub
from tests.conformance.harness import BAD_INPUT
from tests.conformance.zoo import gpt, weights

SGD = ("--optimizer=sgd", "--lr=0.1")
ONE = ("--mesh=1", "--nosearch")
TWO = ("--mesh=2", "--nosearch")
COLUMNS = "*.[qkv]_proj.weight=[x,_];*.gate_proj.weight=[x,_];*.up_proj.weight=[x,_]"
TENSOR = (*TWO, f"--shard={COLUMNS};*.o_proj.weight=[_,x];*.down_proj.weight=[_,x]")
SEQUENCE = (*TWO, "--shard=input_ids=[_,x]")
PIPELINE = (*TWO, "--stages=x", "--microbatches=2")


def expected(name, *arguments):
    results = hub.reference("data", *arguments) / "results.json"
    return json.loads(results.read_text())[name]


def train(regatta, family, *flags, data="train.jsonl", steps=4, optimizer=SGD):
    files = hub.reference("data")
    return regatta.report(
        "train",
        hub.reference("tiny") / family,
        f"--data={files / data}",
        f"--eval-data={files / 'dev.jsonl'}",
        "--eval-every=1",
        "--batch=8",
        f"--steps={steps}",
        *optimizer,
        *flags,
    )


def assert_same_losses(report, reference, first=0, rtol=2e-5):
    for key in ("losses", "eval_losses"):
        np.testing.assert_allclose(report[key], reference[key][first:], rtol=rtol)


def read(path):
    return [*map(json.loads, path.read_text().splitlines())]


def write(path, samples):
    path.write_text("".join(json.dumps(sample) + "\n" for sample in samples))
    return path


def refusal(regatta, *arguments):
    process = regatta.call("train", *arguments, "--steps=3", *ONE)
    assert process.returncode == BAD_INPUT, process.stderr
    return process


@pytest.mark.parametrize(
    ("family", "form", "flags"),
    [
        ("llama", "sparse", PIPELINE),
        ("qwen3", "", TENSOR),
        ("ernie4_5", "pairs", ("--mesh=2",)),
        ("mistral", "pairs", SEQUENCE),
        ("mistral", "padded", TWO),
        ("qwen2", "sparse", (*TWO, "--microbatches=4")),
        ("gpt2", "sparse", (*ONE, "--microbatches=4", "--recompute=full")),
        ("gpt2", "pairs", ONE),
        ("gpt2", "padded", ONE),
    ],
)
def test_losses_are_those_of_transformers(regatta, tmp_path, family, form, flags):
    log = f"--log={tmp_path / 'log.jsonl'}"
    report = train(regatta, family, log, *flags, data=f"{form or 'train'}.jsonl")
    reference = expected(f"{family}-{form}" if form else family)
    assert_same_losses(report, reference)
    assert report["gradient_norms"] == pytest.approx(reference["gradient_norms"], 1e-4)
    assert report["eval_steps"] == [1, 2, 3, 4]
    assert report["batch"] == 8
    assert report["tokens_per_second"] > 0


def test_padded_arrays_are_the_same_data(regatta, tmp_path):
    lines = read(hub.reference("data") / "train.jsonl")
    arrays = {
        key: np.zeros((len(lines), 50), np.int32)
        for key in ("input_ids", "labels", "attention_mask")
    }
    for row, sample in enumerate(lines):
        ids = sample["input_ids"]
        arrays["input_ids"][row, : len(ids)] = ids
        arrays["labels"][row, : len(ids)] = sample.get("labels", ids)
        arrays["attention_mask"][row, : len(ids)] = 1
    np.savez(tmp_path / "train.npz", **arrays)
    report = train(regatta, "qwen2", *ONE, data=tmp_path / "train.npz")
    assert_same_losses(report, expected("qwen2"))


def test_a_loss_mask_among_arrays_is_refused(regatta, tmp_path):
    data = tmp_path / "train.npz"
    np.savez(data, input_ids=[[1, 2, 3]], completion_mask=[[False, False, True]])
    process = refusal(regatta, hub.reference("tiny") / "llama", f"--data={data}")
    assert "'completion_mask' would be ignored; give 'labels'" in process.stderr


def test_evaluation_keeps_to_the_memory_limit(regatta, tmp_path):
    files, model = hub.reference("data"), hub.reference("tiny") / "llama"
    short = write(tmp_path / "short.jsonl", [{"input_ids": [1, 2]}] * 8)
    command = ("train", model, f"--data={short}", "--steps=1", *ONE)
    command += ("--optimizer=sgd", "--lr=0", "--memory-limit=550KiB")
    # Each is the reference's first batch, and they fit only one at a time.
    joined = {"input_ids": [], "labels": [], "position_ids": []}
    for sample in read(files / "train.jsonl")[:8]:
        joined["input_ids"] += sample["input_ids"]
        joined["labels"] += sample.get("labels", sample["input_ids"])
        joined["position_ids"] += range(len(sample["input_ids"]))
    dev = write(tmp_path / "dev.jsonl", [joined] * 8)
    report = regatta.report(*command, f"--eval-data={dev}")
    assert report["eval_losses"] == pytest.approx(expected("llama")["losses"][:1], 2e-5)

    long = write(tmp_path / "long.jsonl", [*read(short), {"input_ids": [1] * 256}])
    process = regatta.call(*command, f"--eval-data={long}")
    assert process.returncode != 0
    assert f"{long}: the samples are too large to evaluate" in process.stderr
    assert "loss" not in process.stdout


def test_a_recipe_resumes_under_another_split(regatta, tmp_path):
    recipe = [
        *("--lr=0.01", "--lr-scale=lm_head.*=0.25", "--clip-norm=1"),
        *("--weight-decay=2", "--no-decay=*norm*"),
        *("--schedule=linear", "--warmup-steps=1", "--decay-steps=5"),
        *(f"--checkpoint={tmp_path / 'run'}", f"--log={tmp_path / 'run/log.jsonl'}"),
    ]
    train(regatta, "llama", *TWO, "--zero=3", steps=3, optimizer=recipe)
    report = train(regatta, "llama", *PIPELINE, "--check", steps=6, optimizer=recipe)
    assert report["check_passed"]
    lines = read(tmp_path / "run/log.jsonl")
    for key, values in zip(
        ("loss", "eval_loss", "gradient_norm"), expected("recipe").values(), strict=True
    ):
        assert [line[key] for line in lines] == pytest.approx(values, 1e-4), key
    first = read(hub.reference("data") / "train.jsonl")[:8]
    assert lines[0]["tokens"] == sum(len(sample["input_ids"]) for sample in first)


def test_longrope_trains_only_on_its_original_context(regatta, tmp_path):
    plain = hub.reference("tiny") / "llama"
    (tmp_path / "model.safetensors").symlink_to(plain / "model.safetensors")
    config = json.loads((plain / "config.json").read_text())
    config["rope_parameters"] |= {
        "rope_type": "longrope",
        "original_max_position_embeddings": 20,
        **dict.fromkeys(("short_factor", "long_factor"), [1] * 6),
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    samples = [{"input_ids": [1] * length} for length in (5, 19, 21)]
    data = write(tmp_path / "train.jsonl", samples)
    process = refusal(regatta, tmp_path, f"--data={data}")
    assert "line 3: 'input_ids' has 21 tokens, but the model has 20" in process.stderr
    # Its padding stays within that context too.
    write(data, samples[:2])
    regatta.report("train", tmp_path, f"--data={data}", "--batch=1", "--steps=2", *ONE)


def test_a_saved_plan_takes_other_lengths(regatta, tmp_path):
    plan = tmp_path / "plan.json"
    model = hub.reference("tiny") / "llama"
    flags = ("--train", "--mesh=2", "--shape=input_ids=8x64", f"--out={plan}")
    regatta.report("plan", model, *flags)
    assert_same_losses(train(regatta, "llama", f"--plan={plan}"), expected("llama"))


def test_bfloat16_evaluates_with_its_16_bit_weights(regatta):
    report = train(regatta, "llama", *TWO, "--zero=1", "--dtype=bfloat16")
    assert_same_losses(report, expected("llama"), rtol=5e-2)


def test_lora_evaluates_what_it_trains(regatta, tmp_path):
    lines = read(hub.reference("data") / "train.jsonl")
    batch = write(tmp_path / "batch.jsonl", lines[:8])
    data = (f"--data={batch}", f"--eval-data={batch}", "--eval-every=1")
    model = hub.reference("tiny") / "qwen2"
    flags = (*PIPELINE, "--lora=4", "--steps=3", *SGD)
    report = regatta.report("train", model, *data, *flags)
    losses = report["losses"]
    assert losses[0] == pytest.approx(expected("qwen2")["losses"][0], rel=2e-5)
    assert losses[2] < losses[1] < losses[0]
    np.testing.assert_allclose(report["eval_losses"][:2], losses[1:], rtol=2e-5)


def test_dropout_does_not_depend_on_the_split_and_is_off_in_evaluation(
    regatta, tmp_path
):
    plain, model = hub.reference("tiny") / "gpt2", tmp_path / "gpt2"
    model.mkdir()
    (model / "model.safetensors").symlink_to(plain / "model.safetensors")
    config = json.loads((plain / "config.json").read_text())
    rates = dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.3)
    (model / "config.json").write_text(json.dumps(config | rates))
    lines = read(hub.reference("data") / "train.jsonl")
    batch = write(tmp_path / "batch.jsonl", lines[:8])
    data = (f"--data={hub.reference('data') / 'train.jsonl'}", f"--eval-data={batch}")
    one, two = (
        regatta.report("train", model, *data, "--batch=8", "--steps=2", "--lr=0", *mesh)
        for mesh in (ONE, (*TWO, "--microbatches=2"))
    )
    np.testing.assert_allclose(one["losses"], two["losses"], rtol=2e-5)
    without = expected("gpt2")["losses"][0]
    assert one["losses"][0] != pytest.approx(without, rel=1e-3)
    assert two["eval_losses"] == [pytest.approx(without, rel=2e-5)]


def test_smollm2_on_two_ranks(regatta):
    model = hub.smollm2()
    files = hub.reference("data", model)
    data = (f"--data={files / 'train.jsonl'}", f"--eval-data={files / 'dev.jsonl'}")
    flags = ("--optimizer=sgd", "--lr=1e-3", "--batch=4", "--steps=2", *TWO)
    report = regatta.report("train", model, *data, *flags)
    reference = expected("published", model)
    np.testing.assert_allclose(report["losses"], reference["losses"], rtol=1e-4)
    np.testing.assert_allclose(
        report["eval_losses"], reference["eval_losses"][-1:], rtol=1e-4
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"input_ids": [1, 2', "line 3: its JSON is truncated"),
        ("[1, 2]", "line 3: it is a list, but must be an object"),
        ('{"input_ids": [1, 97]}', "line 3: 'input_ids' has 97 at index 1"),
        ('{"input_ids": [1, -1]}', "line 3: 'input_ids' has -1 at index 1"),
        ('{"input_ids": [1, "2"]}', "line 3: 'input_ids': item [1] is text"),
        ('{"input_ids": [1, 2.5]}', "line 3: 'input_ids': "),
        ('{"input_ids": [[1, 2]]}', "line 3: 'input_ids' is int64[1x2]"),
        ('{"input_ids": [1, 2], "labels": [1]}', "line 3: 'labels' has length 1"),
        ('{"input_ids": [1, 2], "labels": [1, -1]}', "line 3: 'labels' has -1 at"),
        ('{"input_ids": [1], "attention_mask": [2]}', "3: 'attention_mask' has 2"),
        (json.dumps({"input_ids": [1] * 257}), "line 3: 'input_ids' has 257 tokens"),
        ('{"input_ids": [1, 2], "position_ids": [0, 5]}', "goes from 0 to 5"),
        ('{"input_ids": [1, 2], "label": [-100, 2]}', "did you mean 'labels'"),
        ('{"input_ids": [1, 2], "loss_mask": [1, 0]}', "'loss_mask' would be ignored"),
        ('{"text": "Hello"}', "in Python"),
        ('{"messages": [{"role": "user"}]}', "in Python"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_line_is_refused_before_training(regatta, tmp_path, line, message):
    flag = "--eval-data" if "97" in line else "--data"
    bad = tmp_path / "bad.jsonl"
    bad.write_text('{"input_ids": [1, 2, 3], "id": "a"}\n\n' + line)
    good = hub.reference("data") / "train.jsonl"
    data = {"--data": good, "--eval-data": good} | {flag: bad}
    flags = [f"{name}={path}" for name, path in data.items()]
    process = refusal(regatta, hub.reference("tiny") / "llama", *flags, "--batch=1")
    assert f"{bad}: line 3" in process.stderr
    assert message in process.stderr
    assert "loss" not in process.stdout


class Tagger(nn.Layer):
    """Gives a class for each position of a sequence."""

    def __init__(self, normalizes):
        super().__init__()
        self.first = nn.Linear(3, 8)
        self.norm = nn.BatchNorm1D(8, data_format="NLC") if normalizes else nn.Tanh()
        self.second = nn.Linear(8, 8)
        self.head = nn.Linear(8, 5)

    def forward(self, x):
        hidden = F.tanh(self.second(self.norm(self.first(x))))
        # Saving fixes this branch, so eval mode needs a file of its own.
        return self.head(hidden if self.training else hidden * self.eval_scale)


def draw_sequences(lengths, seed):
    draws = np.random.default_rng(seed)
    return [
        {
            "x": draws.normal(size=(length, 3)).astype("float32").tolist(),
            "tags": [*draws.choice([-100, 0, 1, 2, 3, 4], length - 1).tolist(), 1],
        }
        for length in lengths
    ]


def count_tags(samples):
    return sum(tag != -100 for row in samples for tag in row["tags"])


def tagger_sum(layer, samples):
    """Paddle's own mean also divides by the labels that are -100."""
    x, tags = (paddle.to_tensor([row[key] for row in samples]) for key in ("x", "tags"))
    return F.cross_entropy(layer(x), tags, reduction="sum")


def save_tagger(folder, normalizes, batch=None, eval_scale=1.0):
    paddle.seed(0)
    layer = Tagger(normalizes)
    layer.eval_scale = eval_scale
    spec = [InputSpec([batch, None, 3], name="x")]
    for mode in ("eval", "train"):
        getattr(layer, mode)()
        paddle.jit.save(layer, str(folder / mode), spec)
    return layer


def train_tagger(layer, batches, held_out):
    optimizer = paddle.optimizer.SGD(0.1, parameters=layer.parameters())
    results = {"losses": [], "eval_losses": []}
    for batch in batches:
        layer.train()
        loss = tagger_sum(layer, batch) / count_tags(batch)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        results["losses"].append(float(loss))
        layer.eval()
        total = sum(float(tagger_sum(layer, [row])) for row in held_out)
        results["eval_losses"].append(total / count_tags(held_out))
    return results


TAGS = "--loss=cross_entropy:fetch_name_0,tags"


@pytest.mark.parametrize(
    ("normalizes", "has_eval_file", "flags"),
    [
        (True, False, (*TWO, "--zero=3", "--check")),
        (True, True, (*TWO, "--stages=x")),
        (False, False, (*PIPELINE, "--check")),
        (False, True, (*ONE, "--microbatches=2", "--memory-limit=1GB")),
    ],
)
def test_another_model_with_changing_sizes(
    regatta, tmp_path, normalizes, flags, has_eval_file
):
    layer = save_tagger(tmp_path, normalizes, eval_scale=0.5 if has_eval_file else 1.0)
    samples = draw_sequences([5] * 4 + [9] * 4 + [2] * 3, seed=1)
    held_out = draw_sequences([4] * 5 + [7, 3, 3], seed=2)
    batches = [samples[:4], samples[4:8], samples[8:], samples[:4]]
    report = regatta.report(
        "train",
        tmp_path / "train",
        f"--data={write(tmp_path / 'train.jsonl', samples)}",
        f"--eval-data={write(tmp_path / 'dev.jsonl', held_out)}",
        *([f"--eval-model={tmp_path / 'eval'}"] if has_eval_file else []),
        *("--eval-every=1", "--batch=4", "--steps=4", TAGS, *SGD, *flags),
    )
    assert_same_losses(report, train_tagger(layer, batches, held_out))


def test_a_model_with_a_fixed_batch_evaluates_a_short_one(regatta, tmp_path):
    layer = save_tagger(tmp_path, normalizes=True, batch=4)
    samples, held_out = draw_sequences([5] * 4, 1), draw_sequences([5] * 6 + [2], 2)
    report = regatta.report(
        "train",
        tmp_path / "train",
        f"--data={write(tmp_path / 'train.jsonl', samples)}",
        f"--eval-data={write(tmp_path / 'dev.jsonl', held_out)}",
        *("--steps=1", TAGS, *SGD, *ONE),
    )
    assert_same_losses(report, train_tagger(layer, [samples], held_out))


def test_more_sizes_than_the_ranks_keep_steps_for(regatta, tmp_path):
    layer = save_tagger(tmp_path, normalizes=False)
    samples = draw_sequences(range(1, 37), seed=1)
    data = f"--data={write(tmp_path / 'train.jsonl', samples)}"
    flags = ("--batch=1", "--steps=38", "--nofuse", TAGS, *SGD, *ONE)
    report = regatta.report("train", tmp_path / "train", data, *flags)
    batches = [[row] for row in (samples * 2)[:38]]
    reference = train_tagger(layer, batches, samples[:1])
    np.testing.assert_allclose(report["losses"], reference["losses"], rtol=2e-5)


def test_another_models_bad_line_is_refused_before_training(regatta, tmp_path):
    save_tagger(tmp_path, normalizes=False, batch=2)
    good = write(tmp_path / "good.jsonl", draw_sequences([2] * 4, seed=1))
    bad = tmp_path / "bad.jsonl"
    data = [f"--data={bad}"]
    for change, flags, message in [
        (draw_sequences([3], 0)[0], data, "'x' has size 3x3, but 2x3 in line 3"),
        ({"x": [[1, 2, 3], [1, 2]]}, data, "'x': item [1] has length 2"),
        ({"x": [[1, 2], [1, 2]]}, data, "'x': it is int64[1x2x2]"),
        ({"tags": [0, 0.5]}, data, "'tags': "),
        ({"tags": None}, data, "has no 'tags'"),
        ({"tags": [0, -1]}, data, "'tags': "),
        ({"tags": [0, 5]}, [f"--data={good}", f"--eval-data={bad}"], "'tags': "),
    ]:
        *rest, last = read(good)
        write(bad, [*rest, last | change])
        process = refusal(regatta, tmp_path / "train", *flags, TAGS)
        assert f"{bad}: line 4" in process.stderr
        assert message in process.stderr
        assert "loss " not in process.stdout

    write(bad, draw_sequences([2, 2, 3], seed=1))
    process = refusal(regatta, tmp_path / "train", *data, TAGS)
    assert f"{bad}: line 3 starts a last batch of 1" in process.stderr


class SeesAhead(gpt.Gpt):
    def forward(self, ids):
        logits = super().forward(ids)
        return logits - logits.mean(1, keepdim=True)


def save_decoder(kind, prefix, shape):
    config = gpt.Config(depth=1, width=16, heads=2, vocabulary=32, positions=40)
    with paddle.utils.unique_name.guard():
        layer = kind(config)
    weights.randomize(layer)
    layer.h[0].dropout.p = 0.0
    paddle.jit.save(layer, str(prefix), [InputSpec(shape, "int64", "ids")])
    return layer


def draw_tokens(lengths):
    draws = np.random.default_rng(0)
    rows = [draws.integers(32, size=length + 1).tolist() for length in lengths]
    return [{"ids": row[:-1], "next": row[1:]} for row in rows]


def decoder_loss(layer, samples):
    """Without padding: each sample runs alone."""
    logits = [layer(paddle.to_tensor([row["ids"]]))[0] for row in samples]
    labels = [token for row in samples for token in row["next"]]
    return F.cross_entropy(paddle.concat(logits), paddle.to_tensor(labels))


NEXT = "--loss=cross_entropy:fetch_name_0,next"


@pytest.mark.parametrize(
    ("shape", "flags"), [([None, None], (*TWO, "--microbatches=2")), ([4, 40], ONE)]
)
def test_a_saved_decoder_is_padded(regatta, tmp_path, shape, flags):
    layer = save_decoder(gpt.Gpt, tmp_path / "model", shape)
    samples = draw_tokens([3, 9, 1, 12, 37, 5, 20, 2, 17, 6])
    data = write(tmp_path / "train.jsonl", samples)
    report = regatta.report(
        *("train", tmp_path / "model", f"--data={data}", f"--eval-data={data}"),
        *("--batch=4", "--steps=3", NEXT, *SGD, *flags),
    )
    optimizer = paddle.optimizer.SGD(0.1, parameters=layer.parameters())
    losses = []
    for first in (0, 4, 8):
        losses.append(decoder_loss(layer, (samples * 2)[first : first + 4]))
        losses[-1].backward()
        optimizer.step()
        optimizer.clear_grad()
    held_out = [float(decoder_loss(layer, samples))]
    assert_same_losses(
        report, {"losses": [*map(float, losses)], "eval_losses": held_out}
    )

    for change, message in [
        ({"ids": [1, 32, 1, 1, 1, 1]}, "line 10: 'ids': "),
        ({"next": [1]}, "line 10: 'next' has length 1, but 'ids' has 6"),
    ]:
        write(data, [*samples[:-1], samples[-1] | change])
        flags = (f"--data={data}", "--batch=4", NEXT)
        process = refusal(regatta, tmp_path / "model", *flags)
        assert f"{data}: {message}" in process.stderr
        assert "loss " not in process.stdout


def test_a_decoder_that_sees_ahead_is_not_padded(regatta, tmp_path):
    save_decoder(SeesAhead, tmp_path / "model", [None, None])
    data = write(tmp_path / "train.jsonl", draw_tokens([3, 9]))
    process = refusal(regatta, tmp_path / "model", f"--data={data}", NEXT)
    assert "line 2: 'ids' has size 9, but 3 in line 1" in process.stderr
