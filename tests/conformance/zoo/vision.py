"""The classifiers of paddle.vision.models, with seeded weights."""

import numpy as np
import paddle

from tests.conformance.zoo import weights
from tests.conformance.zoo.definition import Definition, image_model, random_images


def classifier(architecture: str, side: int) -> Definition:
    model = getattr(paddle.vision.models, architecture)()
    channels = 1 if architecture == "LeNet" else 3
    weights.randomize(model)
    weights.calibrate(
        model, random_images(np.random.default_rng(1), 4, side, side, channels)
    )
    return image_model(model, side, channels)
