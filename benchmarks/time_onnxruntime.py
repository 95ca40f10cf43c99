"""Times ONNX Runtime on an .onnx file, with all its optimisations (the default)."""

import pathlib
from collections.abc import Callable

import onnxruntime

from benchmarks import peer_process
from tests.conformance.comparison import Arrays


def load(
    program: pathlib.Path, inputs: Arrays, threads: int
) -> tuple[peer_process.Step, Callable[[], Arrays]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(program, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]

    def step() -> Arrays:
        return dict(zip(names, session.run(names, inputs), strict=True))

    return step, step


if __name__ == "__main__":
    peer_process.main(load, onnxruntime.__version__)
