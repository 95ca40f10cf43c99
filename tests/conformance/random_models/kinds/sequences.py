"""Blocks of speech, graph and recommendation models, over the tokens of each row."""

import paddle
import paddle.nn.functional as F
from paddle import nn


def linear_bias_attention(m, h):
    places = paddle.arange(m.T).astype("float32")
    distance = paddle.abs(places.unsqueeze(0) - places.unsqueeze(1))
    scores = paddle.matmul(m.linear()(h), h, transpose_y=True) * 0.1
    scores = 3 * paddle.tanh(scores / 3) - F.softplus(m.weight(1)) * distance
    scores = paddle.where(distance < 3, scores, paddle.full_like(scores, -1e9))
    return h + F.softmax(scores) @ h


def linear_attention(m, h):
    query, key = F.elu(m.linear()(h)) + 1, F.elu(m.linear()(h)) + 1
    summary = paddle.cumsum(key.unsqueeze(-1) * h.unsqueeze(-2), 1)
    total = (query * paddle.cumsum(key, 1)).sum(-1, keepdim=True) + 0.1
    return (query.unsqueeze(-1) * summary).sum(2) / total


def decoder_layer(m, h):
    layer = m.layer(nn.TransformerDecoderLayer, m.D, m.divisor(m.D), 6, 0.0, "gelu")
    return layer(h, m.y, paddle.triu(paddle.full([m.T, m.T], -1e4), 1))


def subsampled(m, h):
    x = m.layer(nn.Conv1D, m.D, 4, 3, 2, 1, data_format="NLC")(h).transpose([0, 2, 1])
    x = m.layer(nn.Conv1DTranspose, 4, m.D, 4, 2, 1)(F.avg_pool1d(x, 3, 1, 1))
    return h + x.transpose([0, 2, 1])[:, : m.T]


def masked_by_length(m, h):
    keep = F.sequence_mask(m.ids[:, 0] % m.T + 1, m.T, "float32").unsqueeze(-1)
    return h + (m.linear()(h) * keep).sum(1, keepdim=True) / keep.sum(1, keepdim=True)


def messages_along_edges(m, h):
    edges = F.one_hot(m.ids % m.T, m.T)
    degree = paddle.rsqrt(edges.sum(1).unsqueeze(-1) + 1)
    return h + paddle.tanh(degree * paddle.matmul(edges, m.linear()(h), True))


def pairwise_interactions(m, h):
    x = m.linear()(h)
    return h + 0.05 * (
        paddle.square(x.sum(1, keepdim=True)) - (x**2).sum(1, keepdim=True)
    )


def crossed_features(m, h):
    layer, flat = m.linear(), h.reshape([-1, m.D])
    crossed = paddle.addmm(flat, flat, layer.weight, 0.5, 0.25) * paddle.tanh(flat)
    return paddle.tanh(crossed + layer.bias).reshape([-1, m.T, m.D]) + h


def best_few(m, h):
    scores = m.linear()(h)
    kept, places = paddle.topk(scores, 2, largest=m.choose(True, False))
    return h + (F.one_hot(places, m.D) * F.softmax(kept).unsqueeze(-1)).sum(2)


def interleaved_pairs(m, h):
    x = m.linear(m.D, 4)(h)
    turned = paddle.stack([-x[:, :, 1::2], x[:, :, ::2]], -1).flatten(2)
    return h + m.linear(4, m.D)(turned * x)


def differences(m, h):
    steps = paddle.diff(m.linear()(h), axis=1)
    return h + F.pad(steps, [1, 0], value=0.5, data_format="NLC")


def quantised_weight(m, h):
    weight = m.linear().weight
    scale = weight.abs().max().detach() / 7
    return h + h @ (weight + (paddle.round(weight / scale) * scale - weight).detach())
