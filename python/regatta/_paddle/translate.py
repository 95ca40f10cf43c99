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
from paddle.jit.pir_translated_layer import PirTranslatedLayer

from regatta._paddle.patches import Function, Patches, is_users

_BUILTINS: dict[int, Function] = {
    id(len): convert_operators.convert_len,
    id(range): convert_operators.convert_range,
    id(zip): convert_operators.convert_zip,
    id(enumerate): convert_operators.convert_enumerate,
}
_call_with_hooks = paddle.nn.Layer._dygraph_call_func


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
            if frame.f_code is _call_with_hooks.__code__:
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
            if code is None or code not in self._chosen:
                return function
            if code.co_name == "<lambda>" or code.co_flags & inspect.CO_GENERATOR:
                return function  # The translator takes neither.
            try:
                return self._cache.convert_with_cache(function)
            except OSError:  # It has no source, so its own error stands.
                return function
        call = inspect.getattr_static(type(function), "__call__", None)
        if inspect.isfunction(call) and not isinstance(function, paddle.nn.Layer):
            return self.callee(types.MethodType(call, function))
        return _BUILTINS.get(id(function), function)

    def install(self, patches: Patches, symbol: Function) -> None:
        patches.set(dy2static, "Call", self.callee)
        patches.set(dy2static, "Ld", symbol)
        _redirect_to_static(patches, self.callee)
        patches.set(
            paddle.nn.Layer,
            "_dygraph_call_func",
            lambda layer, *args, **kwargs: self._call_layer(layer, args, kwargs),
        )

    def _call_layer(self, layer: Any, args: Any, kwargs: Any) -> Any:
        with Patches() as patches:
            patches.set_item(vars(layer), "forward", self.callee(layer.forward))
            for hooks in (layer._forward_pre_hooks, layer._forward_post_hooks):
                for key, hook in list(hooks.items()):
                    patches.set_item(hooks, key, self.callee(hook))
            result = _call_with_hooks(layer, *args, **kwargs)
        if isinstance(layer, PirTranslatedLayer) and not layer.training:
            # In eval mode, a Layer from `paddle.jit.load` passes no gradient.
            return paddle.utils.map_structure(lambda y: y.detach(), result)
        return result


def _redirect_to_static(patches: Patches, callee: Function) -> None:
    patches.set(
        program_translator.StaticFunction,
        "__call__",
        lambda function, *args, **kwargs: callee(function)(*args, **kwargs),
    )


def ignore_to_static(patches: Patches) -> None:
    """Functions under `paddle.jit.to_static` then run in the dynamic graph."""
    _redirect_to_static(patches, lambda f: program_translator.unwrap_decorators(f)[1])
