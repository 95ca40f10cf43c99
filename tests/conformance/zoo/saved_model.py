"""The files of one exported model."""

import dataclasses
import pathlib

FORMATS = ("json", "pdmodel")


@dataclasses.dataclass(frozen=True)
class SavedModel:
    """A folder with a program, its weights, and sample inputs and Paddle's outputs."""

    folder: pathlib.Path
    format: str

    @property
    def prefix(self) -> pathlib.Path:
        return self.folder / "model"

    @property
    def program(self) -> pathlib.Path:
        return self.folder / f"model.{self.format}"

    @property
    def weights(self) -> pathlib.Path:
        return self.folder / "model.pdiparams"

    def inputs(self, batch: int) -> pathlib.Path:
        return self.folder / f"inputs_{batch}.npz"

    def outputs(self, batch: int) -> pathlib.Path:
        return self.folder / f"outputs_{batch}.npz"
