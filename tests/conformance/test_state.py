"""Writes in place, gradient marks and layers' modes, against Paddle's dynamic graph."""

import os
import pathlib
import struct
import subprocess
import sys

import numpy as np
import pytest

from tests.conformance.harness import BAD_INPUT, Regatta


def both(*names):
    return [f"{name}.{suffix}" for name in names for suffix in ("json", "pdmodel")]


STATE = [
    *both("moving_average", "counter", "two_writes", "write_in_loop"),
    *both("write_through_reshape", "write_through_slice", "writes_in_nested_ifs"),
    "write_in_if.json",
    "writes_in_and_after_if.json",
]
ALIASES = [
    *both("write_after_detach", "write_through_detach", "views_before_write"),
    *both("reshaped_slices", "unbound", "write_through_parts"),
    *both("detach_in_loop", "detach_before_loop"),
    "rows_written_in_loop.json",
]
QUANTIZERS = ["quantized.pdmodel", "observed.json"]
MARKS = [
    *both("sum_in_loop"),
    "list_in_loop.json",
    "no_grad_in_loop.json",
    "stop_after_loop.json",
    "stop_after_if.json",
    "only_else_has_gradient.json",
    "no_grad_of_list.json",
    "masked_write_after_detach.json",
    "teacher.json",
]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("state")
    for suffix, pir in (("json", "1"), ("pdmodel", "0")):
        subprocess.run(
            [sys.executable, "-m", "tests.conformance.state.export", folder, suffix],
            cwd=pathlib.Path(__file__).parents[2],
            env={**os.environ, "FLAGS_enable_pir_api": pir},
            check=True,
        )
    return folder


def train(folder, *flags):
    batch = len(np.load(folder / "inputs.npz")["x"])
    steps = [f"--batch={batch}", "--steps=3", "--optimizer=sgd", "--lr=0.1"]
    if not any(flag.startswith("--mesh") for flag in flags):
        steps.append("--mesh=1")
    return ["train", folder / "model", f"--data={folder / 'data.npz'}", *steps, *flags]


def run(regatta, folder, split="--mesh=1"):
    inputs, outputs = folder / "inputs.npz", regatta.scratch / "outputs.npz"
    flags = [split, f"--inputs={inputs}", f"--outputs={outputs}"]
    if not split.startswith("--mesh"):
        flags.append("--mesh=1")
    return ["run", folder / "model", *flags]


def read_weights(regatta: Regatta, prefix):
    listed = regatta.report("inspect", prefix)["parameters"]
    raw, at, weights = prefix.with_suffix(".pdiparams").read_bytes(), 0, {}
    for item in sorted(listed, key=lambda item: item["name"]):
        at += 20 + struct.unpack_from("<i", raw, at + 16)[0]
        weight = np.frombuffer(raw, item["dtype"], np.prod(item["shape"]), at)
        weights[item["name"]] = weight.reshape(item["shape"])
        at += weight.nbytes
    return weights


def assert_trains_as_paddle(regatta: Regatta, folder, *flags):
    expected, out = np.load(folder / "expected.npz"), regatta.scratch / "out"
    report = regatta.report(*train(folder, f"--export={out}", *flags))
    np.testing.assert_allclose(report["losses"], expected["losses"], rtol=1e-4)
    for name, weight in read_weights(regatta, out).items():
        np.testing.assert_allclose(weight, expected[name], atol=1e-4, err_msg=name)


def assert_refused(regatta: Regatta, command, *words):
    process = regatta.call(*command)
    assert process.returncode == BAD_INPUT, process.stderr
    for word in words:
        assert word in process.stderr


@pytest.mark.parametrize(
    "name",
    [*STATE, *ALIASES, *MARKS, *QUANTIZERS, *both("overwritten", "one_row")],
)
def test_trains_as_paddle(regatta, saved, name):
    assert_trains_as_paddle(regatta, saved / name)


@pytest.mark.parametrize(
    "name", ["moving_average.json", "counter.pdmodel", "overwritten.json"]
)
def test_state_is_kept_on_a_mesh(regatta, saved, name):
    assert_trains_as_paddle(regatta, saved / name, "--mesh=2", "--nosearch", "--check")


def test_a_checkpoint_holds_an_infinite_buffer(regatta, saved):
    checkpoint = f"--checkpoint={regatta.scratch / 'run'}"
    assert_trains_as_paddle(regatta, saved / "infinite_buffer.json", checkpoint)


@pytest.mark.parametrize("name", [*ALIASES, *both("overwritten")])
def test_runs_as_paddle(regatta, saved, name):
    regatta.report(*run(regatta, saved / name))
    (loss,) = np.load(regatta.scratch / "outputs.npz").values()
    expected = np.load(saved / name / "expected.npz")["losses"][0]
    np.testing.assert_allclose(loss, expected, rtol=1e-5)


@pytest.mark.parametrize("flag", ["--mesh=1", "--mesh=2", "--microbatches=2"])
@pytest.mark.parametrize("name", STATE)
def test_inference_keeps_state(regatta, saved, name, flag):
    regatta.report(*run(regatta, saved / name, flag), "--repeat=3")
    (loss,) = np.load(regatta.scratch / "outputs.npz").values()
    expected = np.load(saved / name / "expected.npz")["calls"][2]
    np.testing.assert_allclose(loss, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "words", "flags"),
    [
        ("teacher_saved_in_no_grad.json", "inside no_grad()", "--stop-gradient=tanh*"),
        ("chain_saved_in_no_grad.json", "inside no_grad()", "--stop-gradient=none"),
        ("teacher.pdmodel", "'tanh_0.tmp_0'", "--stop-gradient=tanh*"),
        ("teacher_with_dropout.json", "dropout 'dropout_0", "--modes=eval-frozen"),
        ("frozen_dropout.json", "dropout 'dropout_0", "--modes=eval-frozen"),
        ("frozen_dropout.pdmodel", "dropout 'dropout_0", "--modes=eval-frozen"),
        ("frozen_norm.json", "batch_norm 'batch_norm_0", "--modes=eval-frozen"),
        ("frozen_norm.pdmodel", "batch_norm 'batch_norm_0", "--modes=eval-frozen"),
    ],
)
def test_a_flag_settles_an_ambiguous_file(regatta, saved, name, words, flags):
    assert_refused(regatta, train(saved / name), words, flags.partition("=")[0])
    assert_trains_as_paddle(regatta, saved / name, flags)


def test_each_mode_is_a_run_of_its_own(regatta, saved):
    folder = saved / "teacher_with_dropout.json"
    checkpoint = f"--checkpoint={regatta.scratch / 'run'}"
    assert_trains_as_paddle(regatta, folder, "--modes=saved", checkpoint)
    assert_refused(regatta, train(folder, "--modes=train", checkpoint), "--modes")
    losses = regatta.report(*train(folder, "--modes=train"))["losses"]
    assert not np.allclose(losses, np.load(folder / "expected.npz")["losses"], 0.01)


@pytest.mark.parametrize("name", both("ordinary_dropouts"))
def test_ordinary_dropout_needs_no_flag(regatta, saved, name):
    losses = regatta.report(*train(saved / name))["losses"]
    assert losses == regatta.report(*train(saved / name, "--modes=train"))["losses"]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        *((name, "a strided_slice of it") for name in both("write_through_strides")),
        *((name, "one side of an `if`") for name in both("write_after_one_side")),
        *((name, "--frozen=linear_1.w_0") for name in both("clipped_weight")),
        ("stop_after_use.json", "after an op had read it"),
        ("write_under_no_grad.json", "in place under no_grad"),
    ],
)
def test_refuses_by_name(regatta, saved, name, words):
    assert_refused(regatta, train(saved / name), words)


def test_spectral_norm_has_the_true_derivative(regatta, saved):
    folder, out = saved / "spectral.json", regatta.scratch / "out"
    before = read_weights(regatta, folder / "model")
    x, y = np.load(folder / "inputs.npz").values()

    def loss(weight):
        v = weight.T @ before["spectral_norm_0.w_0"]
        sigma = np.linalg.norm(weight @ v) / np.linalg.norm(v)
        return np.mean((x @ weight / sigma - y) ** 2)

    weight = before["linear_0.w_0"].astype("f8")
    paddles = np.load(folder / "expected.npz")["losses"][0]
    assert loss(weight) == pytest.approx(paddles, 1e-5)
    nudges = 1e-6 * np.eye(16).reshape(16, 4, 4)
    slopes = [(loss(weight + d) - loss(weight - d)) / 2e-6 for d in nudges]
    command = train(folder, f"--export={out}")
    command[command.index("--steps=3")] = "--steps=1"
    regatta.report(*command)
    step = weight - read_weights(regatta, out)["linear_0.w_0"]
    np.testing.assert_allclose(step.ravel() / 0.1, slopes, atol=1e-4)
