"""Means, rotary angles in 16 bits, and random numbers in inference."""

import importlib
import sys

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn
from paddle.static import InputSpec

from tests.conformance import comparison


def save(folder, layer, **inputs):
    specs = [InputSpec(x.shape, x.dtype, name) for name, x in inputs.items()]
    static = paddle.jit.to_static(layer, input_spec=specs, full_graph=True)
    paddle.jit.save(static, str(folder / "model"))
    np.savez(folder / "inputs.npz", **inputs)
    return folder


def run(regatta, folder, *flags):
    outputs = regatta.scratch / "outputs.npz"
    if not any(flag.startswith(("--mesh", "--plan")) for flag in flags):
        flags = ("--mesh=1", *flags)
    given = f"--inputs={folder / 'inputs.npz'}"
    regatta.report("run", folder / "model", given, f"--outputs={outputs}", *flags)
    return list(comparison.load(outputs).values())


class Means(nn.Layer):
    """41 and 47 times their reciprocals are below 1 in float32."""

    def forward(self, x):
        return (
            x.mean(0),
            x.mean(-1),
            F.mse_loss(x[:, 0, 0, 0], x[:, 0, 0, 0] * 0),
            F.l1_loss(x[:, 0, 0, 0], x[:, 0, 0, 0] * 0),
            F.adaptive_avg_pool2d(x, 1),
            F.avg_pool2d(x, (1, 41), 1),
            F.avg_pool2d(x, (1, 41), 1, (0, 20)),
            F.hardswish(x * 7) - 6,
        )


@pytest.mark.parametrize(
    "flags", [["--nofuse"], ["--mesh=1"], ["--mesh=2", "--shard=x=[x,_,_,_]"]], ids=str
)
def test_a_mean_of_ones_is_one(regatta, tmp_path, flags):
    save(tmp_path, Means(), x=np.ones((41, 2, 1, 47), "float32"))
    for mean in run(regatta, tmp_path, *flags):
        np.testing.assert_array_equal(mean, 1)


class Rotary(nn.Layer):
    """The angles as Llama computes them."""

    def __init__(self):
        super().__init__()
        self.register_buffer("inv_freq", 1 / 1e4 ** (paddle.arange(8.0) / 8))
        self.query = nn.Linear(4, 16)

    def forward(self, x, positions):
        frequencies = self.inv_freq[None, :, None].expand([x.shape[0], -1, 1])
        angles = frequencies @ positions[:, None, :].astype("float32")
        angles = paddle.concat([angles.transpose([0, 2, 1])] * 2, -1)
        counted = paddle.arange(x.shape[1]).astype("float32")[:, None] * self.inv_freq
        return self.query(x) * angles.cos(), self.query(x)[..., :8] * counted.sin()


@pytest.mark.parametrize(("dtype", "error"), [("bfloat16", 3e-2), ("float16", 4e-3)])
def test_rotary_angles_keep_float32(regatta, tmp_path, dtype, error):
    x = np.random.default_rng(0).standard_normal((2, 1024, 4), "float32")
    positions = np.arange(3000, 5048).reshape(2, 1024)
    layer = Rotary()
    expected = [y.numpy() for y in layer(*map(paddle.to_tensor, (x, positions)))]
    save(tmp_path, layer, x=x, positions=positions)
    actual = run(regatta, tmp_path, f"--dtype={dtype}")
    for got, want in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=error * abs(want).max())


class Noise(nn.Layer):
    """The last output is seeded. Others are in a branch, a loop and a later stage."""

    def forward(self, x):
        branch = x + paddle.rand(x.shape) if x.sum() > 0 else x
        walk = x
        while walk.mean() < 1.75:
            walk = walk + paddle.rand(x.shape)
        return (
            paddle.randn(x.shape) + x,
            paddle.randint(0, 1000, x.shape),
            paddle.bernoulli(x / 2),
            branch,
            walk,
            paddle.rand([paddle.nonzero(x).shape[0]]),
            paddle.uniform(x.shape, seed=7),
        )


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    return save(tmp_path_factory.mktemp("noise"), Noise(), x=np.ones((8, 9), "float32"))


def alike(first, second):
    return [np.array_equal(a, b) for a, b in zip(first, second, strict=True)]


ONLY_THE_SEEDED = [False] * 6 + [True]


def test_noise_follows_the_step_and_the_seed_but_not_the_mesh(regatta, noise):
    first = run(regatta, noise, "--seed=5")
    second = run(regatta, noise, "--seed=5", "--repeat=2", "--check")
    assert alike(first, second) == ONLY_THE_SEEDED
    assert alike(first, run(regatta, noise, "--seed=6")) == ONLY_THE_SEEDED
    split = ["--mesh=2", "--shard=x=[_,x]", "--check"]
    assert all(alike(second, run(regatta, noise, "--seed=5", "--repeat=2", *split)))


def test_a_stored_plan_draws_noise_too(regatta, noise, tmp_path):
    plan = tmp_path / "plan.json"
    first = run(regatta, noise, "--mesh=2", f"--save-plan={plan}")
    assert all(alike(first, run(regatta, noise, f"--plan={plan}")))
    report = regatta.report("run", noise / "model", f"--plan={plan}", "--check")
    assert [given["name"] for given in report["inputs"]] == ["x"]


def test_each_call_from_python_draws_new_noise(regatta, noise, python_path):
    sys.path.insert(0, str(python_path))
    rg = importlib.import_module("regatta")
    inputs = comparison.load(noise / "inputs.npz")
    with rg.Ranks(rg.load(noise / "model"), mesh=2, seed=5) as ranks:
        first, second = (ranks.run(inputs, check=True).values() for _ in range(2))
    assert alike(first, second) == ONLY_THE_SEEDED
    assert all(alike(second, run(regatta, noise, "--seed=5", "--repeat=2")))
