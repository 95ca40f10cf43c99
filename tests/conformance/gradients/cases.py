"""Small losses, each a function of one network, its input and its labels."""

import dataclasses
from collections.abc import Callable
from typing import Any

import paddle
import paddle.nn.functional as F
from paddle import nn

Tensor = Any
Loss = Callable[[Any, Tensor, Tensor], Tensor]

WIDTH = 8


class Network(nn.Layer):  # type: ignore[misc]
    """The layers that the losses choose from."""

    def __init__(self, loss: Loss) -> None:
        super().__init__()
        self.loss = loss
        self.first = nn.Linear(WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.frozen = nn.Linear(WIDTH, WIDTH)
        self.frozen.weight.trainable = False
        self.table = nn.Embedding(WIDTH, WIDTH)
        self.padded = nn.Embedding(WIDTH, WIDTH, padding_idx=1)
        self.layer_norm = nn.LayerNorm(WIDTH)
        self.conv = nn.Conv2D(2, 4, 3, stride=2, padding=1, bias_attr=False)
        self.deconv = nn.Conv2DTranspose(4, 2, 3, stride=2, groups=2)
        self.batch_norm = nn.BatchNorm2D(4, momentum=0.8)
        self.group_norm = nn.GroupNorm(2, 4)
        if loss is recurrent:
            self.lstm = nn.LSTM(WIDTH, WIDTH)
        self.kinks = self.create_parameter(
            [8], default_initializer=nn.initializer.Assign([-3.0, -1, 0, 0, 1, 3, 6, 6])
        )

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        # Paddle does not save a model that ignores an input.
        return self.loss(self, x + 0 * y.unsqueeze(-1).astype("float32"), y)


@dataclasses.dataclass(frozen=True)
class Case:
    loss: Loss
    formats: tuple[str, ...] = ("json",)
    saved_in_eval: bool = False
    batch_norm: str = "default"
    attached: str = ""  # The kind of loss that Regatta adds to the output.


def gpt(net: Any, x: Tensor, y: Tensor) -> Tensor:
    """Logits, by a fused projection and a tied table."""
    hidden = net.table(paddle.clip(y, 0)) + x
    heads = net.qkv(net.layer_norm(hidden)).reshape([0, 0, 6, 4])
    q, k, v = paddle.split(heads.transpose([0, 2, 1, 3]), 3, axis=1)
    scores = F.softmax(paddle.matmul(q, k, transpose_y=True) * 0.5)
    hidden += paddle.matmul(scores, v).transpose([0, 2, 1, 3]).reshape([0, 0, WIDTH])
    hidden = F.gelu(net.first(F.gelu(hidden)), approximate=True)
    return paddle.matmul(hidden, net.table.weight, transpose_y=True)


def resnet(net: Any, x: Tensor, y: Tensor) -> Tensor:
    image = net.first(x).reshape([-1, 2, 6, 4])
    hidden = F.max_pool2d(F.relu(net.batch_norm(net.conv(image))), 2, 1, 1)
    again = net.batch_norm(net.conv(image * 2))
    pooled = F.avg_pool2d(hidden, 2, 1) + F.adaptive_avg_pool2d(again * again, 1)
    return (pooled * pooled).mean()


def _normalized(net: Any, x: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    hidden = net.conv(net.first(x).reshape([-1, 2, 6, 4]))
    affine = (net.batch_norm.weight, net.batch_norm.bias)
    hidden = F.batch_norm(hidden, mean, variance, *affine, training=True, momentum=0.5)
    return (hidden * hidden * hidden).mean()


def copied_statistics(net: Any, x: Tensor, y: Tensor) -> Tensor:
    """Only the second use updates the layer's own."""
    mean, variance = net.batch_norm._mean, net.batch_norm._variance
    loss = _normalized(net, x + 1, mean * 1, variance.clone())
    loss += _normalized(net, x + 2, mean, variance)
    return loss + _normalized(net, x + 3, paddle.assign(mean), variance + 0)


def detached_statistics(net: Any, x: Tensor, y: Tensor) -> Tensor:
    mean, variance = net.batch_norm._mean, net.batch_norm._variance
    return _normalized(net, x + 1, mean.detach(), variance.detach())


def read_statistics(net: Any, x: Tensor, y: Tensor) -> Tensor:
    """A copy keeps the old numbers, and a later read has the new ones."""
    mean, variance = net.batch_norm._mean, net.batch_norm._variance
    old = variance * 1
    loss = _normalized(net, x + 1, mean, variance)
    return loss * (mean + variance * 2 - old).mean()


def looped_statistics(net: Any, x: Tensor, y: Tensor) -> Tensor:
    mean, variance = net.batch_norm._mean, net.batch_norm._variance
    loss = x.mean()
    for _ in range(paddle.shape(x)[0]):
        loss = loss + _normalized(net, x + 1, mean, variance * 1)
    return loss


def decoder(net: Any, x: Tensor, y: Tensor) -> Tensor:
    hidden = net.group_norm(net.conv(net.first(x).reshape([-1, 2, 6, 4])))
    hidden = F.interpolate(net.deconv(hidden), scale_factor=1.5, mode="bilinear")
    hidden = F.interpolate(F.pad(hidden, [1, 1, 1, 1], "reflect"), scale_factor=2)
    return F.silu(hidden[:, :, ::3, 1:]).square().mean()


def stops(net: Any, x: Tensor, y: Tensor) -> Tensor:
    hidden = net.first(x)
    marked = paddle.tanh(hidden)
    marked.stop_gradient = True
    with paddle.no_grad():
        teacher = net.head(hidden)
    return (hidden.detach() * net.frozen(hidden) * marked + teacher * hidden).mean()


def padding(net: Any, x: Tensor, y: Tensor) -> Tensor:
    return (net.padded(paddle.clip(y, 0)) * x).sum()


def recurrent(net: Any, x: Tensor, y: Tensor) -> Tensor:
    return net.lstm(x)[0].square().mean()


def kinks(net: Any, x: Tensor, y: Tensor) -> Tensor:
    k = net.kinks
    parts = [F.relu(k), F.relu6(k), F.leaky_relu(k), F.elu(k, 2.0), F.hardswish(k)]
    parts += [F.hardtanh(k), paddle.clip(k, -1, 3), paddle.abs(k), paddle.asinh(k)]
    parts += [paddle.maximum(k, k * 0), paddle.fmin(k, k * 0), k * k.max()]
    parts += [F.softplus(k * 40), F.selu(k * 40), k * paddle.norm(k * 0)]
    return (paddle.stack(parts) * x.reshape([-1, WIDTH])[:15]).sum()


def binary(net: Any, x: Tensor, y: Tensor) -> Tensor:
    target = (x > 0).astype("float32")
    logits = net.first(x)
    saturated = F.sigmoid(logits * 100)
    loss = F.binary_cross_entropy(saturated, (logits > 0).astype("float32"))
    loss += F.binary_cross_entropy_with_logits(logits, target)
    loss += F.kl_div(F.log_softmax(logits), F.softmax(logits * x))
    loss += F.cross_entropy(logits, F.softmax(logits * x), soft_label=True)
    return loss + F.smooth_l1_loss(logits, x) + paddle.logsumexp(logits)


def positive_losses(net: Any, x: Tensor, y: Tensor) -> Tensor:
    losses = F.cross_entropy(net.first(x), y, reduction="none")
    return losses[losses > 0].mean()


def logarithms(net: Any, x: Tensor, y: Tensor) -> Tensor:
    """The rows that are left out would give NaN, in a weight's gradient too."""
    hidden = net.first(x)
    logs = paddle.log(paddle.masked_select(hidden, hidden > 0)) * net.kinks[1]
    return logs.sqrt().isnan().astype("float32").mean() + logs.mean() + logs.max()


def masked_head(net: Any, x: Tensor, y: Tensor) -> Tensor:
    labels = y.reshape([-1])
    places = paddle.nonzero(labels >= 0).reshape([-1])
    rows = paddle.gather(net.first(x).reshape([-1, WIDTH]), places)
    logits = net.head(net.layer_norm(rows))
    return F.cross_entropy(logits, paddle.gather(labels, places))


def masked_pairs(net: Any, x: Tensor, y: Tensor) -> Tensor:
    found, wanted = net.first(x)[y > 2], x[y > 2]
    errors = (found - wanted).reshape([found.shape[0], 2, 4]) * paddle.ones_like(
        found
    ).reshape([-1, 2, 4])
    return errors.abs().sum() / found.shape[0] + F.mse_loss(found, wanted)


def boxes(net: Any, x: Tensor, y: Tensor) -> Tensor:
    mask = (y > 2).unsqueeze(-1).astype("int32").tile([1, 1, WIDTH]).astype("bool")
    found = paddle.masked_select(net.first(x), mask).reshape([-1, WIDTH])
    return (found[:, :4] * found[:, 4:]).mean()


def _if_any(hidden: Tensor, mask: Tensor) -> Tensor:
    extra = hidden.sum() * 0.5
    if mask.any():
        extra = hidden[mask].exp().mean()
    return extra + hidden.square().mean()


def if_taken(net: Any, x: Tensor, y: Tensor) -> Tensor:
    return _if_any(net.first(x), y > 2)


def if_not_taken(net: Any, x: Tensor, y: Tensor) -> Tensor:
    return _if_any(net.first(x), y > 100)


def selected_before_if(net: Any, x: Tensor, y: Tensor) -> Tensor:
    hidden = net.first(x)
    rows = hidden[y > 2]
    loss = hidden.mean()
    if rows.shape[0] > 0:
        loss = loss + net.head(rows).square().mean()
    return loss


def loop(net: Any, x: Tensor, y: Tensor) -> Tensor:
    for _ in range(paddle.shape(x)[0]):
        x = paddle.tanh(net.first(x))
    return x.sum()


def regression(net: Any, x: Tensor, y: Tensor) -> Tensor:
    return net.first(x)


def scanned_selection(net: Any, x: Tensor, y: Tensor) -> Tensor:
    hidden = net.first(x)
    return paddle.cumsum(hidden[hidden > 0]).sum()


def sliced_selection(net: Any, x: Tensor, y: Tensor) -> Tensor:
    hidden = net.first(x)
    return hidden[hidden > 0][:2].sum()


def _reshaped(net: Any, x: Tensor, y: Tensor, shape: Callable[[Any], Any]) -> Tensor:
    """Two of three rows, which have six elements each."""
    rows = net.first(x)[:, :, 0][paddle.arange(y.shape[0]) + 0 * y[:, 0] > 0]
    return rows.reshape(shape(rows.shape[0])).sum(1).square().sum()


def regrouped_rows(net: Any, x: Tensor, y: Tensor) -> Tensor:
    return _reshaped(net, x, y, lambda rows: [3, -1])


def rows_as_columns(net: Any, x: Tensor, y: Tensor) -> Tensor:
    return _reshaped(net, x, y, lambda rows: [6, rows])


def kept_rows(net: Any, x: Tensor, y: Tensor) -> Tensor:
    shapes = (lambda n: [n, -1], lambda n: [0, 3, 2], lambda n: [-1, 3])
    return paddle.add_n([_reshaped(net, x, y, shape) for shape in shapes])


def expanded_row(net: Any, x: Tensor, y: Tensor) -> Tensor:
    row = net.first(x)[paddle.arange(y.shape[0]) + 0 * y[:, 0] > 1]
    return row.expand([3, 6, WIDTH]).sum()


def negations(net: Any, x: Tensor, y: Tensor) -> Tensor:
    hidden = net.first(x)
    likelihood = (F.softmax(x) * F.log_softmax(hidden)).sum(-1)
    parts = [-paddle.sum(hidden), -hidden.mean(), -likelihood.mean()]
    parts += [hidden.square().sum() * -1, hidden.exp().sum() / -1]
    return paddle.add_n(parts)


def negations_by_axis(net: Any, x: Tensor, y: Tensor) -> Tensor:
    """Those, in the only kind of sum that can still be saved to a .pdmodel."""
    hidden = net.first(x).reshape([-1])
    likelihood = paddle.sum(F.softmax(x) * F.log_softmax(net.head(x)), -1)
    loss = -paddle.sum(hidden, 0) + -hidden.mean() + -likelihood.mean()
    return loss + paddle.sum(hidden * hidden, 0) * -1


def open_loop(net: Any, x: Tensor, y: Tensor) -> Tensor:
    hidden = net.first(x).abs()
    while hidden.sum() < 1000:
        hidden = hidden * 2
    return hidden.sum()


def batch_mean(net: Any, x: Tensor, y: Tensor) -> Tensor:
    return F.kl_div(F.log_softmax(net.first(x)), F.softmax(x), "batchmean")


def selected_batch_mean(net: Any, x: Tensor, y: Tensor) -> Tensor:
    return batch_mean(net, x[y > 2], y)


def divided_divergence(net: Any, x: Tensor, y: Tensor) -> Tensor:
    """Both things that the refusal of those two advises."""
    logs, target = F.log_softmax(net.first(x)[y > 2]), F.softmax(x[y > 2])
    mean = F.kl_div(logs, target, "sum") / paddle.shape(logs)[0]
    return mean + (-F.kl_div(logs, target, "none")).sum()


BOTH = ("json", "pdmodel")

CASES = {
    "gpt": Case(gpt, BOTH, attached="cross_entropy"),
    "gpt_eval": Case(gpt, saved_in_eval=True, attached="cross_entropy"),
    "resnet": Case(resnet, BOTH),
    "resnet_eval": Case(resnet, BOTH, saved_in_eval=True, batch_norm="train"),
    "resnet_frozen": Case(resnet, batch_norm="frozen"),
    "read_statistics": Case(read_statistics, BOTH),
    "negations_by_axis": Case(negations_by_axis, ("pdmodel",)),
    "regression": Case(regression, attached="mse"),
    "if_taken": Case(if_taken),
    "if_not_taken": Case(if_not_taken),
    "positive_losses": Case(positive_losses),
    **{
        loss.__name__: Case(loss)
        for loss in (
            decoder,
            stops,
            padding,
            recurrent,
            kinks,
            binary,
            logarithms,
            masked_head,
            masked_pairs,
            boxes,
            selected_before_if,
            loop,
            scanned_selection,
            sliced_selection,
            copied_statistics,
            detached_statistics,
            looped_statistics,
            regrouped_rows,
            rows_as_columns,
            kept_rows,
            negations,
            expanded_row,
            open_loop,
            batch_mean,
            selected_batch_mean,
            divided_divergence,
        )
    },
}
