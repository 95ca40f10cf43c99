"""Uses of elementwise ops, reductions and scans."""

import math

import paddle
import paddle.nn.functional as F

from tests.conformance.spmd.use import Use, makes

# Where Paddle has no function of the rule's name. A random op is stood in for by
# one fixed draw, as a counter-based generator gives the same on every split.
FUNCTIONS = {
    "elementwise_unary": paddle.exp,
    "elementwise_binary": paddle.atan2,
    "bernoulli": lambda x: x > 0.5,
    "poisson": paddle.floor,
    "dropout": lambda x: x * (x > 0.3).astype(x.dtype) / 0.7,
    "cast": lambda x: x.astype("float32"),
    "clip": lambda x: paddle.clip(x, 0.3, 0.7),
    "fill": lambda x: x * 0 + 2,
    "full_like": lambda x: paddle.full_like(x, 2),
    "pow": lambda x: paddle.pow(x, 3),
    "logsigmoid": F.log_sigmoid,
    "tanh_shrink": F.tanhshrink,
    "elementwise_add": paddle.add,
    "elementwise_sub": paddle.subtract,
    "elementwise_mul": paddle.multiply,
    "elementwise_div": paddle.divide,
    "elementwise_max": paddle.maximum,
    "elementwise_min": paddle.minimum,
    "elementwise_pow": paddle.pow,
    "trunc_divide": lambda x, y: paddle.trunc(x / y),
    "reduce_sum": paddle.sum,
    "reduce_max": paddle.max,
    "reduce_min": paddle.min,
    "frobenius_norm": lambda x, axis, keepdim: (
        (x * x).sum(axis, keepdim=keepdim).sqrt()
    ),
    "squared_l2_norm": lambda x, axis, keepdim: (x * x).sum(axis, keepdim=keepdim),
}
NO_GRADIENT = """bernoulli full_like bitwise_not logical_not bitwise_and bitwise_or
    bitwise_xor logical_and logical_or logical_xor equal not_equal greater_than
    greater_equal less_than less_equal floor_divide trunc_divide all any"""


def function(name):
    return FUNCTIONS.get(name) or getattr(paddle, name, None) or getattr(F, name)


def graded(name):
    return () if name in NO_GRADIENT.split() else (0,)


def data_for(draw, name, shape):
    if name.startswith("bitwise"):
        return draw.ints(16, *shape)
    if name.startswith("logical") or name in ("all", "any"):
        return draw.bools(*shape)
    # Products of many elements must not vanish.
    return draw.floats(*shape) + {"acosh": 1, "prod": 0.55}.get(name, 0)


@makes("""elementwise_unary abs acos acosh asin asinh assign atan atanh bernoulli
    bitwise_not cast ceil celu clip conj cos cosh digamma dropout elu erf erfinv exp
    expm1 fill floor full_like gelu hardshrink hardsigmoid hardswish hardtanh
    leaky_relu lgamma log log10 log1p log2 logical_not logit logsigmoid mish poisson
    pow reciprocal relu relu6 round rsqrt selu sigmoid sign silu sin sinh softplus
    softshrink softsign sqrt square stanh swish tan tanh tanh_shrink
    thresholded_relu trunc""")
def unary(draw, name):
    return Use(
        [data_for(draw, name, draw.shape())],
        lambda _, x: function(name)(x),
        paddle_attrs=(False,) if name == "gelu" else (),
        graded=graded(name),
    )


@makes("scale")
def scale(draw, _):
    bias = draw.choice([0.0, 10.0])
    x = draw.floats(*draw.shape())
    return Use([x], lambda _, x: paddle.scale(x, 2, bias), {"scale": 2, "bias": bias})


@makes("label_smooth")
def label_smooth(draw, _):
    shape = draw.shape(2, 3)
    prior = draw.floats(1, shape[-1]) if draw.flag() else None
    return Use(
        [draw.floats(*shape), prior],
        lambda _, x, prior: F.label_smooth(x, prior, 0.1),
        paddle_attrs=(0.1,),
        constant=(1,),
    )


@makes("""elementwise_binary add elementwise_add subtract elementwise_sub multiply
    elementwise_mul divide elementwise_div elementwise_pow floor_divide trunc_divide
    remainder fmax fmin maximum elementwise_max minimum elementwise_min heaviside
    bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_xor equal
    not_equal greater_than greater_equal less_than less_equal""")
def binary(draw, name):
    shape = draw.shape()
    inputs = [data_for(draw, name, draw.broadcastable(shape)) for _ in range(2)]
    return Use(inputs, lambda _, x, y: function(name)(x, y), graded=graded(name))


@makes("where")
def where(draw, _):
    shape = draw.shape()
    values = [draw.floats(*draw.broadcastable(shape)) for _ in range(2)]
    return Use([draw.bools(*shape), *values], lambda _, c, x, y: paddle.where(c, x, y))


@makes("add_n")
def add_n(draw, _):
    shape = draw.shape()
    inputs = [draw.floats(*shape) for _ in range(draw.randint(1, 3))]
    return Use(inputs, lambda _, *xs: sum(same_shape(xs)), list_inputs=slice(None))


def same_shape(tensors):
    """Paddle's kernels that do not broadcast may not check either."""
    if any(tensor.shape != tensors[0].shape for tensor in tensors):
        raise ValueError("the shapes differ")
    return tensors


@makes("swiglu")
def swiglu(draw, _):
    shape = draw.shape()
    if draw.flag():
        inputs = [draw.floats(*shape), draw.floats(*shape)]
    else:
        inputs = [draw.floats(*shape[:-1], 2 * shape[-1]), None]

    def run(_, x, y):
        gate, value = same_shape([x, y]) if y is not None else x.chunk(2, -1)
        return F.silu(gate) * value

    return Use(inputs, run)


@makes("fused_dropout_add")
def fused_dropout_add(draw, _):
    shape = draw.shape()

    def run(_, x, y):
        return FUNCTIONS["dropout"](same_shape([x, y])[0]) + y

    return Use([draw.floats(*shape), draw.floats(*shape)], run, extra_outputs=((2,),))


@makes("""sum reduce_sum mean reduce_mean mean_all max amax reduce_max min amin
    reduce_min prod all any frobenius_norm squared_l2_norm logsumexp reduce_base""")
def reduction(draw, name):
    shape = draw.shape()
    axes, keepdim = draw.axes(len(shape)), draw.flag()
    if name == "mean_all":
        axes, keepdim = list(range(len(shape))), False
    attrs = {"axis": axes, "keepdim": keepdim}
    paddle_attrs = {"mean_all": (), "logsumexp": (axes, keepdim, False)}.get(
        name, (axes, keepdim)
    )
    if name == "reduce_base":
        attrs["reduce_type"] = draw.randrange(7)
        paddle_attrs += (attrs["reduce_type"],)
        name = ["sum", "max", "min", "prod", "mean", "any", "all"][attrs["reduce_type"]]

    def run(shard, x):
        if "mean" not in name:
            return function(name)(x, axis=axes, keepdim=keepdim)
        if shard.averages:
            return x.mean(axes, keepdim)
        return x.sum(axes, keepdim=keepdim) / math.prod(shape[axis] for axis in axes)

    return Use(
        [data_for(draw, name, shape)], run, attrs, paddle_attrs, graded=graded(name)
    )


@makes("p_norm")
def p_norm(draw, _):
    shape = draw.shape()
    order = draw.choice([1.0, 2.0, 3.0, math.inf, -math.inf])
    axis, keepdim, flat = draw.axis(len(shape)), draw.flag(), draw.random() < 0.2
    porder = str(order) if math.isinf(order) else order
    return Use(
        [draw.floats(*shape)],
        lambda _, x: paddle._C_ops.p_norm(x, order, axis, 1e-12, keepdim, flat),
        {"porder": porder, "axis": axis, "keepdim": keepdim, "asvector": flat},
        (order, axis, 1e-12, keepdim, flat),
    )


@makes("argmax argmin")
def arg_extreme(draw, name):
    shape = draw.shape()
    axis, keepdim, flat = draw.axis(len(shape)), draw.flag(), draw.random() < 0.2
    return Use(
        [draw.floats(*shape)],
        lambda _, x: function(name)(x, None if flat else axis, keepdim),
        {"axis": axis, "keepdims": keepdim, "flatten": flat},
        (axis, keepdim, flat),
        graded=(),
    )


@makes("softmax log_softmax argsort cummax cummin topk top_k_v2")
def along_axis(draw, name):
    shape = draw.shape()
    axis = draw.axis(len(shape))
    k = draw.randint(1, shape[axis])
    attrs = {"axis": axis}
    if name == "argsort":
        op = lambda x, axis: (paddle.sort(x, axis), paddle.argsort(x, axis))  # noqa: E731
        paddle_attrs = (axis, False, False)
    elif name.startswith("top"):
        op = lambda x, axis: tuple(paddle.topk(x, k, axis))  # noqa: E731
        attrs["k"], paddle_attrs = k, (k, axis, True, True)
    else:
        op = function(name)
        paddle_attrs = (axis, paddle.int64) if name.startswith("cum") else (axis,)
    return Use([draw.floats(*shape)], lambda _, x: op(x, axis), attrs, paddle_attrs)


@makes("cumsum")
def cumsum(draw, _):
    shape = draw.shape()
    flat = draw.random() < 0.2
    axis = -1 if flat else draw.axis(len(shape))
    return Use(
        [draw.floats(*shape)],
        lambda _, x: paddle.cumsum(x, None if flat else axis),
        {"axis": axis, "flatten": flat},
        (axis, flat, False, False),
        crashes_paddle=axis < 0 and not flat,
    )


@makes("nonzero")
def nonzero(draw, _):
    return Use([draw.floats(*draw.shape())], lambda _, x: paddle.nonzero(x), graded=())


@makes("unique")
def unique(draw, _):
    shape = draw.shape()
    axis = draw.choice([None, draw.randrange(len(shape))])
    axes = [] if axis is None else [axis]
    return Use(
        [draw.floats(*shape)],
        lambda _, x: paddle.unique(x, True, True, True, axis),
        {"axis": axes},
        (True, True, True, axes, paddle.int64),
        graded=(),
    )


@makes("replicated default_ default_data_parallel")
def any_op(draw, name):
    """An op that mixes all the dimensions that the rule may not split."""
    shape = draw.shape()
    mixed = range(0 if name == "replicated" else 1, len(shape))

    def run(_, x, y):
        total = sum(same_shape([x, y])).exp()
        for axis in mixed:
            total = total.cumsum(axis)
        return total

    inputs = [draw.floats(*shape), draw.floats(*shape)]
    return Use(inputs, run, list_inputs=slice(None), list_outputs=True)
