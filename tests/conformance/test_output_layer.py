"""A cross-entropy over many classes, whose logits are never all stored."""

import functools

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn
from paddle.static import InputSpec

ROWS, LENGTH, HIDDEN, CLASSES = 4, 65, 8, 70_001
LOGIT_BYTES = ROWS * LENGTH * CLASSES * 4
STEPS, RATE = 3, 0.5


class Predictor(nn.Layer):
    def __init__(self, tied):
        super().__init__()
        self.tied = tied
        normal = functools.partial(nn.initializer.Normal, 0)
        self.table = nn.Embedding(CLASSES, HIDDEN, weight_attr=normal(1))
        self.mix = nn.Linear(HIDDEN, HIDDEN)
        if not tied:
            self.head = nn.Linear(HIDDEN, CLASSES, normal(1), normal(1))

    def forward(self, ids, labels):
        hidden = paddle.tanh(self.mix(self.table(ids)))
        if self.tied:
            logits = paddle.matmul(hidden, self.table.weight, transpose_y=True)
        else:
            logits = self.head(hidden)
        return F.cross_entropy(
            logits[:, :-1].reshape([-1, CLASSES]), labels[:, 1:].reshape([-1])
        )


@pytest.fixture(scope="module", params=[True, False], ids=["tied", "biased"])
def case(request, tmp_path_factory):
    """A folder with the model and its data, the head's pin, and Paddle's losses."""
    folder = tmp_path_factory.mktemp("output_layer")
    paddle.seed(0)
    with paddle.utils.unique_name.guard():
        layer = Predictor(request.param)
    ids, labels = np.random.default_rng(0).integers(CLASSES, size=(2, ROWS, LENGTH))
    labels[0, 1:3] = 0, CLASSES - 1
    labels[1, 5:40] = -100
    np.savez(folder / "data.npz", ids=ids, labels=labels)
    specs = [InputSpec([None, LENGTH], "int64", name) for name in ("ids", "labels")]
    forward = layer.forward
    static = paddle.jit.to_static(layer, input_spec=specs, full_graph=True)
    paddle.jit.save(static, str(folder / "model"))
    optimizer = paddle.optimizer.SGD(RATE, layer.parameters())
    losses = []
    for _ in range(STEPS):
        loss = forward(paddle.to_tensor(ids), paddle.to_tensor(labels))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(float(loss))
    if request.param:
        return folder, f"{layer.table.weight.name}=[x,_]", losses
    return folder, f"{layer.head.weight.name}=[_,x]", losses


def arguments(folder, data="data.npz"):
    flags = [f"--steps={STEPS}", "--optimizer=sgd", f"--lr={RATE}"]
    return ["train", folder / "model", f"--data={folder / data}", *flags]


@pytest.mark.parametrize(
    "split",
    [
        "--mesh=1",
        "--mesh=3 --shard={pin} --nosearch",
        "--mesh=2 --zero=3 --microbatches=2 --check",
        "--mesh=2 --stages=x --recompute=full",
    ],
)
def test_losses_are_paddles(regatta, case, split):
    folder, pin, losses = case
    report = regatta.report(*arguments(folder), *split.format(pin=pin).split())
    np.testing.assert_allclose(report["losses"], losses, rtol=1e-5)
    held = np.add(report["arena_bytes_per_rank"], report["saved_bytes_per_rank"])
    assert held.max() < LOGIT_BYTES / 3


def test_bfloat16_is_close(regatta, case):
    folder, _, losses = case
    report = regatta.report(*arguments(folder), "--mesh=1", "--dtype=bfloat16")
    np.testing.assert_allclose(report["losses"], losses, rtol=5e-3)


def test_a_label_out_of_range_is_refused(regatta, case):
    folder, pin, _ = case
    data = dict(np.load(folder / "data.npz"))
    data["labels"][2, 7] = CLASSES
    np.savez(folder / "bad.npz", **data)
    process = regatta.call(*arguments(folder, "bad.npz"), "--mesh=2", f"--shard={pin}")
    assert process.returncode == 2
    assert "labels" in process.stderr
    assert "row 2" in process.stderr
