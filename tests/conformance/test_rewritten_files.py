"""Paddle and NumPy save over the files that live ranks are using."""

import importlib
import sys

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.static import InputSpec

IDS = np.array([[1, 1999], [1500, 3]])


@pytest.fixture(scope="module")
def rg(python_path):
    sys.path.insert(0, str(python_path))
    return importlib.import_module("regatta")


class Net(nn.Layer):
    def __init__(self, seed, width):
        super().__init__()
        paddle.seed(seed)
        self.table = nn.Embedding(2000, width)
        self.table.weight.stop_gradient = True
        self.head = nn.Linear(width, 1)

    def forward(self, ids):
        return (self.head(self.table(ids)) ** 2).mean()


def save(prefix, seed, width=16):
    net = Net(seed, width)
    loss = net(paddle.to_tensor(IDS)).item()
    paddle.jit.save(net, str(prefix), [InputSpec([None, 2], "int64", "ids")])
    return net, loss


@pytest.mark.parametrize("width", [16, 2])
def test_live_ranks_never_mix_two_models(rg, tmp_path, width):
    def run():
        [loss] = rg.run(model, {"ids": IDS}, mesh="2").values()
        return loss

    _, old = save(tmp_path / "m", 0)
    model = rg.load(tmp_path / "m")
    assert run() == pytest.approx(old, rel=1e-4)
    _, new = save(tmp_path / "m", 1, width)
    with pytest.raises(rg.RunError, match=r"m\.pdiparams: it was rewritten"):
        run()
    assert run() == pytest.approx(new, rel=1e-4)
    model.close()


def test_training_keeps_its_weights_when_both_files_shrink(rg, tmp_path):
    net, _ = save(tmp_path / "m", 0)
    np.save(tmp_path / "ids.npy", np.tile(IDS, (2000, 1)))
    options = {"mesh": "1", "optimizer": "sgd", "lr": 0.1}

    def rewrite(step, _):
        if step == 3:
            save(tmp_path / "m", 1, width=2)
            np.save(tmp_path / "ids.npy", IDS)

    with pytest.raises(rg.RunError, match=r"ids\.npy: it was rewritten") as caught:
        rg.train(rg.load(tmp_path / "m"), tmp_path, 9, rewrite, **options)
    with caught.value.training as training:
        weights = training.state_dict()
    assert training.steps_done in (3, 4)  # The next batch may have been read ahead.

    optimizer = paddle.optimizer.SGD(0.1, parameters=net.head.parameters())
    for _ in range(training.steps_done):
        net(paddle.to_tensor(IDS)).backward()
        optimizer.step()
        optimizer.clear_grad()
    for weight in net.parameters():
        np.testing.assert_allclose(weights[weight.name], weight.numpy(), atol=1e-6)
