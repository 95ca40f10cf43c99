"""Packs many cases into one Paddle program, with an output for each result."""

import inspect
import pathlib
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle
from paddle.base.layer_helper import LayerHelper

Tensor = Any
IS_PIR: bool = paddle.get_flags("FLAGS_enable_pir_api")["FLAGS_enable_pir_api"]


def append_op(
    op_type: str,
    inputs: dict[str, Any],
    outputs: str = "Out",
    dtype: object = None,
    /,
    **attributes: object,
) -> Tensor:
    """Appends an op to a .pdmodel by hand, and returns its first output."""
    helper = LayerHelper(op_type)
    dtype = dtype or paddle.utils.flatten(list(inputs.values()))[0].dtype
    results = {
        slot: helper.create_variable_for_type_inference(dtype)
        for slot in outputs.split()
    }
    helper.append_op(type=op_type, inputs=inputs, outputs=results, attrs=attributes)
    return next(iter(results.values()))


class Program:
    """Makes inputs and records cases. A call adds `function(*arguments)` as one."""

    def __init__(self) -> None:
        self.inputs: list[Tensor] = []
        self.feeds: dict[str, np.ndarray[Any, Any]] = {}
        self.outputs: list[Tensor] = []
        self.labels: list[str] = []
        self.random = np.random.default_rng(0)

    def data(self, values: Any, dtype: str = "float32", unknown: int = 1) -> Tensor:
        """An input, whose first `unknown` sizes the program leaves open."""
        array = np.asarray(values, dtype)
        name = f"in{len(self.inputs)}"
        shape = [-1 if axis < unknown else n for axis, n in enumerate(array.shape)]
        self.feeds[name] = array
        self.inputs.append(paddle.static.data(name, shape, dtype))
        return self.inputs[-1]

    def normal(self, *shape: int, unknown: int = 0) -> Tensor:
        return self.data(self.random.normal(size=shape), unknown=unknown)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return self.data(self.random.uniform(low, high, shape))

    def integers(
        self, low: int, high: int, *shape: int, dtype: str = "int64"
    ) -> Tensor:
        return self.data(self.random.integers(low, high, shape), dtype)

    def bools(self, *shape: int) -> Tensor:
        return self.integers(0, 2, *shape, dtype="bool")

    def __call__(
        self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any
    ) -> None:
        result = function(*arguments, **keywords)
        label = describe(function, arguments, keywords)
        for position, output in enumerate(paddle.utils.flatten(result)):
            # A copy, since one var may be several results.
            self.outputs.append(paddle.assign(output))
            self.labels.append(f"{label} #{position}")

    def pir(
        self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any
    ) -> None:
        """A case that Paddle 3.3 can write only to a .json."""
        if IS_PIR:
            self(function, *arguments, **keywords)

    def legacy(self, /, *arguments: Any, **attributes: Any) -> None:
        """A case for a .pdmodel, as earlier releases wrote it. See `append_op`."""
        if not IS_PIR:
            self(append_op, *arguments, **attributes)


def describe(
    function: object, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> str:
    """The line of the case that is being added, its function and its options."""
    options = [item for item in arguments if isinstance(item, int | float | str)]
    name = getattr(function, "__name__", type(function).__name__)
    return f"{_case_line()} {name} {options} {_plain(keywords)}"


def _plain(keywords: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in keywords.items()
        if not any(hasattr(item, "dtype") for item in paddle.utils.flatten(value))
    }


def _case_line() -> str:
    frame = inspect.currentframe()
    while frame is not None and not frame.f_code.co_name.startswith("add_"):
        frame = frame.f_back
    assert frame is not None
    return f"{pathlib.Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
