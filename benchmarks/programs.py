"""Finds, builds and runs the programs that are timed."""

import functools
import os
import pathlib
import subprocess
import sys

from tests.conformance import harness
from tests.conformance.zoo import catalog
from tests.conformance.zoo.saved_model import SavedModel

_PYTHON_ENV = catalog.ROOT / "tests" / "conformance" / "python_env"


class ContenderError(Exception):
    """A runtime could not run a model, or gave a wrong result."""


def run(*command: object) -> str:
    """What a command that must succeed prints."""
    words = [str(word) for word in command]
    process = subprocess.run(words, capture_output=True, text=True, check=False)
    if process.returncode != 0:
        raise ContenderError(f"{' '.join(words)} failed:\n{process.stderr[-1000:]}")
    return process.stdout


@functools.cache
def regatta() -> pathlib.Path:
    given = os.environ.get("REGATTA_BINARY")
    return pathlib.Path(given).absolute() if given else harness.build("//:regatta")


@functools.cache
def python(environment: str, *pip_flags: str) -> pathlib.Path:
    """The Python that has this folder's ENVIRONMENT_requirements.txt installed."""
    requirements = pathlib.Path(__file__).with_name(f"{environment}_requirements.txt")
    command = [str(_PYTHON_ENV), f"{environment}-venv", str(requirements), *pip_flags]
    return pathlib.Path(subprocess.check_output(command, text=True).strip())


def on_cores(count: int) -> list[str]:
    """What holds a command to `count` processors, no two of them in one core."""
    cores: dict[str, str] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        topology = pathlib.Path(f"/sys/devices/system/cpu/cpu{cpu}/topology")
        cores.setdefault((topology / "thread_siblings_list").read_text(), str(cpu))
    if len(cores) < count:
        sys.exit(f"this benchmark needs {count} cores")
    return ["taskset", "--cpu-list", ",".join(list(cores.values())[:count])]


def weights_by_name(saved: SavedModel) -> pathlib.Path:
    """An .npz, for the peers that cannot read Paddle's files."""
    path = saved.folder / "weights.npz"
    if not path.exists():
        run(sys.executable, "-m", "benchmarks.save_weights", saved.prefix, path)
    return path
