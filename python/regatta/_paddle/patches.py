"""Changes to Paddle that last for one `with` block."""

import contextlib
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

import paddle

Function = Callable[..., Any]

_LIBRARIES = {"numpy", "paddle", "regatta", *sys.stdlib_module_names}


def is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def is_users(frame: types.FrameType) -> bool:
    """Paddle's own code knows symbolic values, and must see them as they are."""
    return not is_library(frame.f_globals.get("__name__"))


class Patches(contextlib.ExitStack):
    def set(self, owner: Any, name: str, value: Any) -> None:
        if name in vars(owner):
            self.callback(setattr, owner, name, vars(owner)[name])
        else:
            self.callback(delattr, owner, name)
        setattr(owner, name, value)

    def set_item(self, items: dict[Any, Any], key: Any, value: Any) -> None:
        if key in items:
            self.callback(items.__setitem__, key, items[key])
        else:
            self.callback(items.pop, key, None)
        items[key] = value

    def replace(self, functions: Mapping[Function, Function]) -> None:
        """Reaches every module but ours that has imported them, under any name."""
        by_id = {id(old): new for old, new in functions.items()}
        for path, module in list(sys.modules.items()):
            if path.startswith("regatta.") or not isinstance(module, types.ModuleType):
                continue
            # A lazy module would load itself for `vars`.
            names = object.__getattribute__(module, "__dict__")
            if by_id.keys().isdisjoint(map(id, names.values())):
                continue
            for name, old in [item for item in names.items() if id(item[1]) in by_id]:
                self.set_item(names, name, by_id[id(old)])
        for name, old in list(vars(paddle.pir.Value).items()):
            if id(old) in by_id:
                self.set(paddle.pir.Value, name, by_id[id(old)])
