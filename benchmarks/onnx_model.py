"""Converts a saved model for ONNX Runtime."""

import pathlib
import tempfile

from benchmarks import programs
from tests.conformance.zoo.saved_model import SavedModel


def converted(saved: SavedModel) -> pathlib.Path:
    """The .onnx file, which is made once and kept beside the model."""
    path = saved.folder / "model.onnx"
    if path.exists():
        return path
    if saved.format == "json":
        # Opset 17 has layer norm as one op. The converter's optimisers would install
        # packages, and ONNX Runtime has its own.
        environment, flags = "peer", ["--opset_version=17", "--optimize_tool=None"]
    else:
        environment, flags = "old_converter", ["--opset_version=16"]
    with tempfile.TemporaryDirectory(dir=saved.folder) as scratch:
        unfinished = pathlib.Path(scratch) / path.name
        programs.run(
            programs.python(environment).with_name("paddle2onnx"),
            f"--model_dir={saved.folder}",
            f"--model_filename={saved.program.name}",
            f"--params_filename={saved.weights.name}",
            f"--save_file={unfinished}",
            *flags,
        )
        if not unfinished.exists():
            raise programs.ContenderError(
                f"paddle2onnx could not convert {saved.program}"
            )
        return unfinished.rename(path)
