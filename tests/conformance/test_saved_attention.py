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
SGD = ["--optimizer=sgd", f"--lr={RATE}", "--steps=2", "--nosearch"]


def save(folder, blocks, recomputes=False):
    paddle.seed(0)
    layer = spellings.Decoder(blocks(), recomputes)
    names = ("input_ids", "attention_mask")
    specs = [InputSpec([None, None], "int64", name) for name in names]
    paddle.jit.save(layer, str(folder / "model"), specs)
    np.savez(folder / "inputs.npz", input_ids=IDS, attention_mask=REAL)
    np.savez(folder / "data.npz", input_ids=IDS, attention_mask=REAL, labels=LABELS)
    return layer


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
    found = [path.read_text() for path in dumps.rglob("*recognize_attention*")]
    return report["losses"], "".join(found)


@pytest.fixture(scope="module")
def every_spelling(tmp_path_factory):
    """A folder, the dynamic graph's logits, and its losses."""
    s = spellings
    kinds = [s.Window, s.PaddedAndCausal, s.PaddedPlusCausal, s.Filled]
    kinds += [s.Buffered, s.Functional, s.Library]
    folder = tmp_path_factory.mktemp("spellings")
    layer = save(folder, lambda: [kind() for kind in kinds])
    optimizer = paddle.optimizer.SGD(RATE, layer.parameters())
    logits, losses = [], []
    for _ in range(2):
        output = layer(paddle.to_tensor(IDS), paddle.to_tensor(REAL))
        loss = paddle.nn.functional.cross_entropy(output, paddle.to_tensor(LABELS))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        logits.append(output.numpy())
        losses.append(float(loss))
    return folder, logits[0], losses


def test_every_spelling_gives_paddles_logits(regatta, every_spelling):
    folder, logits, _ = every_spelling
    outputs = regatta.scratch / "outputs.npz"
    inputs = f"--inputs={folder / 'inputs.npz'}"
    regatta.report("run", folder, "--mesh=2", inputs, f"--outputs={outputs}")
    comparison.assert_same_outputs(comparison.load(outputs), {"fetch_name_0": logits})


@pytest.mark.parametrize(
    "flags",
    [
        "--mesh=2 --shard=input_ids=[_,x]",
        "--mesh=2 --stages=x --microbatches=2 --recompute=full",
    ],
)
def test_every_spelling_is_recognised_and_trains(regatta, every_spelling, flags):
    folder, _, expected = every_spelling
    losses, function = train(regatta, folder, *flags.split())
    np.testing.assert_allclose(losses, expected, rtol=1e-5)
    attentions = re.findall(r"= attention\b.*", function)
    assert ["causal" in op for op in attentions] == [1, 1, 1, 1, 0, 1, 0]
    assert "window=3" in attentions[0]


def test_a_pin_inside_attention_keeps_it_plain_with_the_same_dropout(regatta, tmp_path):
    save(tmp_path, lambda: [spellings.Window(0.5), spellings.Filled(0.25)])
    recognised, function = train(regatta, tmp_path, "--mesh=2")
    assert function.count("dropout=") == 2
    plain, function = train(regatta, tmp_path, "--mesh=2", "--shard=softmax*=[x,_,_,_]")
    assert not function
    np.testing.assert_allclose(recognised, plain, rtol=1e-5)


@pytest.mark.parametrize("pins", ["", "softmax*=[x,_,_,_]"])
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
    layer = save(tmp_path, lambda: [spellings.Buffered(), spellings.PaddedAndCausal()])
    tokens = paddle.to_tensor(IDS[:, :4])
    np.savez(tmp_path / "prompts.npz", input_ids=tokens.numpy())
    for _ in range(5):
        logits = layer(tokens, paddle.ones_like(tokens))
        tokens = paddle.concat([tokens, logits[:, -1:].argmax(-1)], 1)
    prompts = f"--inputs={tmp_path / 'prompts.npz'}"
    report = regatta.report("generate", tmp_path, prompts, "--tokens=5", "--mesh=1")
    assert report["tokens"] == tokens[:, 4:].tolist()


def test_paddles_recomputation_marks_are_followed(regatta, tmp_path):
    plans, losses = [], []
    for recomputes in (False, True):
        folder = tmp_path / str(recomputes)
        folder.mkdir()
        save(folder, lambda: [spellings.Window() for _ in range(3)], recomputes)
        losses.append(train(regatta, folder, "--mesh=1")[0])
        regatta.report(
            "plan",
            folder,
            "--train",
            "--loss=cross_entropy:fetch_name_0,labels",
            "--shape=input_ids=4x8,attention_mask=4x8",
            "--mesh=1",
            "--nosearch",
            f"--out={folder / 'plan'}",
        )
        plans.append(json.loads((folder / "plan").read_text())["training"])
    np.testing.assert_allclose(*losses, rtol=1e-6)
    assert "recomputed" not in plans[0]
    assert any(name.startswith("tanh") for name in plans[1]["recomputed"])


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
    report = regatta.report("train", *flags, *SGD)
    np.testing.assert_allclose(report["losses"], losses, rtol=1e-5)


def test_a_causal_flash_attn_of_unequal_lengths_is_refused(regatta, tmp_path):
    fused.save([dataclasses.replace(fused.CASES[0], weights=fused.heads(9))], tmp_path)
    process = regatta.call("plan", tmp_path / "model.json", "--mesh=1")
    assert process.returncode == harness.BAD_INPUT
    assert "as many queries as keys" in process.stderr
