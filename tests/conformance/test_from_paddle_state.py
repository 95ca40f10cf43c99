"""`from_paddle` finds state and gradients that one traced call does not show."""

import collections
import functools
import itertools
import random

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.static import InputSpec

from tests.conformance.test_from_paddle import (
    DATA,
    MSE,
    STEPS,
    Case,
    Reversal,
    X,
    train_in_paddle,
)


class Lost(Case):
    pass


class OwnGenerator(Lost):
    cause = "draws from the generator 'rng'"

    def build(self):
        self.rng = np.random.default_rng(0)

    def middle(self, h):
        return h * self.rng.uniform(0.5, 1.5)


class RareLayerDrop(Lost):
    cause = "Python's or NumPy's random numbers"

    def middle(self, h):
        return h if self.training and random.random() < 1e-3 else h.tanh()


class PeriodicCounter(Lost):
    cause = "changes the Python number 'calls'"

    def build(self):
        self.calls = 0

    def middle(self, h):
        self.calls += 1
        return h * 2 if self.calls % 97 == 0 else h


class HiddenCounter(Lost):
    cause = "differs from the dynamic graph"

    def build(self):
        self.calls = itertools.count(1)

    def middle(self, h):
        return h * next(self.calls)


class FirstBatchFlag(Lost):
    cause = "in its second call"

    def build(self):
        self.is_ready = False
        self.register_buffer("centre", paddle.zeros([4]))

    def middle(self, h):
        if self.training and not self.is_ready:
            self.centre, self.is_ready = h.mean(0).detach(), True
        return h - self.centre


class LazyProjection(Lost):
    cause = "keeps the tensor 'projection'"

    def middle(self, h):
        if not hasattr(self, "projection"):
            self.projection = paddle.randn([4, 4])
        return h @ self.projection


class FirstWeights(Lost):
    cause = "keeps the tensor 'first'"

    def build(self):
        self.first = None

    def middle(self, h):
        if self.first is None:
            self.first = self.a.weight.detach().clone()
        return h + h @ (self.a.weight - self.first)


class PruningHook(Lost):
    cause = "the gradient of 'a.weight' is off"

    def build(self):
        self.a.weight.register_hook(lambda gradient: gradient * paddle.eye(4))


class ClippingHook(Lost):
    cause = "the gradient of 'b.weight' is off"

    def build(self):
        self.b.weight.register_hook(lambda gradient: gradient.clip(-100, 100))


class MergingEval(Lost):
    cause = r"eval\(\) rewrites 'a.weight'"

    def eval(self):
        if self.training:
            self.a.weight.set_value(self.a.weight + self.b.weight)
        return super().eval()


@pytest.mark.parametrize("case", Lost.__subclasses__(), ids=lambda case: case.__name__)
def test_it_is_refused(rg, case):
    layer = case()
    with pytest.raises(rg.InputError, match=case.cause):
        model = rg.from_paddle(layer, [X], example={"x": DATA["x"]})
        rg.train(model, DATA, 1, mesh=1, **MSE).close()
    for key, tensor in case().state_dict().items():
        np.testing.assert_array_equal(layer.state_dict()[key], tensor)
    assert all(weight.grad is None for weight in layer.parameters())


def test_a_custom_backward_that_was_not_compared_does_not_train(rg):
    class Uneven(Case):
        def forward(self, x, z):
            return self.b(Reversal.apply(self.a(x))) + z.mean(0)

    specs = [X, InputSpec([None, 4], name="z")]
    model = rg.from_paddle(Uneven(), specs, example={"x": DATA["x"], "z": np.eye(4)})
    with pytest.raises(rg.InputError, match="backward cannot be traced"):
        rg.train(model, DATA | {"z": DATA["y"]}, 1, mesh=1, **MSE)


def test_a_random_order_is_listed_as_unchecked(rg):
    class Shuffled(Case):
        def middle(self, h):
            return h.index_select(paddle.randperm(4), 1)

    assert len(rg.from_paddle(Shuffled(), [X]).unchecked) == 2


TABLES = {}


@functools.cache
def table(size):
    return paddle.arange(size).astype("float32")


class Recorder(nn.Layer):
    def forward(self, h):
        self.last = h
        return h


class Harmless(Case):
    """It keeps logs, counts and constants, none of which changes its numbers."""

    shared = None

    def build(self):
        self.unregistered = [Recorder()]
        self.recent, self.counts = collections.deque(), np.zeros(1)
        self.calls, self.total, self.table = 0, 0.0, None

    def middle(self, h):
        self.recent.append(h)
        self.counts += 1
        self.calls += 1
        self.is_due = self.calls % 10 == 0
        self.total = self.total + h.mean().detach()
        if self.table is None:
            self.table = paddle.full([4], 0.5)
        if Harmless.shared is None:
            Harmless.shared = paddle.full([4], 2.0)
        h = h * Harmless.shared
        if 4 not in TABLES:
            TABLES[4] = paddle.full([4], 0.25)
        if random.uniform(0, 1) < 0.0:
            return h
        return self.unregistered[0](h) * table(4) * self.table + TABLES[4]


def test_harmless_state_trains_and_is_left_as_it_was(rg, capfd):
    layer = Harmless()
    model = rg.from_paddle(layer, [X])
    assert model.unchecked == []
    assert "exception" not in capfd.readouterr().err
    assert (len(layer.recent), layer.counts[0], layer.calls) == (0, 0, 0)
    assert not hasattr(layer.unregistered[0], "last")
    with rg.train(model, DATA, STEPS, mesh=1, clip_norm=0.5, **MSE) as training:
        np.testing.assert_allclose(training.losses, train_in_paddle(layer), rtol=1e-4)
