"""Paddle's source translator, for only the functions that need it.

It turns `if`, `while` and `for` on tensors into ops, but fails on much ordinary
Python. So a function is first called as it is, and translated if that fails.
"""

import functools
import inspect
import traceback
import types
from typing import Any

import paddle
from paddle.jit import dy2static
from paddle.jit.dy2static import convert_operators, program_translator

from regatta._paddle.patches import Function, Patches, is_users

_BUILTINS: dict[int, Function] = {
    id(len): convert_operators.convert_len,
    id(range): convert_operators.convert_range,
    id(zip): convert_operators.convert_zip,
    id(enumerate): convert_operators.convert_enumerate,
}


class Translator:
    def __init__(self) -> None:
        self._chosen: set[types.CodeType] = set()
        # Paddle's own cache would keep our patches in its copies of globals.
        self._cache = program_translator.FunctionCache()

    def choose_more(self, error: Exception) -> bool:
        """Chooses the functions that led to `error` from the innermost sublayer.

        Returns whether any is new, so that tracing again may help.
        """
        failed: set[types.CodeType] = set()
        is_entering = False
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if frame.f_code is paddle.nn.Layer._dygraph_call_func.__code__:
                is_entering = True
            elif is_users(frame):
                if is_entering:
                    failed, is_entering = set(), False
                if "_jst" not in frame.f_globals:  # Else it has been translated.
                    failed.add(frame.f_code)
        is_new = not failed <= self._chosen
        self._chosen |= failed
        return is_new

    def callee(self, function: Any) -> Any:
        """What to call in place of `function`."""
        _, function = program_translator.unwrap_decorators(function)
        if isinstance(function, functools.partial):
            inner = self.callee(function.func)
            return functools.partial(inner, *function.args, **function.keywords)
        if inspect.ismethod(function):
            return types.MethodType(self.callee(function.__func__), function.__self__)
        if inspect.isfunction(function):
            code = getattr(inspect.unwrap(function), "__code__", None)
            if code not in self._chosen or function.__name__ == "<lambda>":
                return function
            try:
                return self._cache.convert_with_cache(function)
            except OSError:  # It has no source, so its own error stands.
                return function
        call = inspect.getattr_static(type(function), "__call__", None)
        if inspect.isfunction(call) and not isinstance(function, paddle.nn.Layer):
            return self.callee(types.MethodType(call, function))
        return _BUILTINS.get(id(function), function)

    def install(self, patches: Patches, layer: Any, symbol: Function) -> None:
        """It sets each sublayer's `forward`, which the caller must undo."""
        patches.set(dy2static, "Call", self.callee)
        patches.set(dy2static, "Ld", symbol)
        _redirect_to_static(patches, self.callee)
        for part in layer.sublayers(include_self=True):
            vars(part)["forward"] = self.callee(part.forward)


def _redirect_to_static(patches: Patches, callee: Function) -> None:
    patches.set(
        program_translator.StaticFunction,
        "__call__",
        lambda function, *args, **kwargs: callee(function)(*args, **kwargs),
    )


def ignore_to_static(patches: Patches) -> None:
    """Functions under `paddle.jit.to_static` then run in the dynamic graph."""
    _redirect_to_static(patches, lambda f: program_translator.unwrap_decorators(f)[1])
