"""The models that the other tests use are what they claim to be."""

import numpy as np
import pytest

from tests.conformance import comparison
from tests.conformance.zoo import cache, reference
from tests.conformance.zoo.catalog import EVEN_BATCH, ROOT


@pytest.mark.parametrize(
    "model",
    [
        "small_gpt",
        "transformer_encoder",
        "small_bert",
        "small_vit",
        "small_llama",
        "small_moe",
    ],
)
def test_both_formats_hold_the_same_model(model):
    """Only the .pdmodel is saved through the stand-ins of zoo/legacy_ops.py."""
    new = comparison.load(cache.get(model, "json").outputs(EVEN_BATCH))
    old = comparison.load(cache.get(model, "pdmodel").outputs(EVEN_BATCH))
    comparison.assert_same_outputs(dict(zip(new, old.values(), strict=True)), new)


def test_distilgpt2_knows_english():
    the_president_of_the_united, states = [464, 1992, 286, 262, 1578], 1829
    saved = cache.get("distilgpt2", "json")
    predictor = reference.plain_predictor(saved.program, saved.weights)
    (logits,) = reference.predict(
        predictor, {"ids": np.array([the_president_of_the_united])}
    ).values()
    assert logits[0, -1].argmax() == states


def test_example_holds_paddles_outputs():
    folder = ROOT / "examples" / "tiny_gpt"
    predictor = reference.plain_predictor(
        folder / "model.json", folder / "model.pdiparams"
    )
    outputs = reference.predict(predictor, comparison.load(folder / "inputs.npz"))
    comparison.assert_same_outputs(
        comparison.load(folder / "paddle_outputs.npz"), outputs
    )
