"""Models that are easy to get wrong, each under the split that shows it."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

from tests.conformance import harness
from tests.conformance.random_models import model, verdicts
from tests.conformance.random_models.saved import Saved

SGD = {"optimizer": "sgd", "lr": 0.1, "weight-decay": 0.0}
ADAMW = {"optimizer": "adamw", "lr": 0.01, "weight-decay": 0.1, "epsilon": 0.01}

ALONE = {"mesh": 1}
HALVES = {"mesh": 1, "dtype": "bfloat16"}
MICROBATCHES = {"mesh": 2, "microbatches": 2}
PIPELINE = {"mesh": 2, "stages": "x", "search": "false"}


def case(blocks, split, loss="regression", optimizer=SGD, rows=8, tokens=3):
    recipe = model.Recipe(
        seed=1,
        B=rows,
        T=tokens,
        D=4,
        V=7,
        blocks=[(name, 1) for name in blocks.split()],
        losses=[(loss, 1)],
        has_open_batch=True,
        is_saved_in_eval=False,
    )
    return pytest.param(recipe, optimizer, split, id=f"{blocks} {loss}")


@pytest.mark.parametrize(
    ("recipe", "optimizer", "split"),
    [
        case(
            "norm_used_twice",
            {"mesh": "x=2", "stages": "x", "chunk_ends": ["matmul_0.out"]},
        ),
        case("moving_centre", ALONE),
        case("largest_so_far partly_written", MICROBATCHES),
        case("dense norm_of_a_weight dense", PIPELINE),
        case("norm_of_one_row", ALONE),
        case("sum_from_loop", ALONE),
        case("stopped_after_branch", ALONE),
        case("write_after_detach", ALONE),
        case("nested_branches", ALONE, optimizer=ADAMW),
        case("mean_beside_norm", MICROBATCHES),
        case("exact_share", ALONE, rows=41, tokens=1),
        case("far_positions", HALVES),
        case("statistic_read_back", HALVES),
        case("loop_on_data", MICROBATCHES),
        case("empty_prompt", MICROBATCHES),
        case("balanced_router", MICROBATCHES),
        case("dense", MICROBATCHES, loss="dice"),
        case("dropout_in_branch", MICROBATCHES),
        case("pick_by_row_number", MICROBATCHES),
    ],
)
def test_it_trains_as_in_paddle(regatta, recipe, optimizer, split):
    saved = Saved(recipe, "json", regatta)
    assert verdicts.of_training(saved, optimizer, [split]) == (verdicts.RIGHT, "")


def test_an_empty_weight_resumes_under_another_plan(regatta):
    recipe = case("empty_prompt", ALONE).values[0]
    saved = Saved(recipe, "json", regatta)
    for splits in ([ALONE, MICROBATCHES], [MICROBATCHES, ALONE]):
        assert verdicts.of_training(saved, ADAMW, splits) == (verdicts.RIGHT, "")


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF


def test_a_checkpoint_without_a_buffer_resumes_with_the_models(regatta, tmp_path):
    """The first release kept no buffer but batch norm's."""
    saved = Saved(case("moving_centre", ALONE).values[0], "json", regatta)
    split = ALONE | {"checkpoint": tmp_path / "run"}
    before = saved.train(SGD, [split]).tensors
    [manifest] = tmp_path.glob("run/step-*/manifest")
    message = manifest.read_bytes().partition(b"\n")[2].replace(b".value", b".other")
    manifest.write_bytes(b"regatta checkpoint 1 %08x\n" % crc32c(message) + message)
    [buffer] = [name for name in before if name.endswith(".value")]
    assert (before[buffer] != saved.initial[buffer]).all()
    np.testing.assert_equal(
        saved.train(SGD, [split]).tensors, before | {buffer: saved.initial[buffer]}
    )


def test_run_refuses_a_batch_mean_that_was_saved_with_the_wrong_sign(regatta, tmp_path):
    class Divergence(paddle.nn.Layer):
        def forward(self, x):
            return F.kl_div(F.log_softmax(x), F.softmax(2 * x), "batchmean")

    specs = [paddle.static.InputSpec([None, 4], name="x")]
    paddle.jit.save(Divergence(), str(tmp_path / "model"), specs)
    process = regatta.call("run", tmp_path / "model", "--mesh=1", "--shape=x=2x4")
    assert process.returncode == harness.BAD_INPUT
    assert "wrongly saves reduction='batchmean'" in process.stderr
