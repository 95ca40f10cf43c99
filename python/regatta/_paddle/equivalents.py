"""Plain ops for Paddle's functions that cannot be traced, or have no CPU kernel."""

import itertools
from typing import Any

import paddle
from paddle import _C_ops
from paddle.distributed.fleet.recompute import recompute
from paddle.distributed.fleet.utils import recompute as public_recompute
from paddle.nn import functional
from paddle.pir import Value

from regatta._paddle.patches import Function, Patches
from regatta._paddle.program import RECOMPUTE_MARK
from regatta._paddle.symbolic import sizes


def _rms_norm(x: Any, scale: Any, epsilon: float) -> tuple[Any, Any]:
    wide = x if x.dtype == paddle.float64 else x.astype("float32")
    inverse = paddle.rsqrt((wide * wide).mean(-1, keepdim=True) + epsilon)
    y = wide * inverse * scale.astype(wide.dtype)
    return y.astype(scale.dtype), inverse.squeeze(-1).detach()


def _repeat_heads(x: Any, query: Any) -> Any:
    """`x` is batch x heads x length x width, and gets as many heads as `query`."""
    batch, heads, length, width = sizes(x)
    wanted = sizes(query)[1]
    if isinstance(heads, int) and isinstance(wanted, int) and heads == wanted:
        return x
    repeated = x.unsqueeze(2).expand([batch, heads, wanted // heads, length, width])
    return repeated.reshape([batch, wanted, length, width])


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: Any = False,
    training: bool = True,
    backend: str | None = None,
    scale: Any = None,
    enable_gqa: bool = True,
    name: str | None = None,
) -> Any:
    """`scaled_dot_product_attention`. `is_causal` may follow from an open size."""
    if query.ndim == 3:
        query, key, value = (x.unsqueeze(0) for x in (query, key, value))
        options = (attn_mask, dropout_p, is_causal, training, backend, scale)
        return _attention(query, key, value, *options).squeeze(0)
    query, key, value = (x.transpose([0, 2, 1, 3]) for x in (query, key, value))
    key, value = _repeat_heads(key, query), _repeat_heads(value, query)
    if scale is None:
        width = sizes(query)[-1]
        scale = (width if isinstance(width, int) else width.astype(query.dtype)) ** -0.5
    scores = paddle.matmul(query * scale, key, transpose_y=True)
    if isinstance(is_causal, Value) or is_causal:
        if attn_mask is not None:
            raise ValueError("Paddle's devices differ on a mask beside is_causal")
        rows, columns = (paddle.arange(n, dtype="int64") for n in sizes(scores)[-2:])
        attn_mask = columns.unsqueeze(0) <= rows.unsqueeze(1)
        if isinstance(is_causal, Value):
            attn_mask = attn_mask | ~is_causal
    if attn_mask is not None:
        if attn_mask.dtype == paddle.bool:
            kept, hidden = (
                paddle.full([], n, scores.dtype) for n in (0, -float("inf"))
            )
            attn_mask = paddle.where(attn_mask, kept, hidden)
        scores = scores + attn_mask
    weights = functional.dropout(
        functional.softmax(scores), dropout_p, training=training
    )
    return paddle.matmul(weights, value).transpose([0, 2, 1, 3])


def _rotary_embedding(
    q: Any,
    k: Any,
    v: Any,
    sin: Any,
    cos: Any,
    position_ids: Any,
    rotates_neighbours: bool,
    time_major: bool,
    base: float,
) -> tuple[Any, ...]:
    if time_major:
        raise ValueError("fused_rotary_position_embedding must have the batch first")
    _, length, _, width = sizes(q)
    if sin is None:
        pairs = (paddle.arange(width, dtype="int64") // 2 * 2).astype("float32")
        places = paddle.arange(length, dtype="int64").astype("float32").unsqueeze(1)
        angles = places / paddle.full([], base, "float32") ** (pairs / width)
        sin, cos = angles.sin(), angles.cos()
    else:
        rows = slice(length) if position_ids is None else position_ids
        sin, cos = (t.reshape([-1, width])[rows] for t in (sin, cos))
    sin, cos = (t.astype("float32").reshape([-1, length, 1, width]) for t in (sin, cos))

    def rotate(x: Any) -> Any:
        wide = x.astype("float32")
        if rotates_neighbours:
            turned = paddle.stack([-wide[..., 1::2], wide[..., ::2]], -1).flatten(-2)
        else:
            first, second = wide.chunk(2, -1)
            turned = paddle.concat([-second, first], -1)
        return (wide * cos + turned * sin).astype(x.dtype)

    return tuple(None if x is None else rotate(x) for x in (q, k, v))


def _without_recomputation(function: Function, *args: Any, **kwargs: Any) -> Any:
    for option in ("preserve_rng_state", "use_reentrant", "offload_indices"):
        kwargs.pop(option, None)
    return function(*args, **kwargs)


def _marked_for_recomputation(function: Function, *args: Any, **kwargs: Any) -> Any:
    """Leaves Paddle's marks. Its own function would also translate the source."""
    block = paddle.static.default_main_program().global_block()
    call, last = len(block.ops), block.ops[-1].id()
    result = _without_recomputation(function, *args, **kwargs)
    for op in itertools.takewhile(lambda op: op.id() != last, reversed(block.ops)):
        op.set_int_attr(RECOMPUTE_MARK, call)
    return result


def install(patches: Patches, is_tracing: bool) -> None:
    """The dynamic graph keeps Paddle's own function wherever that can run."""
    call = _marked_for_recomputation if is_tracing else _without_recomputation
    functions: dict[Function, Function] = {recompute: call, public_recompute: call}
    if is_tracing or paddle.get_device() == "cpu":
        functions[_C_ops.fused_rms_norm_ext] = _rms_norm
        functions[_C_ops.fused_rotary_position_embedding] = _rotary_embedding
    if is_tracing:
        functions[functional.scaled_dot_product_attention] = _attention
    patches.replace(functions)
