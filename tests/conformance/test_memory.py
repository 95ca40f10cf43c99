"""Training a language model takes memory in proportion to its tokens, as planned."""

import json

import numpy as np
import pytest

from tests.conformance import hub


def train(regatta, folder, tokens, *flags):
    data = regatta.scratch / "data.jsonl"
    row = np.random.default_rng(0).integers(97, size=tokens).tolist()
    data.write_text(json.dumps({"input_ids": row}))
    return regatta.report(
        "train", folder, f"--data={data}", "--steps=1", "--mesh=1", *flags
    )


@pytest.mark.parametrize("family", ["llama", "mistral"])
def test_8_times_the_tokens_take_at_most_8_and_a_half_times_the_memory(regatta, family):
    folder = regatta.scratch / family
    folder.mkdir()
    saved = hub.reference("tiny") / family
    (folder / "model.safetensors").symlink_to(saved / "model.safetensors")
    config = json.loads((saved / "config.json").read_text())
    config["max_position_embeddings"] = 8192
    (folder / "config.json").write_text(json.dumps(config))

    def activation_bytes(tokens):
        report = train(regatta, folder, tokens)
        return report["arena_bytes_per_rank"][0] + report["saved_bytes_per_rank"][0]

    assert 4 < activation_bytes(8192) / activation_bytes(1024) <= 8.5


def test_smollm2_fits_8192_tokens_in_8_gb(regatta):
    flags = ["--train", "--mesh=1", "--shape=input_ids=1x8192", "--memory-limit=7GB"]
    report = regatta.report("plan", hub.smollm2(), *flags)
    assert report["fits"]
    assert report["peak_bytes_per_device"] <= 7e9


def test_the_process_holds_no_more_than_the_plan_and_the_program(regatta):
    flags = ["--train", "--mesh=1", "--shape=input_ids=1x16"]
    planned = regatta.report("plan", hub.smollm2(), *flags)["peak_bytes_per_device"]
    [held] = train(regatta, hub.smollm2(), 16)["peak_rss_bytes_per_rank"]
    # A second copy of the weights, which are widened as they load, is 513 MiB.
    assert held < planned + (400 << 20)
