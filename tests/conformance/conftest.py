"""Fixtures that the conformance tests share."""

import os
import pathlib
import subprocess

import pytest

pytest.register_assert_rewrite("tests.conformance.harness")

from tests.conformance.harness import Regatta  # noqa: E402


@pytest.fixture
def regatta(tmp_path: pathlib.Path) -> Regatta:
    return Regatta(pathlib.Path(os.environ["REGATTA_BINARY"]), tmp_path)


@pytest.fixture(scope="session")
def rewrite_program() -> pathlib.Path:
    """A binary that reads a .pdmodel and writes it back."""
    command = [
        str(pathlib.Path(__file__).with_name("bazel_binary")),
        "//framework/io:rewrite_program",
    ]
    return pathlib.Path(subprocess.check_output(command, text=True).strip())
