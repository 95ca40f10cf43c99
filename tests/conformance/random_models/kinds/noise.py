"""Random numbers. They are not Paddle's, so a split is compared with one device."""

import paddle
import paddle.nn.functional as F

from tests.conformance.random_models.scope import Trait


def _drop(m, x, axis=None):
    m.has(Trait.RANDOM)
    mode = m.choose("upscale_in_train", "downscale_in_infer")
    return F.dropout(x, 0.3, axis, mode=mode)


def dropout(m, h):
    return _drop(m, m.linear()(h))


def dropout_by_axis(m, h):
    return _drop(m, m.linear()(h), m.choose([0, 2], [1], [0]))


def dropout_time_major(m, h):
    return _drop(m, m.linear()(h).transpose([1, 0, 2])).transpose([1, 0, 2])


def dropout_of_a_weight(m, h):
    return paddle.matmul(h, _drop(m, m.weight(m.D, m.D)))


def dropout_in_branch(m, h):
    m.has(Trait.RANDOM)
    x = m.linear()(h)
    if m.x.mean() > 0:
        x = F.dropout(x, 0.3)
    return x


def stochastic_depth(m, h):
    m.has(Trait.RANDOM)
    keep = paddle.floor(0.7 + paddle.rand([paddle.shape(h)[0], 1, 1]))
    return h + m.linear()(h) * keep


def sampled_latent(m, h):
    m.has(Trait.RANDOM)
    return m.linear()(h) + paddle.randn(paddle.shape(h)) * F.sigmoid(h)
