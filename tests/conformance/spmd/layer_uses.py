"""Uses of matrix products, convolutions, norms, attention and losses.

An op whose kernel Paddle has only for GPUs is composed of other Paddle ops.
"""

import math

import paddle
import paddle.nn.functional as F

from tests.conformance.spmd.use import Use, makes


@makes("matmul matmul_v2")
def matmul(draw, _):
    i, j, k = draw.shape(3, 3)
    batch, flips = draw.shape(1, 1), (draw.flag(), draw.flag())
    inputs = []
    for matrix, flip in zip([[i, k], [k, j]], flips, strict=True):
        shape = matrix[::-1] if flip else matrix
        if not flip and draw.random() < 0.1:
            shape = [k]
        elif draw.flag():
            shape = draw.broadcastable(batch) + shape
        inputs.append(draw.floats(*shape))
    attrs = {"trans_x": flips[0], "trans_y": flips[1]}
    return Use(inputs, lambda _, x, y: paddle.matmul(x, y, *flips), attrs, flips)


@makes("bmm")
def bmm(draw, _):
    b, i, j, k = draw.shape(4, 4)
    return Use(
        [draw.floats(b, i, k), draw.floats(b, k, j)], lambda _, x, y: paddle.bmm(x, y)
    )


@makes("linear_v2 fused_gemm_epilogue")
def linear(draw, name):
    rows, (j, k), flip = draw.shape(1, 2), draw.shape(2, 2), draw.flag()
    inputs = [
        draw.floats(*rows, k),
        draw.floats(*([j, k] if flip else [k, j])),
        draw.floats(j),
    ]

    def run(_, x, weight, bias):
        return paddle.matmul(x, weight, False, flip) + bias

    if name == "linear_v2":
        return Use(inputs, run, {"transpose_weight": flip}, (flip,))
    return Use(inputs, run, {"trans_y": flip}, (False, flip))


@makes("fused_linear_param_grad_add")
def linear_param_grad_add(draw, _):
    rows, (i, j) = draw.shape(1, 2), draw.shape(2, 2)
    so_far = (
        [draw.floats(i, j), draw.floats(j)] if draw.random() < 0.3 else [None, None]
    )

    def run(_, x, dout, dweight, dbias):
        x, dout = x.flatten(0, -2), dout.flatten(0, -2)
        sums = x.T @ dout, dout.sum(0)
        return sums if dweight is None else (sums[0] + dweight, sums[1] + dbias)

    inputs = [draw.floats(*rows, i), draw.floats(*rows, j), *so_far]
    return Use(inputs, run, {}, (True, True), graded=())


@makes("einsum")
def einsum(draw, _):
    equation = draw.choice(
        [
            "ij,jk->ik",
            "bij,bjk->bik",
            "ij,ij->i",
            "i,j->ij",
            "ijk->kj",
            "bij,kj->bki",
            "ij,jk",
        ]
    )
    sizes = {letter: draw.size() for letter in "bijk"}
    terms = equation.split("->")[0].split(",")
    return Use(
        [draw.floats(*(sizes[letter] for letter in term)) for term in terms],
        lambda _, *operands: paddle.einsum(equation, *operands),
        {"equation": equation},
        (equation,),
        crashes_paddle="->" not in equation,
        list_inputs=slice(None),
    )


@makes("conv2d conv3d depthwise_conv2d conv2d_transpose conv3d_transpose")
def conv(draw, name):
    dims, transposed = 3 if "3d" in name else 2, "transpose" in name
    groups, c, o = (
        draw.choice([1, 1, 1, 2, 4]),
        draw.choice([2, 3, 6]),
        draw.choice([2, 3, 6]),
    )
    if "depthwise" in name:
        groups, c, o = draw.choice([4, 6]), 1, draw.choice([1, 1, 2])
    window = [draw.randint(1, 3) for _ in range(dims)]
    strides = [draw.randint(1, 2) for _ in range(dims)]
    pads, ones = [draw.randrange(size) for size in window], [1] * dims
    image = [draw.randint(3, 6 if dims == 2 else 4) for _ in range(dims)]
    x = draw.floats(draw.choice([1, 2, 4]), groups * c, *image)
    w = draw.floats(*([groups * c, o] if transposed else [groups * o, c]), *window)
    op = getattr(F, name.removeprefix("depthwise_"))

    def run(shard, x, w):
        # A device may have only some of the groups.
        whole = shard.shape[1] if shard.shape else groups * o
        local = (whole if transposed else x.shape[1]) // w.shape[1] if groups > 1 else 1
        return op(x, w, stride=strides, padding=pads, groups=max(local, 1))

    layout = "NCHW" if dims == 2 else "NCDHW"
    middle = ([], []) if transposed else ()
    last = (ones, groups) if name == "conv2d" else (groups, ones)
    return Use(
        [x, w],
        run,
        {"strides": strides, "paddings": pads, "groups": groups},
        (strides, pads, *middle, "EXPLICIT", *last, layout),
        borrows={} if transposed else {0: list(range(2, 2 + dims))},
    )


@makes("pool2d pool3d")
def pool(draw, name):
    dims, mode, adaptive = (
        int(name[4]),
        draw.choice(["max", "avg"]),
        draw.random() < 0.2,
    )
    window, stride, ceil = draw.randint(2, 3), draw.randint(1, 2), draw.flag()
    x = draw.floats(*draw.shape(2, 2), *(draw.randint(3, 5) for _ in range(dims)))
    attrs = {"kernel_size": window, "strides": stride, "pooling_type": mode}

    def run(_, x):
        if adaptive:
            return getattr(F, f"adaptive_{mode}_{name}")(x, window)
        return getattr(F, f"{mode}_{name}")(x, window, stride, ceil_mode=ceil)

    borrows = {} if adaptive else {0: list(range(2, 2 + dims))}
    return Use(
        [x], run, attrs | {"adaptive": adaptive, "ceil_mode": ceil}, borrows=borrows
    )


def normalize(x, axes):
    """The normalised tensor, and its mean and variance."""
    mean = x.mean(axes, keepdim=True)
    variance = ((x - mean) ** 2).mean(axes, keepdim=True)
    return (
        (x - mean) / (variance + 1e-5).sqrt(),
        mean.squeeze(axes),
        variance.squeeze(axes),
    )


def per_channel(vector, x):
    if vector.shape != [x.shape[1]]:
        raise ValueError("the vector does not suit the channels")
    return vector.reshape([-1] + [1] * (x.ndim - 2))


@makes("layer_norm")
def layer_norm(draw, _):
    shape = draw.shape(2, 3)
    begin = draw.randrange(1, len(shape))
    width = math.prod(shape[begin:])
    return Use(
        [draw.floats(*shape), draw.floats(width), draw.floats(width)],
        lambda _, x, scale, bias: (
            paddle._C_ops.layer_norm(x, scale, bias, 1e-5, begin),
            *normalize(x, list(range(begin, x.ndim)))[1:],
        ),
        {"begin_norm_axis": begin},
        (1e-5, begin),
    )


@makes("fused_rms_norm")
def rms_norm(draw, _):
    shape = draw.shape(2, 3)

    def run(_, x, scale):
        inverse = ((x * x).mean(-1) + 1e-5).rsqrt()
        return x * inverse[..., None] * scale, inverse

    return Use([draw.floats(*shape), draw.floats(shape[-1])], run, {}, (1e-5,))


@makes("batch_norm")
def batch_norm(draw, _):
    """In training, which is all that Paddle's rule can be asked about."""
    shape = [draw.choice([2, 4, 6]), draw.size(), 3, 4]

    def run(_, x, mean, variance, scale, bias):
        y, batch_mean, batch_variance = normalize(x, [0, 2, 3])
        y = y * per_channel(scale, x) + per_channel(bias, x)
        return (
            y,
            mean + batch_mean,
            variance + batch_variance,
            batch_mean,
            batch_variance,
        )

    vectors = [draw.floats(shape[1]) for _ in range(4)]
    return Use([draw.floats(*shape), *vectors], run, constant=(1, 2))


@makes("instance_norm group_norm")
def norm_by_groups(draw, name):
    groups, size = draw.size(), draw.randint(1, 3) if name == "group_norm" else 1
    shape = [draw.choice([1, 2, 4, 6]), groups * size, 3, 4]

    def run(_, x, scale, bias):
        y, *statistics = normalize(x.reshape([0, x.shape[1] // size, -1]), [2])
        return y.reshape(x.shape) * per_channel(scale, x) + per_channel(
            bias, x
        ), *statistics

    inputs = [draw.floats(*shape), draw.floats(shape[1]), draw.floats(shape[1])]
    if name == "group_norm":
        return Use(inputs, run, {"groups": groups})
    return Use(inputs, run, {}, (1e-5,))


@makes("flash_attention flash_attn")
def flash_attention(draw, _):
    b, s, h, g = (
        draw.choice([1, 2, 4]),
        draw.size(),
        draw.choice([2, 3, 6]),
        draw.choice([1, 1, 2]),
    )
    causal = draw.flag()
    mask = draw.floats(b, 1, s, s) if not causal and draw.flag() else None

    def run(_, q, k, v, seed, mask):
        if q.shape[2] % k.shape[2] != 0:
            raise ValueError("the heads do not suit each other")
        k, v = (
            paddle.repeat_interleave(t, q.shape[2] // k.shape[2], 2) for t in (k, v)
        )
        q, k, v = (t.transpose([0, 2, 1, 3]) for t in (q, k, v))
        scores = paddle.matmul(q, k, False, True) + (0 if mask is None else mask)
        if causal:
            scores += paddle.triu(paddle.full_like(scores, -1e9), 1)
        return (F.softmax(scores) @ v).transpose([0, 2, 1, 3])

    keys = [draw.floats(b, s, h, 4) for _ in range(2)]
    return Use(
        [draw.floats(b, s, h * g, 4), *keys, None, mask],
        run,
        {"causal": causal},
        (0.0, causal, False, False),
        constant=(4,),
        extra_outputs=((b, h * g, s, s), (b, h * g, s), (2,)),
    )


@makes("fused_rotary_position_embedding")
def rope(draw, _):
    b, s, h, count = (
        draw.choice([2, 4]),
        draw.size(),
        draw.choice([2, 6]),
        draw.randint(1, 3),
    )
    rotated = [draw.floats(b, s, h, 4) if i < count else None for i in range(3)]
    table = draw.choice([[s, 4], [1, s, 1, 4]])
    positions = draw.ints(s, b, s) if draw.random() < 0.3 else None

    def run(_, q, k, v, sin, cos, positions):
        sin, cos = (t.reshape([-1, 4]) for t in (sin, cos))
        if positions is not None:
            sin, cos = F.embedding(positions, sin), F.embedding(positions, cos)
        sin, cos = sin.unsqueeze(-2), cos.unsqueeze(-2)
        return [x * cos + paddle.roll(x, 2, -1) * sin for x in (q, k, v)[:count]]

    return Use(
        [*rotated, draw.floats(*table), draw.floats(*table), positions],
        run,
        paddle_attrs=(False, False, 1e4),
        graded=tuple(range(count)),
        constant=(3, 4),
        extra_outputs=(None,) * (3 - count),
    )


@makes(
    "cross_entropy_with_softmax softmax_with_cross_entropy c_softmax_with_cross_entropy"
)
def cross_entropy(draw, name):
    shape, plain = draw.shape(2, 3), not name.startswith("c_")
    axis = draw.randrange(len(shape)) if plain and draw.flag() else len(shape) - 1
    soft = plain and draw.random() < 0.3
    hard = draw.ints(shape[axis], *shape[:axis], 1, *shape[axis + 1 :])
    weights = draw.floats(*shape)

    def run(_, logits, label):
        log = F.log_softmax(logits, axis)
        if soft:
            return log.exp(), -(log * label).sum(axis, keepdim=True)
        return log.exp(), -paddle.take_along_axis(log, label, axis, broadcast=False)

    return Use(
        [draw.floats(*shape), weights if soft else hard],
        run,
        {"axis": axis, "soft_label": soft},
        (soft, True, True, -100, axis) if plain else (-100, 0, 1),
        borrows={0: [axis], 1: [axis]},
        graded=(1,),
        constant=(1,),
    )


@makes("c_softmax_with_multi_label_cross_entropy")
def multi_label_cross_entropy(draw, _):
    rows, classes, summed = draw.shape(1, 2), draw.size(), draw.flag()

    def run(_, logits, label, weight):
        log = F.log_softmax(logits)
        losses = -paddle.take_along_axis(log, label, -1, broadcast=False) * weight
        return log.exp(), losses.sum(-1, keepdim=True) if summed else losses

    return Use(
        [
            draw.floats(*rows, classes),
            draw.ints(classes, *rows, 2),
            draw.floats(*rows, 2),
        ],
        run,
        {"sum_multi_label_loss": summed},
        (-100, summed, 0, 1),
        borrows={0: [len(rows)]},
        graded=(1,),
        constant=(2,),
    )
