"""Calls a Layer for the check, by the same code on tensors and on symbolic values."""

import collections
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import paddle
from numpy.typing import NDArray

from regatta._paddle import equivalents, halves, noise, snapshot, translate, writes
from regatta._paddle.patches import Patches
from regatta._paddle.program import Program
from regatta._paddle.signature import tensors_in
from regatta._paddle.trace import Tracer
from regatta._paddle.weights import Home

# Larger numbers are masks, which would hide every other term of a sum.
HUGE = 1e6
LOSS = "loss"
# Up to this size, a weight is watched even if the trace saw no write to it.
_SMALL = 2**16
_call = paddle.nn.Layer.__call__


@dataclasses.dataclass(frozen=True)
class Point:
    """Something that is compared."""

    kind: str  # "output", "buffer", "gradient" (a weight's) or "input gradient".
    path: str  # Of the sublayer.
    name: str
    call: int = 0  # Of that sublayer, in one call of the Layer.

    def __str__(self) -> str:
        return f"{self.kind}:{self.path}:{self.name}:{self.call}"


# In the order of computing: outputs, buffers, and then the backward pass.
Results = dict[Point, NDArray[Any]]


def to_array(tensor: Any) -> NDArray[Any]:
    if tensor.is_selected_rows():  # The gradient of a sparse embedding.
        sparse = tensor.get_selected_rows()
        rows = np.array(sparse.get_tensor())
        dense = np.zeros([sparse.height(), *rows.shape[1:]], rows.dtype)
        np.add.at(dense, sparse.rows(), rows)
        return dense
    return np.array(halves.widen(tensor))


def _loss(outputs: Mapping[str, Any]) -> Any:
    """Uneven factors give a gradient even to an output whose sum is fixed."""
    terms = []
    for y in outputs.values():
        if y.is_floating_point():
            wide = halves.widen(y)
            kept = paddle.where(wide.abs() < HUGE, wide, paddle.zeros_like(wide))
            factors = (noise.pattern(y) - 0.4).astype(wide.dtype)
            terms.append((kept * factors).sum().astype("float32"))
    return sum(terms, paddle.zeros([], "float32"))


def _after_hooks(weight: Any, gradient: Any) -> Any:
    """`paddle.grad` leaves out the hooks of the tensors that it is asked about."""
    hooked = []

    def intercept(last: Any) -> Any:
        hooked.append(last)
        return paddle.zeros_like(last)  # This is added to `weight.grad`.

    if gradient.is_selected_rows():
        gradient = paddle.to_tensor(to_array(gradient)).astype(weight.dtype)
    had_gradient = weight.grad is not None
    hook = weight.register_hook(intercept)
    try:
        weight.backward(gradient)
    finally:
        hook.remove()
        if not had_gradient:
            weight.clear_gradient(False)  # Paddle ignores `set_to_zero` by keyword.
    return hooked[0]


def _gradients(loss: Any, sources: list[Any]) -> list[NDArray[Any] | None]:
    """Scaling by a power of two changes nothing, unless a hook clips large numbers."""
    for scale in (2.0**20, 1.0):
        gradients = paddle.grad(
            [loss * scale], sources, retain_graph=True, allow_unused=True
        )
        arrays = [
            None if y is None else to_array(_after_hooks(x, y)) / scale
            for x, y in zip(sources, gradients, strict=True)
        ]
        if all(x is None or np.isfinite(x).all() for x in arrays):
            break
    return arrays


def _watch(
    patches: Patches,
    layer: Any,
    on_input: Callable[[Point, Any], Any],
    on_output: Callable[[Point, Any], Any],
) -> None:
    """Both may replace the tensor. Only a sublayer's lone output is replaced."""
    paths = {id(part): path for path, part in layer.named_sublayers()}
    calls: collections.Counter[str] = collections.Counter()

    def call(part: Any, *args: Any, **kwargs: Any) -> Any:
        if (path := paths.get(id(part))) is None:
            return _call(part, *args, **kwargs)
        number = calls[path]
        calls[path] += 1

        def enter(name: Any, x: Any) -> Any:
            is_tensor = isinstance(x, paddle.Tensor | paddle.pir.Value)
            point = Point("input gradient", path, str(name), number)
            return on_input(point, x) if is_tensor and x.is_floating_point() else x

        result = _call(
            part,
            *(enter(*pair) for pair in enumerate(args)),
            **{name: enter(name, x) for name, x in kwargs.items()},
        )
        for i, (key, y) in enumerate(list(tensors_in(result))):
            replaced = on_output(Point("output", path, key or str(i), number), y)
            result = replaced if result is y else result
        return result

    patches.set(paddle.nn.Layer, "__call__", call)


@dataclasses.dataclass(frozen=True)
class Experiment:
    """What is run on both sides."""

    tracer: Tracer
    trains: bool
    # The weights that forward may write, which are compared if it trains.
    state: frozenset[str]
    # The outputs that count, or None for all.
    outputs: frozenset[str] | None = None
    # Whether to look at each sublayer's outputs, and at its inputs' gradients.
    sees_outputs: bool = False
    sees_gradients: bool = False

    def _chosen(self, outputs: dict[str, Any]) -> dict[str, Any]:
        names = outputs.keys() if self.outputs is None else self.outputs
        return {name: y for name, y in outputs.items() if name in names}

    def dynamic(
        self, calls: tuple[Mapping[str, Any], ...], jitter: float = 0
    ) -> list[Results]:
        """`jitter` adds that many times the rounding error to sublayers' outputs."""
        weights = self.tracer.weights.tensors
        fragile = [
            tensor
            for name, tensor in weights.items()
            if tensor._is_initialized() and (name in self.state or tensor.size < _SMALL)
        ]
        homes = self.tracer.weights.homes(self.tracer.layer)
        with (
            snapshot.contents(fragile),
            snapshot.Attributes(self.tracer.layer),
            paddle.set_grad_enabled(self.trains),
        ):
            return [self._call_dynamic(arrays, homes, jitter) for arrays in calls]

    def _call_dynamic(
        self, arrays: Mapping[str, Any], homes: list[Home], jitter: float
    ) -> Results:
        layer, weights = self.tracer.layer, self.tracer.weights
        results: Results = {}
        rng = np.random.default_rng(0)
        # What has a gradient, in the order of the forward pass.
        sources: dict[Point, Any] = {}

        parts = dict(layer.named_sublayers(include_self=True))

        def owner(name: str) -> str:
            while name not in parts:
                name = name.rpartition(".")[0]
            return name

        def add_weights(part: Any) -> None:
            for weight in part.parameters(include_sublayers=False):
                name = weights.name(weight)
                sources.setdefault(Point("gradient", owner(name), name), weight)

        def on_input(point: Point, x: Any) -> Any:
            if self.sees_gradients and not x.stop_gradient:
                sources[point] = paddle.zeros_like(x)
                sources[point].stop_gradient = False
                x = x + sources[point]
            return x

        def on_output(point: Point, y: Any) -> Any:
            add_weights(parts[point.path])
            if self.sees_outputs:
                results[point] = to_array(y)
            return _shake(y, jitter, rng) if jitter and y.is_floating_point() else y

        with Patches() as patches:
            equivalents.install(patches, is_tracing=False)
            halves.install(patches, weights.tensors.values())
            noise.install(patches)
            translate.ignore_to_static(patches)
            _watch(patches, layer, on_input, on_output)
            inputs = {
                given.name: paddle.to_tensor(arrays[given.name]).astype(given.dtype)
                for given in self.tracer.signature.inputs
            }
            outputs = self._chosen(self.tracer.signature.call(layer, inputs))
        results |= {
            Point("output", "", name): to_array(y) for name, y in outputs.items()
        }
        if not self.trains:
            return results

        for part in parts.values():
            add_weights(part)
        sources = {p: x for p, x in reversed(sources.items()) if not x.stop_gradient}
        loss = _loss(outputs)
        gradients: list[NDArray[Any] | None] = [None] * len(sources)
        if sources and not loss.stop_gradient:
            gradients = _gradients(loss, list(sources.values()))
        for name, held, key in homes:
            if (buffer := held.get(key)) is None:
                continue
            is_changed = buffer is not weights.tensors[name] or name in self.state
            if is_changed and not weights.is_trained(buffer):
                buffer.stop_gradient = True  # Its history has been used up.
            is_kept = name in weights.in_state_dict and buffer.stop_gradient
            if name in self.state or (is_kept and (is_changed or buffer.size < _SMALL)):
                results[Point("buffer", owner(name), name)] = to_array(buffer)
        for point, gradient in zip(sources, gradients, strict=True):
            # No gradient is a lone zero.
            results[point] = np.zeros([]) if gradient is None else gradient
        return results

    def traced(self, expected: Results) -> tuple[Program, set[Point]]:
        """Also gives the outputs that the program has, by the text of each point.

        When it trains, it stores those in buffers. It adds a weight of zeros to a
        sublayer's input, whose gradient is then the input's.
        """
        weights = self.tracer.weights
        probes = {}
        for point, array in expected.items() if self.trains else ():
            if point.kind == "output" or (
                point.kind == "input gradient" and array.ndim
            ):
                probes[point] = paddle.zeros(array.shape, "float64")
                if point.kind == "input gradient":
                    probes[point] = probes[point].astype("float32")
                    probes[point].stop_gradient = False
                weights.put(str(point), probes[point])
        # The trainer needs something to train.
        idle = paddle.zeros([])
        idle.stop_gradient = False
        weights.put(str(Point("gradient", "", "")), idle)
        seen: dict[Point, Any] = {}

        def body(inputs: dict[str, Any], patches: Patches) -> dict[str, Any]:
            seen.clear()
            branching: set[str] = set()

            def is_matched(point: Point) -> bool:
                """Calls in a branch or a loop cannot be paired with dynamic ones."""
                top = paddle.static.default_main_program().global_block()
                if paddle.pir.get_current_insertion_point().block() != top:
                    branching.add(point.path)
                return point in expected and point.path not in branching

            def on_input(point: Point, x: Any) -> Any:
                if not (is_matched(point) and point in probes):
                    return x
                seen[point] = x
                return x + probes[point].astype(x.dtype)

            def on_output(point: Point, y: Any) -> Any:
                if is_matched(point) and y.is_dense_tensor_type():
                    seen[point] = paddle.assign(y).detach()
                return y

            noise.install(patches)
            _watch(patches, self.tracer.layer, on_input, on_output)
            outputs = self._chosen(
                self.tracer.signature.call(self.tracer.layer, inputs)
            )
            seen.update({Point("output", "", name): y for name, y in outputs.items()})
            shown = {p: y for p, y in seen.items() if p.kind == "output"}
            if not self.trains:
                return {str(point): halves.widen(y) for point, y in shown.items()}
            for point, y in shown.items():
                if point in probes:
                    probe = probes[point].astype("float64")  # Its value.
                    writes.write(probe, y.detach().astype("float64"))
            return {LOSS: _loss(outputs) + idle}

        shown = {str(point) for point in probes}
        return self.tracer.trace_body(body, shown), set(seen)


def _shake(y: Any, jitter: float, rng: np.random.Generator) -> Any:
    """Zeros and masks stay as they are, as they do under rounding."""
    numbers = to_array(y)
    size = np.abs(numbers, where=np.abs(numbers) < HUGE, out=np.zeros_like(numbers))
    if not size.any():
        return y
    error = rng.standard_normal(size.shape) * (size + size.mean()) * (size > 0)
    unit = paddle.finfo(y.dtype).eps * (1 / 32 if y.dtype in halves.HALVES else 1)
    return y + paddle.to_tensor(np.asarray(error * jitter * unit)).astype(y.dtype)
