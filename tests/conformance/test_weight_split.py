"""Pins on the weights alone split them, and the results stay Paddle's."""

import fnmatch

import pytest

from tests.conformance import harness
from tests.conformance.zoo import cache
from tests.conformance.zoo.catalog import EVEN_BATCH, UNEVEN_BATCH
from tests.conformance.zoo.saved_model import FORMATS

# The weights are split over a mesh's last axis, which leaves any other for the batch.
MESHES = ("2", "3", "2x2", "2x3")
COLUMNS, ROWS = "[_,{axis}]", "[{axis},_]"
OUT_CHANNELS, IN_CHANNELS = "[{axis},_,_,_]", "[_,{axis},_,_]"

MEGATRON = {"*.qkv.w": COLUMNS, "*.fc.w": COLUMNS, "*.proj.w": ROWS}
# Both blocks make their linear layers in this order: Q, K, V, output, up, down.
ENCODER_MEGATRON = {
    f"linear_{i}.w_0": layout
    for i, layout in enumerate(2 * [COLUMNS, COLUMNS, COLUMNS, ROWS, COLUMNS, ROWS])
}
# The stem, both convolutions of the first and the last block, and the classifier.
RESNET_CHANNELS = {
    "conv2d_0.w_0": OUT_CHANNELS,
    "conv2d_1.w_0": OUT_CHANNELS,
    "conv2d_2.w_0": IN_CHANNELS,
    "conv2d_18.w_0": OUT_CHANNELS,
    "conv2d_19.w_0": IN_CHANNELS,
    "linear_0.w_0": COLUMNS,
}


def run_with_pins(regatta, model, format_name, mesh, pins, batch=EVEN_BATCH):
    """Returns the report, the axis that splits the weights, and its size."""
    axis, size = harness.axis_sizes(mesh).popitem()
    text = ";".join(
        f"{glob}={layout.format(axis=axis)}" for glob, layout in pins.items()
    )
    return (
        regatta.run_and_compare(cache.get(model, format_name), batch, mesh, text),
        axis,
        size,
    )


def pinned_parameters(report, pins):
    return [
        parameter
        for parameter in report["parameters"]
        if any(fnmatch.fnmatchcase(parameter["name"], glob) for glob in pins)
    ]


def assert_two_all_reduces_for_each_layer(report, depth, axis):
    collectives = [(c["kind"], c["axes"]) for c in report["collectives"]]
    assert collectives == [("all_reduce", [axis])] * (2 * depth)


@pytest.mark.parametrize("mesh", MESHES)
@pytest.mark.parametrize("format_name", FORMATS)
def test_megatron_split_of_distilgpt2(regatta, format_name, mesh):
    depth, width = 6, 768
    report, axis, size = run_with_pins(
        regatta, "distilgpt2", format_name, mesh, MEGATRON
    )
    assert_two_all_reduces_for_each_layer(report, depth, axis)

    pinned = pinned_parameters(report, MEGATRON)
    pinned_bytes = depth * 12 * width * width * 4
    assert sum(parameter["bytes"] for parameter in pinned) == pinned_bytes
    for parameter in pinned:
        assert parameter["bytes_per_rank"] * size == parameter["bytes"], parameter
    other_bytes = (
        sum(parameter["bytes"] for parameter in report["parameters"]) - pinned_bytes
    )
    assert report["parameter_bytes_per_rank"] <= other_bytes + pinned_bytes // size


@pytest.mark.parametrize("mesh", ["2", "2x3"])
@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize(
    ("model", "pins"), [("small_bert", ENCODER_MEGATRON), ("small_vit", MEGATRON)]
)
def test_megatron_split_of_other_transformers(regatta, model, pins, format_name, mesh):
    report, axis, size = run_with_pins(regatta, model, format_name, mesh, pins)
    assert_two_all_reduces_for_each_layer(report, 2, axis)
    assert_pinned_parameters_are_split(report, pins, size)


def assert_pinned_parameters_are_split(report, pins, size):
    pinned = pinned_parameters(report, pins)
    assert len(pinned) >= len(pins)
    # Three ranks may divide four heads no better than 2, 1 and 1.
    for parameter in pinned:
        assert parameter["bytes_per_rank"] <= parameter["bytes"] / min(size, 2), (
            parameter
        )


@pytest.mark.parametrize("mesh", MESHES)
@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize(
    ("model", "pins"),
    [("transformer_encoder", ENCODER_MEGATRON), ("resnet18", RESNET_CHANNELS)],
)
def test_weights_whose_sizes_three_does_not_divide(
    regatta, model, pins, format_name, mesh
):
    report, _, size = run_with_pins(regatta, model, format_name, mesh, pins)
    assert_pinned_parameters_are_split(report, pins, size)


@pytest.mark.parametrize("mesh", ["2", "2x3"])
@pytest.mark.parametrize(
    "pins",
    [
        pytest.param(MEGATRON, id="megatron"),
        pytest.param({**MEGATRON, "tokens.w": ROWS}, id="vocabulary"),
        pytest.param({"tokens.w": COLUMNS}, id="embedding width"),
        pytest.param(
            {"*.qkv.w": ROWS, "*.fc.w": ROWS, "*.proj.w": COLUMNS}, id="the wrong way"
        ),
    ],
)
def test_any_pins_are_right_with_an_uneven_batch(regatta, pins, mesh):
    report, _, size = run_with_pins(
        regatta, "small_gpt", "json", mesh, pins, UNEVEN_BATCH
    )
    for parameter in pinned_parameters(report, pins):
        assert parameter["bytes_per_rank"] < 1.1 * parameter["bytes"] / size, parameter
