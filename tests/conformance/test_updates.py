"""Each weight is updated as Paddle's optimizers do it, or not at all."""

import json
import pathlib

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.regularizer import L1Decay, L2Decay

from tests.conformance.harness import BAD_INPUT

BATCH = 4
STEPS = 6
RATE = 0.05
OPTIMIZERS = {
    "sgd": paddle.optimizer.SGD,
    "momentum": paddle.optimizer.Momentum,
    "adam": paddle.optimizer.Adam,
    "adamw": paddle.optimizer.AdamW,
}
ALONE = ["--mesh=1"]
ZERO = ["--mesh=2", "--zero=3", "--microbatches=2"]
PIPELINE = ["--mesh=2", "--stages=x", "--microbatches=2"]
TENSOR = ["--mesh=2", "--shard=b.w=[_,x];c.w=[x,_]"]


def linear(name, weight=None, bias=None):
    return nn.Linear(
        4,
        4,
        paddle.ParamAttr(f"{name}.w", **(weight or {})),
        paddle.ParamAttr(f"{name}.b", nn.initializer.Constant(0.1), **(bias or {})),
    )


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c, self.d = map(linear, "abcd")

    def forward(self, x, y):
        return ((self.d(self.middle(x, paddle.tanh(self.a(x)))) - y) ** 2).mean()


class Attributes(Net):
    FLAGS = (
        "--lr-scale=[bc].*=0.25,c.w=3,c.b=0",
        "--regularizer=b.w=l1:0.2,b.b=l2:0,c.w=l2:0.5",
        "--no-clip=c.?",
    )

    def __init__(self):
        nn.Layer.__init__(self)
        self.a, self.d = map(linear, "ad")
        self.b = linear(
            "b",
            {"learning_rate": 0.25, "regularizer": L1Decay(0.2)},
            {"learning_rate": 0.25, "regularizer": L2Decay(0.0)},
        )
        self.c = linear(
            "c",
            {"learning_rate": 3.0, "regularizer": L2Decay(0.5), "need_clip": False},
            {"learning_rate": 0.0, "need_clip": False},
        )

    def middle(self, x, h):
        return self.c(paddle.tanh(self.b(h)))


class Plain(Net):
    def middle(self, x, h):
        return self.c(paddle.tanh(self.b(h)))


class Undecayed(Plain):
    def __init__(self):
        nn.Layer.__init__(self)
        bias = {"regularizer": L2Decay(0.0)}
        self.a, self.b, self.c, self.d = (linear(name, bias=bias) for name in "abcd")


class NestedBranches(Net):
    def middle(self, x, h):
        if x[:, 0].min() > 0:
            h = self.b(h)
            if x[:, 1].min() > 0:
                h = self.c(h)
        return h


class BranchReadsAResult(Net):
    """Both layers always run, and `c`'s gradient is zeros when it has one."""

    def middle(self, x, h):
        first, second = self.b(h), self.c(h)
        if x[:, 0].min() > 0:
            h = h + first + second * (x[:, 1:2] > 0).astype("float32")
        else:
            h = h + first.detach()
        return h


class EmptySelections(Net):
    """Paddle gives `b` zeros, and `c` no gradient."""

    def middle(self, x, h):
        h = h + self.b(h[x[:, 0] > 0]).sum()
        chosen = x[:, 1] > 0
        h[chosen] += self.c(h[chosen])
        return h


class AssignedByIndex(Net):
    def middle(self, x, h):
        h = self.b(h)
        rows = paddle.nonzero(x[:, 1] > 0)[:, 0]
        h[rows] = self.c(h[rows])
        return h


class LossOnlyInABranch(Net):
    """Whether there is a gradient depends on a sum over all microbatches."""

    def forward(self, x, y):
        errors = (self.d(self.c(self.b(self.a(x)))) - y) ** 2
        share = (paddle.where(errors >= 0, x[:, :1], 0.0) > 0).astype("float32").mean()
        loss = errors.mean()
        if share > 0.5:  # noqa: SIM108
            loss = loss / share
        else:
            loss = loss.detach()
        return loss


class Normed(Net):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1D(4)

    def middle(self, x, h):
        return self.c(paddle.nn.functional.relu(self.norm(self.b(h))))


def build(kind):
    paddle.seed(1)
    with paddle.utils.unique_name.guard():
        return kind()


def rows():
    """Column 0 is positive in steps 3, 5 and 6, and column 1 in steps 2 and 5."""
    x, y = np.random.default_rng(0).standard_normal((2, STEPS * BATCH, 4)).astype("f4")
    signs = np.array([[-1, -1], [-1, 1], [1, -1], [-1, -1], [1, 1], [1, -1]], "f4")
    x[:, :2] = np.abs(x[:, :2]) * np.repeat(signs, BATCH, 0)
    return {"x": x, "y": y}


def in_paddle(kind, optimizer, set_to_zero=True, **options):
    layer, losses = build(kind), []
    stepper = OPTIMIZERS[optimizer](RATE, parameters=layer.parameters(), **options)
    for batch in zip(*(np.split(a, STEPS) for a in rows().values()), strict=True):
        loss = layer(*map(paddle.to_tensor, batch))
        loss.backward()
        stepper.step()
        stepper.clear_grad(set_to_zero)
        losses.append(float(loss))
    return losses, {p.name: p.numpy() for p in layer.parameters()}


class Run:
    def __init__(self, regatta, kind):
        self.regatta = regatta
        self.folder = regatta.scratch
        specs = [paddle.static.InputSpec([None, 4], "float32", name) for name in "xy"]
        static = paddle.jit.to_static(build(kind), input_spec=specs, full_graph=True)
        paddle.jit.save(static, str(self.folder / "model"))
        self.write(rows())

    def write(self, arrays):
        np.savez(self.folder / "data.npz", **arrays)

    def command(self, *flags, steps=STEPS):
        return [
            *("train", self.folder / "model", "--nosearch", "--threads=1"),
            f"--data={self.folder}/data.npz",
            f"--export={self.folder}/trained",
            *(f"--batch={BATCH}", f"--lr={RATE}", f"--steps={steps}", *flags),
        ]

    def train(self, *flags, steps=STEPS):
        return self.regatta.report(*self.command(*flags, steps=steps))

    def weights(self):
        loaded = paddle.jit.load(str(self.folder / "trained"))
        # Loading adds a number to each name.
        return {
            p.name.rpartition("_")[0]: p.numpy() for p in loaded.state_dict().values()
        }

    def expect(self, expected, *flags):
        losses, weights = expected
        report = self.train(*flags, "--check")
        assert report["check_passed"]
        assert report["losses"] == pytest.approx(losses[report["first_step"] :], 1e-4)
        trained = self.weights()
        for name, weight in weights.items():
            np.testing.assert_allclose(trained[name], weight, atol=2e-5, err_msg=name)


@pytest.mark.parametrize(
    ("optimizer", "split"),
    [("sgd", PIPELINE), ("momentum", ZERO), ("adam", TENSOR), ("adamw", ALONE)],
)
def test_each_weight_has_its_rate_regularizer_and_clipping(regatta, optimizer, split):
    clip = nn.ClipGradByGlobalNorm(0.2)
    expected = in_paddle(Attributes, optimizer, weight_decay=0.3, grad_clip=clip)
    flags = [f"--optimizer={optimizer}", "--weight-decay=0.3", "--clip-norm=0.2"]
    Run(regatta, Attributes).expect(expected, *flags, *Attributes.FLAGS, *split)


@pytest.mark.parametrize(
    ("optimizer", "split"),
    [("sgd", ALONE), ("momentum", PIPELINE), ("adam", TENSOR), ("adamw", ZERO)],
)
def test_some_weights_are_not_decayed(regatta, optimizer, split):
    kind, options = Undecayed, {}
    if optimizer == "adamw":  # Only it has a way of its own to say so.
        kind, options = Plain, {"apply_decay_param_fun": lambda name: ".w" in name}
    expected = in_paddle(kind, optimizer, weight_decay=0.3, **options)
    flags = [f"--optimizer={optimizer}", "--weight-decay=0.3", "--no-decay=*.b"]
    Run(regatta, Plain).expect(expected, *flags, *split)


def test_a_linear_schedule_rises_and_falls(regatta):
    flags = ["--schedule=linear", "--warmup-steps=2", *ALONE]
    rates = Run(regatta, Plain).train(*flags)["learning_rates"]
    assert rates == pytest.approx(RATE * np.array([0, 0.5, 1, 0.75, 0.5, 0.25]))


def test_the_file_says_what_is_not_clipped(regatta):
    run = Run(regatta, Attributes)
    # paddle.jit.save always writes need_clip=True.
    path = pathlib.Path(run.folder / "model.json")
    program = json.loads(path.read_text())
    for op in program["program"]["regions"][0]["blocks"][0]["ops"]:
        if op["#"] == "p" and op["A"][3].startswith("c."):
            op["A"][2] = 0
    path.write_text(json.dumps(program))
    expected = in_paddle(Attributes, "sgd", grad_clip=nn.ClipGradByGlobalNorm(0.2))
    flags = ["--optimizer=sgd", "--clip-norm=0.2", *Attributes.FLAGS[:2]]
    run.expect(expected, *flags, *ALONE)


def test_bad_rules_are_refused(regatta):
    run = Run(regatta, Attributes)
    for flag, text in {
        "--lr-scale=a.w": "--lr-scale: 'a.w' must be GLOB=F",
        "--lr-scale=a.w=-1": "at least 0",
        "--regularizer=a.w=0.1": "GLOB=l1:F or GLOB=l2:F",
        "--no-decay=*.bias": "--no-decay: '*.bias' matches no weight",
        "--no-clip=e.*": "--no-clip: 'e.*' matches no weight",
    }.items():
        done = regatta.call(*run.command(flag, *ALONE))
        assert (done.returncode, text in done.stderr) == (BAD_INPUT, True), done.stderr


@pytest.mark.parametrize(
    ("kind", "optimizer", "set_to_zero", "split"),
    [
        (NestedBranches, "adamw", True, PIPELINE),
        (NestedBranches, "momentum", False, ZERO),
        (BranchReadsAResult, "adamw", True, TENSOR),
        (BranchReadsAResult, "sgd", False, PIPELINE),
        (LossOnlyInABranch, "adamw", True, ZERO),
        (EmptySelections, "adamw", True, ["--mesh=2"]),
        (AssignedByIndex, "adam", False, PIPELINE),
    ],
)
def test_no_gradient_is_no_update(regatta, kind, optimizer, set_to_zero, split):
    expected = in_paddle(kind, optimizer, set_to_zero, weight_decay=0.3)
    flags = [f"--optimizer={optimizer}", "--weight-decay=0.3"]
    flags.append(f"--release-gradients={not set_to_zero}")
    Run(regatta, kind).expect(expected, *flags, *split)


def test_each_weights_count_of_steps_survives_checkpoints(regatta):
    run = Run(regatta, NestedBranches)
    checkpoint = f"--checkpoint={run.folder}/run"
    run.train(checkpoint, *PIPELINE, steps=2)
    run.train(checkpoint, *ZERO, steps=4)
    run.expect(in_paddle(NestedBranches, "adamw"), checkpoint, *ALONE)


@pytest.mark.parametrize("split", [ALONE, PIPELINE])
def test_a_nan_stops_before_the_update_and_loses_nothing(regatta, split):
    run = Run(regatta, Normed)
    whole = run.train(*split, "--check")
    weights = run.weights()
    bad = rows()
    bad["x"][13, 2] = np.nan
    run.write(bad)
    flags = [f"--checkpoint={run.folder}/run", *split]
    done = regatta.call(*run.command(*flags))
    assert done.returncode == 1
    # The relu makes 0 of NaN, so the loss is finite.
    for text in ("step 4: the gradient of '", "row 13 of 'x'", "step-00000003"):
        assert text in done.stderr

    run.write(rows())
    mended = run.train(*flags, "--accept-changed-data")
    assert mended["losses"] == whole["losses"][3:]
    np.testing.assert_equal(run.weights(), weights)
