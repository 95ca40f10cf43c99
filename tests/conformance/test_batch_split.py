"""With no pins the batch is split, and the results stay Paddle's."""

import math

import pytest

from tests.conformance import harness
from tests.conformance.zoo import cache
from tests.conformance.zoo.catalog import EVEN_BATCH, UNEVEN_BATCH
from tests.conformance.zoo.saved_model import FORMATS

MODELS = ("distilgpt2", "transformer_encoder", "resnet18", "small_bert", "small_vit")


@pytest.mark.parametrize("mesh", ["1", "2", "3", "2x2", "2x3"])
@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("model", MODELS)
def test_even_batch_shares_the_work(regatta, model, format_name, mesh):
    report = regatta.run_and_compare(cache.get(model, format_name), EVEN_BATCH, mesh)
    harness.assert_flops_shared_evenly(
        report, math.prod(harness.axis_sizes(mesh).values())
    )
    assert report["collectives"] == []
    assert report["communicated_bytes"] == 0


@pytest.mark.parametrize(
    ("format_name", "mesh", "largest_share"), [("json", "3", 2), ("pdmodel", "2x3", 1)]
)
@pytest.mark.parametrize("model", MODELS)
def test_uneven_batch_is_balanced(regatta, model, format_name, mesh, largest_share):
    report = regatta.run_and_compare(cache.get(model, format_name), UNEVEN_BATCH, mesh)
    fair = report["flops_unsplit"] * largest_share / UNEVEN_BATCH
    assert 0 < max(report["flops_per_rank"]) <= 1.1 * fair


@pytest.mark.parametrize("format_name", FORMATS)
def test_flops_agree_with_arithmetic(regatta, format_name):
    """The shares above mean little unless the count itself is right."""
    length, width, depth, vocabulary = 7, 48, 2, 101
    # For each token: QKV, projection and MLP make 12 square matrices; then the two
    # products of attention, with the keys that are not in the future; then the head.
    attention = 2 * width * (length + 1) // 2
    multiplies = depth * (12 * width * width + attention) + width * vocabulary
    flops = 2 * multiplies * EVEN_BATCH * length

    report = regatta.run_and_compare(
        cache.get("small_gpt", format_name), EVEN_BATCH, "2"
    )
    assert report["flops_unsplit"] == flops
    assert report["flops_per_rank"] == [flops // 2] * 2
