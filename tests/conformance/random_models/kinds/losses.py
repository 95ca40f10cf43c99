"""Losses: plain means, masked ones, selections and functions of several sums."""

import paddle
import paddle.nn.functional as F

from tests.conformance.random_models.scope import Trait


def _logits(m, h):
    return m.linear(m.D, m.V)(h)


def _errors(m, h):
    return ((m.linear()(h) - m.y) ** 2).mean(-1)


def cross_entropy(m, h):
    return F.cross_entropy(_logits(m, h), m.labels)


def next_token(m, h):
    logits = paddle.matmul(h, m.table.weight, transpose_y=True)
    return F.cross_entropy(logits[:, :-1], m.ids[:, 1:], ignore_index=0)


def class_weighted(m, h):
    logits, weights = _logits(m, h).reshape([-1, m.V]), paddle.linspace(0.5, 2, m.V)
    return F.cross_entropy(logits, m.ids.reshape([-1]), weights.reshape([m.V]))


def smoothed_labels(m, h):
    return F.cross_entropy(_logits(m, h), m.ids, label_smoothing=0.1)


def likelihood(m, h):
    # Paddle's nll_loss corrupts its heap on a CPU.
    scores = F.log_softmax(_logits(m, h))
    return -paddle.take_along_axis(scores, m.ids.unsqueeze(-1), 2).mean()


def summed_over_rows(m, h):
    total = F.cross_entropy(_logits(m, h), m.labels, reduction="sum")
    return total / paddle.shape(h)[0].astype("float32") / m.T


def regression(m, h):
    return m.choose(F.mse_loss, F.l1_loss, F.smooth_l1_loss)(m.linear()(h), m.y)


def binary(m, h):
    logits, labels = m.linear()(h) + 0.01 * m.x, (m.y > 0).astype("float32")
    return F.binary_cross_entropy_with_logits(logits, labels, m.mask.unsqueeze(-1))


def cosine(m, h):
    return 1 - F.cosine_similarity(m.linear()(h) + m.x, m.y, -1).mean()


def distillation(m, h):
    return 5 * F.kl_div(F.log_softmax(m.linear()(h)), F.softmax(m.y), "mean")


def masked_mean(m, h):
    return (_errors(m, h) * m.mask).sum() / m.mask.sum().clip(min=1)


def mean_of_masked_means(m, h):
    axis = m.choose(0, 1)
    return ((_errors(m, h) * m.mask).sum(axis) / m.mask.sum(axis).clip(min=1)).mean()


def mean_or_masked_mean(m, h):
    errors = _errors(m, h)
    loss = errors.mean() * 0.5
    if m.mask.mean() > 0.6137:
        loss = (errors * m.mask).sum() / m.mask.sum()
    return loss


def selected_mean(m, h):
    m.has(Trait.SEGMENTS)
    return paddle.masked_select(_errors(m, h), m.mask > 0.5).mean()


def head_on_selection(m, h):
    m.has(Trait.SEGMENTS)
    keep = m.mask > 0.5
    return F.cross_entropy(_logits(m, h[keep]), m.ids[keep])


def hard_examples(m, h):
    m.has(Trait.SEGMENTS)
    errors = _errors(m, h)
    return errors[errors > 0.4].mean()


def root_mean_square(m, h):
    return paddle.sqrt(_errors(m, h).mean())


def learnt_uncertainty(m, h):
    spread = m.weight()
    return _errors(m, h).mean() * paddle.exp(-spread) + spread


def self_normalised(m, h):
    loss = _errors(m, h).mean()
    return loss / (loss.detach() + 1)


def dice(m, h):
    chances = F.sigmoid(_errors(m, h) - 1)
    return 1 - (2 * (chances * m.mask).sum() + 1) / (chances.sum() + m.mask.sum() + 1)


def mean_and_variance(m, h):
    errors = _errors(m, h)
    return errors.mean() + 0.3 * errors.var()


def worst_token(m, h):
    return 0.2 * _errors(m, h).max()


def contrastive(m, h):
    scores = paddle.matmul(m.linear()(h).mean(1), m.y.mean(1), transpose_y=True)
    return F.cross_entropy(scores, paddle.arange(paddle.shape(h)[0]))


def focal(m, h):
    wanted = F.one_hot(m.ids, m.V)
    return F.sigmoid_focal_loss(_logits(m, h), wanted, reduction="mean")


def weighted_positives(m, h):
    weights, wanted = paddle.linspace(0.5, 2, m.D), (m.y > 0).astype("float32")
    logits = m.linear()(h)
    return F.binary_cross_entropy_with_logits(logits, wanted, pos_weight=weights)


def ranking(m, h):
    scores = m.linear(m.D, 2)(h)
    sign = m.mask * 2 - 1
    return F.margin_ranking_loss(scores[:, :, 0], scores[:, :, 1], sign, 0.3)


def triplets(m, h):
    x = m.linear()(h)
    return F.triplet_margin_loss(x[:, 0], x[:, 1], m.y[:, 0], 2.0)


def gaussian_likelihood(m, h):
    variance = F.softplus(m.linear()(h)) + 0.1
    return ((m.linear()(h) - m.y) ** 2 / variance + paddle.log(variance)).mean()
