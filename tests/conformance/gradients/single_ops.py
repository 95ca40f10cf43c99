"""The cases of tests/conformance/ops, as one model that is trained.

Usage: python -m tests.conformance.gradients.single_ops FOLDER MODULE...

Each float argument of a case becomes a weight of its own, and the loss is a weighted
sum of all results. The cases run twice: in the dynamic graph for Paddle's gradients,
and then into a program.
"""

import importlib
import inspect
import json
import operator
import pathlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle

from tests.conformance.ops.program import Program, Tensor, describe

Array = np.ndarray[Any, Any]

RANDOM = (paddle.nn.functional.dropout, paddle.nn.functional.rrelu)


class Cases(Program):
    """Inputs are constants, until a case takes one as an argument."""

    def __init__(self) -> None:
        super().__init__()
        self.floats: list[tuple[Tensor, Array]] = []
        self.number = 0

    def data(self, values: Any, dtype: str = "float32", unknown: int = 1) -> Tensor:
        array = np.asarray(values, dtype)
        tensor = paddle.assign(array)
        if array.dtype.kind == "f" and array.size > 0:
            self.floats.append((tensor, array))
        return tensor

    def __call__(
        self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any
    ) -> None:
        self.number += 1
        # A layer's weights would differ between the runs, and so would random numbers.
        if not isinstance(function, paddle.nn.Layer) and function not in RANDOM:
            self.add(function, arguments, keywords)
        self.random = np.random.default_rng(self.number)

    def add(self, function: Any, arguments: Any, keywords: Any) -> None:
        raise NotImplementedError

    def call(
        self, function: Any, arguments: Any, keywords: Any
    ) -> tuple[dict[str, Tensor], list[Tensor]]:
        """The weights that stood in for arguments, and the float results."""
        weights: dict[str, Tensor] = {}

        def replace(item: Any) -> Any:
            if isinstance(item, list | tuple):
                return type(item)(map(replace, item))
            for tensor, array in self.floats:
                if item is tensor:
                    name = f"case{self.number}_{len(weights)}"
                    weights[name] = self.weight(name, array)
                    return weights[name]
            return item

        if inspect.ismethod(function):
            function, arguments = operator.getitem, (function.__self__, *arguments)
        results = function(
            *replace(arguments), **{k: replace(v) for k, v in keywords.items()}
        )
        results = paddle.utils.flatten(results)
        return weights, [x for x in results if paddle.is_floating_point(x)]

    def weight(self, name: str, array: Array) -> Tensor:
        raise NotImplementedError


def weighted_sum(results: list[Tensor], sizes: list[int]) -> Tensor:
    loss = paddle.zeros([])
    for result, size in zip(results, sizes, strict=True):
        factors = paddle.assign(np.cos(1.7 * np.arange(size) + 0.3).astype("float32"))
        loss = loss + (result.astype("float32").flatten() * factors).sum()
    return loss


class Dynamic(Cases):
    """Finds Paddle's gradients, in the cases where it has any."""

    def __init__(self) -> None:
        super().__init__()
        self.gradients: dict[str, Array] = {}
        self.descriptions: dict[str, str] = {}
        self.sizes: dict[int, list[int]] = {}

    def weight(self, name: str, array: Array) -> Tensor:
        return paddle.to_tensor(array, stop_gradient=False)

    def add(self, function: Any, arguments: Any, keywords: Any) -> None:
        try:
            weights, results = self.call(function, arguments, keywords)
            sizes = [int(result.size) for result in results]
            weighted_sum(results, sizes).backward()
        except (TypeError, ValueError):
            return  # The dynamic graph refuses a few that a program takes.
        for name, weight in weights.items():
            gradient = paddle.zeros_like(weight) if weight.grad is None else weight.grad
            self.gradients[name] = gradient.numpy()
            self.descriptions[name] = describe(function, arguments, keywords)
            self.sizes[self.number] = sizes


class Static(Cases):
    """Records the loss of each of those cases."""

    def __init__(self, sizes: dict[int, list[int]]) -> None:
        super().__init__()
        self.sizes = sizes
        self.arrays: dict[str, Array] = {}
        self.names: list[str] = []

    def weight(self, name: str, array: Array) -> Tensor:
        self.arrays[name] = array
        return paddle.static.create_parameter(list(array.shape), array.dtype.name, name)

    def add(self, function: Any, arguments: Any, keywords: Any) -> None:
        if self.number not in self.sizes:
            return
        weights, results = self.call(function, arguments, keywords)
        try:
            self.outputs.append(weighted_sum(results, self.sizes[self.number]))
        except ValueError:
            return  # The two graphs round some sizes of `interpolate` differently.
        self.names += weights


def export(module_name: str, folder: pathlib.Path) -> None:
    module = importlib.import_module(f"tests.conformance.{module_name}")
    paddle.disable_static()
    dynamic = Dynamic()
    module.add_cases(dynamic)

    paddle.enable_static()
    executor = paddle.static.Executor(paddle.CPUPlace())
    main, startup = paddle.static.Program(), paddle.static.Program()
    with (
        paddle.static.program_guard(main, startup),
        paddle.static.scope_guard(paddle.static.Scope()),
    ):
        static = Static(dynamic.sizes)
        module.add_cases(static)
        one = paddle.static.data("one", [], "float32")
        loss = paddle.add_n(static.outputs) * one
        executor.run(startup)
        # An initializer would lose the sign of a zero.
        for name, array in static.arrays.items():
            tensor = paddle.static.global_scope().var(name).get_tensor()
            tensor.set(array, paddle.CPUPlace())
        paddle.static.save_inference_model(
            str(folder / "model"), [one], [loss], executor
        )
    np.savez(folder / "inputs.npz", one=np.float32(1))
    gradients: dict[str, Any] = {name: dynamic.gradients[name] for name in static.names}
    np.savez(folder / "expected.npz", **gradients)
    (folder / "cases.json").write_text(json.dumps(dynamic.descriptions))


if __name__ == "__main__":
    for name in sys.argv[2:]:
        export(name, pathlib.Path(sys.argv[1]) / name)
