"""Models that mix rows, or write state, train in microbatches as in Paddle."""

import pytest

from tests.conformance.random_models import model, verdicts
from tests.conformance.random_models.saved import Saved

SGD = {"optimizer": "sgd", "lr": 0.1, "weight-decay": 0.0}
PIPELINE = {"mesh": "dp=2,pp=2", "stages": "pp", "zero": 3, "recompute": "full"}
SPLITS = [
    {"mesh": 2, "microbatches": 2},
    PIPELINE | {"microbatches": 3, "interleave": 2, "search": "false"},
]


def save(regatta, blocks, loss):
    recipe = model.Recipe(
        seed=1,
        B=6,
        T=3,
        D=4,
        V=7,
        blocks=[(name, seed) for seed, name in enumerate(blocks.split())],
        losses=[(loss, 1)],
        has_open_batch=True,
        is_saved_in_eval=False,
    )
    return Saved(recipe, "json", regatta)


@pytest.mark.parametrize(
    ("blocks", "loss"),
    [
        ("standardised dense centred balanced_router", "mean_and_variance"),
        ("dense softmax_over_rows batch_norm_1d dense", "worst_token"),
        ("moving_centre dense partly_written dense norm_of_a_weight", "contrastive"),
        ("dense largest_so_far dense pick_by_row_number dense", "dice"),
    ],
)
def test_microbatches_give_paddles_numbers(regatta, blocks, loss):
    saved = save(regatta, blocks, loss)
    for split in SPLITS:
        assert verdicts.of_training(saved, SGD, [split]) == (verdicts.RIGHT, ""), split


def test_a_chosen_count_of_microbatches_is_interleaved(regatta):
    # Batch norm leaves only one microbatch, which is no multiple of the stages.
    saved = save(regatta, "dense batch_norm_1d dense dense", "regression")
    for search in ("true", "false"):
        split = {"mesh": 2, "stages": "x", "interleave": 2, "search": search}
        assert verdicts.of_training(saved, SGD, [split]) == (verdicts.RIGHT, ""), split
