"""Saves each case in one format, with what three steps or calls give in Paddle.

Usage: python -m tests.conformance.state.export FOLDER FORMAT
"""

import contextlib
import pathlib
import sys

import numpy as np
import paddle
from paddle.static import InputSpec

from tests.conformance.state.cases import CASES, Case, Network
from tests.conformance.zoo import legacy_ops


def _new(case: Case) -> Network:
    paddle.seed(1)
    with paddle.utils.unique_name.guard():
        return Network(case.body)


def _export(case: Case, folder: pathlib.Path) -> None:
    folder.mkdir(parents=True)
    x, y = np.random.default_rng(0).standard_normal((2, 3, case.batch, 4)).astype("f4")
    np.savez(folder / "data.npz", x=x.reshape(-1, 4), y=y.reshape(-1, 4))
    np.savez(folder / "inputs.npz", x=x[0], y=y[0])
    net, saved, losses = _new(case), _new(case), []
    optimizer = paddle.optimizer.SGD(0.1, parameters=net.parameters())
    for rows in zip(x, y, strict=True):
        loss = net(*map(paddle.to_tensor, rows))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(float(loss))
    state = net.state_dict()
    weights = {
        tensor.name: state[key].numpy() for key, tensor in saved.state_dict().items()
    }
    called = _new(case)
    calls = [float(called(*map(paddle.to_tensor, (x[0], y[0])))) for _ in range(3)]
    np.savez(folder / "expected.npz", losses=losses, calls=calls, **weights)
    specs = [InputSpec([None, 4], name=name) for name in "xy"]
    with paddle.no_grad() if case.saved_in_no_grad else contextlib.nullcontext():
        static = paddle.jit.to_static(saved, input_spec=specs, full_graph=True)
        paddle.jit.save(static, str(folder / "model"))


def main(folder: str, file_format: str) -> None:
    if file_format == "pdmodel":
        legacy_ops.install()
    for name, case in CASES.items():
        if file_format in case.formats:
            _export(case, pathlib.Path(folder, f"{name}.{file_format}"))


if __name__ == "__main__":
    main(*sys.argv[1:])
