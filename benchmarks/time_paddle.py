"""Times Paddle Inference on a saved model, with oneDNN and its optimisations on."""

import argparse
import pathlib

import paddle
from paddle import inference

from benchmarks import flags, peer_process
from tests.conformance.comparison import Arrays


def configure(program: pathlib.Path, threads: int) -> inference.Config:
    config = inference.Config(str(program), str(program.with_suffix(".pdiparams")))
    config.disable_glog_info()
    config.enable_onednn()
    # Paddle fails on a .json if asked for this.
    config.enable_memory_optim(program.suffix != ".json")
    config.set_cpu_math_library_num_threads(threads)
    return config


def set_inputs(predictor: inference.Predictor, inputs: Arrays) -> None:
    for name, value in inputs.items():
        predictor.get_input_handle(name).copy_from_cpu(value)


def get_outputs(predictor: inference.Predictor) -> Arrays:
    names = predictor.get_output_names()
    return {name: predictor.get_output_handle(name).copy_to_cpu() for name in names}


def load(
    arguments: argparse.Namespace, inputs: Arrays
) -> tuple[peer_process.Step, peer_process.Outputs]:
    config = configure(arguments.model, arguments.threads)
    if arguments.dtype == "bfloat16":
        config.enable_mkldnn_bfloat16()
    predictor = inference.create_predictor(config)
    set_inputs(predictor, inputs)
    return predictor.run, lambda: get_outputs(predictor)


if __name__ == "__main__":
    parser = peer_process.threads_flag()
    flags.add_dtype(parser)
    peer_process.main(load, paddle.__version__, parser)
