"""The gradient of each use of a single op, against Paddle's dynamic graph."""

import json
import pathlib
import subprocess
import sys

import numpy as np
import pytest

from tests.conformance import comparison, harness

# For each module of cases, how many gradients it has at least.
MODULES = {
    "ops.cases.binary": 80,
    "ops.cases.unary": 140,
    "ops.cases.reduce": 100,
    "ops.cases.index": 110,
    "ops.cases.shape": 90,
    "ops.cases.norm": 110,
    "ops.cases.image": 160,
    "ops.cases.matmul": 90,
    "ops.cases.conv": 130,
    "gradients.kinks": 50,
}

# The cases in which Paddle's is not the derivative of its own result, by their
# function and options. docs/gradients.md describes them.
DIFFERENT = {
    "ops.cases.reduce": ["median [] {'axis': 1, 'mode': 'min'}"],  # Of NaNs.
    "ops.cases.index": [
        "gather [1] {}",
        "scatter [True] {}",
        "_index_put [False] {}",
        "put_along_axis [0] {'broadcast': False}",
    ],
    "ops.cases.norm": ["group_norm [4, 0.1] {'data_format': 'NCL'}"],
    "ops.cases.image": [
        "interpolate [] {'mode': 'linear', 'align_corners': False, "
        "'data_format': 'NCW'}",
        "roi_align [0.7, 2, True] {}",
    ],
    "gradients.kinks": [
        "binary_cross_entropy_with_logits [] {}",
        "cross_entropy [] {'soft_label': True}",
        "vector_norm [inf, -1] {}",
    ],
}


@pytest.fixture(scope="module")
def exports(tmp_path_factory: pytest.TempPathFactory) -> pathlib.Path:
    folder = tmp_path_factory.mktemp("op_gradients")
    module = "tests.conformance.gradients.single_ops"
    subprocess.run(
        [sys.executable, "-m", module, folder, *MODULES],
        cwd=pathlib.Path(__file__).parents[2],
        check=True,
    )
    return folder


@pytest.fixture(scope="module")
def write_gradients() -> pathlib.Path:
    return harness.build("//tests/conformance/gradients:write_gradients")


def agrees(actual: comparison.Array, expected: comparison.Array) -> bool:
    """Wherever Paddle's is finite."""
    if actual.shape != expected.shape:
        return False
    finite = np.isfinite(expected)
    limit = comparison.TOLERANCE * np.abs(expected[finite]).max(initial=0.1)
    return bool((np.abs(actual[finite] - expected[finite]) <= limit).all())


@pytest.mark.parametrize("module", MODULES)
def test_gradients_match_paddle(
    exports: pathlib.Path, write_gradients: pathlib.Path, module: str
) -> None:
    folder = exports / module
    files = [folder / name for name in ("model", "inputs.npz", "found.npz")]
    subprocess.run([write_gradients, *files, "", "default", "case*"], check=True)
    found = comparison.load(folder / "found.npz")
    expected = comparison.load(folder / "expected.npz")
    assert len(expected) >= MODULES[module]

    cases = json.loads((folder / "cases.json").read_text())
    different = [
        cases[name]
        for name, value in expected.items()
        if not agrees(found.get(f"gradient:{name}", np.zeros_like(value)), value)
    ]
    without_lines = [case.split(" ", 1)[1] for case in different]
    assert without_lines == DIFFERENT.get(module, []), different
