"""Paddle's own result for a saved model: the oracle of every comparison."""

import pathlib

from paddle import inference

from tests.conformance.zoo.definition import Arrays


def plain_predictor(
    program: pathlib.Path, weights: pathlib.Path
) -> inference.Predictor:
    """Runs the ops as saved, with no rewriting that could bring faults of its own."""
    config = inference.Config(str(program), str(weights) if weights.exists() else "")
    config.disable_glog_info()
    config.disable_onednn()
    config.switch_ir_optim(False)
    return inference.create_predictor(config)


def predict(predictor: inference.Predictor, inputs: Arrays) -> Arrays:
    """The outputs by name, in the model's order."""
    for name in predictor.get_input_names():
        predictor.get_input_handle(name).copy_from_cpu(inputs[name])
    predictor.run()
    return {
        name: predictor.get_output_handle(name).copy_to_cpu()
        for name in predictor.get_output_names()
    }
