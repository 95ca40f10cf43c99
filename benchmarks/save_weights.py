"""Writes a saved model's weights to an .npz, by name. Arguments: PREFIX FILE."""

import pathlib
import sys

import numpy as np
import paddle


def save(prefix: str, path: pathlib.Path) -> None:
    paddle.enable_static()
    executor = paddle.static.Executor(paddle.CPUPlace())
    program, _, _ = paddle.static.load_inference_model(prefix, executor)
    scope = paddle.static.global_scope()
    weights = {
        value.name: np.array(scope.find_var(value.name).get_tensor())
        for value in program.global_block().all_parameters()
    }
    unfinished = path.with_suffix(".unfinished.npz")
    np.savez(unfinished, allow_pickle=False, **weights)
    unfinished.rename(path)


if __name__ == "__main__":
    save(sys.argv[1], pathlib.Path(sys.argv[2]))
