"""The extension module. See python/core/module.cc."""

import os
from collections.abc import Callable
from typing import Any, TypeAlias

from numpy.typing import NDArray

_Path: TypeAlias = str | os.PathLike[str]
_Arrays: TypeAlias = dict[str, NDArray[Any]]
_Prepared: TypeAlias = dict[str, tuple[NDArray[Any], str] | str]
_Flags: TypeAlias = dict[str, str]
_Tensors: TypeAlias = list[tuple[str, str, tuple[int, ...]]]

version: str

def inspect(path: _Path, /) -> tuple[_Tensors, _Tensors, _Tensors, list[str]]:
    """The inputs, outputs, parameters and unsupported ops."""

def parse_mesh(text: str, /) -> dict[str, int]: ...
def plan(path: _Path, flags: _Flags, /) -> tuple[bytes, bytes, bytes, bytes]:
    """The plan's file, its summary in JSON, its report and its page."""

class Ranks:
    def __init__(self, path: _Path, flags: _Flags, worker: _Path, /) -> None: ...
    def run(self, inputs: _Prepared, check: bool, /) -> _Arrays: ...
    def is_open(self) -> bool: ...
    def close(self) -> None: ...

def unpad(arrays: _Prepared, /) -> list[list[int]]:
    """The rows of `input_ids`, without what an `attention_mask` marks as padding."""

class Generation:
    def __init__(self, path: _Path, flags: _Flags, worker: _Path, /) -> None: ...
    def start(self, prompts: list[list[int]], flags: _Flags, /) -> None: ...
    def next(self) -> list[tuple[int, int]]:
        """Prompts' numbers with a new token of each. Empty once all have ended."""

    def is_open(self) -> bool: ...
    def close(self) -> None: ...

class Training:
    def __init__(
        self, path: _Path, data: _Prepared | _Path, flags: _Flags, worker: _Path, /
    ) -> None: ...
    def steps(self) -> int: ...
    def frozen(self) -> list[str]: ...
    def train(
        self,
        until: int,
        losses: list[float],
        on_step: Callable[[int, float], object] | None,
        /,
    ) -> None: ...
    def weights(self, adapter: bool, /) -> _Arrays: ...
    def weight(self, name: str, /) -> NDArray[Any]: ...
    def gradient(self, name: str, /) -> NDArray[Any] | None:
        """That of the last step, if it got one."""

    def export(
        self,
        model: _Path | None,
        path: _Path,
        outputs: list[str],
        adapter: bool,
        dtype: str | None,
        /,
    ) -> None:
        """`model` is another program with these weights, to export in its place."""

    def close(self) -> None: ...
