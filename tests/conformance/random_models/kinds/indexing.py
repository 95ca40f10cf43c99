"""Reads, writes and rearrangements within each row of the batch."""

import paddle
import paddle.nn.functional as F

from tests.conformance.random_models.scope import Trait


def write_token(m, h):
    x = m.linear()(h) * 1.5
    x[:, 0] = m.weight(m.D)
    return x


def write_strided(m, h):
    x = m.linear()(h) * 1.5
    x[:, :, ::2] = paddle.tanh(h[:, :, ::2])
    x[:, -1, 1:3] = 0.5
    return x


def add_in_place(m, h):
    x = m.linear()(h) * 1.5
    x[:, 1:] += h[:, :-1]
    return x


def shift_into_zeros(m, h):
    x = paddle.zeros_like(h)
    x[:, 1:] = m.linear()(h)[:, :-1]
    return x + h


def write_by_mask(m, h):
    m.has(Trait.NOT_IN_PDMODEL)
    x = m.linear()(h) * 1.5
    x[m.mask < 0.5] = 0.25
    return x


def fill_by_mask(m, h):
    return paddle.masked_fill(m.linear()(h), m.mask.unsqueeze(-1) < 0.5, -0.5)


def put_by_index(m, h):
    at = m.ids.unsqueeze(-1) % m.D
    how = m.choose("assign", "add")
    return paddle.put_along_axis(m.linear()(h), at, h[:, :, :1], 2, how)


def add_at_columns(m, h):
    return paddle.index_add(m.linear()(h), paddle.to_tensor([0, 0, 2]), 2, h[:, :, :3])


def take_tokens(m, h):
    at = (m.ids % m.T).unsqueeze(-1).tile([1, 1, m.D])
    return paddle.take_along_axis(m.linear()(h), at, 1)


def pick_by_row_number(m, h):
    m.has(Trait.NOT_IN_PDMODEL)
    x = m.linear()(h)
    return x + x[paddle.arange(paddle.shape(h)[0]), m.ids[:, 0] % m.T].unsqueeze(1)


def time_major(m, h):
    x = paddle.tanh(m.linear()(h.transpose([1, 0, 2]).reshape([-1, m.D])))
    return x.reshape([m.T, -1, m.D]).transpose([1, 0, 2])


def flattened(m, h):
    x = m.linear(m.T * m.D, m.T * m.D)(h.flatten(1))
    return x.reshape([-1, m.D, m.T]).transpose([0, 2, 1])


def running_sum(m, h):
    return paddle.cumsum(m.linear()(h), m.choose(1, 2)) * 0.3


def sorted_values(m, h):
    return paddle.sort(m.linear()(h) + m.x, m.choose(1, 2), m.choose(False, True))


def rolled_and_flipped(m, h):
    return paddle.roll(m.linear()(h), [1, -2], [1, 2]) + paddle.flip(h, [1])


def reversed_list(m, h):
    return paddle.stack(paddle.unbind(m.linear()(h), 1)[::-1], 1)


def reflected(m, h):
    mode = m.choose("reflect", "replicate", "circular")
    return F.pad(m.linear()(h), [2, 1], mode, data_format="NCL")[:, :, : m.D]


def pooled_by_mask(m, h):
    mask = m.mask.unsqueeze(-1)
    count = mask.sum(1, keepdim=True).clip(min=1)
    return h + (m.linear()(h) * mask).sum(1, keepdim=True) / count


def extremes(m, h):
    smooth = paddle.logsumexp(m.linear()(h), 1, keepdim=True)
    return h + smooth - (h + m.x).max(2, keepdim=True)


def nearest_word(m, h):
    scores = paddle.matmul(h + m.x, m.table.weight, transpose_y=True)
    return h + m.table(paddle.argmax(scores, -1))


def class_token(m, h):
    token = m.weight(1, 1, m.D).expand([paddle.shape(h)[0], -1, -1])
    return paddle.concat([token, m.linear()(h)[:, :-1]], 1)


def gathered_weights(m, h):
    chosen = paddle.gather(m.weight(3, m.D, m.D), m.ids[:, 0] % 3)
    return paddle.tanh(paddle.bmm(h, chosen))


def selected_tokens(m, h):
    m.has(Trait.SEGMENTS)
    tokens = h.reshape([-1, m.D])
    at = paddle.nonzero(m.mask.reshape([-1]))
    part = paddle.tanh(m.linear()(paddle.gather_nd(tokens, at)))
    return paddle.scatter_nd_add(tokens, at, part).reshape([-1, m.T, m.D])


def exact_share(m, h):
    is_whole = (m.x[:, :, 0] > -100).astype("float32").mean() >= 1
    return m.linear()(h) * is_whole.astype("float32")
