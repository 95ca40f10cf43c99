"""Models saved in float16 or bfloat16 give what Paddle does with them in float32.

Paddle has few 16-bit kernels on the CPU, so it runs the same rounded weights widened.
"""

import os
import pathlib
import subprocess
import sys

import numpy as np
import paddle
import pytest
from paddle import nn

from tests.conformance import comparison
from tests.conformance.zoo import legacy_ops, weights

# A few roundings to 11 and to 8 binary digits, as a fraction of the largest output.
TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2}


class Model(nn.Layer):
    """Its norms keep float32 parameters, as they do under Paddle's mixed precision."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2D(3, 8, 3, padding=1)
        self.batch_norm = nn.BatchNorm2D(8)
        self.first = nn.Linear(8, 16)
        self.layer_norm = nn.LayerNorm(16)
        self.second = nn.Linear(16, 8)
        self.compute_in = "float32"

    def forward(self, image):
        x = self.batch_norm(self.conv(image.astype(self.compute_in)))
        x = nn.functional.relu(x).flatten(2).transpose([0, 2, 1])
        x = self.layer_norm(nn.functional.gelu(self.first(x)))
        x = nn.functional.softmax(0.25 * paddle.matmul(x, x, transpose_y=True)) @ x
        # The sum of these is far beyond float16.
        large = nn.functional.relu(self.second(x)) * 4096
        return large.mean(1).astype("float32")


def save(folder, dtype):
    folder.mkdir()
    model = Model()
    weights.randomize(model)
    narrow = [model.conv, model.first, model.second]
    for parameter in (p for layer in narrow for p in layer.parameters()):
        parameter.set_value(parameter.astype(dtype).astype("float32"))
    image = np.random.default_rng(0).standard_normal((4, 3, 8, 8), np.float32)
    np.savez(folder / "inputs.npz", image=image)
    np.save(folder / "expected.npy", model(paddle.to_tensor(image)).numpy())

    for layer in narrow:
        layer.to(dtype=dtype)
    model.compute_in = dtype
    spec = paddle.static.InputSpec(image.shape, "float32", "image")
    paddle.jit.save(model, str(folder / "model"), [spec])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """As .pdmodel: for a .json, Paddle refuses ops that it has no kernel for."""
    folder = tmp_path_factory.mktemp("halves")
    subprocess.run(
        [sys.executable, "-m", "tests.conformance.test_half_models", folder],
        env=os.environ | {"FLAGS_enable_pir_api": "0"},
        check=True,
    )
    return folder


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_saved_in_halves(regatta, saved, tmp_path, dtype):
    expected = np.load(saved / dtype / "expected.npy")
    for flags in (["--mesh=1", "--nofuse"], ["--mesh=2", "--nosearch"]):
        regatta.report(
            *("run", saved / dtype / "model.pdmodel", *flags),
            f"--inputs={saved / dtype / 'inputs.npz'}",
            f"--outputs={tmp_path / 'outputs.npz'}",
        )
        (actual,) = comparison.load(tmp_path / "outputs.npz").values()
        assert np.abs(actual - expected).max() <= TOLERANCES[dtype] * expected.max()


def training(regatta, folder, tmp_path):
    model = folder / "model.pdmodel"
    (output,) = regatta.report("inspect", model)["outputs"]
    image = np.load(folder / "inputs.npz")["image"]
    np.savez(tmp_path / "data.npz", image=image, y=np.zeros((4, 8), np.float32))
    return (
        *("train", model, "--mesh=2", "--nosearch", "--steps=1"),
        *(f"--data={tmp_path / 'data.npz'}", f"--loss=mse:{output['name']},y"),
        "--trainable=linear_*",
    )


def test_trained_bfloat16_weights_are_exported_as_saved(regatta, saved, tmp_path):
    folder = saved / "bfloat16"
    command = training(regatta, folder, tmp_path)
    report = regatta.report(*command, "--lr=0", f"--export={tmp_path / 'trained'}")
    loss = np.square(np.load(folder / "expected.npy")).mean()
    assert report["losses"] == pytest.approx([loss], rel=TOLERANCES["bfloat16"])
    exported = (tmp_path / "trained.pdiparams").read_bytes()
    assert exported == (folder / "model.pdiparams").read_bytes()


def test_float16_weights_are_not_trained(regatta, saved, tmp_path):
    process = regatta.call(*training(regatta, saved / "float16", tmp_path))
    assert process.returncode == 2
    assert "was saved in float16" in process.stderr


if __name__ == "__main__":
    legacy_ops.install()
    for half in TOLERANCES:
        save(pathlib.Path(sys.argv[1], half), half)
