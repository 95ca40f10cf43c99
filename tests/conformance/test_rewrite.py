"""Paddle can use a program that Regatta has read and written back."""

import subprocess

import pytest

from tests.conformance import comparison
from tests.conformance.zoo import cache, reference
from tests.conformance.zoo.catalog import UNEVEN_BATCH


@pytest.mark.parametrize("model", ["small_gpt", "transformer_encoder", "resnet18"])
def test_paddle_runs_rewritten_program(rewrite_program, tmp_path, model):
    saved = cache.get(model, "pdmodel")
    rewritten = tmp_path / "rewritten.pdmodel"
    subprocess.run([rewrite_program, saved.program, rewritten], check=True)

    predictor = reference.plain_predictor(rewritten, saved.weights)
    outputs = reference.predict(predictor, comparison.load(saved.inputs(UNEVEN_BATCH)))
    comparison.assert_same_outputs(
        outputs, comparison.load(saved.outputs(UNEVEN_BATCH))
    )
