"""Fixtures that the conformance tests share."""

import importlib
import os
import pathlib
import signal
import sys
import types

import pytest

pytest.register_assert_rewrite("tests.conformance.harness")

from tests.conformance.harness import Regatta, build  # noqa: E402
from tools.packaging import tree  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c() -> None:
    # A job in the background starts with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def regatta(tmp_path: pathlib.Path) -> Regatta:
    return Regatta(pathlib.Path(os.environ["REGATTA_BINARY"]), tmp_path)


@pytest.fixture(scope="session")
def rewrite_program() -> pathlib.Path:
    """A binary that reads a .pdmodel and writes it back."""
    return build("//framework/io:rewrite_program")


@pytest.fixture(scope="session")
def python_path(tmp_path_factory: pytest.TempPathFactory) -> pathlib.Path:
    """A folder from which the Python module can be imported."""
    folder = tmp_path_factory.mktemp("python")
    tree.build_module(folder / "regatta")
    return folder


@pytest.fixture(scope="session")
def rg(python_path: pathlib.Path) -> types.ModuleType:
    """The Python module."""
    sys.path.insert(0, str(python_path))
    return importlib.import_module("regatta")
