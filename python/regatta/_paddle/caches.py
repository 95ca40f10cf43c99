"""Symbolic values that a call of the Layer leaves behind."""

import contextlib
import functools
import gc
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from typing import Any

from paddle import _C_ops
from paddle.pir import Value

from regatta._paddle.patches import is_library
from regatta._paddle.signature import tensors_in

_RANDOM_OPS = {
    f"pd_op.{name}"
    for name in (
        *("bernoulli", "dropout", "gaussian", "multinomial"),
        *("randint", "randperm", "uniform"),
    )
}
_SIZE_OPS = {f"pd_op.{name}" for name in ("full_like", "numel", "shape", "shape64")}
_Memoized = type(functools.cache(int))


def values_in(item: Any) -> list[Any]:
    return [x for _, x in tensors_in(item) if isinstance(x, Value)]


def _sources(values: Iterable[Any]) -> Iterator[Any]:
    """The ops whose numbers these values depend on."""
    seen = set()
    pending = [value.get_defining_op() for value in values]
    while pending:
        if (op := pending.pop()) is None or op.id() in seen:
            continue
        seen.add(op.id())
        yield op
        if op.name() not in _SIZE_OPS:
            pending += [x.get_defining_op() for x in op.operands_source()]
            pending += [inner for block in op.blocks() for inner in block.ops]


def varies(values: Iterable[Any], trained: Set[str]) -> bool:
    """Whether they come from random numbers, or from the weights so named."""
    return any(
        op.name() in _RANDOM_OPS
        or (op.name() == "builtin.parameter" and op.result(0).name in trained)
        for op in _sources(values)
    )


def read_by(call: Callable[[], Iterable[Any]], kept: dict[str, list[Any]]) -> set[str]:
    """The keys of the kept values on which the results of `call` depend."""
    keys = {}
    for key, values in kept.items():
        for value in values:
            # Only readers of this Python object get the copy.
            value.value_assign(_C_ops.assign(value))
            keys[value.get_defining_op().id()] = key
    return {keys[op.id()] for op in _sources(call()) if op.id() in keys}


class Outside:
    """Caches outside the Layer, where a value would outlive its program."""

    def __init__(self, layer: Any) -> None:
        self._functions: list[Any] = [
            item
            for item in gc.get_objects()
            if type(item) is _Memoized and not is_library(item.__module__)
        ]
        self._kinds = kinds = {
            kind
            for part in layer.sublayers(include_self=True)
            for kind in type(part).__mro__
            if not is_library(kind.__module__)
        }
        modules = {kind.__module__ for kind in kinds} & sys.modules.keys()
        self._dicts = [vars(sys.modules[name]) for name in modules]
        self._dicts += [
            item
            for names in (*self._dicts, *map(vars, kinds))
            for name, item in names.items()
            if isinstance(item, dict) and not name.startswith("__")
        ]

    @contextlib.contextmanager
    def without_new_values(self) -> Iterator[None]:
        misses = [function.cache_info().misses for function in self._functions]
        copies = [dict(held) for held in self._dicts]
        attributes = {kind: dict(vars(kind)) for kind in self._kinds}
        try:
            yield
        finally:
            for function, count in zip(self._functions, misses, strict=True):
                if function.cache_info().misses != count:
                    function.cache_clear()
            for held, copy in zip(self._dicts, copies, strict=True):
                for key in _keys_of_new_values(held, copy):
                    if key in copy:
                        held[key] = copy[key]
                    else:
                        del held[key]
            for kind, copy in attributes.items():
                for key in _keys_of_new_values(vars(kind), copy):
                    if key in copy:
                        setattr(kind, key, copy[key])
                    else:
                        delattr(kind, key)


def _keys_of_new_values(now: Mapping[Any, Any], old: Mapping[Any, Any]) -> list[Any]:
    return [key for key, x in now.items() if x is not old.get(key) and values_in(x)]
