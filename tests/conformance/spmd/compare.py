"""Draws the cases for one rule, and says how the two answers to each relate."""

import collections
import dataclasses
import enum
import json
import subprocess

from tests.conformance.spmd import (  # noqa: F401  The uses register themselves.
    arithmetic_uses,
    layer_uses,
    layouts,
    movement_uses,
    paddle_rules,
)
from tests.conformance.spmd.layouts import Layout
from tests.conformance.spmd.simulate import Answer, Computation, ShardsDoNotFitError
from tests.conformance.spmd.use import MAKERS, Draw

MESHES = [(2, 3), (2, 3), (3, 2), (2, 2), (4,), (2, 2, 2)]
CASES = {"forward": 40, "reverse": 24, "gradient": 12}
RULES = sorted(MAKERS)


class Kind(enum.Enum):
    """In all of these, our answer gave the serial result."""

    SAME = "Same answer"
    LESS = "We communicate less"
    DEFERRED = "We keep a split that Paddle gathers"
    FINER = "Same communication, smaller shards"
    TIE = "Same communication, same shard sizes"
    WRONG = "Paddle's answer gives wrong numbers"
    MISFIT = "Paddle's shards do not fit the op"
    MALFORMED = "Paddle's answer is not a layout"
    REFUSED = "Paddle raises an error"
    PRODUCT = "Paddle leaves a partial product"
    NEW_SPLIT = "Paddle makes a split that no input has"
    OURS_ONLY = "Paddle cannot be asked"


@dataclasses.dataclass
class Case:
    name: str
    direction: str
    mesh: layouts.Mesh
    computation: Computation
    given: Answer  # The outputs are a wish only in reverse.

    def question(self) -> str:
        name = self.name + "_grad" * (self.direction == "gradient")
        wanted = self.given.outputs if self.direction == "reverse" else []
        mesh, attrs = (
            "x".join(map(str, self.mesh)),
            json.dumps(self.computation.use.attrs),
        )
        return "\t".join([name, mesh, _text(self.given.inputs), _text(wanted), attrs])


def _text(tensors: list[Layout | None]) -> str:
    return ";".join(layout.text() if layout else "none" for layout in tensors)


def draw_case(name: str, direction: str, number: int) -> Case | None:
    draw = Draw(f"{name} {direction} {number}")
    use, mesh = MAKERS[name](draw, name), draw.choice(MESHES)
    computation = Computation(use)
    if direction == "gradient":
        if not use.graded:
            return None
        outputs = [computation.serial[i] for i in use.graded]
        computation = Computation(
            use, [draw.floats(*o.shape).astype(o.dtype) for o in outputs]
        )
    # From Python, Paddle can be told only of partial sums.
    reductions = (
        ["sum"] if paddle_rules.can_ask(name, direction) else ["sum", "max", "min"]
    )

    def lay_out(arrays, is_split, reductions):
        """At least one is split, and each of the others is half of the time."""
        sure = draw.choice([i for i, array in enumerate(arrays) if array is not None])
        return [
            None
            if array is None
            else layouts.draw(
                draw, array.shape, mesh, reductions * (array.dtype == float)
            )
            if is_split and (i == sure or draw.flag())
            else layouts.from_mapping(array.shape, [[]] * array.ndim, mesh)
            for i, array in enumerate(arrays)
        ]

    reverse = direction == "reverse"
    inputs = lay_out(computation.inputs, not reverse, reductions)
    given = Answer(inputs, lay_out(computation.serial, reverse, []))
    return Case(name, direction, mesh, computation, given)


def _ask_ours(binary: str, cases: list[Case]) -> list[Answer]:
    questions = "".join(case.question() + "\n" for case in cases)
    lines = subprocess.check_output([binary], input=questions, text=True).splitlines()
    answers = []
    for case, line in zip(cases, lines, strict=True):
        assert not line.startswith("error"), f"{case.question()}: {line}"
        inputs, outputs = (
            [layouts.parse(text, case.mesh) for text in side.split(";")]
            for side in line.split("\t")
        )
        answers.append(Answer(inputs, outputs[: len(case.given.outputs)]))
    return answers


def _ask_paddle(case: Case, ours: Answer) -> Answer:
    arguments = case.name, case.computation.use, case.mesh, case.given
    if case.direction != "gradient":
        return paddle_rules.ask(*arguments, reverse=case.direction == "reverse")
    theirs = paddle_rules.ask_gradient(*arguments)
    # An input that Paddle's gradient does not read is laid out to suit it.
    for i, gradient in zip(case.computation.use.varying(), theirs.outputs, strict=True):
        theirs.inputs[i] = theirs.inputs[i] or Layout(gradient.dims)
    for i, layout in enumerate(theirs.inputs):
        if layout is None and ours.inputs[i] is not None:
            theirs.inputs[i] = _suiting(ours.inputs[i], theirs.inputs[-1])
    return theirs


def _suiting(unread: Layout, gradient: Layout) -> Layout:
    """`unread`, split as the gradient that it broadcasts to."""
    pairs = zip(unread.shape, gradient.dims[-len(unread.dims) :], strict=True)
    return Layout(
        tuple(dim if dim[0][0] == size else ((size, ()),) for size, dim in pairs)
    )


@dataclasses.dataclass
class Cost:
    moved: float  # To bring the inputs to the rule, or its outputs to the wish.
    pending: float  # To reduce partial outputs.
    held: int  # The elements of all devices' shards.


def _cost(case: Case, answer: Answer) -> Cost:
    if case.direction == "reverse":
        moves = zip(answer.outputs, case.given.outputs, strict=True)
    else:
        moves = zip(case.given.inputs, answer.inputs, strict=True)
    tensors = [layout for layout in answer.inputs + answer.outputs if layout]
    return Cost(
        round(sum(layouts.traffic(a, b, case.mesh) for a, b in moves if a), 6),
        round(
            sum(layouts.traffic(o, Layout(o.dims), case.mesh) for o in answer.outputs),
            6,
        ),
        sum(
            t.size_on(device) for t in tensors for device in layouts.devices(case.mesh)
        ),
    )


def _makes_a_new_split(case: Case, answer: Answer) -> bool:
    """Whether, among inputs of one rank, a mesh axis goes to a new dimension."""

    def splits(tensors):
        return {
            (d, axis)
            for t in tensors
            for d, axes in enumerate(t.mapping)
            for axis in axes
        }

    if case.direction != "forward" or not case.computation.use.list_inputs:
        return False
    alike = len({len(layout.dims) for layout in answer.inputs}) == 1
    return alike and not splits(answer.inputs) <= splits(case.given.inputs)


def _compare_costs(case: Case, ours: Answer, theirs: Answer) -> Kind | None:
    """For two answers that are both right."""
    our, their = _cost(case, ours), _cost(case, theirs)
    total, their_total = our.moved + our.pending, their.moved + their.pending
    borrows = any(
        ours.inputs[index].mapping[dim] and not theirs.inputs[index].mapping[dim]
        for index, dims in case.computation.use.borrows.items()
        for dim in dims
    )
    if our.moved < their.moved and (borrows or total >= their_total):
        return Kind.DEFERRED
    if total < their_total:
        return Kind.LESS
    if total == their_total and our.held <= their.held:
        return Kind.FINER if our.held < their.held else Kind.TIE
    if any(layout.reduction == "product" for layout in theirs.outputs):
        return Kind.PRODUCT
    if _makes_a_new_split(case, theirs):
        back = zip(theirs.outputs, ours.outputs, strict=True)
        if (
            their.moved + sum(layouts.traffic(a, b, case.mesh) for a, b in back)
            >= our.moved
        ):
            return Kind.NEW_SPLIT
    return None


def classify(case: Case, ours: Answer) -> Kind | str:
    """The kind of the case, or else what is the matter with it."""
    try:
        if not case.computation.is_exact(ours, case.mesh):
            return f"our answer gives wrong numbers: {ours}"
    except ShardsDoNotFitError as error:
        return f"our shards do not fit the op: {ours}: {error}"
    if (
        not paddle_rules.can_ask(case.name, case.direction)
        or case.computation.use.crashes_paddle
    ):
        return Kind.OURS_ONLY
    try:
        theirs = _ask_paddle(case, ours)
        if theirs == ours:
            return Kind.SAME
        if not case.computation.is_exact(theirs, case.mesh):
            return Kind.WRONG
    except paddle_rules.RefusedError:
        return Kind.REFUSED
    except paddle_rules.MalformedError:
        return Kind.MALFORMED
    except ShardsDoNotFitError:
        return Kind.MISFIT
    return _compare_costs(case, ours, theirs) or (
        f"Paddle's answer is right and cheaper: {_text(theirs.inputs)} -> "
        f"{_text(theirs.outputs)}, {_cost(case, theirs)}; ours is "
        f"{_text(ours.inputs)} -> {_text(ours.outputs)}, {_cost(case, ours)}"
    )


def check_rule(binary: str, name: str) -> tuple[collections.Counter, list[str]]:
    """Counts the cases by direction and kind, and lists the unexplained ones."""
    cases = [
        case
        for direction, count in CASES.items()
        for number in range(count)
        if (case := draw_case(name, direction, number))
    ]
    counts, failures = collections.Counter(), []
    for case, ours in zip(cases, _ask_ours(binary, cases), strict=True):
        kind = classify(case, ours)
        if isinstance(kind, Kind):
            counts[case.direction, kind] += 1
        else:
            failures.append(f"{case.question()}: {kind}")
    return counts, failures
