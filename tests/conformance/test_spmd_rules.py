"""Our SPMD rules against the installed Paddle's, and against real numbers."""

import collections
import concurrent.futures
import multiprocessing
import os
import pathlib
import re
import subprocess

import pytest

from tests.conformance.spmd import compare, paddle_rules
from tests.conformance.spmd.compare import Kind
from tests.conformance.spmd.simulate import Answer

HERE = pathlib.Path(__file__).parent
DOCS = HERE.parents[1] / "docs"

# What Paddle 3.3 registers. It offers no way to list them.
PADDLE_RULE_COUNT = 187


def check_all(binary):
    """Paddle's rules can crash on valid input, so they run in another process."""
    results, pool = {}, None
    for name in compare.RULES:
        pool = pool or concurrent.futures.ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn")
        )
        try:
            results[name] = pool.submit(compare.check_rule, binary, name).result()
        except concurrent.futures.BrokenExecutor:
            results[name], pool = (collections.Counter(), ["Paddle crashed"]), None
    if pool:
        pool.shutdown()
    return results


@pytest.fixture(scope="module")
def results():
    command = [str(HERE / "bazel_binary"), "//tests/conformance/spmd:ask_rules"]
    binary = os.environ.get("ASK_RULES_BINARY") or subprocess.check_output(
        command, text=True
    )
    with pytest.MonkeyPatch.context() as patch:
        # Paddle warns whenever it drops an axis, and the tensors are tiny.
        patch.setenv("GLOG_minloglevel", "2")
        patch.setenv("OMP_NUM_THREADS", "1")
        return check_all(binary.strip())


@pytest.mark.parametrize("name", compare.RULES)
def test_our_answers_are_right_and_every_difference_is_explained(results, name):
    counts, unexplained = results[name]
    assert not unexplained, "\n".join(unexplained)
    assert counts.total() > 0


def test_every_rule_is_covered():
    table = (DOCS / "ops.md").read_text().split("\n## ")[1]
    assert re.findall(r"^\| `(\w+)`", table, re.MULTILINE) == compare.RULES
    assert sum(map(paddle_rules.has_rule, compare.RULES)) == PADDLE_RULE_COUNT


def test_the_docs_count_each_kind(results):
    totals = sum((counts for counts, _ in results.values()), collections.Counter())
    compared = sum(n for (_, kind), n in totals.items() if kind != Kind.OURS_ONLY)
    assert compared >= 10_000
    rows = [
        f"| {kind.value} | "
        + " | ".join(f"{totals[way, kind]:,}" for way in compare.CASES)
        + " |"
        for kind in Kind
    ]
    docs = (DOCS / "spmd-rules.md").read_text()
    assert all(row in docs for row in rows), "The counts are now:\n" + "\n".join(rows)


@pytest.mark.parametrize("name", ["exp", "scale", "softmax", "cumsum", "roll", "triu"])
def test_a_rule_that_lets_everything_through_is_caught(name):
    cases = [compare.draw_case(name, "forward", number) for number in range(40)]
    verdicts = [
        compare.classify(case, Answer(case.given.inputs, case.given.inputs))
        for case in cases
        if case.given.inputs[0].shape == case.given.outputs[0].shape
    ]
    assert any("our answer gives wrong numbers" in str(verdict) for verdict in verdicts)
