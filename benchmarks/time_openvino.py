"""Times OpenVINO on a .pdmodel, compiled for the inputs' shapes and for latency."""

import argparse

import openvino

from benchmarks import flags, peer_process
from tests.conformance.comparison import Arrays


def load(
    arguments: argparse.Namespace, inputs: Arrays
) -> tuple[peer_process.Step, peer_process.Outputs]:
    core = openvino.Core()
    model = core.read_model(arguments.model)
    model.reshape({name: list(value.shape) for name, value in inputs.items()})
    precision = {"float32": "f32", "bfloat16": "bf16"}[arguments.dtype]
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": arguments.threads,
        "INFERENCE_PRECISION_HINT": precision,
        # Otherwise it takes one thread of each core, whatever it is asked for.
        "ENABLE_HYPER_THREADING": True,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    for name, value in inputs.items():
        request.set_tensor(name, openvino.Tensor(value))

    def outputs() -> Arrays:
        return {f"output_{i}": t.data for i, t in enumerate(request.output_tensors)}

    return lambda: request.infer(share_outputs=True), outputs


if __name__ == "__main__":
    parser = peer_process.threads_flag()
    flags.add_dtype(parser)
    peer_process.main(load, openvino.__version__, parser)
