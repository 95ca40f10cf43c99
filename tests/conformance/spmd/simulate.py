"""Runs Paddle's op on every device's shards, and puts the results together."""

import collections
import dataclasses
import itertools

import numpy as np
import paddle

from tests.conformance.spmd import layouts
from tests.conformance.spmd.layouts import Layout
from tests.conformance.spmd.use import Shard, Use

REDUCERS = {
    "sum": np.sum,
    "max": np.max,
    "min": np.min,
    "product": np.prod,
    "avg": np.mean,
    "any": np.any,
    "all": np.all,
}


@dataclasses.dataclass
class Answer:
    """What a rule says. An input that is left out has no layout."""

    inputs: list[Layout | None]
    outputs: list[Layout]


class ShardsDoNotFitError(Exception):
    """The op refuses a device's shards, or gives a shape other than promised."""


class Computation:
    """A use of an op or, given `gradients` for its outputs, of its gradient."""

    def __init__(self, use: Use, gradients: list[np.ndarray] | None = None):
        self.use = use
        self.inputs = use.inputs + (gradients or [])
        self.serial = self.run(self.inputs, Shard())

    def run(self, arrays: list[np.ndarray | None], shard: Shard) -> list[np.ndarray]:
        tensors = [
            None if a is None else paddle.Tensor(np.array(a, order="C")) for a in arrays
        ]
        count = len(self.use.inputs)
        gradients = tensors[count:]
        varying = [tensors[i] for i in self.use.varying()] if gradients else []
        for tensor in varying:
            tensor.stop_gradient = False
        outputs = self.use.run(shard, *tensors[:count])
        outputs = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
        if gradients:
            graded = [outputs[i] for i in self.use.graded]
            if [t.shape for t in graded] != [t.shape for t in gradients]:
                raise ValueError("a gradient has another shape than its output")
            outputs = paddle.grad(graded, varying, gradients)
        return [output.numpy() for output in outputs]

    def is_exact(self, answer: Answer, mesh: layouts.Mesh) -> bool:
        """Whether the devices' results make up the serial ones."""
        terms = [
            None if data is None else _terms(data, layout)
            for data, layout in zip(self.inputs, answer.inputs, strict=True)
        ]
        used = [layout for layout in answer.inputs + answer.outputs if layout]
        axes = {axis for layout in used for dim in layout.mapping for axis in dim}
        axes |= {part[0] for layout in used for part in layout.partial}
        # Along the other axes, devices do the same.
        active = tuple(size if axis in axes else 1 for axis, size in enumerate(mesh))
        results = {d: self._run_on(d, answer, terms) for d in layouts.devices(active)}
        return all(
            _makes_up(serial, layout, {d: result[i] for d, result in results.items()})
            for i, (serial, layout) in enumerate(
                zip(self.serial, answer.outputs, strict=True)
            )
        )

    def _shard_of(
        self, index: int, whole: np.ndarray, held: list[np.ndarray]
    ) -> np.ndarray:
        held = list(held)
        for dim in self.use.zero_fills.get(index, []):
            mask = np.isin(np.arange(whole.shape[dim]), held[dim])
            whole = whole * mask.reshape([-1] + [1] * (whole.ndim - dim - 1))
        for dim in self.use.zero_fills.get(index, []) + self.use.borrows.get(index, []):
            held[dim] = np.arange(whole.shape[dim])
        return whole[np.ix_(*held)]

    def _run_on(self, device, answer: Answer, terms) -> list[np.ndarray]:
        arrays = [
            layout
            and self._shard_of(i, terms[i][layout.term(device)], layout.indices(device))
            for i, layout in enumerate(answer.inputs)
        ]
        wanted = [layout.indices(device) for layout in answer.outputs]
        shapes = [tuple(map(len, held)) for held in wanted]
        if any(array is not None and array.size == 0 for array in arrays):
            # Paddle's kernels may crash on these. A sum of nothing is zero.
            return [np.zeros(shape) for shape in shapes]
        count = len(self.use.inputs)
        shape = arrays[count].shape if len(arrays) > count else shapes[0]
        try:
            results = self.run(
                arrays, Shard(list(shape), answer.outputs[0].reduction == "avg")
            )
            if self.use.borrows or (self.use.zero_fills and len(arrays) > count):
                results = list(map(_own_part, results, wanted, self.serial))
        except (ValueError, RuntimeError, OSError, IndexError) as error:
            raise ShardsDoNotFitError(str(error)) from error
        if [result.shape for result in results] != shapes:
            raise ShardsDoNotFitError(f"the results' shapes are not {shapes}")
        return results


def _own_part(
    result: np.ndarray, held: list[np.ndarray], serial: np.ndarray
) -> np.ndarray:
    """Where an input was widened, the result is too wide."""
    for dim, indices in enumerate(held):
        if result.shape[dim] == serial.shape[dim]:
            result = result.take(indices, dim)
    return result


def _terms(data: np.ndarray, layout: Layout) -> dict[tuple[int, ...], np.ndarray]:
    """Unlike tensors whose reduction is `data`."""
    keys = list(itertools.product(*(range(part[2]) for part in layout.partial)))
    if len(keys) == 1:
        return {keys[0]: data}
    noise = np.random.default_rng(data.size).normal(size=(len(keys), *data.shape))
    base = {"sum": noise.mean(0), "max": noise.max(0), "min": noise.min(0)}[
        layout.reduction
    ]
    share = data / len(keys) if layout.reduction == "sum" else data
    return dict(zip(keys, noise - base + share, strict=True))


def _makes_up(serial: np.ndarray, layout: Layout, results: dict) -> bool:
    groups = collections.defaultdict(list)
    for device, result in results.items():
        first = list(device)
        for (axis, stride, _), term in zip(
            layout.partial, layout.term(device), strict=True
        ):
            first[axis] -= term * stride
        groups[tuple(first)].append(result)
    for device, parts in groups.items():
        total = np.asarray(REDUCERS[layout.reduction](parts, axis=0), float)
        if serial.dtype == bool:
            total = total != 0
        expected = serial[np.ix_(*layout.indices(device))].astype(float)
        if not np.all(np.abs(total - expected) <= 1e-9 + 1e-7 * np.abs(expected)):
            return False
    return True
