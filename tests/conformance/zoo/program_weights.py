"""Seeded weights for a program that was published without any."""

import fnmatch
import math
import pathlib
from collections.abc import Iterator

import numpy as np
import paddle
from paddle.base import core
from paddle.pir import Operation, Program, Value

from tests.conformance.zoo.definition import Array, Arrays

# Bounds for the parameters that match each glob, where their use says too little.
Ranges = dict[str, tuple[float, float]]

_CONVOLUTIONS = ("conv2d", "depthwise_conv2d", "conv2d_transpose")
# Ops, each with the position of an operand, that take a scale or a variance there.
_POSITIVE_OPERANDS = {
    ("batch_norm", 2),
    ("batch_norm", 3),
    ("layer_norm", 1),
    ("multiply", 0),
    ("multiply", 1),
}


def _load(path: pathlib.Path) -> Program:
    if path.suffix != ".json":
        return paddle.pir.translate_to_pir(core.ProgramDesc(path.read_bytes()))
    program = Program()
    core.deserialize_pir_program(str(path), program)
    return program


def _kind(op: Operation) -> str:
    return str(op.name()).partition(".")[2].rstrip("_")


def _parameters(program: Program) -> Iterator[tuple[str, Value]]:
    for op in program.global_block().ops:
        if _kind(op) == "parameter":
            yield op.attrs()["parameter_name"], op.result(0)


def _use(value: Value) -> tuple[Operation, int]:
    """An op that computes with the value, and which of its operands that is."""
    op = value.all_used_ops()[0]
    if _kind(op) in ("reshape", "combine"):
        return _use(op.result(0))
    return op, [operand.is_same(value) for operand in op.operands_source()].index(True)


def _draw(name: str, value: Value, ranges: Ranges, rng: np.random.Generator) -> Array:
    for glob, (low, high) in ranges.items():
        if fnmatch.fnmatchcase(name, glob):
            return rng.uniform(low, high, value.shape)
    op, position = _use(value)
    if (_kind(op), position) in _POSITIVE_OPERANDS:
        return rng.uniform(0.7, 1.3, value.shape)
    noise = rng.standard_normal(value.shape)
    if _kind(op) == "embedding":
        return noise
    if _kind(op) in _CONVOLUTIONS:
        return noise / math.sqrt(math.prod(value.shape[1:]))
    if len(value.shape) == 2 and _kind(op) != "add":
        by_rows = _kind(op) == "rnn" or op.attrs().get("transpose_y")
        return noise / math.sqrt(value.shape[1 if by_rows else 0])
    return 0.2 * noise


def _calibrate(program: Program, weights: Arrays, inputs: Arrays) -> None:
    """Scales each filter in turn, so that its convolution gives values of size 1."""
    block = program.global_block()
    convolutions = [op for op in block.ops if _kind(op) in _CONVOLUTIONS]
    if not convolutions:
        return
    # What follows the last one, such as a long loop, would only cost time.
    for op in block.ops[: block.ops.index(convolutions[-1]) : -1]:
        block.remove_op(op)
    scope = paddle.static.global_scope()
    for name, value in weights.items():
        scope.var(name).get_tensor().set(value, paddle.CPUPlace())
    executor = paddle.static.Executor(paddle.CPUPlace())
    results = [op.result(0) for op in convolutions]
    names = [op.operand_source(1).name for op in convolutions]
    for index, name in enumerate(names):
        result = executor.run(program, feed=inputs, fetch_list=results)[index]
        weights[name] /= np.sqrt(np.mean(result**2))
        scope.var(name).get_tensor().set(weights[name], paddle.CPUPlace())


def _save(weights: Arrays, path: pathlib.Path) -> None:
    names = sorted(weights)
    tensors = [core.DenseTensor() for _ in names]
    for name, tensor in zip(names, tensors, strict=True):
        tensor.set(weights[name], paddle.CPUPlace())
    overwrite, as_float16, to_memory = True, False, False
    core.save_combine_func(tensors, names, str(path), overwrite, as_float16, to_memory)


def write(
    program_path: pathlib.Path, path: pathlib.Path, inputs: Arrays, ranges: Ranges
) -> None:
    """Writes weights under which values neither vanish nor saturate on such inputs."""
    rng = np.random.default_rng(0)
    with paddle.pir_utils.IrGuard():
        program = _load(program_path)
        weights = {
            name: _draw(name, value, ranges, rng).astype(np.float32)
            for name, value in _parameters(program)
        }
        _calibrate(program, weights, inputs)
    _save(weights, path)
