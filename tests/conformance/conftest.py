"""Fixtures that the conformance tests share."""

import os
import pathlib

import pytest

pytest.register_assert_rewrite("tests.conformance.harness")

from tests.conformance.harness import Regatta, build  # noqa: E402


@pytest.fixture
def regatta(tmp_path: pathlib.Path) -> Regatta:
    return Regatta(pathlib.Path(os.environ["REGATTA_BINARY"]), tmp_path)


@pytest.fixture(scope="session")
def rewrite_program() -> pathlib.Path:
    """A binary that reads a .pdmodel and writes it back."""
    return build("//framework/io:rewrite_program")
