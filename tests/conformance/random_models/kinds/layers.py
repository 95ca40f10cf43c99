"""Ordinary layers, in unusual sizes and company."""

import paddle
import paddle.nn.functional as F
from paddle import nn

from tests.conformance.random_models.scope import Trait

_ACTIVATIONS = (
    *(nn.ReLU, nn.GELU, nn.Silu, nn.Tanh, nn.Sigmoid, nn.Hardswish, nn.ELU, nn.SELU),
    *(nn.LeakyReLU, nn.Softplus, nn.Mish, nn.PReLU, nn.Softsign, nn.Tanhshrink),
)


def dense(m, h):
    return m.layer(m.choose(*_ACTIVATIONS))(m.linear()(h))


def gated_mlp(m, h):
    wide = m.choose(3, 7, 12, 16)
    x = m.layer(nn.LayerNorm, m.choose(m.D, [m.T, m.D]))(h)
    x = F.silu(m.linear(m.D, wide)(x)) * m.linear(m.D, wide)(x)
    return h + m.linear(wide, m.D)(x)


def _attend(m, h, memory, bias):
    heads = m.divisor(m.D)
    groups = m.divisor(heads)
    size = m.D // heads
    q = m.linear()(h).reshape([0, 0, heads, size]).transpose([0, 2, 1, 3])
    both = m.linear(m.D, 2 * groups * size)(memory).reshape([0, 0, 2 * groups, size])
    k, v = paddle.split(both.transpose([0, 2, 1, 3]), 2, 1)
    k, v = k.tile([1, heads // groups, 1, 1]), v.tile([1, heads // groups, 1, 1])
    scores = paddle.matmul(q, k, transpose_y=True) * size**-0.5 + bias
    mixed = paddle.matmul(F.softmax(scores), v).transpose([0, 2, 1, 3])
    return h + m.linear()(mixed.reshape([-1, m.T, m.D]))


def causal_attention(m, h):
    return _attend(m, h, h, paddle.triu(paddle.full([m.T, m.T], -1e9), 1))


def padded_attention(m, h):
    return _attend(m, h, h, (m.mask.unsqueeze([1, 2]) - 1) * 30)


def cross_attention(m, h):
    return _attend(m, h, m.earlier(), m.weight(m.T, m.T))


def masked_attention(m, h):
    """Some queries may see only padding."""
    heads = m.divisor(m.D)
    groups, size = m.divisor(heads), m.D // heads
    q = m.linear()(h).reshape([0, 0, heads, size]).transpose([0, 2, 1, 3])
    both = m.linear(m.D, 2 * groups * size)(h).reshape([0, 0, 2 * groups, size])
    k, v = paddle.split(both.repeat_interleave(heads // groups, 2), 2, 2)
    scores = paddle.matmul(q * size**-0.5, k.transpose([0, 2, 3, 1]))
    places = paddle.arange(m.T)
    distance = places.unsqueeze(1) - places.unsqueeze(0)
    is_near = (distance < m.choose(2, m.T)).astype("float32")
    shown = (distance >= 0).astype("float32") * is_near
    if m.choose(False, True):
        shown = shown * (m.mask.unsqueeze([1, 2]) > 0).astype("float32")
    if m.choose(False, True):
        scores = scores + (shown - 1) * 1e30
    else:
        scores = paddle.where(shown > 0, scores, paddle.full_like(scores, -1e4))
    mixed = paddle.matmul(F.softmax(scores), v.transpose([0, 2, 1, 3]))
    return h + mixed.transpose([0, 2, 1, 3]).reshape([-1, m.T, m.D])


def encoder_layer(m, h):
    first = m.choose(False, True)
    heads = m.divisor(m.D)
    make = nn.TransformerEncoderLayer
    return m.layer(make, m.D, heads, 6, dropout=0.0, normalize_before=first)(h)


def rotary(m, h):
    frequencies = m.weight(1, m.D, trainable=False)
    angles = paddle.matmul(m.ids.astype("float32").unsqueeze(-1), frequencies)
    x, half = m.linear()(h), m.D // 2
    turned = paddle.concat([-x[:, :, half:], x[:, :, :half]], -1)
    return x * paddle.cos(angles) + turned * paddle.sin(angles)


def long_skip(m, h):
    return m.linear(2 * m.D, m.D)(paddle.concat([h, m.earlier()], -1))


def tied_call(m, h):
    return paddle.tanh(m.shared("tied", nn.Linear, m.D, m.D)(h))


def tied_transposed(m, h):
    tied = m.shared("tied", nn.Linear, m.D, m.D)
    return paddle.matmul(h, tied.weight, transpose_y=True) + tied.weight[1] * tied.bias


def tied_norm(m, h):
    return m.linear()(m.shared("tied_layer_norm", nn.LayerNorm, m.D)(h))


def tied_table(m, h):
    scores = paddle.matmul(h, m.table.weight, transpose_y=True)
    return h + paddle.matmul(F.softmax(scores), m.table.weight)


def second_table(m, h):
    table = m.layer(nn.Embedding, m.V, m.D, padding_idx=m.choose(None, 1, -1))
    return h * table(m.ids) + m.table((m.ids + 1) % m.V)


def low_rank(m, h):
    m.linear()  # Never called.
    base = m.weight(m.D, m.D, trainable=False)
    return paddle.matmul(h, base + paddle.matmul(m.weight(m.D, 2), m.weight(2, m.D)))


def normalised_weight(m, h):
    v = m.weight(m.D, m.D)
    norm = paddle.linalg.norm(v, 2, m.choose(0, 1), keepdim=True)
    return paddle.tanh(paddle.matmul(h, m.weight(m.D) * v / norm))


def bilinear(m, h):
    return paddle.tanh(
        paddle.einsum("bti,oij,btj->bto", h, m.weight(m.D, m.D, m.D), m.x) * 0.3
    )


def token_mixer(m, h):
    return h + paddle.einsum("btd,ts->bsd", h, m.weight(m.T, m.T))


def scalar_gate(m, h):
    gate = F.sigmoid(m.weight(*m.choose((), (1,), (1, 1, 1))))
    return h * gate + m.linear()(h) * (1 - gate)


def learnt_power(m, h):
    x = m.linear()(h)
    return (x * x + 1) ** (0.2 * m.weight(1)) - 1


def batch_norm_1d(m, h):
    affine = m.choose(None, None, False)
    options = {"weight_attr": affine, "bias_attr": affine}
    norm = m.layer(nn.BatchNorm1D, m.T, m.choose(0.9, 0.5), **options)
    return m.normalise(norm, m.linear()(h))


def batch_norm_of_tokens(m, h):
    x = m.normalise(m.layer(nn.BatchNorm1D, m.D), m.linear()(h).reshape([-1, m.D]))
    return x.reshape([-1, m.T, m.D])


def batch_norm_of_input(m, h):
    norm = m.layer(nn.BatchNorm2D, m.D, data_format="NHWC")
    return m.linear()(h) + m.normalise(norm, m.x.unsqueeze(1)).squeeze(1)


def group_norm(m, h):
    norm = m.layer(nn.GroupNorm, m.divisor(m.T), m.T, epsilon=0.01)
    return norm(m.linear()(h).unsqueeze(2)).squeeze(2)


def instance_norm(m, h):
    return m.layer(nn.InstanceNorm1D, m.T, epsilon=0.01)(m.linear()(h))


def rms_norm(m, h):
    return h * paddle.rsqrt((h * h).mean(-1, keepdim=True) + 1e-3) * m.weight(m.D)


def unit_length(m, h):
    m.has(Trait.NOT_IN_PDMODEL)
    return F.normalize(m.linear()(h) + 0.3, axis=m.choose(1, 2))


def causal_convolution(m, h):
    kernel, dilation = m.choose(1, 2, 3, 5), m.choose(1, 2)
    x = F.pad(h.transpose([0, 2, 1]), [(kernel - 1) * dilation, 0], data_format="NCL")
    groups = m.divisor(m.D)
    x = m.layer(nn.Conv1D, m.D, m.D, kernel, dilation=dilation, groups=groups)(x)
    return h + paddle.tanh(x).transpose([0, 2, 1])


def _as_image(m, h):
    wide = m.choose(2, 3, 8, 17)
    return paddle.tanh(m.layer(nn.Conv2D, 1, wide, 3, padding=1)(h.unsqueeze(1))), wide


def down_and_up(m, h):
    x, wide = _as_image(m, h)
    x = m.layer(nn.Conv2D, wide, wide, 3, 2, 1, groups=m.divisor(wide))(x)
    return h + m.layer(nn.Conv2DTranspose, wide, 1, 3, 2)(x)[:, 0, : m.T, : m.D]


def pool_and_resize(m, h):
    x, _ = _as_image(m, h + m.x)
    x = m.choose(F.max_pool2d, F.avg_pool2d)(x, m.choose(2, 3), 2, 1)
    x = F.interpolate(x, [m.T, m.D], mode=m.choose("nearest", "bilinear"))
    return h + x.mean(1)


def squeeze_and_excite(m, h):
    x, wide = _as_image(m, h)
    gate = F.sigmoid(m.layer(nn.Conv2D, wide, wide, 1)(F.adaptive_avg_pool2d(x, 1)))
    x = m.normalise(m.layer(nn.BatchNorm2D, wide), x * gate)
    return h + m.layer(nn.Conv2D, wide, 1, 3, padding=1)(x).squeeze(1)


def recurrent(m, h):
    make, ways = m.choose(nn.LSTM, nn.GRU, nn.SimpleRNN), m.choose(1, 2)
    layer = m.layer(make, m.D, 3, m.choose(1, 2), ["forward", "bidirect"][ways - 1])
    x, _ = layer(h, None, m.choose(None, m.ids[:, 0] % m.T + 1))
    return h + m.linear(3 * ways, m.D)(x)


def masked_cell(m, h):
    cell = m.layer(m.choose(nn.GRUCell, nn.SimpleRNNCell), m.D, m.D)
    state, states = paddle.zeros_like(h[:, 0]), []
    for t in range(m.T):
        keep = m.mask[:, t : t + 1]
        state = keep * cell(h[:, t], state)[0] + (1 - keep) * state
        states.append(state)
    return h + paddle.stack(states, 1)


def dense_experts(m, h):
    count = m.choose(2, 3)
    chances = F.softmax(m.linear(m.D, count)(h + m.x))
    top, chosen = paddle.topk(chances, m.choose(1, 2))
    gates = (F.one_hot(chosen, count) * top.unsqueeze(-1)).sum(2)
    for e in range(count):
        h = h + paddle.tanh(m.linear()(h)) * gates[:, :, e : e + 1]
    return h


def auxiliary_head(m, h):
    m.penalise(F.cross_entropy(m.linear(m.D, m.V)(h), m.ids))
    return paddle.tanh(m.linear()(h))


def penalised_weight(m, h):
    w = m.weight(m.D, m.D)
    m.penalise((w * w).mean())
    return paddle.tanh(paddle.matmul(h, w))


def in_float64(m, h):
    x = m.linear()(h).astype("float64")
    return (x * paddle.exp(-x * x)).astype("float32") + h


def empty_prompt(m, h):
    prompt = m.weight(1, 0, m.D).expand([paddle.shape(h)[0], -1, -1])
    return m.linear()(paddle.concat([prompt, h], 1))


def far_positions(m, h):
    positions = (m.ids * 257).astype("float32")
    frequencies = m.weight(m.D, trainable=False)
    return m.linear()(h) * paddle.cos(
        paddle.einsum("bt,d->btd", positions, frequencies)
    )
