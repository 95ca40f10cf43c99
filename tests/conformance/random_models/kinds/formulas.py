"""Elementwise functions and scans, often at the values where they have a corner."""

import paddle
import paddle.nn.functional as F
from paddle import nn

from tests.conformance.random_models.scope import Trait


def _masked(m, h):
    """Padding makes exact zeros, and so ties."""
    return m.linear()(h) * m.mask.unsqueeze(-1)


def smooth_activation(m, h):
    function = m.choose(F.mish, F.softplus, F.softsign, F.log_sigmoid, F.tanhshrink)
    return h + function(m.linear()(h) * m.choose(1, 12)) * 0.2


def activation_at_zero(m, h):
    function = m.choose(F.elu, F.selu, F.celu, F.leaky_relu, F.relu6, F.hardswish)
    return h + function(_masked(m, h) + m.choose(0.0, 3.0))


def thresholds(m, h):
    function = m.choose(F.hardtanh, F.hardsigmoid, F.softshrink, F.hardshrink)
    return h + function(m.linear()(h) * 2)


def corners(m, h):
    x, y = _masked(m, h), m.linear()(h)
    zero = y - y.detach()  # Its gradient shows which side a tie takes.
    function = m.choose(paddle.maximum, paddle.minimum, paddle.fmax, paddle.fmin)
    return h + function(x + y - y.detach(), zero * 2) + paddle.abs(zero + x)


def clipped_at_a_bound(m, h):
    y = m.linear()(h)
    return h + paddle.clip(_masked(m, h) + y - y.detach(), 0.0, 1.0)


def tied_extremes(m, h):
    m.has(Trait.NOT_IN_PDMODEL)
    y = m.linear()(h)
    function = m.choose(paddle.max, paddle.min, paddle.amax, paddle.amin)
    return h + function(_masked(m, h) + y - y.detach(), 2, keepdim=True)


def norm_of_padding(m, h):
    order = m.choose(1, 2, 3)
    return h + paddle.linalg.norm(_masked(m, h) + 0.01, order, 2, keepdim=True) * 0.2


def spread(m, h):
    x, unbiased = m.linear()(h), m.choose(True, False)
    return h + m.choose(paddle.std, paddle.var)(x, m.choose(1, 2), unbiased, True)


def soft_maximum(m, h):
    x = m.linear()(h) * 3
    return h + 0.2 * paddle.logsumexp(x, 1, True) + 0.1 * paddle.logcumsumexp(x, 1)


def decay_by_product(m, h):
    gates = F.sigmoid(m.linear()(h))
    return h * paddle.cumprod(gates, 1) + paddle.prod(gates, 1, keepdim=True)


def running_extreme(m, h):
    return h + m.choose(paddle.cummax, paddle.cummin)(m.linear()(h), 1)[0]


def angles(m, h):
    x, y = m.linear()(h), m.linear()(h)
    return paddle.atan2(x, y * y + 0.5) + paddle.sin(x) * paddle.erf(y) + h


def logarithms(m, h):
    x = F.sigmoid(m.linear()(h)) * 0.9 + 0.05
    function = m.choose(paddle.log1p, paddle.log2, paddle.expm1, paddle.logit)
    return h + 0.3 * function(x) + 0.3 * paddle.asinh(x) + x ** (x + 0.5)


def wrapped_round(m, h):
    x = m.linear()(h)
    return h + paddle.remainder(x, paddle.full_like(x, -0.7)) + x - paddle.floor(x)


def blended(m, h):
    return paddle.lerp(h, m.linear()(h), F.sigmoid(m.weight(m.D)))


def gated_halves(m, h):
    return h + F.glu(m.linear(m.D, 2 * m.D)(h))


def uneven_parts(m, h):
    first, second, rest = paddle.split(m.linear()(h), [1, 2, -1], 2)
    return paddle.concat([rest * first, paddle.tanh(second), first], 2) + h


def repeated_heads(m, h):
    x = paddle.repeat_interleave(m.linear(m.D, 2)(h), 3, 2)
    return h + m.linear(6, m.D)(x)


def triangles(m, h):
    m.has(Trait.NOT_IN_PDMODEL)
    scores = paddle.matmul(m.linear()(h), h, transpose_y=True) * 0.1
    own = paddle.diagonal(scores, 0, 1, 2)
    mixed = paddle.tril(scores, -1) + paddle.diag_embed(paddle.tanh(own))
    return h + paddle.tanh(mixed @ h)


def padded_table(m, h):
    return h * m.layer(nn.Embedding, m.V, m.D, m.choose(0, -1))(m.ids) + h


def bucketed(m, h):
    bounds = paddle.to_tensor([-1.0, 0.0, 0.5])
    return h + m.layer(nn.Embedding, 4, m.D)(paddle.bucketize(m.x[:, :, 0], bounds))


def similar_to_weights(m, h):
    keys = m.weight(3, 1, 1, m.D).transpose([1, 2, 0, 3])
    return h + m.linear(3, m.D)(F.cosine_similarity(h.unsqueeze(2), keys, 3))


def middle_value(m, h):
    x = m.linear()(h)
    return h + paddle.median(x, 2, True) + paddle.kthvalue(x, 2, 1, True)[0]
