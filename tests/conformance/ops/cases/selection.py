"""Results whose sizes depend on the data."""

from typing import Any

import numpy as np
import paddle
from paddle.base.layer_helper import LayerHelper

from tests.conformance.ops.program import IS_PIR, Program, Tensor

_NMS_DEFAULTS = {
    "score_threshold": 0.2,
    "nms_top_k": -1,
    "keep_top_k": -1,
    "nms_threshold": 0.4,
    "normalized": True,
    "nms_eta": 1.0,
    "background_label": -1,
}


def multiclass_nms(
    boxes: Tensor,
    scores: Tensor,
    rois_num: Tensor = None,
    version: str = "3",
    **options: Any,
) -> list[Tensor]:
    attributes = {**_NMS_DEFAULTS, **options}
    if IS_PIR:
        arguments = (boxes, scores, rois_num, *attributes.values())
        return list(paddle._C_ops.multiclass_nms3(*arguments))
    helper = LayerHelper("nms")
    inputs = {"BBoxes": boxes, "Scores": scores}
    if rois_num is not None:
        inputs["RoisNum"] = rois_num
    slots = {"Out": "float32", "Index": "int32", "NmsRoisNum": "int32"}
    outputs = {
        slot: helper.create_variable_for_type_inference(dtype)
        for slot, dtype in list(slots.items())[: int(version or 1)]
    }
    helper.append_op(
        type=f"multiclass_nms{version}",
        inputs=inputs,
        outputs=outputs,
        attrs=attributes,
    )
    # Transposing drops the sequence lengths, which an array cannot hold.
    rows, *others = outputs.values()
    return [paddle.t(rows), *others]


def make_boxes(p: Program, *shape: int) -> Tensor:
    corners = p.random.uniform(0, 10, (*shape, 2))
    ends = corners + p.random.uniform(2, 9, (*shape, 2))
    return p.data(np.concatenate([corners, ends], -1), unknown=0)


def add_suppression(p: Program) -> None:
    boxes = make_boxes(p, 4, 30)
    scores = p.uniform(0, 1, 4, 3, 30)
    options: dict[str, Any]
    for options in (
        {},
        {"nms_top_k": 7, "background_label": 1},
        {"keep_top_k": 9, "normalized": False},
        {"nms_threshold": 0.9, "nms_eta": 0.8},
        {"score_threshold": 0.99},
        {"score_threshold": 2.0},
    ):
        p(multiclass_nms, boxes, scores, **options)
    p(multiclass_nms, boxes, paddle.round(scores * 4), keep_top_k=11)
    p(multiclass_nms, boxes, scores, version="", keep_top_k=5)
    p(multiclass_nms, boxes, scores, version="", score_threshold=2.0)
    rois = make_boxes(p, 20, 3), p.uniform(0, 1, 20, 3), p.data([8, 0, 12], "int32")
    p(multiclass_nms, *rois)
    p(multiclass_nms, *rois, keep_top_k=6, background_label=0)

    matrix_nms = paddle.vision.ops.matrix_nms
    p(matrix_nms, boxes, scores, 0.2, 0.3, 12, 20, return_index=True)
    p(matrix_nms, boxes, scores, 0.2, 0.1, -1, -1, True, 1.5, -1, False, True)
    p(matrix_nms, boxes, scores, 2.0, 0.1, 5, 5, return_index=True)
    p(paddle.vision.ops.nms, make_boxes(p, 40), 0.3)


def add_sizes_from_data(p: Program) -> None:
    x = p.normal(6, 4)
    n = p.data([3], "int64", unknown=0)
    p(paddle.slice, x, [0], [1], [n])
    p(paddle.reshape, x, [n, -1])
    p(paddle.arange, n)
    p.pir(paddle.topk, x, n)
    p(paddle.tile, x, [n, 1])
    p(paddle.expand, x, [n, 6, 4])
    p(paddle.full, [n, 2], 1.5)
    p(paddle.nn.functional.sequence_mask, p.integers(0, 6, 5))
    p(paddle.repeat_interleave, x, p.integers(0, 3, 6), 0)


def add_cases(p: Program) -> None:
    x = p.normal(5, 3, 4)
    for mask in (x > 0.5, x > 9, p.bools(7), p.integers(-1, 2, 4, 3)):
        p(paddle.nonzero, mask)
    p(paddle.masked_select, x, x < 0)
    p(paddle.masked_select, x, x > 9)
    p.pir(paddle.masked_select, x, p.bools(3, 1))
    rows = p.data([True, False, True, True, False], "bool", unknown=0)
    p(paddle.index_put, x, (rows,), p.normal(3, 3, 4))
    p.pir(lambda: x[rows])

    few = p.integers(0, 2, 9, 2)
    p(paddle.unique, p.integers(-3, 4, 4, 5), True, True, True)
    p(paddle.unique, paddle.round(x), return_counts=True, dtype="int32")
    p(paddle.unique, few, False, True, True, axis=0)
    p(paddle.unique, paddle.t(few), axis=-1)
    p(paddle.unique_consecutive, few, True, True)
    p(paddle.unique_consecutive, few, True, True, axis=0)

    lengths = p.data([3, 1, 5, 2], "int64")
    for ends in (True, False):
        decode = paddle.text.viterbi_decode
        p(decode, p.normal(4, 6, 5), p.normal(5, 5), lengths, ends)
    add_suppression(p)
    add_sizes_from_data(p)
