"""Saves the readers' test files with real NumPy and Paddle.

Run it with tests/conformance/python.
"""

from pathlib import Path
from typing import Any

import numpy as np
import paddle

HERE = Path(__file__).parent


class Stateful(paddle.nn.Layer):
    """Has a buffer, an unsaved RNN state, an in-place write and an infinity."""

    def __init__(self) -> None:
        super().__init__()
        self.rnn = paddle.nn.LSTM(2, 2)
        self.register_buffer("offset", paddle.to_tensor([3.0, 4.0]))

    def forward(self, z: paddle.Tensor, a: paddle.Tensor) -> list[paddle.Tensor]:
        array = paddle.tensor.create_array("float32", [z])
        first = paddle.tensor.array_read(array, a)
        return [self.rnn(first)[0] + self.offset, paddle.full([2], float("-inf"))]


def save_model() -> None:
    paddle.seed(0)
    inputs = [
        paddle.static.InputSpec([-1, 1, 2], "float32", "z"),
        paddle.static.InputSpec([1], "int64", "a"),
    ]
    paddle.jit.save(Stateful(), str(HERE / "stateful"), inputs)


def save_arrays() -> None:
    ramp = np.arange(24).reshape(2, 3, 4)
    arrays: dict[str, Any] = {
        "plain": ramp.astype("<f4"),
        "fortran": np.asfortranarray(ramp.astype("<i8")),
        "big_endian": ramp.astype(">f8"),
        "both": np.asfortranarray(ramp.astype(">i4")),
        "unsigned": (ramp + 65000).astype(">u2"),
        "scalar": np.float32(2.5),
        "mask": np.array([True, False, True]),
        "empty": np.zeros((0, 3), "<f4"),
        "输入/x y": np.array([7], "u1"),
    }
    np.savez(HERE / "stored.npz", **arrays)
    np.savez_compressed(HERE / "deflated.npz", **arrays)
    np.savez(HERE / "objects.npz", things=np.array([{}], dtype=object))
    np.save(HERE / "plain.npy", arrays["plain"])


if __name__ == "__main__":
    save_model()
    save_arrays()
