"""A published model with a custom op runs once examples/custom_op registers that."""

import pathlib

import numpy as np
import pytest
from paddle.base import core

from tests.conformance import comparison, harness
from tests.conformance.zoo import reference
from tests.conformance.zoo.catalog import PUBLISHED_MODELS
from tests.conformance.zoo.saved_model import SavedModel

PROGRAM = PUBLISHED_MODELS / "custom_gap" / "custom_gap.pdmodel"
BATCH = 32

pytestmark = pytest.mark.skipif(
    not PROGRAM.exists(), reason=f"{PROGRAM}, which someone else published, is absent"
)


def write_with_paddles_own_pooling(path: pathlib.Path) -> None:
    program = core.ProgramDesc(PROGRAM.read_bytes())
    block = program.block(0)
    (gap,) = (op for op in map(block.op, range(block.op_size())) if op.type() == "gap")
    gap.set_type("pool2d")
    gap._set_attr("pooling_type", "avg")
    gap._set_attr("global_pooling", True)
    gap._set_attr("ksize", [1, 1])
    gap.check_attrs()
    path.write_bytes(program.serialize_to_string())


def test_stock_command_names_the_op(regatta):
    (unsupported,) = regatta.report("inspect", PROGRAM)["unsupported_ops"]
    assert "gap" in str(unsupported)

    process = regatta.call("run", PROGRAM, "--mesh=1")
    assert process.returncode == harness.BAD_INPUT
    assert "gap" in process.stderr.replace("custom_gap", "")


def test_users_command_splits_it_and_matches_paddle(tmp_path):
    oracle = SavedModel(tmp_path, "pdmodel")
    write_with_paddles_own_pooling(oracle.program)
    inputs = {"x": np.random.default_rng(0).standard_normal((BATCH, 3, 7, 7), "f4")}
    predictor = reference.plain_predictor(
        oracle.program, PROGRAM.with_suffix(".pdiparams")
    )
    np.savez(oracle.inputs(BATCH), **inputs)
    np.savez(oracle.outputs(BATCH), **reference.predict(predictor, inputs))
    assert all(value.any() for value in comparison.load(oracle.outputs(BATCH)).values())

    regatta = harness.Regatta(harness.build("//examples/custom_op:regatta"), tmp_path)
    report = regatta.run_and_compare(oracle, BATCH, "2", path=PROGRAM)
    harness.assert_flops_shared_evenly(report, 2)
    # Nothing is gathered for `gap`: only the last layer's sum crosses the ranks.
    assert [c["kind"] for c in report["collectives"]] == ["all_reduce"]
