"""Programs that other people saved, from the shared folder beside the checkout."""

import dataclasses

import numpy as np
from paddle.base import core

from tests.conformance.zoo import program_weights
from tests.conformance.zoo.catalog import PUBLISHED_MODELS
from tests.conformance.zoo.definition import Arrays, InputMaker, random_images
from tests.conformance.zoo.saved_model import SavedModel


@dataclasses.dataclass(frozen=True)
class Published:
    """A program with its own weights or, if those are None, with seeded ones."""

    program: bytes
    make_inputs: InputMaker
    weights: bytes | None = None
    ranges: program_weights.Ranges = dataclasses.field(default_factory=dict)

    def save(self, saved: SavedModel) -> None:
        saved.program.write_bytes(self.program)
        if self.weights is None:
            inputs = self.make_inputs(np.random.default_rng(0), 2)
            program_weights.write(saved.program, saved.weights, inputs, self.ranges)
        elif self.weights:
            saved.weights.write_bytes(self.weights)


def _read(file: str) -> bytes:
    return (PUBLISHED_MODELS / file).read_bytes()


def _images(name: str, height: int, width: int) -> InputMaker:
    return lambda rng, batch: {name: random_images(rng, batch, height, width)}


def image_model(file: str, height: int, width: int, input_name: str = "x") -> Published:
    weights = (PUBLISHED_MODELS / file).with_suffix(".pdiparams")
    return Published(
        _read(file),
        _images(input_name, height, width),
        weights.read_bytes() if weights.exists() else None,
    )


def slanet(file: str) -> Published:
    # Larger weights amplify rounding errors over the decoder's 501 steps.
    ranges = dict.fromkeys(["gru_cell_*.w_?", "linear_*.w_0"], (-0.05, 0.05))
    return Published(_read(file), _images("x", 96, 136), ranges=ranges)


def picodet(file: str) -> Published:
    def make_inputs(rng: np.random.Generator, batch: int) -> Arrays:
        return {
            "scale_factor": np.array([[0.5, 0.8]], np.float32),
            "image": random_images(rng, batch, 320, 320),
        }

    # Distances, anchors and strides that give boxes of which some, not all, overlap.
    ranges = {
        "auto_88_": (0.0, 8.0),
        "generated_tensor_39": (0.0, 40.0),
        "generated_*": (8.0, 9.0),
    }
    return Published(_read(file), make_inputs, ranges=ranges)


def tagger(file: str, length: int) -> Published:
    def make_inputs(rng: np.random.Generator, batch: int) -> Arrays:
        lengths = rng.integers(1, length, batch)
        # The output is as long as the longest row, which only the last rank will hold.
        lengths[-1] = length
        return {
            "length": lengths,
            "token_ids": rng.integers(58224, size=(batch, length)),
        }

    return Published(_read(file), make_inputs)


def branch(file: str) -> Published:
    """There is no batch: a sample's number is its first input, and 1 branches."""
    return Published(
        _read(file), lambda _, number: {"0": np.array(number), "1": np.array(7)}, b""
    )


def fit_a_line(file: str) -> Published:
    """Paddle 3 wants one file of weights: the separate files in order of name."""
    folder = (PUBLISHED_MODELS / file).parent
    return Published(
        _read(file),
        lambda rng, batch: {"x": rng.standard_normal((batch, 13), np.float32)},
        b"".join(path.read_bytes() for path in sorted(folder.glob("fc_*"))),
    )


def unfused_mobilenet(file: str) -> Published:
    """The same program, with each fused bias and activation as an op of its own."""
    program = core.ProgramDesc(_read(file))
    block = program.block(0)
    for index in reversed(range(block.op_size())):
        if block.op(index).type() == "conv2d":
            _unfuse(block, index)
    return Published(program.serialize_to_string(), _images("x", 224, 224))


def _unfuse(block: core.BlockDesc, index: int) -> None:
    convolution = block.op(index)
    result = convolution.output("Output")
    add, activation = block._insert_op(index + 1), block._insert_op(index + 2)
    add.set_type("elementwise_add")
    add.set_input("Y", convolution.input("Bias"))
    add._set_attr("axis", 1)
    activation.set_type(convolution.attr("fuse_activation"))
    for op in (add, activation):
        op.set_input("X", result)
        op.set_output("Out", result)
    convolution.remove_input("Bias")
    convolution._set_attr("fuse_activation", "")
    convolution._set_attr("use_mkldnn", False)
