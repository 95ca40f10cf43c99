"""Branches and loops that are saved as such.

A .pdmodel gives a loop's variable and its first value one name, so most loops start
from a copy.
"""

import paddle
import paddle.nn.functional as F

from tests.conformance.random_models.scope import Trait


def _condition(m, h, layer):
    """On the data, on a count, on an activation or on a weight."""
    tests = [m.x.mean(), m.mask.mean() - 0.6137, (h * m.y).mean(), layer.weight.mean()]
    return m.choose(*tests) > 0


def optional_layer(m, h):
    first, second = m.linear(), m.linear()
    x = first(h)
    if _condition(m, h, first):
        x = paddle.tanh(second(x))
    return x


def either_layer(m, h):
    first, second = m.linear(), m.linear()
    x = h
    if _condition(m, h, first):
        x = x + F.gelu(first(x))
    else:
        x = second(x) * m.mask.unsqueeze(-1) + h
    return x


def layer_in_both_branches(m, h):
    layer = m.linear()
    x = h * 0.5
    if _condition(m, h, layer):
        x = paddle.tanh(layer(x))
        x = x + h
    else:
        x = layer(h) - x
    return x


def nested_branches(m, h):
    first, second, third = m.linear(), m.linear(), m.linear()
    x = first(h)
    if _condition(m, h, first):
        x = x + h
        if m.y.mean() > 0:
            x = paddle.sin(second(x))
    else:
        x = third(x) * 0.5
    return x


def optional_penalty(m, h):
    layer, scale = m.linear(), m.weight(m.D)
    x, term = layer(h), paddle.zeros([])
    if _condition(m, h, layer):
        term = (x * x * scale).mean()
    m.penalise(term)
    return x


def write_in_branch(m, h):
    layer, shift = m.linear(), paddle.zeros([m.D])
    if m.x.mean() > -0.05:
        shift[:2] = layer.weight[0, :2]
    return layer(h) + shift


def guarded_logarithm(m, h):
    x = m.linear()(h)
    if x.min() > 0:
        x = paddle.log(x)
    return x


def counted_loop(m, h):
    m.has(Trait.NOT_IN_PDMODEL)
    layer, x, i = m.linear(), h, paddle.zeros([], "int64")
    while i < 3:
        x = paddle.tanh(layer(x + i.astype("float32"))) + h
        i = i + 1
    return x


def branch_in_loop(m, h):
    layer, x, i = m.linear(), h * 0.5, paddle.zeros([], "int64")
    while i < 2:
        if (m.x[:, :, 0] + i.astype("float32") * m.y[:, :, 0]).mean() > 0:
            x = paddle.tanh(layer(x))
        i = i + 1
    return x + h


def loop_writing_tokens(m, h):
    layer, x, i = m.linear(), paddle.zeros_like(h), paddle.zeros([], "int64")
    while i < m.T:
        x[:, i] = paddle.tanh(layer(h[:, i]))
        i = i + 1
    return x


def loop_by_batch_size(m, h):
    layer, x, i = m.linear(), h * 1, paddle.zeros([], "int64")
    while i * 4 < paddle.shape(h)[0]:
        x = paddle.tanh(layer(x))
        i = i + 1
    return x


def loop_on_data(m, h):
    small = m.x * 1
    while (small * small).mean() > 0.1:
        small = small * 0.5
    return m.linear()(h) + small


def list_from_loop(m, h):
    x, found = m.linear()(h), []
    for t in range(paddle.shape(h)[0] * 0 + 2):
        found.append(paddle.tanh(x[:, t]))
    return x + paddle.stack(found, 1).mean(1, keepdim=True)


def sum_from_loop(m, h):
    layer, x, total = m.linear(), h * 1, paddle.zeros([m.D])
    for _ in range(paddle.shape(h)[0] * 0 + 2):
        x = paddle.tanh(layer(x))
        total = total + x.mean([0, 1])
    return x + total
