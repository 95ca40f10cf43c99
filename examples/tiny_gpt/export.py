"""Saves this example with real Paddle. Run it with tests/conformance/python."""

import pathlib

import numpy as np
import paddle

from tests.conformance.zoo import gpt, reference, weights

CONFIG = gpt.Config(depth=2, width=64, heads=4, vocabulary=256, positions=16)
INPUT_SHAPE = (8, 16)


def main() -> None:
    folder = pathlib.Path(__file__).parent
    model = gpt.Gpt(CONFIG)
    weights.randomize(model)
    spec = paddle.static.InputSpec(INPUT_SHAPE, "int64", "ids")
    paddle.jit.save(model, str(folder / "model"), [spec])

    inputs = {
        "ids": np.random.default_rng(0).integers(CONFIG.vocabulary, size=INPUT_SHAPE)
    }
    predictor = reference.plain_predictor(
        folder / "model.json", folder / "model.pdiparams"
    )
    np.savez(folder / "inputs.npz", allow_pickle=False, **inputs)
    np.savez(
        folder / "paddle_outputs.npz",
        allow_pickle=False,
        **reference.predict(predictor, inputs),
    )


if __name__ == "__main__":
    main()
