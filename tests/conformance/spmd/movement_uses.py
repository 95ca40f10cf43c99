"""Uses of the ops that move or look up elements."""

import numpy as np
import paddle
import paddle.nn.functional as F

from tests.conformance.spmd.use import Use, makes


def reshaping(draw, shape, op, attrs):
    """A device reshapes its shard to the shape of its share of the result."""

    def run(shard, x):
        return op(x) if shard.shape is None else x.reshape(shard.shape)

    return Use([draw.floats(*shape)], run, attrs, tuple(attrs.values()))


@makes("reshape reshape2")
def reshape(draw, _):
    primes = [draw.choice([1, 2, 2, 2, 3, 3, 5]) for _ in range(draw.randint(2, 6))]

    def grouping():
        cuts = draw.sample(
            range(1, len(primes)), draw.randint(0, min(2, len(primes) - 1))
        )
        return [int(group.prod()) for group in np.split(np.array(primes), sorted(cuts))]

    shape = grouping()
    if draw.random() < 0.3:
        draw.shuffle(primes)
    to = grouping()
    if draw.flag():
        to[draw.randrange(len(to))] = -1
    return reshaping(draw, shape, lambda x: x.reshape(to), {"shape": to})


@makes("squeeze squeeze2")
def squeeze(draw, _):
    shape = draw.shape(1, 2)
    shape.insert(draw.randint(0, len(shape)), 1)
    axes = draw.axes(len(shape))
    return reshaping(draw, shape, lambda x: x.squeeze(axes), {"axis": axes})


@makes("unsqueeze unsqueeze2")
def unsqueeze(draw, _):
    shape = draw.shape()
    axes = [draw.axis(len(shape) + 1)] if draw.flag() else draw.axes(len(shape))
    return reshaping(draw, shape, lambda x: x.unsqueeze(axes), {"axis": axes})


@makes("flatten flatten_contiguous_range")
def flatten(draw, _):
    shape = draw.shape(2, 3)
    start, stop = sorted(draw.choices(range(len(shape)), k=2))
    attrs = {"start_axis": start, "stop_axis": stop}
    return reshaping(draw, shape, lambda x: x.flatten(start, stop), attrs)


@makes("transpose transpose2")
def transpose(draw, _):
    shape = draw.shape()
    perm = draw.sample(range(len(shape)), len(shape))
    return Use(
        [draw.floats(*shape)], lambda _, x: x.transpose(perm), {"perm": perm}, (perm,)
    )


@makes("expand expand_v2 expand_as expand_as_v2")
def expand(draw, name):
    shape = draw.shape()
    inputs = [draw.floats(*draw.broadcastable(shape))]
    if "as" in name:
        inputs.append(draw.floats(*shape))
    return Use(
        inputs,
        lambda shard, x, *_: x.expand(shard.shape or shape),
        {"shape": shape},
        (shape,),
        constant=(1,),
    )


@makes("tile")
def tile(draw, _):
    shape = draw.shape(1, 2)
    copies = [draw.choice([1, 1, 2, 3]) for _ in range(draw.randint(1, 3))]

    def run(shard, x):
        if shard.shape is None:
            return paddle.tile(x, copies)
        sizes = [1] * (len(shard.shape) - x.ndim) + list(x.shape)
        return paddle.tile(
            x, [max(a // b, 1) for a, b in zip(shard.shape, sizes, strict=True)]
        )

    return Use([draw.floats(*shape)], run, {"repeat_times": copies}, (copies,))


def scaled(bounds, axes, x, shape):
    """Positions in a whole dimension, as positions in the shard `x`."""
    return [
        b * x.shape[axis] // shape[axis] for b, axis in zip(bounds, axes, strict=True)
    ]


@makes("slice strided_slice")
def slice_(draw, name):
    shape = draw.shape()
    axes = draw.axes(len(shape))
    ranges = [sorted(draw.sample(range(shape[axis] + 1), 2)) for axis in axes]
    starts, ends = map(list, zip(*ranges, strict=True))
    attrs = {"axes": axes, "starts": starts, "ends": ends}
    strides = [draw.randint(1, 2) if name == "strided_slice" else 1 for _ in axes]
    single = [
        a for a, (start, end) in zip(axes, ranges, strict=True) if end - start == 1
    ]
    dropped = single[:1] if name == "slice" and len(shape) > 1 and draw.flag() else []

    def run(_, x):
        bounds = scaled(starts, axes, x, shape), scaled(ends, axes, x, shape)
        result = paddle.strided_slice(x, axes, *bounds, strides)
        return result.squeeze(dropped) if dropped else result

    tail = ([1] * len(axes), dropped) if name == "slice" else (strides,)
    attrs |= {"strides": strides, "decrease_axis": dropped}
    return Use([draw.floats(*shape)], run, attrs, (axes, starts, ends, *tail))


@makes("concat stack")
def join(draw, name):
    shape = draw.shape(1, 2 if name == "stack" else 3)
    axis = draw.axis(len(shape) + (name == "stack"))
    inputs = []
    for _ in range(draw.randint(1, 3)):
        if name == "concat" and draw.flag():
            shape[axis] = draw.size()
        inputs.append(draw.floats(*shape))
    return Use(
        inputs,
        lambda _, *xs: getattr(paddle, name)(list(xs), axis),
        {"axis": axis},
        (axis,),
        list_inputs=slice(None),
    )


@makes("split split_with_num unbind")
def split(draw, name):
    shape = draw.shape(2 if name == "unbind" else 1, 3)
    axis, count = draw.axis(len(shape)), draw.randint(2, 3)
    sections = [draw.size() for _ in range(count)]
    attrs = {"sections": sections}
    if name != "split":
        sections = [1 if name == "unbind" else sections[0]] * count
        attrs = {} if name == "unbind" else {"num": count}
    shape[axis] = sum(sections)
    attrs["axis"] = axis

    def run(_, x):
        if name == "unbind":
            return paddle.unbind(x, axis)
        return paddle.split(x, scaled(sections, [axis] * count, x, shape), axis)

    return Use(
        [draw.floats(*shape)],
        run,
        attrs,
        tuple(attrs.values()),
        graded=tuple(range(count)),
        list_outputs=True,
    )


@makes("pad")
def pad(draw, _):
    shape = draw.shape()
    paddings = [draw.choice([0, 0, 0, 1, 2]) for _ in shape * 2]
    value = draw.choice([0, 3])
    return Use(
        [draw.floats(*shape)],
        lambda _, x: paddle._C_ops.pad(x, paddings, float(value)),
        {"paddings": paddings, "pad_value": value},
        (paddings, value),
    )


@makes("roll flip")
def reorder(draw, name):
    shape = draw.shape()
    axes = draw.axes(len(shape))
    shifts = [1] * len(axes)
    return Use(
        [draw.floats(*shape)],
        lambda _, x: x.flip(axes) if name == "flip" else paddle.roll(x, shifts, axes),
        {"axis": axes},
        (shifts, axes),
    )


@makes("tril triu tril_triu")
def triangle(draw, name):
    op = paddle.triu if name == "triu" else paddle.tril
    paddle_attrs = (0, True) if name == "tril_triu" else (0,)
    return Use([draw.floats(*draw.shape(2, 3))], lambda _, x: op(x), {}, paddle_attrs)


@makes("embedding lookup_table_v2 c_embedding")
def embedding(draw, name):
    table = draw.floats(draw.size(), draw.size())
    ids = draw.ints(len(table), *draw.shape(1, 2))
    if name == "c_embedding":
        run = lambda _, table, ids: F.embedding(ids, table)  # noqa: E731
        return Use([table, ids], run, {}, (0, -1), zero_fills={0: [0]})
    run = lambda _, ids, table: F.embedding(ids, table)  # noqa: E731
    return Use([ids, table], run, {}, (-1, False), zero_fills={1: [0]})


@makes("gather index_select take_along_axis")
def gather(draw, name):
    shape = draw.shape()
    axis = draw.randrange(len(shape))
    picks = [draw.size()]
    if name == "take_along_axis":
        picks = [*shape[:axis], *picks, *shape[axis + 1 :]]
    return Use(
        [draw.floats(*shape), draw.ints(shape[axis], *picks)],
        lambda _, x, index: getattr(paddle._C_ops, name)(x, index, axis),
        {"axis": axis},
        (axis,),
        zero_fills={0: [axis]},
    )


@makes("gather_nd scatter_nd_add")
def at_coordinates(draw, name):
    shape, batch = draw.shape(), draw.shape(1, 2)
    depth = draw.randint(1, len(shape))
    inputs = [draw.floats(*shape), draw.ints(shape[:depth], *batch, depth)]
    if name == "gather_nd":
        run = lambda _, x, index: paddle.gather_nd(x, index)  # noqa: E731
        return Use(inputs, run, zero_fills={0: list(range(depth))})
    inputs.append(draw.floats(*batch, *shape[depth:]))
    return Use(inputs, lambda _, *tensors: paddle.scatter_nd_add(*tensors))


@makes("scatter index_put")
def put_rows(draw, name):
    shape, flag = draw.shape(), draw.flag()
    rows = draw.numpy.permutation(shape[0])[: draw.size()]
    inputs = [draw.floats(*shape), rows, draw.floats(len(rows), *shape[1:])]
    if name == "scatter":
        return Use(inputs, lambda _, *t: paddle.scatter(*t, flag), {}, (flag,))
    return Use(
        inputs,
        lambda _, x, rows, value: paddle.index_put(x, (rows,), value, flag),
        paddle_attrs=(flag,),
        list_inputs=slice(1, 2),
    )


@makes("put_along_axis")
def put_along_axis(draw, _):
    shape = draw.shape()
    axis, reduce = draw.randrange(len(shape)), draw.choice(["assign", "add", "mul"])
    order = draw.floats(*shape).argsort(axis)
    index = order.take(range(draw.randint(1, shape[axis])), axis)
    return Use(
        [draw.floats(*shape), index, draw.floats(*index.shape)],
        lambda _, x, i, value: paddle.put_along_axis(
            x, i, value, axis, reduce, broadcast=False
        ),
        {"axis": axis, "reduce": reduce},
        (axis, reduce, True),
    )


@makes("one_hot one_hot_v2")
def one_hot(draw, _):
    classes = draw.size()
    return Use(
        [draw.ints(classes, *draw.shape(1, 2))],
        lambda _, x: F.one_hot(x, classes),
        {"num_classes": classes},
        (classes,),
        graded=(),
    )


@makes("roi_align")
def roi_align(draw, _):
    images = draw.choice([2, 4])
    counts = draw.ints(2, images).astype("int32") + 1
    boxes = draw.floats(counts.sum(), 4) * 2 + [0, 0, 2, 2]

    def run(_, x, boxes, counts):
        if len(counts) != len(x) or boxes.shape != [int(counts.sum()), 4]:
            raise ValueError("the boxes do not suit the images")
        return paddle.vision.ops.roi_align(x, boxes, counts, 2)

    return Use(
        [draw.floats(images, draw.size(), 4, 4), boxes, counts],
        run,
        {"pooled_height": 2, "pooled_width": 2},
        (2, 2, 1.0, -1, True),
        constant=(1,),
    )


@makes("moe_combine")
def moe_combine(draw, _):
    x, tokens, k = (
        draw.floats(draw.size(), draw.size()),
        draw.size(),
        draw.randint(1, 3),
    )
    return Use(
        [x, draw.floats(tokens, k), draw.ints(len(x), tokens, k)],
        lambda _, x, weights, index: (F.embedding(index, x) * weights[..., None]).sum(
            1
        ),
        zero_fills={0: [0]},
    )


@makes("moe_gate_dispatch")
def moe_gate_dispatch(draw, _):
    """Checks y: each expert gets its first tokens, up to its capacity."""
    tokens, experts, capacity = draw.size(), 4, 2

    def run(_, x, logits):
        routes = np.zeros((experts, capacity, len(logits)))
        for expert in range(experts):
            chosen = np.flatnonzero(logits.numpy().argmax(1) == expert)[:capacity]
            routes[expert, range(len(chosen)), chosen] = 1
        return paddle.to_tensor(routes) @ x

    inputs = [draw.floats(tokens, draw.size()), draw.floats(tokens, experts)]
    return Use(
        inputs, run, {"k": 1, "capacity": capacity}, (1, capacity, True), constant=(1,)
    )
