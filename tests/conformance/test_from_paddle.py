"""`from_paddle` keeps what a Layer does, and says so when it cannot."""

import builtins
import pathlib
import random
import sys

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn
from paddle.distributed.fleet.utils import recompute
from paddle.static import InputSpec

X = InputSpec([None, 4], "float32", "x")
STEPS, BATCH = 3, 4
DATA = dict(
    zip("xy", np.random.default_rng(0).standard_normal((2, 12, 4), "f4"), strict=True)
)
MSE = {"loss": "mse:fetch_name_0,y", "batch": BATCH, "optimizer": "sgd", "lr": 0.1}


class Case(nn.Layer):
    """Two linear layers, `a` and `b`, with `middle` between them."""

    def __init__(self):
        super().__init__()
        paddle.seed(1)
        self.a, self.b = nn.Linear(4, 4), nn.Linear(4, 4)
        self.build()

    def build(self):
        pass

    def middle(self, h):
        return paddle.tanh(h)

    def forward(self, x):
        return self.b(self.middle(self.a(x)))


class Kept(Case):
    pass


class WeightNorm(Kept):
    def build(self):
        nn.utils.weight_norm(self.a)
        nn.utils.weight_norm(self.b, dim=1)


class SpectralNorm(Kept):
    def build(self):
        nn.utils.spectral_norm(self.a)


class Hooks(Kept):
    def build(self):
        self.register_forward_pre_hook(lambda _, args: args[0] * 2)
        self.register_forward_post_hook(lambda _, args, y: y + args[0])
        self.b.register_forward_post_hook(lambda _, args, y: y.sin())


class InPlaceMethods(Kept):
    def middle(self, h):
        total = paddle.zeros_like(h)
        same = total
        total.index_add_(paddle.to_tensor([0, 2, 0]), 1, h[:, :3])
        paddle.multiply_(total, h.cos())
        F.relu_(total.scale_(2.0))
        return same + paddle.empty_like(h).fill_(0.5)


class OutArgument(Kept):
    def middle(self, h):
        product = paddle.zeros_like(h)
        paddle.sin(h.detach(), out=product)
        return product + h


class ShapeInPlace(Kept):
    def middle(self, h):
        h = h * 2
        h.unsqueeze_(1)
        return h.mean(1)


class WriteThroughViews(Kept):
    def middle(self, h):
        h = h + 1
        columns = h.T
        h[0][1] = 5.0
        h.reshape([-1, 2, 2])[:, 1].scale_(0.5)
        h[:, 0] = 0.25
        return h + columns.T * 2


class WriteToCopies(Kept):
    def middle(self, h):
        h = h + 1
        h.T.reshape([-1]).scale_(3.0)
        h.T.contiguous().scale_(3.0)
        h.split(2, 1)[0].scale_(3.0)
        return h


class WriteInBranch(Kept):
    def middle(self, h):
        total = paddle.ones_like(h)
        if h.sum() > 0:
            total.add_(h)
        else:
            total.subtract_(h.sin())
        return total


class WriteInLoop(Kept):
    def middle(self, h):
        total = paddle.zeros([4])
        for i in range(h.shape[0]):
            total.add_(h[i].tanh())
        return h + total


class LateStop(Kept):
    def middle(self, h):
        t = h.tanh()
        before = t * 2
        t.stop_gradient = True
        return before + t * h


class ReboundBuffer(Kept):
    def build(self):
        self.register_buffer("centre", paddle.ones([4]))

    def middle(self, h):
        old = self.centre
        if self.training:
            self.centre = 0.5 * old + 0.5 * h.mean(0).detach()
        return h - old + 2 * self.centre


class AssignedBuffers(Kept):
    def build(self):
        self.register_buffer("count", paddle.zeros([], "int64"))
        self.register_buffer("unread", paddle.zeros([4]))
        self.register_buffer("hidden", paddle.zeros([4]), persistable=False)

    def middle(self, h):
        if self.training:
            paddle.assign(self.count + 1, self.count)
            self.unread.set_value(h.mean(0))
            with paddle.no_grad():
                self.hidden.add_(h.mean(0))
        return h / (1 + self.count.astype("float32")) + self.hidden


class SwappedBuffers(Kept):
    def build(self):
        self.register_buffer("p", paddle.ones([4]))
        self.register_buffer("q", paddle.arange(4.0))

    def middle(self, h):
        if self.training:
            self.p, self.q = self.q, self.p
        return h * self.p


class BufferInBranch(Kept):
    def build(self):
        self.register_buffer("peak", paddle.zeros([]))

    def note(self, h):
        self.peak = h.max().detach()

    def middle(self, h):
        if self.training and h.max() > self.peak:
            self.note(h)
        return h - self.peak


class MixedModes(Kept):
    def build(self):
        self.live, self.fixed, self.old = (
            nn.BatchNorm1D(4),
            nn.BatchNorm1D(4),
            nn.BatchNorm(4),
        )
        self.dropout = nn.Dropout(0.5)
        for part in (self.fixed, self.old, self.dropout):
            part.eval()

    def middle(self, h):
        return self.dropout(self.old(self.fixed(self.live(h).tanh() + 1)))


class WhollyInEval(MixedModes, Kept):
    def build(self):
        super().build()
        self.eval()


class Teacher(Kept):
    def middle(self, h):
        with paddle.no_grad():
            target = self.b(h)
        return h - target


class OutsideTensors(Kept):
    def build(self):
        self.tables = [paddle.arange(4.0)]
        self.more = {"scale": paddle.full([4], 0.5)}

    def middle(self, h):
        size = sum((weight**2).sum() for weight in self.b.parameters())
        return self.tables[0] * h + h * self.more["scale"] + size / 10


class PlainPython(Kept):
    def middle(self, h):
        rows, width = h.shape
        h = (lambda t: t.view(t.shape[0], 2, width // 2))(h)
        first, second = h.transpose([1, 0, 2])
        h = paddle.concat([second, first], 1) / rows
        self.last = h
        return h * 2 if isinstance(h, paddle.Tensor) else h


class Branching(nn.Layer):
    def forward(self, h):
        if h.mean() > 0:
            return h / h.size(0)
        return -h


def clip_large(_, args, y):
    if y.max() > 1:
        y = y / y.max()
    return y


class BranchesOutOfSight(Kept):
    def build(self):
        self.unregistered = [Branching()]
        self.a.register_forward_post_hook(clip_large)

    def middle(self, h):
        return self.unregistered[0](h)


class Recomputed(Kept):
    def middle(self, h):
        return recompute(self.b, h.tanh())


class Recurrent(Kept):
    def build(self):
        self.rnn = nn.LSTM(2, 2)

    def middle(self, h):
        return self.rnn(h.reshape([-1, 2, 2]))[0].flatten(1)


class Attention(Kept):
    def middle(self, h):
        q = h.reshape([1, -1, 2, 2])
        shared = q[:, :, :1].sin()
        y = F.scaled_dot_product_attention(q, shared, shared, is_causal=q.shape[1] > 1)
        return y.reshape([-1, 4])


class WeightAttributes(Kept):
    def build(self):
        slow = paddle.ParamAttr(learning_rate=0.25, need_clip=False)
        sparse = paddle.ParamAttr(regularizer=paddle.regularizer.L1Decay(0.2))
        small = paddle.ParamAttr(regularizer=paddle.regularizer.L2Decay(0.5))
        self.a, self.b = nn.Linear(4, 4, slow), nn.Linear(4, 4, sparse, small)


def train_in_paddle(layer):
    clip = nn.ClipGradByGlobalNorm(0.5)
    optimizer = paddle.optimizer.SGD(0.1, layer.parameters(), grad_clip=clip)
    losses = []
    for x, y in zip(*(np.split(array, STEPS) for array in DATA.values()), strict=True):
        loss = F.mse_loss(layer(paddle.to_tensor(x)), paddle.to_tensor(y))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)
        losses.append(float(loss))
    return losses


@pytest.mark.parametrize("case", Kept.__subclasses__(), ids=lambda case: case.__name__)
def test_it_trains_as_the_dynamic_graph_does(rg, case):
    layer = case()
    model = rg.from_paddle(layer, [X])
    assert model.unchecked == []
    with rg.train(model, DATA, STEPS, mesh=1, clip_norm=0.5, **MSE) as training:
        ours = training.state_dict()
    np.testing.assert_allclose(training.losses, train_in_paddle(layer), rtol=1e-4)
    assert ours.keys() == layer.state_dict().keys()
    for key, theirs in layer.state_dict().items():
        np.testing.assert_allclose(ours[key], theirs, atol=1e-5, err_msg=key)


class Noisy(Case):
    def build(self):
        self.norm, self.dropout = nn.BatchNorm1D(4), nn.Dropout(0.5)
        self.register_buffer("mask", paddle.ones([4]), persistable=False)

    def middle(self, h):
        h = self.dropout(self.norm(h)) * self.mask
        return h + paddle.randn(h.shape) if self.training else h * 3


def test_running_and_exporting_are_inference(rg, tmp_path):
    layer = Noisy()
    model = rg.from_paddle(layer, [X])
    assert model.unchecked == []
    x = paddle.to_tensor(DATA["x"])
    [output] = rg.run(model, {"x": x}, mesh=1).values()
    plan = rg.plan(model, mesh=2, train=True, loss=MSE["loss"], batch=BATCH)
    with rg.train(model, DATA, STEPS, plan=plan, **MSE) as training:
        training.export(tmp_path / "whole")
        training.export(tmp_path / "pruned", "fetch_name_0")
        trained = training.state_dict()
    layer.eval()
    np.testing.assert_allclose(output, layer(x), atol=1e-5)
    assert layer.set_state_dict(trained) == ([], [])
    for name in ("whole", "pruned"):
        loaded = paddle.jit.load(str(tmp_path / name))
        np.testing.assert_allclose(loaded(x), layer(x), atol=1e-5)


def test_a_second_call_resumes_the_first_ones_checkpoint(rg, tmp_path):
    layer = Noisy()
    options = {"mesh": 1, "checkpoint": tmp_path, **MSE}
    rg.train(rg.from_paddle(layer, [X], check=False), DATA, 2, **options).close()
    layer.eval()
    layer(paddle.ones([2, 4]))
    layer.train()
    with rg.train(rg.from_paddle(layer, [X]), DATA, 3, **options) as training:
        assert (training.steps_done, len(training.losses)) == (3, 1)


def test_specs_go_by_name_and_outputs_keep_theirs(rg):
    class Named(nn.Layer):
        def forward(self, x, skipped=None, scale=None, *, shift):
            return {"sum": x * scale + shift, "none": None, "parts": (x + 1, x)}

    specs = [InputSpec([None, 4], name=name) for name in ("shift", "x", "scale")]
    model = rg.from_paddle(Named(), specs)
    assert [tensor.name for tensor in model.inputs] == ["shift", "x", "scale"]
    x, y = DATA.values()
    outputs = rg.run(model, {"x": x, "scale": y, "shift": -x}, mesh=1)
    assert list(outputs) == ["sum", "parts.0", "parts.1"]
    for got, want in zip(outputs.values(), [x * y - x, x + 1, x], strict=True):
        np.testing.assert_allclose(got, want, atol=1e-6)


def test_a_loaded_layer_may_be_a_teacher(rg, tmp_path):
    paddle.jit.save(Case(), str(tmp_path / "teacher"), input_spec=[X])
    layer = Case()
    layer.teacher = paddle.jit.load(str(tmp_path / "teacher"))
    layer.middle = lambda h: h - layer.teacher(h)
    with rg.train(
        rg.from_paddle(layer, [X]), DATA, STEPS, mesh=1, clip_norm=0.5, **MSE
    ) as training:
        np.testing.assert_allclose(training.losses, train_in_paddle(layer), rtol=1e-4)


def test_a_loop_on_data_runs(rg):
    class Halving(nn.Layer):
        def forward(self, x):
            while x.abs().max() > 0.1:
                x = x / 2
            return x

    model = rg.from_paddle(Halving(), [InputSpec([None, 4])])
    [output] = rg.run(model, {"x": np.full((1, 4), 8.0)}, mesh=1).values()
    np.testing.assert_array_equal(output, np.full((1, 4), 1 / 16))


class Planted(nn.Layer):
    """It does `traced` when it is traced, and otherwise nothing."""

    def __init__(self, traced):
        super().__init__()
        self.traced = traced
        self.gain = self.create_parameter(
            [4], default_initializer=nn.initializer.Constant(1)
        )
        self.register_buffer("seen", paddle.zeros([]))

    def forward(self, h):
        if self.training:
            self.seen += 1
        return h * self.gain if paddle.in_dynamic_mode() else self.traced(self, h)


def counts_twice(layer, h):
    if layer.training:
        layer.seen += 1
    return h * layer.gain


@pytest.mark.parametrize(
    ("traced", "symptom"),
    [
        (lambda s, h: h * s.gain * 1.002, "inference.*output '0' is off by 0.002"),
        (lambda s, h: h * s.gain + s.training, "training.*output '0' is off"),
        (lambda s, h: F.dropout(h * s.gain, 0.1, training=s.training), "output '0'"),
        (lambda s, h: h, "weight 'inner.1.gain' is missing"),
        (lambda s, h: h * s.gain.detach(), "gradient of 'inner.1.gain' is missing"),
        (lambda s, h: h.detach() * s.gain, "gradient of input '0' is missing"),
        (lambda s, h: (2 * h - h.detach()) * s.gain, "gradient of input '0' is off"),
        (counts_twice, "buffer 'inner.1.seen' is off"),
    ],
)
def test_the_check_finds_a_planted_fault(rg, traced, symptom):
    layer = Case()
    layer.inner = nn.Sequential(nn.Tanh(), Planted(traced), nn.Linear(4, 4))
    layer.middle = lambda h: layer.inner(h)
    with pytest.raises(rg.InputError, match=symptom) as caught:
        rg.from_paddle(layer, [X])
    assert "first in sublayer 'inner.1' (Planted)" in str(caught.value)


def test_the_check_uses_the_example(rg):
    class Rare(Case):
        def middle(self, h):
            return h if paddle.in_dynamic_mode() else h.clip(-50, 50)

    with pytest.raises(rg.InputError, match="differs from the dynamic graph"):
        rg.from_paddle(Rare(), [X], example={"x": DATA["x"] * 100})
    with pytest.raises(rg.InputError, match=r"shape \[12, 3\]"):
        rg.from_paddle(Rare(), [X], example={"x": DATA["x"][:, :3]})


class Reversal(paddle.autograd.PyLayer):
    @staticmethod
    def forward(_, x):
        return x * 1

    @staticmethod
    def backward(_, gradient):
        return -gradient


class CustomBackward(Case):
    cause = "Reversal.backward cannot be traced"

    def middle(self, h):
        return Reversal.apply(h)


class PythonCounter(Case):
    cause = "changes the Python number 'calls'"

    def build(self):
        self.calls = 0

    def middle(self, h):
        self.calls += 1
        return h * 2 if self.calls > 1000 else h


class NumpyNoise(Case):
    cause = "NumPy's random numbers"

    def middle(self, h):
        return h * np.random.rand()


class LateAverage(Case):
    cause = "in its second call"

    def build(self):
        self.average = None

    def middle(self, h):
        now = h.mean(0).detach()
        self.average = now if self.average is None else (self.average + now) / 2
        return h - self.average


class GrowingBuffer(Case):
    cause = r"buffer 'rows' cannot be kept: its shape goes from \[1\] to \[2\]"

    def build(self):
        self.register_buffer("rows", paddle.ones([1]))

    def middle(self, h):
        self.rows = paddle.concat([self.rows, h.mean().detach().unsqueeze(0)])
        return h


class ThroughNumpy(Case):
    cause = r"cannot trace the Layer itself \(ThroughNumpy\) at test_from_paddle.py"

    def middle(self, h):
        return paddle.to_tensor(np.sort(h.numpy()))


LOST = [
    CustomBackward,
    PythonCounter,
    NumpyNoise,
    LateAverage,
    GrowingBuffer,
    ThroughNumpy,
]


def fingerprint(layer):
    """Of the Layer, and of all in Paddle that tracing touches."""
    modules = [
        paddle,
        paddle._C_ops,
        F,
        paddle.jit.dy2static,
        builtins,
        sys.modules[__name__],
    ]
    classes = [paddle.Tensor, paddle.pir.Value, nn.Layer, paddle.autograd.PyLayer]
    parts = layer.sublayers(include_self=True)
    tensors = [*layer.parameters(), *layer.buffers()]
    return (
        [
            {k: id(v) for k, v in vars(owner).items()}
            for owner in modules + classes + parts
        ],
        [(list(p._forward_pre_hooks), list(p._forward_post_hooks)) for p in parts],
        [(id(t), t.name, t.stop_gradient, t.tolist()) for t in tensors],
        [None if w.grad is None else w.grad.tolist() for w in layer.parameters()],
        (paddle.in_dynamic_mode(), paddle.is_grad_enabled()),
        (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            np.random.get_state()[2],
        ),
        paddle.base.framework._dygraph_tracer()._train_mode,
    )


@pytest.mark.parametrize(
    "case",
    [*LOST, Noisy, SpectralNorm, AssignedBuffers, ReboundBuffer],
    ids=lambda case: case.__name__,
)
def test_it_refuses_what_it_would_lose_and_leaves_no_trace(rg, case):
    rg.from_paddle(Case(), [X], check=False)  # Paddle imports some modules late.
    layer = case()
    layer.b(paddle.ones([4])).sum().backward()
    paddle.seed(5)
    draws = paddle.rand([3]).tolist()
    paddle.seed(5)
    before = fingerprint(layer)
    if case in LOST:
        with pytest.raises(rg.InputError, match=case.cause):
            rg.from_paddle(layer, [X])
    else:
        rg.from_paddle(layer, [X])
    assert fingerprint(layer) == before
    assert paddle.rand([3]).tolist() == draws


def test_an_unchecked_custom_backward_runs_but_does_not_train(rg):
    model = rg.from_paddle(CustomBackward(), [X], check=False)
    assert rg.run(model, {"x": DATA["x"]}, mesh=1)
    with pytest.raises(rg.InputError, match=CustomBackward.cause):
        rg.train(model, DATA, 1, mesh=1, **MSE)


class Classifier(nn.Layer):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(50, 8, sparse=True)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16), 2)
        self.head = nn.Linear(8, 3)

    def forward(self, ids, mask, labels):
        bias = (1 - mask.astype("float32"))[:, None, None] * -1e9
        logits = self.head(self.encoder(self.table(ids), bias)[:, 0])
        return F.cross_entropy(logits, labels), logits.argmax(-1), bias


def test_ordinary_models_pass_the_check(rg):
    paddle.seed(0)
    shapes = {"ids": [None, None], "mask": [None, None], "labels": [None]}
    specs = [InputSpec(shape, "int64", name) for name, shape in shapes.items()]
    assert rg.from_paddle(Classifier(), specs).unchecked == []
    noise = [nn.Dropout2D(0.3), nn.RReLU(), nn.AlphaDropout(0.2)]
    open_images = InputSpec([None, 3, None, None])
    assert (
        rg.from_paddle(nn.Sequential(nn.Conv2D(3, 4, 3), *noise), open_images).unchecked
        == []
    )
    images = InputSpec([None, 3, 32, 32])
    assert rg.from_paddle(paddle.vision.models.resnet18(), images).unchecked == []


def test_a_lazy_layer_is_planned_but_not_run(rg):
    with paddle.LazyGuard():
        layer = Noisy()
    model = rg.from_paddle(layer, [X])
    assert [
        file.name for file in pathlib.Path(model.path.parent).glob("*.pdiparams")
    ] == []
    plan = rg.plan(model, mesh=2, train=True, loss=MSE["loss"], batch=BATCH)
    assert "a.weight" in plan.layouts
    with pytest.raises(rg.InputError, match="weights"):
        rg.run(model, {"x": DATA["x"]}, mesh=1)
