"""Losses, gradients and running statistics against Paddle's dynamic graph."""

import json
import os
import pathlib
import subprocess
import sys

import numpy as np
import pytest

from tests.conformance import harness

MATCHING = [
    *(
        f"{name}.json"
        for name in """
            gpt gpt_eval resnet resnet_eval resnet_frozen decoder recurrent regression
            stops padding kinks binary loop if_taken if_not_taken positive_losses
            logarithms masked_head masked_pairs boxes selected_before_if
            divided_divergence kept_rows negations copied_statistics
            detached_statistics read_statistics looped_statistics
        """.split()  # noqa: SIM905
    ),
    *(f"{name}.pdmodel" for name in ("gpt", "resnet", "resnet_eval")),
    "negations_by_axis.pdmodel",
    "read_statistics.pdmodel",
]


class Cases:
    """The exported cases, and the binary that differentiates them."""

    def __init__(self, folder: pathlib.Path) -> None:
        self.folder = folder
        self.binary = harness.build("//tests/conformance/gradients:write_gradients")

    def run(self, name: str, *trainable: str) -> subprocess.CompletedProcess[str]:
        folder = self.folder / name
        case = json.loads((folder / "case.json").read_text())
        loss = ""
        if case["attached"]:
            output = "fetch_name_0"
            if name.endswith("pdmodel"):
                output = "matmul_v2_2.tmp_0"
            labels = "x" if case["attached"] == "mse" else "y"
            loss = f"{case['attached']}:{output},{labels}"
        files = [folder / file for file in ("model", "inputs.npz", "found.npz")]
        command = [self.binary, *files, loss, case["batch_norm"], *trainable]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def results(self, name: str, *trainable: str) -> dict[str, np.ndarray]:
        process = self.run(name, *trainable)
        assert process.returncode == 0, process.stderr
        return dict(np.load(self.folder / name / "found.npz"))


@pytest.fixture(scope="module")
def cases(tmp_path_factory: pytest.TempPathFactory) -> Cases:
    folder = tmp_path_factory.mktemp("gradients")
    for file_format, pir in (("json", "1"), ("pdmodel", "0")):
        module = "tests.conformance.gradients.export"
        subprocess.run(
            [sys.executable, "-m", module, folder, file_format],
            cwd=pathlib.Path(__file__).parents[2],
            env={**os.environ, "FLAGS_enable_pir_api": pir},
            check=True,
        )
    return Cases(folder)


@pytest.mark.parametrize("name", MATCHING)
def test_matches_paddle(cases: Cases, name: str) -> None:
    found = cases.results(name, *(["*"] if name.endswith("pdmodel") else []))
    expected = dict(np.load(cases.folder / name / "expected.npz"))
    assert sorted(found) == sorted(expected)
    for key, value in expected.items():
        assert np.isfinite(value).all()
        scale = max(np.abs(value).max(), 0.1)
        np.testing.assert_allclose(found[key], value, atol=2e-5 * scale, err_msg=key)


def test_a_glob_thaws_a_weight_but_keeps_the_stops(cases: Cases) -> None:
    saved = cases.results("stops.json")
    thawed = cases.results("stops.json", "*")
    assert len(thawed) == len(saved) + 1
    for key, value in saved.items():
        np.testing.assert_array_equal(thawed[key], value)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("scanned_selection.json", "cumsum 'cumsum_0.out': training keeps all"),
        ("sliced_selection.json", "along the selected rows"),
        ("regrouped_rows.json", "a size other than its own"),
        ("rows_as_columns.json", "a size other than its own"),
        ("expanded_row.json", "a size other than its own"),
        ("batch_mean.json", "wrongly saves reduction='batchmean'"),
        ("selected_batch_mean.json", "wrongly saves reduction='batchmean'"),
        ("open_loop.json", "through 'while', which has no gradient"),
    ],
)
def test_refuses_by_name(cases: Cases, name: str, message: str) -> None:
    assert message in cases.run(name).stderr
