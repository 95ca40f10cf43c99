"""Calls a Layer on symbolic values, which records its program."""

import collections
import contextlib
import dataclasses
import functools
import pathlib
import traceback
import types
import warnings
from collections.abc import Callable, Iterator, Set
from typing import Any

import paddle
from paddle.base.dygraph.base import to_static_mode_guard
from paddle.jit.dy2static import origin_info, parameter_recorder
from paddle.nn.layer import layers
from paddle.pir import Value

from regatta import _files
from regatta._errors import Error, InputError
from regatta._paddle import (
    caches,
    equivalents,
    halves,
    noise,
    snapshot,
    symbolic,
    writes,
)
from regatta._paddle.patches import Patches, is_users
from regatta._paddle.program import Program
from regatta._paddle.signature import Signature
from regatta._paddle.translate import Translator
from regatta._paddle.weights import Home, Weights

# Gives the outputs for the inputs, and may add patches of its own.
Body = Callable[[dict[str, Any], Patches], dict[str, Any]]


class TraceError(InputError):
    """The Layer raised an exception on symbolic values."""


def first_line(error: object) -> str:
    """Paddle's messages go on for many."""
    return str(error).strip().partition("\n")[0]


def describe(layer: Any, path: str) -> str:
    part = dict(layer.named_sublayers(include_self=True))[path]
    kind = type(part).__name__
    return f"sublayer '{path}' ({kind})" if path else f"the Layer itself ({kind})"


class _Symbols:
    """The value that stands for each tensor, in the program that is being traced."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        # The value that the Layer sees, which writes rebind, and the stored one.
        self.by_name: dict[str, tuple[Any, Any]] = {}

    def __call__(self, tensor: Any) -> Any:
        if not isinstance(tensor, paddle.Tensor):
            return tensor
        name = self._weights.name(tensor)
        if name not in self.by_name:
            with parameter_recorder.append_op_in_top_block():
                value = paddle.pir.core.create_parameter(
                    paddle.base.data_feeder.convert_dtype(tensor.dtype),
                    tensor.shape,
                    name,
                    initializer=paddle.nn.initializer.Constant(0.0),
                    trainable=self._weights.is_trained(tensor),
                )
            value.persistable = "__non_persistable" not in tensor.name
            self.by_name[name] = (value, value._clone())
        return self.by_name[name][0]

    def adopt_loaded_weights(self, main: Any) -> None:
        """A Layer from `paddle.jit.load` declares its own, by their old names."""
        tensors = self._weights.tensors
        stored = {tensors[name].name: pair[1] for name, pair in self.by_name.items()}
        for op in main.global_block().ops:
            name = op.result(0).name if op.name() == "builtin.parameter" else None
            if name in stored and name not in self.by_name:
                op.result(0).replace_all_uses_with(stored[name])


@dataclasses.dataclass
class _Scene:
    """A program that is being traced."""

    main: Any
    symbols: _Symbols
    homes: list[Home]
    inputs: dict[str, Any]
    patches: Patches
    before: snapshot.Attributes

    def kept(self) -> dict[str, list[Any]]:
        """The values that the Layer now holds, other than weights and buffers."""
        known = {id(held.get(key)) for _, held, key in self.homes}
        known |= {id(value) for value, _ in self.symbols.by_name.values()}
        kept: dict[str, list[Any]] = {}
        for path, item in self.before.new_items():
            for value in caches.values_in(item):
                if id(value) not in known and value.is_dense_tensor_type():
                    known.add(id(value))
                    kept.setdefault(path, []).append(value)
        return kept


@dataclasses.dataclass
class _Effects:
    """What a call did to the Layer's Python state."""

    numbers: list[tuple[str, dict[Any, Any], Any, float]]
    generators: list[str]
    # Whether it kept a tensor that a later step would compute differently.
    keeps_tensors: bool


class _Counter(int):
    """A counter at the start (0) or the end (-1) of any period it is tested for."""

    phase: int

    @classmethod
    def at(cls, count: int, phase: int) -> "_Counter":
        counter = cls(count)
        counter.phase = phase
        return counter

    def __add__(self, step: Any) -> Any:
        total = int(self) + step
        return self.at(total, self.phase) if type(total) is int else total

    def __sub__(self, step: Any) -> Any:
        return self + -step

    def __mod__(self, period: Any) -> Any:
        return self.phase % period


def _varying(*causes: str) -> InputError:
    return InputError(
        f"the Layer computes something else in later calls, since "
        f"{' and '.join(causes)}; keep such state in a buffer, and "
        "draw with Paddle's functions"
    )


class Tracer:
    def __init__(self, layer: Any, signature: Signature, weights: Weights) -> None:
        self.layer, self.signature, self.weights = layer, signature, weights
        # What the program cannot hold of the Layer's own backward pass.
        self.custom_gradients: set[str] = set()
        # Inputs for which `if mask.all()` is taken to be a mere shortcut.
        self.shortcuts: set[str] = set()
        self._sized: set[types.CodeType] = set()
        self._tested_masks: set[str] = set()
        self._translator = Translator()
        self._caches = caches.Outside(layer)

    def trace(self) -> Program:
        """Refuses a Layer whose next call would give another program."""
        drawn = snapshot.host_random_state()
        with snapshot.Attributes(self.layer):
            program, effects = self._retry(self._call, self.weights.in_state_dict)
            for path in effects.generators:
                raise _varying(f"it draws from the generator '{path}'")
            if snapshot.host_random_state() != drawn:
                self._try_other_draws(program)
            if effects.keeps_tensors:
                self._try_kept_tensors()
            if effects.numbers:
                self._try_other_counts(program, effects)
        return program

    def _differs(self, program: Program, body: Body) -> bool:
        return self.trace_body(body, set()).text() != program.text()

    def _try_other_draws(self, program: Program) -> None:
        """A rare branch shows at one end of the range. Other draws may hide one."""

        def body(fraction: float, inputs: dict[str, Any], patches: Patches) -> Any:
            noise.fix_host_draws(patches, fraction)
            return self._call(inputs, patches)

        drawn = snapshot.host_random_state()
        for fraction in (1e-9, 1 - 1e-9):
            differs = self._differs(program, functools.partial(body, fraction))
            if differs or snapshot.host_random_state() != drawn:
                raise _varying("it draws from Python's or NumPy's random numbers")

    def _try_other_counts(self, program: Program, effects: _Effects) -> None:
        """A counter may matter at once, after many steps, or now and then."""
        starts = [held[key] for _, held, key, _ in effects.numbers]
        for calls, phase in ((1, None), (10**6, 0), (10**6, -1)):
            for start, (_, held, key, growth) in zip(
                starts, effects.numbers, strict=True
            ):
                held[key] = start + growth * calls
                if phase is not None and type(held[key]) is int:
                    held[key] = _Counter.at(held[key], phase)
            if self._differs(program, self._call):
                paths = (path for path, *_ in effects.numbers)
                raise _varying(*(f"it changes the Python number '{p}'" for p in paths))

    def _try_kept_tensors(self) -> None:
        """Calls the Layer twice in one program, to see what the second call reads."""
        read: set[str] = set()
        # The check finds a second call that is too unlike the first to be traced.
        with contextlib.suppress(Exception), self._scene() as scene:
            self._call(scene.inputs, scene.patches)
            kept = {p: x for p, x in scene.kept().items() if self._varies(x)}
            read = caches.read_by(
                lambda: caches.values_in(self._call(scene.inputs, scene.patches)), kept
            )
        for path in sorted(read):
            raise TraceError(
                f"the Layer keeps the tensor '{path}' for later calls; register a "
                "buffer for it, or call the Layer once first if it is set only once"
            )

    def _varies(self, values: list[Any]) -> bool:
        trains = any(part.training for part in self.layer.sublayers(include_self=True))
        tensors = self.weights.tensors.items() if trains else ()
        trained = {name for name, x in tensors if self.weights.is_trained(x)}
        return caches.varies(values, trained)

    def trace_body(self, body: Body, visible: Set[str]) -> Program:
        """Writes to `visible` tensors count, like those to the Layer's `state_dict`."""
        return self._retry(body, self.weights.in_state_dict | visible)[0]

    def _call(self, inputs: dict[str, Any], _: Patches) -> dict[str, Any]:
        return self.signature.call(self.layer, inputs)

    def _retry(self, body: Body, visible: Set[str]) -> tuple[Program, _Effects]:
        while True:
            try:
                return self._attempt(body, visible)
            except Error:
                raise
            except Exception as error:
                if self._translator.choose_more(error):
                    continue
                # Some of Paddle's layers take the -1 of an open size for a number.
                if not (failed := _paddles_functional(error)) <= self._sized:
                    self._sized |= failed
                    continue
                if self._tested_masks <= self.shortcuts:
                    raise TraceError(self._explain(error)) from error
                # Its branches could not be joined, as when one drops the mask.
                self.shortcuts |= self._tested_masks
                self._translator = Translator()

    @contextlib.contextmanager
    def _scene(self) -> Iterator[_Scene]:
        main, symbols = paddle.static.Program(), _Symbols(self.weights)
        with (
            self._caches.without_new_values(),
            snapshot.Attributes(self.layer) as before,
            Patches() as patches,
        ):
            self._enter(patches, main, symbols)
            homes = self.weights.homes(self.layer)
            for _, held, key in homes:
                held[key] = symbols(held[key])
            inputs = {
                given.name: paddle.static.data(given.name, given.shape, given.dtype)
                for given in self.signature.inputs
            }
            yield _Scene(main, symbols, homes, inputs, patches, before)

    def _attempt(self, body: Body, visible: Set[str]) -> tuple[Program, _Effects]:
        with self._scene() as scene:
            main, symbols = scene.main, scene.symbols
            outputs = body(scene.inputs, scene.patches)
            if not outputs:
                raise InputError("the Layer returns no tensor")
            symbols.adopt_loaded_weights(main)
            effects = _Effects(
                scene.before.changed_numbers(),
                scene.before.used_generators(),
                self._varies([x for values in scene.kept().values() for x in values]),
            )
            lost = _finish(outputs, symbols, scene.homes)
        scratch = _files.Scratch()
        path = scratch / "program.json"
        paddle.base.core.serialize_pir_program(main, str(path), True, False, True)
        text = path.read_text(encoding="utf-8")
        program = Program(text, main.global_block().ops, visible)
        for name in sorted(program.weights - symbols.by_name.keys()):
            raise InputError(
                f"forward itself makes the weight '{name}'; call the Layer once first"
            )
        for name in sorted(program.written & lost.keys()):
            raise InputError(
                f"the update of buffer '{name}' cannot be kept: {lost[name]}"
            )
        return program, effects

    def _enter(self, patches: Patches, main: Any, symbol: _Symbols) -> None:
        patches.enter_context(_static_mode(main, symbol))
        recorder = parameter_recorder._global_parameter_recorder
        patches.set(recorder, "get", lambda _, tensor: symbol(tensor))
        patches.set(parameter_recorder._global_inplace_map, "add", lambda *_: None)
        # These names count the calls in the process, so the file would vary.
        patches.set(layers, "name_struct", lambda _: contextlib.nullcontext())
        patches.set(paddle.nn.Layer, "__setattr__", _set_attribute)
        patches.set(paddle.nn.Layer, "register_buffer", _register_buffer)
        patches.set(
            paddle.autograd.PyLayer, "apply", classmethod(self._apply_py_layer())
        )
        patches.set(
            Value,
            "register_hook",
            lambda *_: self.custom_gradients.add("a tensor's register_hook"),
        )
        patches.set(Value, "__bool__", self._truth(Value.__bool__))
        symbolic.install(patches, symbol, self._sized)
        equivalents.install(patches, is_tracing=True)
        halves.install(patches, self.weights.tensors.values())
        self._translator.install(patches, symbol)

    def _apply_py_layer(self) -> Callable[..., Any]:
        def apply(kind: Any, *args: Any, **kwargs: Any) -> Any:
            self.custom_gradients.add(f"{kind.__name__}.backward")
            return self._translator.callee(kind.forward)(_Context(), *args, **kwargs)

        return apply

    def _truth(self, refuse: Callable[[Any], bool]) -> Callable[[Any], bool]:
        def truth(value: Any) -> bool:
            if (mask := _mask_tested_by(value)) is not None:
                if mask in self.shortcuts:
                    return False
                self._tested_masks.add(mask)
            return refuse(value)

        return truth

    def _explain(self, error: Exception) -> str:
        parts = self.layer.named_sublayers(include_self=True)
        paths = {id(part): path for path, part in parts}
        path, line = "", ""
        for frame, number in traceback.walk_tb(error.__traceback__):
            path = paths.get(id(frame.f_locals.get("self")), path)
            if is_users(frame):
                file, number = _source_of(frame.f_code.co_filename, number)
                line = f" at {pathlib.Path(file).name}:{number}"
        return (
            f"cannot trace {describe(self.layer, path)}{line}: "
            f"{type(error).__name__}: {first_line(error)}"
        )


def _paddles_functional(error: Exception) -> set[types.CodeType]:
    return {
        frame.f_code
        for frame, _ in traceback.walk_tb(error.__traceback__)
        if str(frame.f_globals.get("__name__")).startswith("paddle.nn.functional.")
    }


def _source_of(file: str, line: int) -> tuple[str, int]:
    """The user's own line, for one that the translator wrote."""
    origin = origin_info.global_origin_info_map.get((file, line))
    return (file, line) if origin is None else origin.location.line_location


class _Context(types.SimpleNamespace):
    """What a PyLayer's `forward` saves things in."""

    def _ignore(self, *_: Any) -> None:
        pass

    save_for_backward = mark_not_inplace = set_materialize_grads = _ignore
    mark_non_differentiable = _ignore


@contextlib.contextmanager
def _static_mode(main: Any, symbol: _Symbols) -> Iterator[None]:
    with (
        warnings.catch_warnings(),
        paddle.base.framework._dygraph_guard(None),
        paddle.utils.unique_name.guard(),
        paddle.static.program_guard(main, paddle.static.Program()),
        to_static_mode_guard(is_to_static=True),
        paddle.pir.core.static_op_arg_cast_guard(symbol),
    ):
        warnings.simplefilter("ignore")
        # Paddle would drop such a write.
        warnings.filterwarnings("error", ".*does not perform inplace operation")
        yield


_layer_setattr = paddle.nn.Layer.__setattr__


def _set_attribute(layer: Any, name: str, value: Any) -> None:
    buffers = vars(layer).get("_buffers", {})
    if not isinstance(value, Value) or name in layer._parameters:
        _layer_setattr(layer, name, value)
    elif isinstance(old := buffers.get(name), Value) and old is not value:
        buffers[name] = writes.successor(old, value)
    elif name in buffers:
        buffers[name] = value
    else:
        object.__setattr__(layer, name, value)


def _register_buffer(
    layer: Any, name: str, tensor: Any, persistable: bool = True
) -> None:
    _set_attribute(layer, name, tensor)


def _mask_tested_by(condition: Any) -> str | None:
    """The input of which `condition` is `all()`, if it is that."""
    op = condition.get_defining_op()
    if op is None or op.name() != "pd_op.all":
        return None
    while (op := op.operand_source(0).get_defining_op()) and op.name() == "pd_op.cast":
        pass
    return op.attrs()["name"] if op and op.name() == "pd_op.data" else None


def _finish(
    outputs: dict[str, Any], symbols: _Symbols, homes: list[Home]
) -> dict[str, str]:
    """Adds the outputs and the writes of state. Gives why any write is not right."""
    values = {name: symbols(value) for name, value in outputs.items()}
    ends = {name: v for name, (v, _) in symbols.by_name.items() if writes.is_written(v)}
    lost = {}
    holders = collections.Counter(name for name, _, _ in homes)
    for name, held, key in homes:
        start, stored = symbols.by_name[name]
        if (end := symbols(held.get(key))) is start:
            continue
        ends[name] = stored if end is None else end
        if end is None:
            lost[name] = "forward removes it"
        elif holders[name] > 1:
            lost[name] = "forward rebinds one of its several names"
    # Copies come first, since a value may be a buffer that is about to change.
    ends = {name: paddle.assign(end.detach()) for name, end in ends.items()}
    for column, (name, value) in enumerate(values.items()):
        if ends or value.has_name:
            value = paddle.assign(value)
        paddle._pir_ops.fetch(value, name, column).persistable = True
    for name, end in ends.items():
        stored = symbols.by_name[name][1]
        sizes = zip(end.shape, stored.shape, strict=False)
        if end.ndim != stored.ndim or any(new not in (-1, old) for new, old in sizes):
            lost[name] = (
                f"its shape goes from {list(stored.shape)} to {list(end.shape)}"
            )
        elif end.dtype != stored.dtype:
            lost[name] = f"its dtype goes from {stored.dtype} to {end.dtype}"
        writes.assign_out(end, stored)
    return lost
