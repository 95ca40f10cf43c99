"""Times ONNX Runtime on an .onnx file, with all its optimisations (the default)."""

import argparse

import onnxruntime

from benchmarks import peer_process
from tests.conformance.comparison import Arrays


def load(
    arguments: argparse.Namespace, inputs: Arrays
) -> tuple[peer_process.Step, peer_process.Outputs]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    session = onnxruntime.InferenceSession(
        arguments.model, options, ["CPUExecutionProvider"]
    )
    names = [output.name for output in session.get_outputs()]
    outputs: Arrays = {}

    def step() -> None:
        outputs.clear()
        outputs.update(zip(names, session.run(names, inputs), strict=True))

    return step, lambda: outputs


if __name__ == "__main__":
    peer_process.main(load, onnxruntime.__version__, peer_process.threads_flag())
