"""Each family in paddle.vision.models, and the newer kinds of decoder."""

import pytest

from tests.conformance import harness
from tests.conformance.zoo import cache
from tests.conformance.zoo.catalog import (
    EVEN_BATCH,
    SMALL_BATCH,
    UNEVEN_BATCH,
    VISION_FAMILIES,
)
from tests.conformance.zoo.saved_model import FORMATS

DECODERS = ("small_llama", "small_moe")
# The formats lower to the same ops, so one mesh is enough for the second.
RUNS = [("json", "1", 1), ("json", "2", 2), ("json", "2x2", 4), ("pdmodel", "2", 2)]


@pytest.mark.parametrize(("format_name", "mesh", "ranks"), RUNS)
@pytest.mark.parametrize("model", VISION_FAMILIES)
def test_vision_family(regatta, model, format_name, mesh, ranks):
    report = regatta.run_and_compare(cache.get(model, format_name), SMALL_BATCH, mesh)
    harness.assert_flops_shared_evenly(report, ranks)


@pytest.mark.parametrize(("format_name", "mesh", "ranks"), RUNS)
@pytest.mark.parametrize("model", DECODERS)
def test_decoder_with_its_batch_split(regatta, model, format_name, mesh, ranks):
    report = regatta.run_and_compare(cache.get(model, format_name), EVEN_BATCH, mesh)
    harness.assert_flops_shared_evenly(report, ranks)


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("model", DECODERS)
def test_decoder_with_its_weights_split(regatta, model, format_name):
    columns = [f"*.{name}.w=[_,y]" for name in ("q", "k", "v", "gate", "up")]
    pins = ";".join([*columns, "*.proj.w=[y,_]"])
    report = regatta.run_and_compare(
        cache.get(model, format_name), UNEVEN_BATCH, "2x2", pins
    )
    # The output head is not pinned, and the largest share of the batch is 3 of 5.
    assert 0 < max(report["flops_per_rank"]) < 0.4 * report["flops_unsplit"]
