"""In-place writes and views, on symbolic values.

A write computes a new value and points the Python object at it, so the program has
no aliases. Every other live view of that memory gets its new numbers too. As in the
dynamic graph, such a view keeps its old gradient.
"""

import dataclasses
import weakref
from collections.abc import Callable
from typing import Any

import paddle
from paddle import _C_ops
from paddle.pir import Value

from regatta._paddle.patches import Function, Patches

VIEW_OPS = (
    *("slice", "strided_slice", "diagonal", "transpose"),
    *("reshape", "flatten", "squeeze", "unsqueeze"),
)
# The operand that each overwrites.
_WRITING_OPS = {
    "assign_out_": 1,
    "assign_value_": 0,
    "full_": 0,
    "increment_": 0,
    "scale_": 0,
}
assign_out = _C_ops.assign_out_
_detach = Value.detach


@dataclasses.dataclass
class _Memory:
    contents: Any
    # By id, since `==` on values is an op.
    views: weakref.WeakValueDictionary[int, Any]


@dataclasses.dataclass(frozen=True)
class _View:
    memory: _Memory
    steps: tuple[Function, ...] = ()
    is_contiguous: bool = True

    def of(self, whole: Any) -> Any:
        for step in self.steps:
            whole = step(whole)
        return whole


@dataclasses.dataclass
class _Notes:
    """What is known of one Python object, which has no room for attributes."""

    owner: weakref.ref[Any]
    view: _View | None = None
    copied_for: int | None = None  # The `if` or `while` that may overwrite its value.
    is_written: bool = False


_notes_by_id: dict[int, _Notes] = {}


def _notes(value: Any) -> _Notes:
    notes = _notes_by_id.get(id(value))
    if notes is None or notes.owner() is not value:
        notes = _notes_by_id[id(value)] = _Notes(weakref.ref(value))
    return notes


def _view_of(value: Any) -> _View:
    view = _notes(value).view
    if view is None:
        view = _View(_Memory(value._clone(), weakref.WeakValueDictionary()))
        _link(value, view)
    return view


def _link(value: Any, view: _View) -> Any:
    if (old := _notes(value).view) is not None:
        del old.memory.views[id(value)]
    _notes(value).view = view
    view.memory.views[id(value)] = value
    return value


def _enclosing_op(value: Any) -> Any:
    """The outermost open `if` or `while` that `value` comes from outside of, if any."""
    maker = value.get_defining_op()
    block, enclosing = paddle.pir.get_current_insertion_point().block(), None
    while not (
        maker.get_parent_block() == block
        if maker is not None
        else any(map(value.is_same, block.args()))
    ):
        enclosing = block.parent_op
        block = enclosing.get_parent_block()
    return enclosing


def _is_inside(op: Any, enclosing: Any) -> bool:
    while op.name() != "builtin.module":
        op = op.get_parent_block().parent_op
        if op.id() == enclosing.id():
            return True
    return False


def _copy_before(op: Any, value: Any) -> None:
    """Gives the regions of `op` a copy of `value` that they may overwrite."""
    here = paddle.pir.get_current_insertion_point()
    paddle.pir.set_insertion_point(op)
    with paddle.set_grad_enabled(True):
        copy = _C_ops.assign(value)
    paddle.pir.set_insertion_point(here)
    for user in value.all_used_ops():
        if _is_inside(user, op):
            for operand in user.operands():
                if operand.source().is_same(value):
                    operand.set_source(copy)
    value.value_assign(copy)
    _notes(value).copied_for = op.id()


def rebind(target: Any, new: Any) -> None:
    """Points `target` at `new`, and leaves its views alone."""
    enclosing = _enclosing_op(target)
    if enclosing is None:
        target.value_assign(new)
        return
    # `new` ends with its region, so it must be stored outside.
    if _notes(target).copied_for != enclosing.id():
        _copy_before(enclosing, target)
    target.stop_gradient = target.stop_gradient and new.stop_gradient
    assign_out(new, target)


def successor(old: Any, new: Any) -> Any:
    """What a variable that held `old` must hold once it is set to `new`."""
    if _enclosing_op(old) is None:
        return new
    held = old._clone()
    _notes(held).copied_for = _notes(old).copied_for
    rebind(held, new)
    return held


def _store(target: Any, new: Any) -> None:
    if new.ndim == target.ndim and -1 in new.shape:
        sizes = zip(new.shape, target.shape, strict=True)
        new.set_shape([known if size < 0 else size for size, known in sizes])
    rebind(target, new)
    _notes(target).is_written = True


def _with_gradient_of(old: Any, numbers: Any) -> Any:
    numbers = _detach(numbers)
    if old.stop_gradient:
        return numbers
    with paddle.set_grad_enabled(True):
        return numbers + (old - _detach(old))


def _contents_after(view: _View, new: Any) -> Any:
    if not view.steps:
        return new
    whole = view.memory.contents
    shape = paddle.shape(whole) if -1 in whole.shape else whole.shape
    places = view.of(paddle.arange(paddle.numel(whole), dtype="int64").reshape(shape))
    flat = paddle.index_put(whole.flatten(), (places.flatten(),), new.flatten())
    return flat.reshape(shape)


def write(target: Any, new: Any) -> Any:
    """Gives `target` the numbers of `new`, and its gradient if any is recorded."""
    view = _view_of(target)
    others = [other for other in view.memory.views.values() if other is not target]
    if others:
        contents = _contents_after(view, _detach(new))
        for other in others:
            _store(other, _with_gradient_of(other, _view_of(other).of(contents)))
        rebind(view.memory.contents, contents)
    else:
        _notes(target).view = None
    if not paddle.is_grad_enabled():
        new = _with_gradient_of(target, new)
    _store(target, new)
    return target


def is_written(value: Any) -> bool:
    return _notes(value).is_written


def _overwrite(target: Any, source: Any) -> Any:
    """As `set_value` does, unseen by gradients."""
    with paddle.no_grad():
        return _copy(target, source)


def _copy(target: Any, source: Any, *_: Any, **__: Any) -> Any:
    if not isinstance(source, Value):
        source = paddle.assign(source)
    return write(target, paddle.expand_as(source.astype(target.dtype), target))


def _fill(target: Any, value: Any = 0) -> Any:
    return write(target, paddle.full_like(target, value))


def _uniform(x: Any, min: float = -1.0, max: float = 1.0, **_: Any) -> Any:
    return write(x, paddle.uniform(paddle.shape(x), x.dtype, min, max))


def _normal(x: Any, mean: float = 0.0, std: float = 1.0, **_: Any) -> Any:
    return write(x, paddle.randn(paddle.shape(x), x.dtype) * std + mean)


def _keeps_order(name: str, arguments: tuple[Any, ...]) -> bool:
    """Whether this view of a contiguous tensor is contiguous."""
    if name == "slice" and len(arguments) == 5:
        axes, dropped = list(arguments[0]), list(arguments[4])
        return axes == list(range(len(axes))) and set(axes[:-1]) <= set(dropped)
    return name in ("reshape", "flatten", "squeeze", "unsqueeze", "detach")


def _viewing(name: str, op: Function, symbol: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        result = op(*args, **kwargs)
        if not args or not isinstance(result, Value):
            return result
        base, rest = _view_of(symbol(args[0])), args[1:]
        if name in ("reshape", "flatten") and not base.is_contiguous:
            return result  # The dynamic graph copies.
        steps = () if name == "detach" else (lambda x: op(x, *rest, **kwargs),)
        is_contiguous = base.is_contiguous and _keeps_order(name, rest)
        return _link(result, _View(base.memory, base.steps + steps, is_contiguous))

    return call


def _unbinding(op: Function, symbol: Function) -> Function:
    def call(x: Any, axis: int = 0) -> Any:
        base = _view_of(symbol(x))
        parts = op(x, axis)
        for i, part in enumerate(parts):
            steps = (*base.steps, lambda whole, i=i: op(whole, axis)[i])
            _link(part, _View(base.memory, steps, base.is_contiguous and axis == 0))
        return parts

    return call


def _contiguous(x: Any) -> Any:
    return x if _view_of(x).is_contiguous else x._clone()


def _on_a_copy(op: Function, position: int, symbol: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        target = symbol(args[position])
        if not target.is_dense_tensor_type():
            return op(*args, **kwargs)
        if op is assign_out:
            return write(target, _C_ops.assign(args[0]))
        copied = (*args[:position], _C_ops.assign(target), *args[position + 1 :])
        return write(target, op(*copied, **kwargs))

    return call


def _with_out(op: Function, symbol: Function) -> Function:
    def call(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        result = op(*args, **kwargs)
        if out is None:
            return result
        pairs = zip(*map(paddle.utils.flatten, (out, result)), strict=False)
        written = [write(symbol(target), new) for target, new in pairs]
        return written[0] if isinstance(result, Value) else written

    return call


def _in_place(name: str, twin: Function, symbol: Function) -> Function:
    """`twin` is the same function, but for giving a new tensor."""
    position = 1 if name == "where_" else 0

    def call(*args: Any, **kwargs: Any) -> Any:
        given = args[position] if len(args) > position else kwargs["x"]
        target, new = symbol(given), twin(*args, **kwargs)
        if new is target:
            return target
        if _view_of(new).memory is not _view_of(target).memory:
            return write(target, new)
        rebind(target, new)  # It changes the shape, and no number.
        return _link(target, _view_of(new))

    return call


def _is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_") and name != "requires_grad_"


def install(patches: Patches, symbol: Callable[[Any], Any]) -> None:
    """`symbol` gives the value that stands for a tensor."""
    patches.callback(_notes_by_id.clear)
    functions = {_C_ops.unbind: _unbinding(_C_ops.unbind, symbol)}
    for name in VIEW_OPS:
        op = getattr(_C_ops, name)
        functions[op] = _viewing(name, op, symbol)
    for name, op in vars(_C_ops).items():
        if callable(op) and not name.startswith("_") and not name.endswith("_"):
            functions[op] = _with_out(functions.get(op, op), symbol)
    for name, position in _WRITING_OPS.items():
        op = getattr(_C_ops, name)
        functions[op] = _on_a_copy(op, position, symbol)
    for owner in (Value, paddle, paddle.nn.functional):
        for name, function in vars(owner).items():
            twin = vars(owner).get(name[:-1])
            if _is_in_place(name) and callable(twin):
                functions[function] = _in_place(name, twin, symbol)
    functions[Value.uniform_] = _uniform
    functions[Value.normal_] = _normal
    patches.replace(functions)

    detach = _viewing("detach", _detach, symbol)
    methods = {
        "__setitem__": _on_a_copy(Value.__setitem__, 0, symbol),
        "contiguous": _contiguous,
        "copy_": _copy,
        "data": property(detach, _overwrite),
        "detach": detach,
        "detach_": _in_place("detach_", detach, symbol),
        "fill_": _fill,
        "set_value": _overwrite,
        "zero_": _fill,
    }
    for name, method in methods.items():
        patches.set(Value, name, method)
