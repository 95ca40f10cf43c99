"""Blocks in which a row of the batch sees the others, or its own number."""

import paddle
import paddle.nn.functional as F
from paddle import nn


def centred(m, h):
    x = m.linear()(h)
    return x - x.mean(m.choose(0, [0, 1]), keepdim=True)


def standardised(m, h):
    x = m.linear()(h)
    x = x - x.mean([0, 1])
    return x * paddle.rsqrt((x * x).mean([0, 1]) + 0.1)


def standardised_input(m, h):
    return m.linear()(h) + (m.x - m.x.mean(0)) / (m.x.std() + 1)


def scaled_by_largest(m, h):
    return m.linear()(h) / (1 + m.choose(h + m.x, m.x).abs().max())


def mixed_with_next_row(m, h):
    return m.linear()(h) + paddle.roll(m.choose(h, m.x), 1, 0)


def softmax_over_rows(m, h):
    return m.linear()(h) + F.softmax(h, 0)


def first_row(m, h):
    return m.linear()(h) + m.choose(h, m.x)[:1]


def siamese(m, h):
    both = paddle.tanh(m.linear()(paddle.concat([h, m.x], 0)))
    left, right = paddle.split(both, 2, 0)
    return left * right + left


def repeated_rows(m, h):
    x = m.linear()(paddle.repeat_interleave(h, 2, 0))
    return x.reshape([-1, 2, m.T, m.D]).sum(1) * 0.5


def stacked_views(m, h):
    x = paddle.tanh(m.linear()(paddle.stack([h, m.x], 1).reshape([-1, m.D])))
    return x.reshape([-1, 2, m.T, m.D]).mean(1)


def ramp_over_rows(m, h):
    count = paddle.shape(h)[0]
    ramp = paddle.arange(count).astype("float32") / count.astype("float32")
    return m.linear()(h) * (1 + ramp).reshape([-1, 1, 1])


def table_of_rows(m, h):
    numbers = paddle.arange(paddle.shape(h)[0])
    return h + m.layer(nn.Embedding, 24, m.D)(numbers).unsqueeze(1)


def odd_rows(m, h):
    is_odd = paddle.arange(paddle.shape(h)[0]) % 2 == 1
    return paddle.where(is_odd.reshape([-1, 1, 1]), m.linear()(h), h)


def flat_row_index(m, h):
    at = paddle.arange(paddle.shape(h)[0]) * m.T + m.ids[:, 1] % m.T
    return h + paddle.gather(m.linear()(h).reshape([-1, m.D]), at).unsqueeze(1)


def weight_for_each_row(m, h):
    return m.linear()(h) + m.weight(m.fixed_rows(), 1, m.D)


def balanced_router(m, h):
    chances = F.softmax(m.linear(m.D, 3)(h + m.x)).reshape([-1, 3])
    loads = F.one_hot(paddle.argmax(chances, -1), 3).mean(0)
    m.penalise((loads * chances.mean(0)).sum())
    return h * chances[:, :1].reshape([-1, m.T, 1]) + h
