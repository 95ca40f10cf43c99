"""Puts a Layer, and Paddle, back as they were."""

import collections
import contextlib
import pickle
import random
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import paddle

# How far from a sublayer its lists, dicts and plain objects are followed.
_DEPTH = 3
_OPAQUE = (paddle.Tensor, type, types.ModuleType, types.FunctionType)
_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
# Larger arrays are taken to be tables.
_SMALL = 2**16


class Attributes(contextlib.AbstractContextManager["Attributes"]):
    """The Python state of a Layer's sublayers: modes, hooks, buffers and more."""

    def __init__(self, layer: Any) -> None:
        self._saved: dict[int, tuple[str, Any, Any]] = {}
        self._arrays: list[tuple[Any, Any]] = []
        self._generators: list[tuple[str, Any, Any]] = []
        parts = dict(layer.named_sublayers(include_self=True))
        self._registered = set(map(id, parts.values()))
        for path, part in parts.items():
            self._save(path, vars(part), _DEPTH)

    def _save(self, path: str, held: Any, depth: int) -> None:
        if depth < 0 or id(held) in self._saved or isinstance(held, _OPAQUE):
            return
        if isinstance(held, dict):
            self._saved[id(held)] = (path, held, dict(held))
            for key, item in held.items():
                self._save(_join(path, key), item, depth - 1)
        elif isinstance(held, list | set | tuple | collections.deque):
            self._saved[id(held)] = (path, held, list(held))
            for item in held:
                self._save(path, item, depth - 1)
        elif isinstance(held, paddle.nn.Layer):
            if id(held) not in self._registered:
                self._save(path, vars(held), _DEPTH)
        elif isinstance(held, np.ndarray):
            if held.flags.writeable and held.size < _SMALL:
                self._arrays.append((held, held.copy()))
        elif isinstance(held, _GENERATORS) and type(held) in _GENERATORS:
            self._generators.append((path, held, _state_of(held)))
        elif hasattr(held, "__dict__") and not callable(held):
            self._save(path, vars(held), depth)

    def used_generators(self) -> list[str]:
        return [
            path
            for path, generator, state in self._generators
            if pickle.dumps(_state_of(generator)) != pickle.dumps(state)
        ]

    def new_items(self) -> Iterator[tuple[str, Any]]:
        """What has been stored since, each with its path."""
        for path, held, saved in self._saved.values():
            if isinstance(held, dict):
                for key, item in held.items():
                    if item is not saved.get(key):
                        yield _join(path.removesuffix("_buffers").strip("."), key), item
            else:
                old = set(_ids(saved))
                yield from ((path, item) for item in held if id(item) not in old)

    def changed_numbers(self) -> list[tuple[str, dict[Any, Any], Any, float]]:
        """The path, the dict and the key of each, and by how much it has grown."""
        return [
            (_join(path, key), held, key, held[key] - old)
            for path, held, saved in self._saved.values()
            if isinstance(held, dict)
            for key, old in saved.items()
            if type(old) in (int, float) and type(held.get(key)) in (int, float)
            if abs(held[key] - old) > 0
        ]

    def __exit__(self, *_: object) -> None:
        for _path, held, saved in self._saved.values():
            if isinstance(held, dict):
                if _ids(held) + _ids(held.values()) != _ids(saved) + _ids(
                    saved.values()
                ):
                    held.clear()
                    held.update(saved)
            elif _ids(held) != _ids(saved):
                held.clear()
                (held.update if isinstance(held, set) else held.extend)(saved)
        for array, copy in self._arrays:
            array[...] = copy
        for _path, generator, state in self._generators:
            _set_state(generator, state)


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.__getstate__()


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        generator.__setstate__(state)


def _join(path: str, key: Any) -> str:
    return f"{path}.{key}" if path else str(key)


def _ids(items: Iterable[Any]) -> list[int]:
    return list(map(id, items))


@contextlib.contextmanager
def contents(tensors: Iterable[Any]) -> Iterator[list[Any]]:
    """Undoes writes to these tensors, and then lists those that had any."""
    saved = [(t, t.detach().clone(), t.stop_gradient) for t in tensors]
    written: list[Any] = []
    try:
        yield written
    finally:
        for tensor, copy, stop_gradient in saved:
            if tensor.numpy().tobytes() != copy.numpy().tobytes():
                written.append(tensor)
                with paddle.no_grad():
                    paddle.assign(copy, tensor)
            tensor.stop_gradient = stop_gradient


def host_random_state() -> tuple[Any, ...]:
    """That of Python's and NumPy's generators, in a form that can be compared."""
    legacy: Any = np.random.get_state()
    return random.getstate(), (legacy[0], legacy[1].tolist(), *legacy[2:])


@contextlib.contextmanager
def global_state() -> Iterator[None]:
    """Restores the random generators, the counters of names and the global mode."""
    python, numpy = host_random_state()
    devices = {"cpu", paddle.get_device()}
    generators = {device: paddle.get_rng_state(device) for device in devices}
    tracer = paddle.base.framework._dygraph_tracer()
    is_training = tracer._train_mode
    try:
        with paddle.utils.unique_name.guard(), paddle.set_grad_enabled(True):
            yield
    finally:
        tracer._train_mode = is_training
        for device, state in generators.items():
            paddle.set_rng_state(state, device)
        np.random.set_state(numpy)
        random.setstate(python)
