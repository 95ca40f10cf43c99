"""The cost model prices the kernels that run, for the zoo and on each Target."""

import os
import pathlib
import subprocess

import pytest

from tests.conformance.harness import build
from tests.conformance.zoo import cache, catalog

# The large models differ from the others only in size.
MODELS = [
    name
    for name, recipe in catalog.RECIPES.items()
    if recipe.batches != catalog.BENCHMARK_BATCHES and "distilgpt2" not in name
]
# Published files are frozen for inference.
CASES = [(name, "run") for name in MODELS] + [
    (name, "train") for name in MODELS if not catalog.RECIPES[name].published_program
]
HAS_AVX2 = "avx2" in pathlib.Path("/proc/cpuinfo").read_text().split()


@pytest.fixture(scope="session")
def compare_kernels() -> pathlib.Path:
    return build("//tests/cost:compare_kernels")


@pytest.mark.parametrize("kernels", ["plain", "avx2", "onednn"])
@pytest.mark.parametrize(("name", "mode"), CASES)
def test_prices_the_kernels_that_run(compare_kernels, name, mode, kernels):
    recipe = catalog.RECIPES[name]
    if recipe.published_program and not recipe.published_program.exists():
        pytest.skip(f"{recipe.published_program} is absent")
    if kernels != "plain" and not HAS_AVX2:
        pytest.skip("this processor has no AVX2")
    saved = cache.get(name, recipe.formats[0])
    process = subprocess.run(
        [compare_kernels, saved.program, saved.inputs(min(recipe.batches)), mode],
        env={**os.environ, "REGATTA_CPU_KERNELS": kernels},
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr
