"""Asks the installed Paddle's own SPMD rules."""

import functools
import re

import numpy as np
from paddle.framework import core

from tests.conformance.spmd import layouts
from tests.conformance.spmd.layouts import Layout, Mesh
from tests.conformance.spmd.simulate import Answer
from tests.conformance.spmd.use import Use

# Its attributes are int64, and Python's integers arrive as int.
UNCALLABLE = {"moe_gate_dispatch"}

# Under `infer_backward` these names have a gradient rule, whose tensors are the
# op's inputs by number, `g` for the output's gradient, and others that are laid
# out like `g`. Brackets make a list, and the answer omits a tensor with a `-`.
GRADIENT_ARGUMENTS = {
    "argsort": "indices 0 g",
    "bmm": "0 1 g",
    "c_embedding": "0 1 g",
    "conv2d_transpose": "0 1 g",
    "conv3d": "0 1 g",
    "cummax": "0 indices g",
    "cummin": "0 indices g",
    "depthwise_conv2d": "0 1 g",
    "einsum": "[inputs] -[inputs] g",
    "expand_as": "0 g",
    "expand_as_v2": "0 g",
    "gelu": "0 g",
    "index_put": "0 [1] 2 g",
    "index_select": "0 1 g",
    "instance_norm": "0 1 -2 statistic statistic g",
    "label_smooth": "g",
    "mean_all": "0 g",
    "moe_combine": "0 1 2 g",
    "put_along_axis": "0 1 2 0 g",
    "roi_align": "0 1 2 g",
    "roll": "0 g",
    "strided_slice": "0 g",
    "take_along_axis": "0 1 g",
    "topk": "0 indices g",
}

# These have nothing under `infer_backward`, or a stub that returns nothing.
FORWARD_ONLY = {
    "add_n",
    "batch_norm",
    "c_softmax_with_cross_entropy",
    "group_norm",
    "linear_v2",
    "unique",
    "c_softmax_with_multi_label_cross_entropy",
    "fused_gemm_epilogue",
    "fused_linear_param_grad_add",
}


class RefusedError(Exception):
    """Paddle's rule raises an error."""


class MalformedError(Exception):
    """Paddle's answer has a wrong rank, or uses a mesh axis twice."""


def has_rule(name: str) -> bool:
    return core.contains_spmd_rule(name)


def can_ask(name: str, direction: str) -> bool:
    if not has_rule(name) or name in UNCALLABLE:
        return False
    if direction == "forward":
        return True
    backward = "gradient" if name in GRADIENT_ARGUMENTS else "reverse"
    return direction == backward and name not in FORWARD_ONLY


@functools.cache
def _process_mesh(mesh: Mesh):
    return core.ProcessMesh(
        mesh, range(np.prod(mesh)), list(layouts.AXIS_NAMES[: len(mesh)])
    )


def _spec(layout: Layout | None, mesh: Mesh):
    attr = core.TensorDistAttr()
    attr.process_mesh = _process_mesh(mesh)
    if layout is None:
        return core.DistTensorSpec([], attr)
    attr.multi_dims_mapping = layout.mapping
    attr._set_partial_dims([part[0] for part in layout.partial])
    return core.DistTensorSpec(layout.shape, attr)


def _layout(attr, shape, mesh: Mesh) -> Layout:
    mapping = attr.multi_dims_mapping
    partial = re.findall(r"dims:(\d+), (\w+)", str(attr)) if attr._is_partial() else []
    partial_axes = [int(axis) for axis, _ in partial]
    axes = [axis for dim in mapping for axis in dim] + partial_axes
    if not axes:
        mapping = [[] for _ in shape]
    if (
        len(mapping) != len(shape)
        or len(set(axes)) != len(axes)
        or min(axes, default=0) < 0
    ):
        raise MalformedError(str(attr))
    reduction = partial[0][1].lower() if partial else "sum"
    return layouts.from_mapping(shape, mapping, mesh, partial_axes, reduction)


def _flatten(items: list) -> list:
    return [x for item in items for x in (item if isinstance(item, list) else [item])]


def _call(function, arguments: list, attrs: tuple) -> tuple[list, list]:
    try:
        inputs, outputs = function(*arguments, *attrs)
    except (ValueError, RuntimeError, IndexError, OSError) as error:
        # That would be a mistake in how this test calls it.
        assert "Attribute cast error" not in str(error), error
        raise RefusedError(str(error)) from error
    return _flatten(inputs), _flatten(outputs)


def _read(attrs: list, likes: list[Layout | None], mesh: Mesh) -> list:
    if len(attrs) < len(likes):
        raise MalformedError(f"{len(attrs)} attrs for {len(likes)} tensors")
    return [
        like and _layout(a, like.shape, mesh)
        for a, like in zip(attrs, likes, strict=False)
    ]


def _replicated(shape, mesh: Mesh) -> Layout:
    return layouts.from_mapping(shape, [[] for _ in shape], mesh)


def ask(name: str, use: Use, mesh: Mesh, given: Answer, reverse: bool) -> Answer:
    """The forward or reverse rule. Forward, `given.outputs` only say the shapes."""
    arguments = [_spec(layout, mesh) for layout in given.inputs]
    if use.list_inputs:
        arguments[use.list_inputs] = [arguments[use.list_inputs]]
    extra = [shape and _replicated(shape, mesh) for shape in use.extra_outputs]
    outputs = [_spec(layout, mesh) for layout in given.outputs + extra]
    if reverse or (use.list_inputs and use.list_outputs):
        arguments += [outputs] if use.list_outputs else outputs
    rule = core.get_phi_spmd_rule(name)
    function = rule.infer_backward if reverse else rule.infer_forward
    inputs, outputs = _call(function, arguments, use.paddle_attrs)
    return Answer(
        _read(inputs, given.inputs, mesh), _read(outputs, given.outputs, mesh)
    )


def ask_gradient(name: str, use: Use, mesh: Mesh, given: Answer) -> Answer:
    last = len(given.inputs) - 1
    gradient = given.inputs[last]
    arguments, positions = [], []
    for word in GRADIENT_ARGUMENTS[name].split():
        inner = word.strip("-[]")
        if inner in ("indices", "statistic"):
            kept = gradient.dims[:2] if inner == "statistic" else gradient.dims
            numbers, tensors = [None], [Layout(kept)]
        else:
            numbers = (
                range(last)
                if inner == "inputs"
                else [last if inner == "g" else int(inner)]
            )
            tensors = [given.inputs[number] for number in numbers]
        specs = [_spec(tensor, mesh) for tensor in tensors]
        arguments.append(specs if "[" in word else specs[0])
        positions += [] if word[0] == "-" else numbers
    function = core.get_phi_spmd_rule(name).infer_backward
    attrs, outputs = _call(function, arguments, use.paddle_attrs)
    if len(attrs) < len(positions):
        raise MalformedError(f"{len(attrs)} attrs for {len(positions)} tensors")
    outputs = _read(outputs, given.outputs, mesh)
    inputs = [None] * len(given.inputs)
    for number, like in enumerate(given.inputs):
        if like and number in positions:
            inputs[number] = _layout(attrs[positions.index(number)], like.shape, mesh)
    return Answer(inputs, outputs)
