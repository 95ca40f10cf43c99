"""Normalisation and losses."""

import numpy as np
import paddle
import paddle.nn.functional as F

from tests.conformance.ops.program import Program


def add_norms(case: Program) -> None:
    x = case.normal(6, 4, 3, 4, unknown=1)
    scale, bias, mean = (case.normal(4) for _ in range(3))
    variance = case.data([0.5, 1, 2, 3], unknown=0)
    for shape, data_format in (
        ((6, 4), "NC"),
        ((6, 4, 3), "NCL"),
        ((6, 4, 3, 2), "NCHW"),
        ((6, 3, 2, 4), "NHWC"),
        ((6, 4, 2, 2, 3), "NCDHW"),
    ):
        batch = case.normal(*shape, unknown=1)
        case(
            F.batch_norm,
            batch,
            mean * 1,
            variance * 1,
            scale,
            bias,
            data_format=data_format,
        )
        # With these, even a saved model normalises by the batch's own statistics.
        case.pir(
            F.batch_norm,
            batch,
            mean * 1,
            variance * 1,
            scale,
            bias,
            training=True,
            data_format=data_format,
            use_global_stats=False,
        )
    case(F.batch_norm, x, mean * 1, variance * 1, epsilon=9e-4)
    case(F.layer_norm, x, [4], scale, bias)
    case(F.layer_norm, x, [3, 4], case.normal(12), epsilon=9e-4)
    case(F.layer_norm, x, [4, 3, 4])
    case(F.instance_norm, x, weight=scale, bias=bias)
    case(F.instance_norm, case.normal(6, 4, 5), eps=0.1)
    for data_format in ("NCHW", "NHWC"):
        case(F.group_norm, x, 2, weight=scale, bias=bias, data_format=data_format)
        case(
            F.local_response_norm,
            case.normal(6, 4, 3, 4),
            3,
            0.5,
            data_format=data_format,
        )
        case.legacy(
            "affine_channel",
            {"X": x, "Scale": scale, "Bias": bias},
            data_layout=data_format,
        )
        case.legacy(
            "lrn", {"X": x}, "Out MidOut", n=3, alpha=0.5, data_format=data_format
        )
    case(F.group_norm, case.normal(6, 4, 5), 4, 0.1, data_format="NCL")
    case(paddle.nn.SpectralNorm([6, 4, 3], dim=1, power_iters=2), case.normal(6, 4, 3))
    case.pir(F.normalize, x)
    case.pir(F.normalize, x, p=1, axis=-1)
    case.legacy("norm", {"X": x}, "Out Norm", axis=2, epsilon=0.1)
    case(F.cosine_similarity, x, case.normal(6, 4, 3, 4, unknown=1))


def add_cross_entropies(case: Program) -> None:
    logits, weights = (
        case.normal(6, 3, 5, unknown=1),
        case.data([1, 2, 0.5, 3, 1], unknown=0),
    )
    labels = case.integers(0, 5, 6, 3)
    soft = case.data(case.random.dirichlet(np.ones(5), (6, 3)))
    for reduction in ("mean", "sum", "none"):
        case(F.cross_entropy, logits, labels, reduction=reduction)
        case(F.cross_entropy, logits, labels, ignore_index=2, reduction=reduction)
        case(
            F.cross_entropy,
            case.normal(6, 3, 5),
            case.data(case.random.integers(0, 5, (6, 3)), "int64", 0),
            weights,
            2,
            reduction,
        )
        case(F.cross_entropy, logits, soft, soft_label=True, reduction=reduction)
        case(
            F.nll_loss, case.normal(6, 5), case.integers(0, 5, 6), weights, 1, reduction
        )
    case(F.cross_entropy, logits, case.data(np.tile([-100, 1, 4], (6, 1)), "int64"))
    case(F.cross_entropy, logits, case.integers(0, 3, 6, 5), axis=1)
    case(F.cross_entropy, logits, case.integers(0, 5, 6, 3, 1, dtype="int32"))
    case(F.cross_entropy, logits, labels, label_smoothing=0.1)
    case(F.cross_entropy, soft, labels, use_softmax=False)
    case(F.cross_entropy, soft, soft, soft_label=True, use_softmax=False)
    case(
        F.softmax_with_cross_entropy,
        logits,
        case.integers(0, 5, 6, 3, 1),
        return_softmax=True,
    )
    case(F.nll_loss, case.normal(6, 5, 2, 3, unknown=1), case.integers(0, 5, 6, 2, 3))
    case.legacy(
        "cross_entropy",
        {"X": soft, "Label": case.integers(0, 5, 6, 3, 1)},
        "Y",
        ignore_index=1,
    )
    case(F.label_smooth, soft)
    case(F.label_smooth, soft, case.normal(1, 5), 0.3)


def add_losses(case: Program) -> None:
    x, y = case.normal(6, 5, unknown=1), case.normal(6, 5, unknown=1)
    chance, label = case.uniform(0.05, 0.95, 6, 5), case.uniform(0, 1, 6, 5)
    for function in (F.mse_loss, F.l1_loss, F.smooth_l1_loss):
        case(function, x, y)
    case(F.smooth_l1_loss, x, y, "none", 0.4)
    case(F.binary_cross_entropy, chance, label, reduction="none")
    case(F.binary_cross_entropy_with_logits, x, label, reduction="none")
    case(
        F.binary_cross_entropy_with_logits,
        x,
        label,
        pos_weight=case.uniform(0.5, 2, 6, 5),
    )
    case.legacy(
        "sigmoid_cross_entropy_with_logits",
        {"X": x, "Label": case.integers(-1, 2, 6, 5, dtype="float32")},
        ignore_index=-1,
        normalize=True,
    )
    case(F.log_loss, chance[:, :1], label[:, :1])
    for reduction in ("mean", "sum", "none"):
        case(F.kl_div, x, chance, reduction)
    # With an open batch size, Paddle saves this with the wrong sign.
    case(F.kl_div, x.reshape([6, 5]), chance.reshape([6, 5]), "batchmean")
    case(F.kl_div, x, y, log_target=True)


def add_cases(case: Program) -> None:
    add_norms(case)
    add_cross_entropies(case)
    add_losses(case)
