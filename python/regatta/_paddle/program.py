"""A traced program, as the JSON that Paddle saves."""

import json
import pathlib
import re
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

import paddle

Op = dict[str, Any]

RECOMPUTE_MARK = "fwd_recompute_id"
_VALUE = re.compile(r'(?<="%":)[1-9]\d*')


def _with_nested(op: Op) -> Iterator[Op]:
    yield op
    for region in op.get("regions", ()):
        for block in region["blocks"]:
            for inner in block["ops"]:
                yield from _with_nested(inner)


def _attribute(op: Op, name: str) -> Any:
    return next((item["AT"]["D"] for item in op["A"] if item["N"] == name), None)


def _operands(op: Op) -> list[int]:
    return [operand["%"] for operand in op.get("I", ())]


def _results(op: Op) -> list[int]:
    return [result["%"] for result in ([op["O"]] if op["#"] == "p" else op["O"])]


def _overwritten(op: Op) -> list[int]:
    kind, operands = op["#"], _operands(op)
    if kind == "1.assign_out_":
        return operands[1:]
    if kind.endswith("batch_norm_"):
        is_fixed = _attribute(op, "is_test") or _attribute(op, "use_global_stats")
        return [] if is_fixed else operands[1:3]
    if kind in ("1.share_data_", "1.rnn_") or kind.startswith("1.fake_quantize"):
        return []
    return operands[:1] if kind.endswith("_") or kind == "1.array_pop" else []


def _restore_recompute_marks(ops: list[Op], traced: Sequence[Any]) -> None:
    """Paddle saves them only on the ops that make and split lists."""
    for op, source in zip(ops, traced, strict=True):
        if op["#"].startswith("1.") and source.has_attr(RECOMPUTE_MARK):
            call = {"#": "0.a_i32", "D": source.int_attr(RECOMPUTE_MARK)}
            op["A"].append({"AT": call, "N": RECOMPUTE_MARK})


class Program:
    """It keeps the ops that its outputs or its state need.

    Paddle's own pruning would drop every in-place write.
    """

    def __init__(self, text: str, traced: Sequence[Any], visible: Set[str]) -> None:
        """`text` is of the `traced` ops.

        Writes to the `visible` weights count even if nothing reads them.
        """
        self._document = json.loads(text)
        [region] = self._document["program"]["regions"]
        self._block = region["blocks"][0]
        ops: list[Op] = self._block["ops"]
        _restore_recompute_marks(ops, traced)
        names = {op["O"]["%"]: op["A"][3] for op in ops if op["#"] == "p"}
        self._last_id = max(
            (id for op in ops for inner in _with_nested(op) for id in _results(inner)),
            default=0,
        )
        state = {id for id, name in names.items() if name in visible}
        while True:
            kept, read, written = _needed(ops, state)
            if (read & names.keys()) <= state:
                break
            state |= read & names.keys()
        used = read | written
        self.written = {names[id] for id in written & names.keys()}
        self._ops = [op for op in kept if op["#"] != "p"]
        self._declared = {
            op["A"][3]: op for op in ops if op["#"] == "p" and op["O"]["%"] in used
        }

    @property
    def weights(self) -> set[str]:
        return {name for name, op in self._declared.items() if op["OA"][0]}

    @property
    def outputs(self) -> list[str]:
        return [_attribute(op, "name") for op in self._ops if op["#"] == "1.fetch"]

    def declare_weights_of(self, other: "Program") -> None:
        """So that both can read one file."""
        for name in sorted(other.weights - self.weights):
            op = other._declared[name]
            self._last_id += 1
            self._declared[name] = op | {"O": op["O"] | {"%": self._last_id}}

    def text(self) -> str:
        self._block["ops"] = [
            op for _, op in sorted(self._declared.items())
        ] + self._ops
        text = json.dumps(self._document, separators=(",", ":"), ensure_ascii=False)
        # The numbers of values must not depend on the ops that were dropped.
        ids: dict[str, int] = {}
        return _VALUE.sub(lambda id: str(ids.setdefault(id[0], len(ids) + 1)), text)

    def save(self, path: pathlib.Path, tensors: Mapping[str, Any] | None) -> None:
        """Writes its weights beside it, if `tensors` are given."""
        path.write_text(self.text(), encoding="utf-8")
        names = sorted(self.weights)
        if tensors is None or not names:
            return
        dense = [tensors[name].detach().contiguous() for name in names]
        paddle.base.core.save_combine_func(
            [tensor.get_tensor() for tensor in dense],
            names,
            str(path.with_suffix(".pdiparams")),
            True,  # Overwrite.
            False,  # As float16.
            False,  # To memory.
        )


def _needed(ops: Sequence[Op], state: Set[int]) -> tuple[list[Op], set[int], set[int]]:
    """The ops to keep, with the values that they read and overwrite."""
    # An in-place op's result is another name for its operand.
    first: dict[int, int] = {}
    for op in (inner for outer in ops for inner in _with_nested(outer)):
        if len(targets := _overwritten(op)) == 1:
            first[_results(op)[0]] = first.get(targets[0], targets[0])
    kept: list[Op] = []
    read: set[int] = set()
    written: set[int] = set()
    for op in reversed(ops):
        nested = list(_with_nested(op))
        writes = {first.get(id, id) for inner in nested for id in _overwritten(inner)}
        if (
            op["#"] in ("1.data", "1.fetch")
            or not read.isdisjoint([*writes, *_results(op)])
            or not state.isdisjoint(writes)
        ):
            kept.append(op)
            written |= writes
            operands = [id for inner in nested for id in _operands(inner)]
            read.update(first.get(id, id) for id in operands)
    return kept[::-1], read - {0}, written
