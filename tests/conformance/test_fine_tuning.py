"""Exported models, fine-tuned with the default flags, against the dynamic graph."""

import json
import os
import pathlib
import pickle
import shutil
import subprocess
import sys

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn
from paddle.static import InputSpec

from tests.conformance import comparison
from tests.conformance.harness import BAD_INPUT
from tests.conformance.zoo import legacy_ops

FORMATS = ("json", "pdmodel")
STEPS, RATE = 3, 0.5
# Every size but the batch is the same, so shapes alone never show the classes.
ROWS, SIZE = 6, 4


class Net(nn.Layer):
    """Logits of this rank, whose classes are last, or for an image second."""

    def __init__(self, rank, end):
        super().__init__()
        paddle.seed(0)
        self.layer = nn.Conv2D(SIZE, SIZE, 1) if rank == 4 else nn.Linear(SIZE, SIZE)
        self.end = end

    def forward(self, x):
        return self.end(self.layer(x))


class PartlyFrozen(Net):
    def __init__(self, rank, end):
        super().__init__(rank, end)
        self.first = nn.Linear(SIZE, SIZE)
        self.first.weight.stop_gradient = True
        self.register_buffer("gain", paddle.rand([SIZE]) + 1)

    def forward(self, x):
        return super().forward(self.first(x) * self.gain)


def same(x):
    return x


def over_channels(x):
    return F.softmax(x, axis=1)


def flat_softmax(x):
    return F.softmax(x.reshape([-1, SIZE])).reshape([-1, SIZE, SIZE])


def written_out(x):
    powers = paddle.exp(x)
    return powers / powers.sum(-1, keepdim=True)


def ensemble(x):
    return (F.softmax(x) + F.softmax(2 * x)) / 2


def to_last(x):
    return x.transpose([0, 2, 3, 1])


def upsampled(x):
    return F.interpolate(x[:, :, :2, :2], scale_factor=2, mode="bilinear")


def similarities(x):
    return paddle.matmul(x, x, transpose_y=True)


# The input's rank, the end of the model, the logits that it stands for, and their
# class axis.
CASES = {
    "softmax": (2, F.softmax, same, -1),
    "saturated": (2, lambda x: F.softmax(200 * x), lambda x: 200 * x, -1),
    "scaled_and_cast": (2, lambda x: F.softmax(x).astype("float64") * 1, same, -1),
    "unsqueezed": (2, lambda x: F.softmax(x.unsqueeze(2), 1).squeeze(2), same, -1),
    "written_out": (2, written_out, same, -1),
    "log_of_softmax": (2, lambda x: paddle.log(F.softmax(x)), same, -1),
    "reshaped": (3, flat_softmax, same, -1),
    "last_position": (3, lambda x: F.softmax(x)[:, -1], lambda x: x[:, -1], -1),
    "sequence": (3, same, same, -1),
    "log_softmax": (3, lambda x: F.log_softmax(x, axis=1), same, 1),
    "image": (4, same, same, 1),
    "image_with_soft_labels": (4, same, same, 1),
    "upsampled": (4, upsampled, upsampled, 1),
    "image_softmax": (4, over_channels, same, 1),
    "transposed": (4, lambda x: to_last(over_channels(x)), to_last, -1),
    "partly_frozen": (2, F.softmax, same, -1),
    "ensemble": (2, ensemble, lambda x: paddle.log(ensemble(x)), -1),
    "similarities": (3, similarities, similarities, 1),
    "softmax_as_logits": (2, F.softmax, F.softmax, -1),
}
# Paddle 3.3 cannot write every op to a .pdmodel.
CASES_OF = {
    "json": list(CASES),
    "pdmodel": ["softmax", "reshaped", "image", "image_softmax", "partly_frozen"],
}
# What settles the cases that the file cannot.
ARGUMENTS = {
    "ensemble": "(use_softmax=false)",
    "similarities": "(axis=1)",
    "softmax_as_logits": "( use_softmax = True )",
}


def save_case(folder, name):
    rank, end, logits_of, axis = CASES[name]
    net = (PartlyFrozen if name == "partly_frozen" else Net)(rank, end)
    sizes = [SIZE] * (rank - 1)
    twin = type(net)(rank, logits_of)
    twin.set_state_dict(net.state_dict())
    paddle.jit.save(net, str(folder / "model"), [InputSpec([None, *sizes], name="x")])

    random = np.random.default_rng(0)
    x = paddle.to_tensor(random.standard_normal((ROWS, *sizes), np.float32))
    y = random.integers(SIZE, size=twin(x).shape[:-1])
    np.savez(folder / "data.npz", x=x.numpy(), y=y)
    if name.endswith("soft_labels"):
        one_hot = np.moveaxis(np.eye(SIZE, dtype=bool)[y], -1, axis)
        np.savez(folder / "data.npz", x=x.numpy(), y=one_hot)
    optimizer = paddle.optimizer.SGD(RATE, parameters=twin.parameters())
    losses = []
    for _ in range(STEPS):
        logits = paddle.moveaxis(twin(x), axis, -1).reshape([-1, SIZE])
        loss = F.cross_entropy(logits, paddle.to_tensor(y.ravel()))
        if name == "saturated":  # Paddle's CPU kernel caps a row's loss near 64.
            picked = paddle.take_along_axis(logits, paddle.to_tensor(y[:, None]), 1)
            loss = paddle.logsumexp(logits, 1).mean() - picked.mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(loss.item())
    (folder / "losses.json").write_text(json.dumps(losses))


def save_squeezes(folder):
    def ends(x):
        return x.mean([1, 2, 3], keepdim=True).squeeze(), x.squeeze([2, 3]) * 2

    net = Net(4, ends)
    shapes = {"one": (1, SIZE, 2, 3), "pixels": (2, SIZE, 1, 1)}
    for name, shape in shapes.items():
        x = paddle.randn(shape)
        np.save(folder / f"{name}.npy", x.numpy())
        np.savez(folder / f"{name}.npz", *(y.numpy() for y in net(x)))
    spec = InputSpec([None, SIZE, None, None], name="x")
    paddle.jit.save(net, str(folder / "model"), [spec])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fine_tuning")
    for name in FORMATS:
        subprocess.run(
            [sys.executable, "-m", "tests.conformance.test_fine_tuning", folder / name],
            cwd=pathlib.Path(__file__).parents[2],
            env=os.environ | {"FLAGS_enable_pir_api": str(int(name == "json"))},
            check=True,
        )
    return folder


def training(regatta, folder, arguments="", prefix=None):
    model = prefix or folder / "model"
    (output,) = regatta.report("inspect", model)["outputs"]
    return (
        *("train", model, f"--data={folder / 'data.npz'}", "--mesh=1"),
        *("--optimizer=sgd", f"--lr={RATE}", f"--steps={STEPS}"),
        f"--loss=cross_entropy{arguments}:{output['name']},y",
    )


def paddles_losses(folder):
    return json.loads((folder / "losses.json").read_text())


@pytest.mark.parametrize(
    ("format_name", "name"), [(key, name) for key in FORMATS for name in CASES_OF[key]]
)
def test_losses_are_paddles(regatta, saved, name, format_name):
    folder = saved / format_name / name
    report = regatta.report(*training(regatta, folder, ARGUMENTS.get(name, "")))
    assert report["losses"] == pytest.approx(paddles_losses(folder), rel=1e-4)


@pytest.mark.parametrize("name", ["image_softmax", "image_with_soft_labels"])
def test_classes_that_are_not_last_can_be_split(regatta, saved, name):
    folder = saved / "json" / name
    split = ("--mesh=2", "--microbatches=3", "--shard=conv*.w_0=[x,_,_,_]")
    command = [word for word in training(regatta, folder) if word != "--mesh=1"]
    report = regatta.report(*command, *split)
    assert report["losses"] == pytest.approx(paddles_losses(folder), rel=1e-4)


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("ensemble", "", "'cross_entropy(use_softmax=false):fetch_name_0,y'"),
        ("similarities", "", "along axis 1 or 2; say which"),
        ("image_softmax", "(axis=-1)", "a softmax along axis 1"),
        ("image", "(axis=4)", "has no axis 4"),
        ("image", "(dim=1)", "not 'dim=1'"),
    ],
)
def test_refuses_to_guess(regatta, saved, name, arguments, cause):
    process = regatta.call(*training(regatta, saved / "json" / name, arguments))
    assert process.returncode == BAD_INPUT
    assert cause in process.stderr


def test_an_export_still_says_what_is_trainable(regatta, saved, tmp_path):
    folder, prefix = saved / "pdmodel/partly_frozen", tmp_path / "tuned"
    first = regatta.report(*training(regatta, folder), f"--export={prefix}")
    second = regatta.report(*training(regatta, folder, prefix=prefix))
    assert len(first["frozen"]) == 2
    assert second["frozen"] == first["frozen"]

    # It must not outlive its model.
    bare = shutil.copytree(folder, tmp_path / "bare")
    (bare / "model.pdiparams.info").unlink()
    regatta.report(*training(regatta, bare), "--trainable=*", f"--export={prefix}")
    assert not (tmp_path / "tuned.pdiparams.info").exists()


def test_an_info_file_is_never_run_nor_half_trusted(regatta, saved, tmp_path):
    folder = shutil.copytree(saved / "pdmodel/partly_frozen", tmp_path / "model")
    info = folder / "model.pdiparams.info"
    weights = pickle.loads(info.read_bytes())

    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for contents, cause in [
        (weights | {"other": MakesFolder()}, "not a pickle of plain data"),
        (dict(list(weights.items())[1:]), "does not describe weight"),
    ]:
        info.write_bytes(pickle.dumps(contents, protocol=2))
        process = regatta.call(*training(regatta, folder))
        assert process.returncode == BAD_INPUT
        assert cause in process.stderr
        assert "--trainable=GLOB" in process.stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("name", ["one", "pixels"])
def test_a_squeeze_decides_its_rank_when_run(regatta, saved, name, format_name):
    folder, outputs = saved / format_name / "squeezes", regatta.scratch / "out.npz"
    inputs = f"--inputs={folder / name}.npy"
    regatta.report("run", folder / "model", "--mesh=1", inputs, f"--outputs={outputs}")
    expected = comparison.load(folder / f"{name}.npz")
    actual = dict(zip(expected, comparison.load(outputs).values(), strict=True))
    comparison.assert_same_outputs(actual, expected)


if __name__ == "__main__":
    root = pathlib.Path(sys.argv[1])
    if root.name == "pdmodel":
        legacy_ops.install()
    for case in [*CASES_OF[root.name], "squeezes"]:
        path = root / case
        path.mkdir(parents=True)
        save_case(path, case) if case in CASES else save_squeezes(path)
