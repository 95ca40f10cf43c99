"""PaddleFormers, which patches Paddle, and so is used in processes of its own."""

import os
import pathlib
import subprocess

_HERE = pathlib.Path(__file__).parent


def packages() -> pathlib.Path:
    """A folder to put first on the path. It is installed if it is missing."""
    command = [_HERE.parent / "python_env", "formers", _HERE / "requirements.txt"]
    environment = os.environ | {"PIP_NO_DEPS": "1", "PIP_NO_COMPILE": "0"}
    python = subprocess.check_output(command, env=environment, text=True).strip()
    [folder] = pathlib.Path(python).parents[1].glob("lib/python*/site-packages")
    return folder
