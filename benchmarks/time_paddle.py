"""Times Paddle Inference on a saved model, with oneDNN and its optimisations on."""

import pathlib
from collections.abc import Callable

import paddle
from paddle import inference

from benchmarks import peer_process
from tests.conformance.comparison import Arrays


def load(
    program: pathlib.Path, inputs: Arrays, threads: int
) -> tuple[peer_process.Step, Callable[[], Arrays]]:
    config = inference.Config(str(program), str(program.with_suffix(".pdiparams")))
    config.disable_glog_info()
    config.enable_onednn()
    # Paddle fails on a .json if asked for this.
    config.enable_memory_optim(program.suffix != ".json")
    config.set_cpu_math_library_num_threads(threads)
    predictor = inference.create_predictor(config)
    for name, value in inputs.items():
        predictor.get_input_handle(name).copy_from_cpu(value)

    def outputs() -> Arrays:
        names = predictor.get_output_names()
        return {name: predictor.get_output_handle(name).copy_to_cpu() for name in names}

    return predictor.run, outputs


if __name__ == "__main__":
    peer_process.main(load, paddle.__version__)
