"""Places where a gradient stops."""

import paddle

from tests.conformance.random_models.scope import Trait


def detached_input(m, h):
    return h + m.linear()(h.detach())


def straight_through(m, h):
    x = m.linear()(h)
    return x + (paddle.tanh(x) - x).detach()


def detached_scale(m, h):
    return m.linear()(h) / (1 + (h * h).mean(-1, keepdim=True).detach())


def detached_weight(m, h):
    m.has(Trait.NOT_IN_PDMODEL)
    layer = m.linear()
    return paddle.tanh(paddle.matmul(layer(h), layer.weight.detach()))


def detach_in_loop(m, h):
    x, i = m.linear()(h), paddle.zeros([], "int64")
    while i < 3:
        x = x.detach() * 0.25 + x * 0.75 + 0.1
        i = i + 1
    return x


def write_after_detach(m, h):
    m.has(Trait.NOT_IN_PDMODEL)
    x = m.linear()(h) * 1.5
    alias = x.detach()
    x[:, 0] = 0.5
    return x + alias


def teacher(m, h):
    m.has(Trait.NOT_IN_PDMODEL)
    student = m.linear()
    source = m.choose(student, m.linear())
    with paddle.no_grad():
        target = paddle.tanh(source(h))
    m.penalise(((student(h) - target) ** 2).mean())
    return h + target


def stopped_by_flag(m, h):
    m.has(Trait.NOT_IN_PDMODEL)
    x = paddle.tanh(m.linear()(h))
    x.stop_gradient = True
    return m.linear()(h) * x + h


def stopped_after_branch(m, h):
    m.has(Trait.NOT_IN_PDMODEL)
    x = m.linear()(h)
    gate = x * 0.5
    if m.x.mean() > 0:
        gate = paddle.tanh(x)
    gate.stop_gradient = True
    return x * gate + h


def stopped_in_branch(m, h):
    m.has(Trait.NOT_IN_PDMODEL)
    x = m.linear()(h)
    if m.x.mean() > 0:
        with paddle.no_grad():
            gate = paddle.tanh(x)
        x = x * gate
    return x + h
