"""Models that write in place, stop gradients, or have layers in eval mode."""

import dataclasses
from collections.abc import Callable
from typing import Any

import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.nn.quant.quant_layers import FakeQuantMovingAverageAbsMax
from paddle.quantization.quanters.abs_max import FakeQuanterWithAbsMaxObserverLayer

Tensor = Any
Body = Callable[[Any, Tensor], Tensor]


class Network(nn.Layer):  # type: ignore[misc]
    """The layers that the bodies choose from."""

    def __init__(self, body: Body) -> None:
        super().__init__()
        self.body = body
        self.a, self.b = nn.Linear(4, 4), nn.Linear(4, 4)
        self.frozen = nn.Linear(4, 4)
        for weight in self.frozen.parameters():
            weight.trainable = False
        self.norm = nn.BatchNorm1D(4)
        self.eval_norm, self.eval_dropout = nn.BatchNorm(4), nn.Dropout()
        self.eval_norm.eval()
        self.eval_dropout.eval()
        self.quantize = FakeQuantMovingAverageAbsMax()
        self.quanter = FakeQuanterWithAbsMaxObserverLayer(self.a)
        self.spectral_norm = nn.SpectralNorm([4, 4])
        self.register_buffer("centre", paddle.ones([4]))
        self.register_buffer("table", paddle.ones([2, 4]))
        self.register_buffer("count", paddle.zeros([1], "int64"))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        error = self.body(self, x) - y
        return (error * error).mean()


@dataclasses.dataclass(frozen=True)
class Case:
    body: Body
    formats: tuple[str, ...]
    batch: int
    saved_in_no_grad: bool


CASES: dict[str, Case] = {}


def _add(*bodies: Body, only: str = "", batch: int = 4, no_grad: bool = False) -> None:
    for body in bodies:
        name = body.__name__ + "_saved_in_no_grad" * no_grad
        CASES[name] = Case(
            body, (only,) if only else ("json", "pdmodel"), batch, no_grad
        )


def moving_average(net: Any, x: Tensor) -> Tensor:
    """A copy keeps the old numbers, and a detached buffer has the new ones."""
    h, old, shared = net.a(x), net.centre * 1, net.centre.reshape([1, 4])
    net.centre[:] = 0.5 * net.centre + 0.5 * h.mean(0).detach()
    return net.b(h - net.centre) + old * shared


def counter(net: Any, x: Tensor) -> Tensor:
    count = paddle.assign(net.count + 1, net.count)
    return net.a(x) * count.astype("float32") * 0.5


def overwritten(net: Any, x: Tensor) -> Tensor:
    h = net.a(x)
    with paddle.no_grad():
        centre = paddle.assign(h.mean(0), net.centre)
    return h - centre


def two_writes(net: Any, x: Tensor) -> Tensor:
    net.table[0] = net.table[1] + x.detach().mean(0)
    net.table[1] = net.table[0] * 0.5
    return net.a(x) * net.table.mean(0)


def write_in_loop(net: Any, x: Tensor) -> Tensor:
    h = net.a(x)
    for _ in range(paddle.shape(x)[0]):
        net.centre[:] = net.centre * 0.9
        h = h + net.centre
    return h + net.centre


def write_in_if(net: Any, x: Tensor) -> Tensor:
    h = net.a(x)
    if x[0, 0] > -0.6:
        h = h + paddle.assign(net.centre * 0.5, net.centre)
    return h + net.centre


def write_through_reshape(net: Any, x: Tensor) -> Tensor:
    flat = net.table.reshape([8])
    flat[2:6] = flat[2:6] * 0.5
    return net.a(x) * flat[:4]


def infinite_buffer(net: Any, x: Tensor) -> Tensor:
    net.table[0] = net.table[0] * 1e30
    return net.a(x) * net.table[1]


def quantized(net: Any, x: Tensor) -> Tensor:
    return net.b(net.quantize(net.a(x)))


def observed(net: Any, x: Tensor) -> Tensor:
    return net.b(net.quanter(net.a(x)))


def writes_in_and_after_if(net: Any, x: Tensor) -> Tensor:
    centre = net.centre
    if x[0, 0] > -0.6:
        centre[0] = centre[1] * 0.5
    centre[1] = centre[1] + 1
    return net.a(x) * centre


def writes_in_nested_ifs(net: Any, x: Tensor) -> Tensor:
    centre = net.centre
    if x.mean() > -10:  # noqa: SIM102
        if x[0, 0] > -0.6:
            centre[0] = centre[1] * 0.5
    centre[1] = centre[1] + 1
    return net.a(x) * centre


def one_row(net: Any, x: Tensor) -> Tensor:
    return net.b(net.norm(net.a(x)))


def write_through_slice(net: Any, x: Tensor) -> Tensor:
    row = net.table[0]
    row[1:] = row[1:] * 0.5
    return net.a(x) * row


def spectral(net: Any, x: Tensor) -> Tensor:
    return paddle.matmul(x, net.spectral_norm(net.a.weight))


def clipped_weight(net: Any, x: Tensor) -> Tensor:
    with paddle.no_grad():
        weight = paddle.assign(net.b.weight * 0.5, net.b.weight)
    return paddle.matmul(net.a(x), weight)


_add(moving_average, counter, overwritten, two_writes, write_in_loop)
_add(write_through_reshape, write_through_slice, clipped_weight)
_add(writes_in_nested_ifs)
_add(spectral, infinite_buffer, only="json")
_add(write_in_if, writes_in_and_after_if, observed, only="json")
_add(quantized, only="pdmodel")
_add(one_row, batch=1)


def list_in_loop(net: Any, x: Tensor) -> Tensor:
    h, rows = net.a(x), []
    for i in range(paddle.shape(x)[0]):
        rows.append(paddle.tanh(h[i]))
    return net.b(paddle.stack(rows) + h)


def sum_in_loop(net: Any, x: Tensor) -> Tensor:
    h, total = net.a(x), paddle.zeros([4])
    for i in range(paddle.shape(x)[0]):
        h = paddle.tanh(net.b(h))
        total = total + h[i]
    return h + total * 0.5


def no_grad_in_loop(net: Any, x: Tensor) -> Tensor:
    # Paddle 3.3 now and then crashes in tracing a gate that the loop first defines.
    gate = h = net.a(x)
    for _ in range(paddle.shape(x)[0]):
        with paddle.no_grad():
            gate = paddle.tanh(h)
        h = h * gate
    return h


def stop_after_loop(net: Any, x: Tensor) -> Tensor:
    h, target = net.a(x), net.b(x)
    for _ in range(paddle.shape(x)[0]):
        target = paddle.sin(target)
    target.stop_gradient = True
    return h * target


def stop_after_if(net: Any, x: Tensor) -> Tensor:
    h, g = net.a(x), net.b(x)
    if x.mean() > 0:  # noqa: SIM108
        t = paddle.tanh(h)
    else:
        t = paddle.sin(g)
    t.stop_gradient = True
    return h * t + g


def only_else_has_gradient(net: Any, x: Tensor) -> Tensor:
    h, total = net.a(x), paddle.zeros([4])
    if x.mean() > 0:  # noqa: SIM108
        t = h.detach()
    else:
        t = paddle.sin(h)
    if x.mean() > -1:
        total[:2] = h[0, :2]
    return t * 2 + total


def no_grad_of_list(net: Any, x: Tensor) -> Tensor:
    h = net.a(x)
    with paddle.no_grad():
        both = paddle.stack([h, net.b(x)])
    return h * both.mean(0)


def stop_after_use(net: Any, x: Tensor) -> Tensor:
    h = net.a(x)
    g = paddle.tanh(h)
    h.stop_gradient = True
    return g + h


def write_under_no_grad(net: Any, x: Tensor) -> Tensor:
    h = net.a(x) * 1
    with paddle.no_grad():
        h[0] = 1.0
    return net.b(h)


def masked_write_after_detach(net: Any, x: Tensor) -> Tensor:
    h = net.a(x) * 1
    target = h.detach()
    h[x > 1] = 0.0
    return net.b(h) - target


_add(list_in_loop, no_grad_in_loop, stop_after_loop, stop_after_if, only="json")
_add(only_else_has_gradient, no_grad_of_list, masked_write_after_detach, only="json")
_add(stop_after_use, write_under_no_grad, only="json")
_add(sum_in_loop)


def write_after_detach(net: Any, x: Tensor) -> Tensor:
    h = net.a(x) * 1
    target = h.detach()
    h[0] = 0.5
    return net.b(h) - target


def write_through_detach(net: Any, x: Tensor) -> Tensor:
    h = net.a(x) * 1
    data = h.detach()
    data[0] = 0.5
    return net.b(h) + data


def views_before_write(net: Any, x: Tensor) -> Tensor:
    h = net.a(x) * 1
    row, flat, turned = h[1], h.reshape([-1]), h.transpose([1, 0])
    h[:, 1] = 0.5
    return h + row + flat.mean() + turned.mean(1)


def reshaped_slices(net: Any, x: Tensor) -> Tensor:
    """Only a reshape that joins scattered elements makes a copy."""
    h = net.a(x) * 1
    rows, split = h[1:3].reshape([-1]), h[:, 1].reshape([2, 2])
    joined = h[:, :2].reshape([-1])
    h[1] = 0.5
    return h + rows[:4] + split.mean() + joined[:4]


def unbound(net: Any, x: Tensor) -> Tensor:
    h = net.a(x) * 1
    first, second, _, _ = paddle.unbind(h, -1)
    h[1] = 0.5
    first[0] = 0.25
    return h + first * 2 + second


def write_through_parts(net: Any, x: Tensor) -> Tensor:
    h = net.a(x) * 1
    left, middle = h[:, :2], h[:, 1:3]
    left[:, 1] = net.b(x)[:, 0]
    turned = h.reshape([-1, 2, 2]).transpose([1, 2, 0])
    turned[1, 0] = 0.5
    return paddle.concat([left, middle], 1) + h + turned.mean([0, 1])


def write_through_strides(net: Any, x: Tensor) -> Tensor:
    h = net.a(x) * 1
    even = h[:, ::2]
    even[0] = 0.5
    return h + even.mean()


def write_after_one_side(net: Any, x: Tensor) -> Tensor:
    h = net.a(x) * 1
    g = h
    if x.mean() > 0:
        g = h * 2
    g[:, 0] = 0.5
    return h + g


def rows_written_in_loop(net: Any, x: Tensor) -> Tensor:
    h = net.a(x)
    rows = paddle.zeros_like(h)
    shared = rows.detach()
    for i in range(paddle.shape(x)[0]):
        rows[i] = paddle.tanh(h[i]) + shared[0]
    return rows + shared


def detach_in_loop(net: Any, x: Tensor) -> Tensor:
    h = net.a(x) * 0.01
    for _ in range(paddle.shape(x)[0]):
        h = h.detach() * 2 + h
    return h


def detach_before_loop(net: Any, x: Tensor) -> Tensor:
    h = net.a(x) * 0.1
    first = h.detach()
    for _ in range(paddle.shape(x)[0]):
        h = first * 2 + h
    return h


_add(write_after_detach, write_through_detach, views_before_write)
_add(reshaped_slices, unbound, write_through_parts)
_add(write_through_strides, write_after_one_side)
_add(detach_in_loop, detach_before_loop)
_add(rows_written_in_loop, only="json")


def teacher(net: Any, x: Tensor) -> Tensor:
    with paddle.no_grad():
        target = paddle.tanh(net.b(x))
    return net.a(x) - target


def chain(net: Any, x: Tensor) -> Tensor:
    return net.b(paddle.tanh(net.a(x)))


def teacher_with_dropout(net: Any, x: Tensor) -> Tensor:
    with paddle.no_grad():
        target = net.eval_dropout(net.b(x))
    return net.a(x) - target


def frozen_dropout(net: Any, x: Tensor) -> Tensor:
    return net.a(x) - net.frozen(net.eval_dropout(net.frozen(x)))


def frozen_norm(net: Any, x: Tensor) -> Tensor:
    return net.a(net.eval_norm(net.frozen(x)).detach())


def ordinary_dropouts(net: Any, x: Tensor) -> Tensor:
    h = net.a(F.dropout(x)) + net.b(F.dropout(net.frozen(x)))
    return F.dropout(h) + F.dropout(x)


_add(teacher, frozen_dropout, frozen_norm, ordinary_dropouts)
_add(teacher_with_dropout, only="json")
_add(teacher, chain, only="json", no_grad=True)
