"""The runtimes that are timed, each in its own process, with its outputs checked."""

import dataclasses
import functools
import json
import os
import pathlib
import subprocess
import sys
import tempfile

from tests.conformance import comparison
from tests.conformance.zoo import cache, catalog
from tests.conformance.zoo.saved_model import SavedModel

_CONFORMANCE = catalog.ROOT / "tests" / "conformance"
# Steps that decide which of a model's formats Paddle runs faster.
_TRIAL_STEPS = 3


class ContenderError(Exception):
    """A runtime could not run a model, or gave a wrong result."""


@dataclasses.dataclass(frozen=True)
class Measurement:
    """One process's median step and peak memory."""

    seconds: float
    peak_bytes: int
    # The part of the peak that Python and its imports held before the model was loaded.
    python_bytes: int
    version: str
    outputs_match: bool


@dataclasses.dataclass(frozen=True)
class Contender:
    """A command that takes the flags of `regatta run`, and the model that it runs."""

    command: tuple[object, ...]
    saved: SavedModel
    must_match: bool = True

    def measure(self, batch: int, threads: int, repeat: int) -> Measurement:
        with tempfile.TemporaryDirectory() as scratch:
            outputs = pathlib.Path(scratch) / "outputs.npz"
            printed = _run(
                *self.command,
                f"--inputs={self.saved.inputs(batch)}",
                f"--outputs={outputs}",
                f"--threads={threads}",
                f"--repeat={repeat}",
            )
            difference = _difference(outputs, self.saved.outputs(batch))
        if difference and self.must_match:
            raise ContenderError(f"wrong outputs: {difference}")
        # Paddle's passes print to standard output, ahead of the report.
        report = json.loads(printed[printed.rfind("\n{") + 1 :])
        return Measurement(
            report["step_seconds"],
            report["peak_rss_bytes_per_rank"],
            report.get("python_bytes", 0),
            report.get("version", ""),
            outputs_match=not difference,
        )


def _difference(outputs: pathlib.Path, paddle_outputs: pathlib.Path) -> str | None:
    actual, expected = comparison.load(outputs), comparison.load(paddle_outputs)
    try:
        # By position, because paddle2onnx renames outputs.
        renamed = dict(zip(expected, actual.values(), strict=True))
        comparison.assert_same_outputs(renamed, expected)
    except (AssertionError, ValueError) as error:
        return str(error)
    return None


def _run(*command: object) -> str:
    words = [str(word) for word in command]
    process = subprocess.run(words, capture_output=True, text=True, check=False)
    if process.returncode != 0:
        raise ContenderError(f"{' '.join(words)} failed:\n{process.stderr[-1000:]}")
    return process.stdout


def _path_from(*command: object) -> pathlib.Path:
    """Runs a script that may take minutes, with its progress in view."""
    return pathlib.Path(
        subprocess.check_output([str(word) for word in command], text=True).strip()
    )


@functools.cache
def _regatta_binary() -> pathlib.Path:
    given = os.environ.get("REGATTA_BINARY")
    return (
        pathlib.Path(given)
        if given
        else _path_from(_CONFORMANCE / "bazel_binary", "//:regatta")
    )


@functools.cache
def _python(environment: str) -> pathlib.Path:
    requirements = pathlib.Path(__file__).with_name(f"{environment}_requirements.txt")
    return _path_from(_CONFORMANCE / "python_env", f"{environment}-venv", requirements)


def _formats(name: str) -> list[SavedModel]:
    return [
        cache.get(name, format_name) for format_name in catalog.RECIPES[name].formats
    ]


def regatta(name: str) -> Contender:
    saved = _formats(name)[0]
    return Contender(
        (_regatta_binary(), "run", saved.program, "--mesh=1", "--json"), saved
    )


def _fastest_paddle(
    python: object, name: str, batch: int, threads: int
) -> Contender | None:
    seconds = {}
    for saved in _formats(name):
        contender = Contender(
            (python, "-m", "benchmarks.time_paddle", saved.program), saved
        )
        try:
            seconds[contender] = contender.measure(batch, threads, _TRIAL_STEPS).seconds
        except ContenderError as error:
            print(f"Passing over Paddle on {saved.program}: {error}", file=sys.stderr)
    return min(seconds, key=seconds.__getitem__, default=None)


def paddle_inference(name: str, batch: int, threads: int) -> Contender:
    """Paddle 3.3, or 3.2.2 where that fails, on the format that it runs faster.

    Paddle optimises its two formats with different passes.
    """
    contender = _fastest_paddle(
        sys.executable, name, batch, threads
    ) or _fastest_paddle(_python("peer"), name, batch, threads)
    if contender is None:
        raise ContenderError("neither Paddle 3.3 nor 3.2.2 runs it with oneDNN on")
    return contender


def _convert_to_onnx(saved: SavedModel, converted: pathlib.Path) -> None:
    if saved.format == "json":
        # Opset 17 has layer norm as one op. The converter's optimisers would install
        # packages, and ONNX Runtime has its own.
        environment, flags = "peer", ["--opset_version=17", "--optimize_tool=None"]
    else:
        environment, flags = "old_converter", ["--opset_version=16"]
    with tempfile.TemporaryDirectory(dir=saved.folder) as scratch:
        unfinished = pathlib.Path(scratch) / converted.name
        _run(
            _python(environment).with_name("paddle2onnx"),
            f"--model_dir={saved.folder}",
            f"--model_filename={saved.program.name}",
            f"--params_filename={saved.weights.name}",
            f"--save_file={unfinished}",
            *flags,
        )
        if not unfinished.exists():
            raise ContenderError(f"paddle2onnx could not convert {saved.program}")
        unfinished.rename(converted)


def onnx_runtime(name: str) -> Contender:
    """ONNX Runtime, on a conversion that is kept beside the model."""
    saved = _formats(name)[0]
    converted = saved.folder / "model.onnx"
    if not converted.exists():
        _convert_to_onnx(saved, converted)
    command = (_python("peer"), "-m", "benchmarks.time_onnxruntime", converted)
    # paddle2onnx replaces GPT-2's approximate GELU with the exact one.
    return Contender(command, saved, must_match=False)
