"""Paddle's fused ops, each beside its definition in plain ops.

Paddle has no CPU kernels for them. It still writes them to a .pdmodel, and translates
that to a .json.
"""

import dataclasses
import pathlib
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import paddle
from paddle.base.framework import Operator
from paddle.base.layer_helper import LayerHelper

B, S, H, HKV, D = 2, 6, 4, 2, 4
_ATTENTION = "out softmax softmax_lse seed_offset"
_ROWS, _COLUMNS = np.arange(S)[:, None], np.arange(S)
_CAUSAL = _COLUMNS <= _ROWS
_random = np.random.default_rng(0)


@dataclasses.dataclass
class Case:
    """An op, whose inputs are weights to train or else data."""

    op: str
    outputs: str
    weights: dict[str, Any]
    data: dict[str, Any]
    attributes: dict[str, Any]
    plain: Callable[..., Any]  # Of the weights, in order.
    aliases: dict[str, str] = dataclasses.field(default_factory=dict)


def normal(*shape: int) -> Any:
    return _random.normal(size=shape).astype("float32")


def heads(keys: int = S) -> dict[str, Any]:
    return {
        "q": normal(B, S, H, D),
        "k": normal(B, keys, HKV, D),
        "v": normal(B, keys, HKV, D),
    }


def attend(shown: Any = True, bias: Any = 0, scale: float = D**-0.5) -> Any:
    """A query that sees no key gives zeros."""

    def plain(q: Any, k: Any, v: Any) -> Any:
        k, v = (x.repeat_interleave(q.shape[2] // x.shape[2], 2) for x in (k, v))
        scores = paddle.einsum("bshd,bthd->bhst", q, k) * scale
        powers = (scores + paddle.to_tensor(np.float32(bias))).exp()
        powers = powers * paddle.to_tensor(np.float32(shown))
        weights = powers / (powers.sum(-1, keepdim=True) + 1e-12)
        return paddle.einsum("bhst,bthd->bshd", weights, v)

    return plain


def flash_cases() -> list[Case]:
    mask = normal(B, 1, S, 9)
    starts = np.int32([0, 1, 4, S])
    documents = np.searchsorted(starts, _COLUMNS, side="right")
    is_own = documents[:, None] == documents
    rows = {name: x[0] for name, x in heads().items()}
    lengths = {"max_seqlen_q": 3, "max_seqlen_k": 3}
    bias = normal(B, H, S, S)
    return [
        Case("flash_attn", _ATTENTION, heads(), {}, {"causal": True}, attend(_CAUSAL)),
        Case(
            "flash_attn",
            _ATTENTION,
            heads(9),
            {"attn_mask": mask},
            {},
            attend(bias=mask),
        ),
        Case(
            "flash_attn_qkvpacked",
            _ATTENTION,
            {"qkv": normal(B, S, H // HKV + 2, HKV, D)},
            {},
            {"causal": True},
            lambda x: attend(_CAUSAL)(
                x[:, :, :-2].flatten(2, 3), x[:, :, -2], x[:, :, -1]
            ),
        ),
        Case(
            "flash_attn_unpadded",
            _ATTENTION,
            rows,
            {"cu_seqlens_q": starts},
            {"causal": True, "scale": 0.3, **lengths},
            lambda *xs: attend(is_own & _CAUSAL, scale=0.3)(*(x[None] for x in xs))[0],
            aliases={"cu_seqlens_k": "cu_seqlens_q"},
        ),
        Case(
            "memory_efficient_attention",
            "output logsumexp seed_and_offset",
            {name: normal(B, S, H, D) for name in ("query", "key", "value")},
            {"bias": bias},
            {"causal": True, "scale": -1.0, "dropout_p": 0.0, "is_test": False}
            | lengths,
            attend(_CAUSAL, bias),
        ),
    ]


def flashmask_case(is_causal: bool, count: int, mask_heads: int) -> Case:
    indices = _random.integers(0, S + 1, (B, mask_heads, S, count), "int32")
    a, b, c, d = (
        indices.repeat(H // mask_heads, 1)[:, :, None, :, i % count] for i in range(4)
    )
    hidden = {
        (True, 1): a <= _ROWS,
        (True, 2): (a <= _ROWS) & (b > _ROWS),
        (False, 2): (a <= _ROWS) | (b > _ROWS),
        (False, 4): (a <= _ROWS) & (b > _ROWS) | (c <= _ROWS) & (d > _ROWS),
    }[is_causal, count]
    shown = ~hidden & (_CAUSAL | (not is_causal))
    data = {"startend_row_indices": indices}
    if mask_heads == H:
        options = {"is_causal": is_causal, "softmax_scale": 0.3}
        plain = attend(shown, scale=0.3)
        return Case(
            "flashmask_attention_v2", "out softmax_lse", heads(), data, options, plain
        )
    options = {"causal": is_causal}
    return Case(
        "flashmask_attention", _ATTENTION, heads(), data, options, attend(shown)
    )


def rotary_case(neighbours: bool, time_major: bool, table: Any, has_ids: bool) -> Case:
    """`table` is the shape of the sines, or None if the op computes them."""
    data = {}
    ids = np.broadcast_to(_COLUMNS, (B, S))
    if has_ids:
        ids = data["position_ids"] = _random.integers(0, 8, (B, S))
    if table:
        data["sin"], data["cos"] = normal(*table), normal(*table)
        sin, cos = (data[name].reshape(-1, D)[ids] for name in ("sin", "cos"))
    else:
        angles = ids[..., None] / 500 ** (np.arange(D) // 2 * 2 / D)
        sin, cos = np.sin(angles), np.cos(angles)
    order = [1, 0, 2, 3] if time_major else [0, 1, 2, 3]
    turn = np.zeros((D, D), "float32")
    for i in range(D // 2):
        first, second = (2 * i, 2 * i + 1) if neighbours else (i, i + D // 2)
        turn[second, first], turn[first, second] = -1, 1

    def plain(*xs: Any) -> Any:
        sines, cosines = (
            paddle.to_tensor(np.float32(t[:, :, None].transpose(order)))
            for t in (sin, cos)
        )
        return [x * cosines + x @ paddle.to_tensor(turn) * sines for x in xs]

    return Case(
        "fused_rotary_position_embedding",
        "out_q out_k out_v",
        {name: x.transpose(order).copy() for name, x in heads().items()},
        data,
        {
            "use_neox_rotary_style": neighbours,
            "time_major": time_major,
            "rotary_emb_base": 500.0,
        },
        plain,
    )


def rms_case() -> Case:
    def plain(x: Any, scale: Any) -> Any:
        inverse = ((x * x).mean(-1, keepdim=True) + 0.1).rsqrt()
        return [x * inverse * scale, inverse.squeeze(-1).detach()]

    weights = {"x": normal(B, S, D), "scale": normal(D)}
    return Case("fused_rms_norm_ext", "y invvar", weights, {}, {"epsilon": 0.1}, plain)


CASES = [
    *flash_cases(),
    flashmask_case(True, 1, 1),
    flashmask_case(True, 2, HKV),
    flashmask_case(False, 2, 1),
    flashmask_case(False, 4, HKV),
    flashmask_case(True, 1, H),
    rotary_case(True, False, None, False),
    rotary_case(False, False, (1, S, 1, D), False),
    rotary_case(True, True, (8, D), True),
    rotary_case(False, True, (S, D), False),
    rms_case(),
]


def _shapes_of_results(case: Case) -> list[Any]:
    results = case.plain(*map(paddle.to_tensor, case.weights.values()))
    return [list(y.shape) for y in paddle.utils.flatten(results)]


def _loss(results: list[Any]) -> Any:
    sums = [paddle.mean(y * (y + 1)) * int(np.prod(y.shape)) for y in results]
    return paddle.add_n(sums) * 0.25


def _append(index: int, case: Case, shapes: Any, feeds: dict[str, Any]) -> list[Any]:
    """Each weight is an input plus a parameter, which starts at zero."""
    inputs = {}
    for slot, array in (case.weights | case.data).items():
        name = f"{slot}{index}"
        feeds[name] = array[None]  # As a batch of one.
        feed = paddle.static.data(name, feeds[name].shape, array.dtype)
        inputs[slot] = paddle.reshape(feed, array.shape)
        if slot in case.weights:
            inputs[slot] += paddle.static.create_parameter(
                array.shape,
                "float32",
                f"{name}.w",
                default_initializer=paddle.nn.initializer.Constant(0),
            )
    inputs |= {slot: inputs[other] for slot, other in case.aliases.items()}
    helper = LayerHelper(case.op)
    outputs = {
        slot: helper.create_variable_for_type_inference("float32")
        for slot in case.outputs.split()
    }
    # Without a kernel, Paddle infers no shapes.
    with mock.patch.object(Operator, "_has_kernel", return_value=False):
        helper.append_op(
            type=case.op, inputs=inputs, outputs=outputs, attrs=case.attributes
        )
    for output, shape in zip(outputs.values(), shapes, strict=False):
        output.desc.set_shape(shape)
    return list(outputs.values())[: len(shapes)]


def save(cases: list[Case], folder: pathlib.Path) -> None:
    """Writes model.pdmodel, model.json and inputs.npz. The last output is a loss."""
    feeds: dict[str, Any] = {}
    shapes = [_shapes_of_results(case) for case in cases]
    paddle.enable_static()
    try:
        with paddle.pir_utils.OldIrGuard():
            main, startup = paddle.static.Program(), paddle.static.Program()
            with paddle.static.program_guard(main, startup):
                results = []
                for index, case in enumerate(cases):
                    results += _append(index, case, shapes[index], feeds)
                loss = _loss(results)
                executor = paddle.static.Executor(paddle.CPUPlace())
                executor.run(startup)
                inputs = [main.global_block().var(name) for name in feeds]
                paddle.static.save_inference_model(
                    str(folder / "model"), inputs, [*results, loss], executor
                )
            saved = paddle.static.deserialize_program(
                (folder / "model.pdmodel").read_bytes()
            )
        translated = paddle.pir.translate_to_pir(saved.desc)
        paddle.base.core.serialize_pir_program(translated, str(folder / "model.json"))
    finally:
        paddle.disable_static()
    np.savez(folder / "inputs.npz", **feeds)


def expected(cases: list[Case], rate: float) -> tuple[list[Any], list[float]]:
    """The plain ops' results, and their loss before and after one step of SGD."""
    weights = [
        [paddle.to_tensor(x, stop_gradient=False) for x in case.weights.values()]
        for case in cases
    ]

    def run(values: list[list[Any]]) -> tuple[list[Any], Any]:
        outputs = [case.plain(*xs) for case, xs in zip(cases, values, strict=True)]
        results = paddle.utils.flatten(outputs)
        return results, _loss(results)

    results, loss = run(weights)
    loss.backward()
    _, later = run([[x - rate * x.grad for x in xs] for xs in weights])
    return [y.numpy() for y in results], [float(loss), float(later)]
