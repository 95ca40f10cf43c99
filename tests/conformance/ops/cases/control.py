"""Branches, loops and tensor arrays."""

import paddle
from paddle.static.nn import cond, switch_case, while_loop

from tests.conformance.ops.program import Program, Tensor


def count_from(start: int) -> Tensor:
    return paddle.full([1], start, "int64")


def recur(x: Tensor, weight: Tensor, steps: Tensor) -> Tensor:
    def body(i: Tensor, h: Tensor) -> list[Tensor]:
        return [i + 1, paddle.tanh(paddle.matmul(h, weight) + x)]

    return while_loop(lambda i, _: i < steps, body, [count_from(0), x * 0])


def nested(x: Tensor, steps: Tensor) -> Tensor:
    def outer(i: Tensor, total: Tensor) -> list[Tensor]:
        def inner(j: Tensor, y: Tensor) -> list[Tensor]:
            return [j + 1, cond(paddle.mean(y) > 1, lambda: y - x, lambda: y + 2)]

        _, total = while_loop(lambda j, _: j < i, inner, [count_from(0), total + 1])
        return [i + 1, total]

    return while_loop(lambda i, _: i < steps, outer, [count_from(0), x * 2])


def grow(x: Tensor, steps: Tensor) -> Tensor:
    def body(i: Tensor, rows: Tensor) -> list[Tensor]:
        return [i + 1, paddle.concat([rows, rows[-1:] * 2])]

    return while_loop(lambda i, _: i < steps, body, [count_from(0), x * 1])


def collect(x: Tensor, steps: Tensor) -> list[Tensor]:
    array = paddle.tensor.array_write(x, count_from(0))

    def body(i: Tensor) -> list[Tensor]:
        paddle.tensor.array_write(paddle.tensor.array_read(array, i) * x, i + 1, array)
        return [i + 1]

    while_loop(lambda i: i < steps, body, [count_from(0)])
    joined = paddle.tensor.manipulation.tensor_array_to_tensor(array, 1, True)
    return [joined[0], paddle.tensor.array_length(array)]


def add_cases(p: Program) -> None:
    x = p.normal(6, 4, unknown=1)
    weight = p.normal(4, 4)
    for count in (0, 3):
        steps = p.data([count], "int64", unknown=0)
        p(recur, x, weight, steps)
        p(nested, x, steps)
        p(grow, x, steps)
        p(collect, x, steps)
        p(cond, steps > 1, lambda: paddle.matmul(x, weight), lambda: x - 1)
        p(cond, steps > 1, lambda: x[:, :1], lambda: x + 1)
        p(cond, steps > 1, lambda: x[x > 0], lambda: x[:, 0])
        p(switch_case, steps, {0: lambda: x, 3: lambda: x * 3}, lambda: x * 5)
    p(recur, x, weight, count_from(2))
    p(collect, x, count_from(2))
    p(cond, paddle.shape(x)[0] > 2, lambda: x + 1, lambda: x[:, :2])
