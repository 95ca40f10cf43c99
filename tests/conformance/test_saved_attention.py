"""Attention in programs that Paddle saved: spelled out, fused, and recomputed."""

import dataclasses
import json
import pathlib
import re

import numpy as np
import paddle
import pytest
from paddle.static import InputSpec

from tests.conformance import comparison, harness
from tests.conformance.attention import fused, spellings

RATE = 0.1
IDS, LABELS = np.random.default_rng(0).integers(0, spellings.VOCABULARY, (2, 4, 8))
# Padded on the left, on the right, nowhere and everywhere.
REAL = np.int64([[0] * 3 + [1] * 5, [1] * 6 + [0] * 2, [1] * 8, [0] * 8])
CAUSAL = [1, 1, 1, 1, 0, 1, 0, 1, 1, 0, 0, 1]  # Of `every_spelling`.
SPECS = [InputSpec([None, None], "int64", n) for n in ("input_ids", "attention_mask")]
SGD = ["--optimizer=sgd", f"--lr={RATE}", "--steps=2", "--nosearch"]


def build(kinds, recomputes=False):
    paddle.seed(0)
    return spellings.Decoder([kind() for kind in kinds], recomputes)


def save(folder, kinds, recomputes=False):
    layer = build(kinds, recomputes)
    paddle.jit.save(layer, str(folder / "model"), SPECS)
    np.savez(folder / "data.npz", input_ids=IDS, attention_mask=REAL, labels=LABELS)
    return layer


def recognised_in(dumps):
    """The text of the function, if it has attention."""
    return "".join(path.read_text() for path in dumps.rglob("*recognize_attention.txt"))


def which_are_causal(function):
    return [int("causal" in op) for op in re.findall(r"= attention\b.*", function)]


def train(regatta, folder, *flags):
    """The losses, and the text of the function that was planned."""
    dumps = regatta.scratch / f"dumps{len(list(regatta.scratch.iterdir()))}"
    report = regatta.report(
        "train",
        folder / "model.json",
        f"--data={folder / 'data.npz'}",
        "--loss=cross_entropy:fetch_name_0,labels",
        "--batch=4",
        f"--dump-dir={dumps}",
        *SGD,
        *flags,
    )
    return report["losses"], recognised_in(dumps)


def train_in_paddle(layer):
    optimizer = paddle.optimizer.SGD(RATE, layer.parameters())
    losses = []
    for _ in range(2):
        output = layer(paddle.to_tensor(IDS), paddle.to_tensor(REAL))
        loss = paddle.nn.functional.cross_entropy(output, paddle.to_tensor(LABELS))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(float(loss))
    return losses


@pytest.fixture(scope="module")
def every_spelling(tmp_path_factory):
    """A folder, long inputs with the dynamic graph's logits, and its losses."""
    s = spellings
    kinds = [s.Window, s.PaddedAndCausal, s.PaddedPlusCausal, s.Filled]
    kinds += [s.Buffered, s.Functional, s.Library, s.Sloped, s.Relative, s.Prefix]
    kinds += [s.HeadsInBatch, s.Einsum, s.Entropy]
    folder = tmp_path_factory.mktemp("spellings")
    layer = save(folder, kinds)
    ids = np.random.default_rng(1).integers(0, s.VOCABULARY, (4, s.POSITIONS))
    real = REAL[:, np.arange(s.POSITIONS) * 8 // s.POSITIONS]
    logits = layer(paddle.to_tensor(ids), paddle.to_tensor(real)).numpy()
    return folder, (ids, real, logits), train_in_paddle(layer)


def test_every_spelling_is_recognised_in_long_rows(regatta, every_spelling):
    folder, (ids, real, logits), _ = every_spelling
    inputs, outputs = regatta.scratch / "inputs.npz", regatta.scratch / "outputs.npz"
    np.savez(inputs, input_ids=ids, attention_mask=real)
    flags = [f"--inputs={inputs}", f"--outputs={outputs}", "--shard=input_ids=[_,x]"]
    regatta.report("run", folder, "--mesh=2", f"--dump-dir={regatta.scratch}", *flags)
    comparison.assert_same_outputs(comparison.load(outputs), {"fetch_name_0": logits})
    # Without training, nothing says that the relative bias is small.
    assert which_are_causal(recognised_in(regatta.scratch)) == CAUSAL[:8] + CAUSAL[9:]


@pytest.mark.parametrize(
    "flags",
    [
        "--mesh=2 --shard=input_ids=[_,x]",
        "--mesh=2 --stages=x --microbatches=2 --recompute=full",
    ],
)
def test_every_spelling_is_recognised_and_trains(regatta, every_spelling, flags):
    folder, _, expected = every_spelling
    losses, function = train(regatta, folder, "--modes=saved", *flags.split())
    np.testing.assert_allclose(losses, expected, rtol=1e-5)
    assert which_are_causal(function) == CAUSAL
    assert "window=3" in function


@pytest.mark.parametrize("flag", ["--shard=input_ids=[_,x]", "--nofused-attention"])
def test_a_query_that_sees_no_key_gets_paddles_nan(regatta, tmp_path, flag):
    layer = save(tmp_path, [spellings.NanToOne])
    # From 8 keys on, Paddle's CPU kernel loses the NaN that its GPU kernel gives.
    ids, real = IDS[:, :6], REAL[:, :6]
    np.savez(tmp_path / "inputs.npz", input_ids=ids, attention_mask=real)
    logits = layer(paddle.to_tensor(ids), paddle.to_tensor(real)).numpy()
    outputs, dumps = tmp_path / "outputs.npz", tmp_path / "dumps"
    flags = [f"--inputs={tmp_path / 'inputs.npz'}", f"--outputs={outputs}"]
    regatta.report("run", tmp_path, "--mesh=2", f"--dump-dir={dumps}", flag, *flags)
    comparison.assert_same_outputs(comparison.load(outputs), {"fetch_name_0": logits})
    assert bool(recognised_in(dumps)) == flag.startswith("--shard")


def test_a_pin_inside_attention_keeps_it_plain_with_the_same_dropout(regatta, tmp_path):
    save(tmp_path, [lambda: spellings.Window(0.5), lambda: spellings.Filled(0.25)])
    recognised, function = train(regatta, tmp_path, "--mesh=2")
    assert function.count("dropout=") == 2
    plain, function = train(regatta, tmp_path, "--mesh=2", "--shard=softmax*=[x,_,_,_]")
    assert not function
    np.testing.assert_allclose(recognised, plain, rtol=1e-5)


@pytest.mark.parametrize("pins", ["", "softmax_0.out=[x,_,_,_]"])
def test_a_plan_holds_whether_attention_was_recognised(regatta, every_spelling, pins):
    first, second = regatta.scratch / "first.json", regatta.scratch / "second.json"
    shapes = "--shape=input_ids=4x8,attention_mask=4x8"
    flags = ["--mesh=2", shapes, f"--shard={pins}", "--nosearch"]
    regatta.report("plan", every_spelling[0], *flags, f"--out={first}")
    assert json.loads(first.read_text()).get("recognized") == (
        None if pins else ["attention"]
    )
    regatta.report("plan", every_spelling[0], f"--plan={first}", f"--out={second}")
    assert second.read_text() == first.read_text()


def test_a_mask_in_a_buffer_generates(regatta, tmp_path):
    s = spellings
    layer = save(tmp_path, [s.Buffered, s.PaddedAndCausal, s.Sloped])
    tokens = paddle.to_tensor(IDS[:, :4])
    np.savez(tmp_path / "prompts.npz", input_ids=tokens.numpy())
    for _ in range(5):
        logits = layer(tokens, paddle.ones_like(tokens))
        tokens = paddle.concat([tokens, logits[:, -1:].argmax(-1)], 1)
    prompts = f"--inputs={tmp_path / 'prompts.npz'}"
    report = regatta.report("generate", tmp_path, prompts, "--tokens=5", "--mesh=1")
    assert report["tokens"] == tokens[:, 4:].tolist()


def test_paddles_recomputation_marks_are_followed(regatta, rg, tmp_path):
    """A file that Paddle saved has only a few of them left."""
    layer = save(tmp_path, [spellings.Filled, spellings.Filled], True)
    assert "fwd_recompute_id" in (tmp_path / "model.json").read_text()
    expected = train_in_paddle(layer)
    losses, _ = train(regatta, tmp_path, "--mesh=1")
    np.testing.assert_allclose(losses, expected, rtol=1e-5)

    layer = build([spellings.Filled, spellings.Filled], True)
    data = dict(np.load(tmp_path / "data.npz"))
    options = {"loss": "cross_entropy:fetch_name_0,labels", "mesh": 1, "search": False}
    model = rg.from_paddle(layer, SPECS, check=False)
    losses = rg.train(model, data, 2, optimizer="sgd", lr=RATE, **options).losses
    np.testing.assert_allclose(losses, expected, rtol=1e-5)
    shapes = {"input_ids": IDS.shape, "attention_mask": REAL.shape}
    rg.plan(model, train=True, shape=shapes, **options).save(tmp_path / "plan.json")
    plan = json.loads((tmp_path / "plan.json").read_text())
    assert any(name.startswith("tanh") for name in plan["training"]["recomputed"])


@pytest.fixture(scope="module")
def fused_ops(tmp_path_factory) -> pathlib.Path:
    folder = tmp_path_factory.mktemp("fused")
    fused.save(fused.CASES, folder)
    return folder


@pytest.mark.parametrize("name", ["model.json", "model.pdmodel"])
def test_fused_ops_and_their_gradients_follow_their_definitions(
    regatta, fused_ops, name
):
    results, losses = fused.expected(fused.CASES, RATE)
    outputs, inputs = regatta.scratch / "outputs.npz", fused_ops / "inputs.npz"
    flags = [fused_ops / name, "--mesh=2", f"--inputs={inputs}", "--nosearch"]
    regatta.report("run", *flags, f"--outputs={outputs}")
    *actual, _ = comparison.load(outputs).values()
    for ours, theirs in zip(actual, results, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)
    flags = [fused_ops / name, "--mesh=2", f"--data={inputs}", "--trainable=*.w"]
    report = regatta.report("train", *flags, "--stop-gradient=none", *SGD)
    np.testing.assert_allclose(report["losses"], losses, rtol=1e-5)


def test_flash_attn_drops_out_only_in_training(regatta, tmp_path):
    """With values of one, a result is the share of the weights that are kept."""
    ones = np.ones((2, 64, 2, 4), "float32")
    case = fused.Case(
        "flash_attn",
        fused.CASES[0].outputs,
        {"q": 0 * ones, "k": 0 * ones, "v": ones},
        {},
        {"dropout": 0.5},
        fused.attend(),
    )
    fused.save([case], tmp_path)
    model, inputs = tmp_path / "model.pdmodel", tmp_path / "inputs.npz"
    outputs = tmp_path / "outputs.npz"
    flags = [f"--inputs={inputs}", f"--outputs={outputs}", "--mesh=1"]
    regatta.report("run", model, *flags)
    result, loss = comparison.load(outputs).values()
    np.testing.assert_allclose(result, ones, rtol=1e-6)
    flags = [f"--data={inputs}", "--trainable=*.w", "--stop-gradient=none", "--mesh=1"]
    dropped = regatta.report("train", model, *flags, *SGD)["losses"][0]
    # The mean of y (y + 1) grows by y's variance, 1/64, give or take its noise.
    assert dropped != pytest.approx(loss, rel=1e-4)
    assert dropped == pytest.approx(loss * (1 + 1 / 128), rel=0.05)


def test_a_causal_flash_attn_of_unequal_lengths_is_refused(regatta, tmp_path):
    case = dataclasses.replace(fused.CASES[1], data={}, attributes={"causal": True})
    fused.save([case], tmp_path)
    process = regatta.call("plan", tmp_path / "model.json", "--mesh=1")
    assert process.returncode == harness.BAD_INPUT
    assert "as many queries as keys" in process.stderr
