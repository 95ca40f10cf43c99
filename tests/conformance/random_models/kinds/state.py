"""Buffers that a step writes, and running statistics that are used oddly."""

import paddle
import paddle.nn.functional as F
from paddle import nn

from tests.conformance.random_models.scope import Trait


def moving_centre(m, h):
    centre, x = m.buffer(m.D), m.linear()(h)
    centre.value[:] = 0.5 * centre.value + 0.5 * x.mean([0, 1]).detach()
    return x - centre.value


def centre_of_last_step(m, h):
    m.has(Trait.UNSAVED)
    centre, x = m.buffer(m.D), m.linear()(h)
    result = x - centre.value
    paddle.assign(0.5 * centre.value + 0.5 * x.mean([0, 1]).detach(), centre.value)
    return result


def call_counter(m, h):
    m.has(Trait.UNSAVED)
    calls = m.buffer(1, dtype=m.choose("float32", "int64"))
    paddle.assign(calls.value + 1, calls.value)
    return m.linear()(h) * (2 / calls.value.astype("float32"))


def word_counts(m, h):
    m.has(Trait.UNSAVED)
    counts = m.buffer(m.V)
    counts.value[:] = counts.value + F.one_hot(m.ids, m.V).sum([0, 1])
    return m.linear()(h)


def largest_so_far(m, h):
    largest, x = m.buffer(1), m.linear()(h)
    largest.value[:] = paddle.maximum(largest.value, x.abs().max().detach())
    return x / largest.value


def partly_written(m, h):
    shift = m.buffer(m.D)
    shift.value[1:3] = m.x.mean([0, 1])[:2]
    return m.linear()(h) + shift.value


def written_in_branch(m, h):
    m.has(Trait.UNSAVED)
    level = m.buffer(m.D)
    if m.x.mean() > 0:
        paddle.assign(level.value * 0.5, level.value)
    return m.linear()(h) + level.value


def norm_used_twice(m, h):
    m.has(Trait.WHOLE_BATCH)
    norm = m.shared("tied_batch_norm", nn.BatchNorm1D, m.T)
    return norm(m.linear()(paddle.tanh(norm(h))))


def norm_of_a_weight(m, h):
    return h + m.layer(nn.BatchNorm1D, m.D, epsilon=1e-3)(m.weight(m.T, m.D))


def statistic_read_back(m, h):
    m.has(Trait.WHOLE_BATCH)
    norm = m.layer(nn.BatchNorm1D, m.D, data_format="NLC")
    return norm(m.linear()(h)) + norm._mean


def mean_beside_norm(m, h):
    x = m.linear()(h)
    norm = m.layer(nn.BatchNorm1D, m.D, data_format="NLC")
    return m.normalise(norm, x) + x.mean([0, 1])


def frozen_statistics(m, h):
    m.has(Trait.MODAL)
    return m.layer(nn.BatchNorm1D, m.T, use_global_stats=True)(m.linear()(h))


def norm_of_one_row(m, h):
    """Paddle passes a single row through in training, and leaves the statistics."""
    x = m.linear()(h)
    return x + m.layer(nn.BatchNorm1D, m.D)(m.weight(1, m.D))


def weight_norm_hook(m, h):
    m.has(Trait.UNSAVED)
    return m.layer(lambda: nn.utils.weight_norm(nn.Linear(m.D, m.D)))(h)


def own_rate_and_decay(m, h):
    m.has(Trait.UNSAVED)
    decay = m.choose(paddle.regularizer.L1Decay, paddle.regularizer.L2Decay)(0.2)
    attr = paddle.ParamAttr(learning_rate=0.3, regularizer=decay, need_clip=False)
    return m.layer(nn.Linear, m.D, m.D, attr)(h)


def rebound_buffer(m, h):
    m.has(Trait.UNSAVED)
    centre, x = m.buffer(m.D), m.linear()(h)
    centre.value = 0.5 * centre.value + 0.5 * x.mean([0, 1]).detach()
    return x - centre.value
