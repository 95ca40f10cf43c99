"""Makes Paddle's symbolic values act like tensors in the user's code."""

import builtins
import dis
import sys
import types
from collections.abc import Set
from typing import Any

import paddle
from paddle.pir import Value

from regatta._paddle import writes
from regatta._paddle.patches import Function, Patches, is_users

_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
_OPERATORS = [
    f"__{name}__"
    for name in (
        *(side + name for name in (*_BINARY, "and", "or", "xor") for side in ("", "r")),
        *("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "invert", "setitem"),
    )
]
# A tensor's own versions of these would compute at once, outside the program.
_METHODS = ("__getitem__", "astype", "clone", "contiguous", "detach", "to")
# The instructions that index a value without saying so.
_ITERATING = ("FOR_ITER", "UNPACK", "LIST_EXTEND", "CALL", "PRECALL", "CONTAINS")

_shape = Value.shape
_stop_gradient = Value.stop_gradient
_getitem = Value.__getitem__
_isinstance = isinstance
# For the id of each `x.size`, that value and `x`.
_sized_by: dict[int, tuple[Any, Any]] = {}


def sizes(x: Any) -> Any:
    """The shape of a tensor or a value, with a value for each open size."""
    known = x.shape
    if -1 not in known:
        return known
    shape = paddle.shape(x)
    return [shape[i] if size < 0 else size for i, size in enumerate(known)]


def _shape_property(sized: Set[types.CodeType]) -> property:
    def get(x: Any) -> Any:
        caller = sys._getframe(1)
        return (
            sizes(x) if is_users(caller) or caller.f_code in sized else _shape.fget(x)
        )

    return property(get, _shape.fset)


def _size(x: Any) -> Any:
    """A tensor's `size` counts its elements, and can also be called."""
    count = paddle.numel(x)
    _sized_by[id(count)] = (count, x)
    return count


def _call_size(count: Any, axis: int | None = None) -> Any:
    shape = sizes(_sized_by[id(count)][1])
    return shape if axis is None else shape[axis]


def _set_stop_gradient(x: Any, stops: bool) -> None:
    # The mark is on the op's result, where it would also cut the uses before now.
    if stops and is_users(sys._getframe(1)) and not x.stop_gradient:
        writes.rebind(x, x.detach())
    _stop_gradient.fset(x, stops)


def _is_instance(item: Any, kinds: Any) -> bool:
    return _isinstance(item, kinds) or (
        type(item) is Value
        and is_users(sys._getframe(1))
        and issubclass(paddle.Tensor, kinds)
    )


def _index(x: Any, index: Any) -> Any:
    """Python iterates over a value by indexing it until that fails."""
    if type(index) is int and x.is_dense_tensor_type() and x.ndim > 0:
        if 0 <= x.shape[0] <= index:
            raise IndexError(f"index {index} is out of range for size {x.shape[0]}")
        caller = sys._getframe(1)
        instruction = dis.opname[caller.f_code.co_code[caller.f_lasti]]
        if x.shape[0] < 0 and instruction.startswith(_ITERATING):
            raise TypeError("Python cannot iterate over a size that is left open")
    return _getitem(x, index)


def _view(x: Any, *shape: Any, **named: Any) -> Any:
    [wanted] = [shape] if len(shape) > 1 else [*shape, *named.values()]
    if isinstance(wanted, int | Value | list | tuple):
        return x.reshape([wanted] if isinstance(wanted, int) else wanted)
    raise TypeError("a view as another dtype cannot be traced")


def _on_symbols(method: Function, symbol: Function) -> Function:
    return lambda *args, **kwargs: method(*map(symbol, args), **kwargs)


def install(patches: Patches, symbol: Function, sized: Set[types.CodeType]) -> None:
    """`symbol` gives the value that stands for a tensor, and anything else as it is.

    The functions in `sized` are Paddle's, but see open sizes as the user's do.
    """
    patches.callback(_sized_by.clear)
    writes.install(patches, symbol)
    patches.set(builtins, "isinstance", _is_instance)
    attributes = {
        "__call__": _call_size,
        "__getitem__": _index,
        "shape": _shape_property(sized),
        "size": property(_size),
        "stop_gradient": property(_stop_gradient.fget, _set_stop_gradient),
        "view": _view,
        "view_as": lambda x, other: x.reshape(sizes(other)),
    }
    for name, attribute in attributes.items():
        patches.set(Value, name, attribute)
    for name in _OPERATORS:
        if name in vars(Value):
            patches.set(Value, name, _on_symbols(getattr(Value, name), symbol))
    in_place = [name for name in vars(Value) if name[0] != "_" and name[-1] == "_"]
    for name in (*_OPERATORS, *_METHODS, *in_place, "set_value"):
        if name in vars(Value):
            patches.set(paddle.Tensor, name, _on_symbols(getattr(Value, name), symbol))
