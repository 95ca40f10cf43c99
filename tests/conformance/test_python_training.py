"""Training from Python on loaders and samples, with evaluation, schedules and a log."""

import itertools
import json
import multiprocessing
import os
import signal
import threading
from xml.etree import ElementTree

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.optimizer import lr
from paddle.static import InputSpec

RATE = 0.2
X, Y = np.random.default_rng(0).standard_normal((2, 17, 4)).astype("float32")
HELD_OUT = {"x": X[10:], "y": Y[10:]}


def net():
    paddle.seed(0)
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 4))


class Pairs(paddle.io.Dataset):
    def __init__(self, named=False):
        self.named, self.read = named, 0

    def __len__(self):
        return 10

    def __getitem__(self, row):
        self.read += 1
        return {"x": X[row], "y": Y[row], "id": row} if self.named else (X[row], Y[row])


def batches(*sizes):
    ends = list(itertools.accumulate(sizes, initial=0))
    return [(X[a:b], Y[a:b]) for a, b in itertools.pairwise(ends)]


def mse(layer, x, y):
    return nn.functional.mse_loss(layer(paddle.to_tensor(x)), paddle.to_tensor(y))


def in_paddle(data, steps, rate=RATE):
    """Each step's loss, rate and norm, and the held-out loss after it."""
    layer, seen = net(), []
    optimizer = paddle.optimizer.SGD(rate, parameters=layer.parameters())
    epochs = itertools.chain.from_iterable(itertools.repeat(data))
    for step, (x, y) in enumerate(itertools.islice(epochs, steps), 1):
        loss = mse(layer, x, y)
        loss.backward()
        norm = np.sqrt(sum(float((p.grad**2).sum()) for p in layer.parameters()))
        used = optimizer.get_lr()
        optimizer.step()
        optimizer.clear_grad()
        held_out = float(mse(layer, **HELD_OUT))
        seen.append((float(loss), used, norm, held_out))
        if isinstance(rate, lr.ReduceOnPlateau):
            if step % 2 == 0:
                rate.step(held_out)
        elif isinstance(rate, lr.LRScheduler):
            rate.step()
    keys = ("loss", "learning_rate", "gradient_norm", "eval_loss")
    return dict(zip(keys, map(list, zip(*seen, strict=True)), strict=True))


@pytest.fixture(scope="module")
def start(rg):
    model = rg.from_paddle(net(), [InputSpec([None, 4], name="x")], check=False)
    loss = f"mse:{model.outputs[0].name},y"
    defaults = {"mesh": 1, "loss": loss, "optimizer": "sgd", "lr": RATE, "threads": 1}
    return lambda *given, **options: rg.Training(model, *given, **defaults | options)


def near(values):
    return pytest.approx(values, rel=1e-4)


@pytest.mark.parametrize(("named", "mesh", "workers"), [(False, 2, 0), (True, 1, 1)])
def test_a_loader_gives_epoch_after_epoch(start, named, mesh, workers):
    loader = paddle.io.DataLoader(Pairs(named), batch_size=4, num_workers=workers)
    held_out = [(X[10:15], Y[10:15]), (X[15:], Y[15:])]
    with start(loader, 7, mesh=mesh, eval_data=held_out, eval_every=3) as training:
        expected = in_paddle(batches(4, 4, 2), 7)
        assert training.train().losses == near(expected["loss"])
        assert training.eval_losses == near(
            [expected["eval_loss"][i] for i in (2, 5, 6)]
        )
        assert training.evaluate(HELD_OUT) == near(expected["eval_loss"][-1])


def test_samples_are_put_in_batches(start):
    falling = in_paddle(batches(5, 5), 2, lr.PolynomialDecay(RATE, 2, 0))
    with start(Pairs(), batch=5, schedule="linear") as training:  # In its one epoch.
        rates = [step["learning_rate"] for step in training.train().history]
    assert (training.losses, rates) == (
        near(falling["loss"]),
        near(falling["learning_rate"]),
    )
    expected = falling["loss"]
    rows = [{"x": X[i].tolist(), "y": Y[i], "note": "text"} for i in range(10)]
    for data in (rows, iter(rows)):
        with start(data, batch=5) as training:
            assert training.train().losses == near(expected)


def test_the_caller_may_give_each_batch(start, tmp_path):
    data = batches(4, 1, 7, 4)
    expected = in_paddle(data, 4)["loss"]
    files = {"checkpoint": tmp_path, "log": tmp_path / "log.jsonl"}
    with start(**files) as training:
        assert training.evaluate(HELD_OUT) == near(float(mse(net(), **HELD_OUT)))
        assert [training.step(batch) for batch in data[:3]] == near(expected[:3])
        # As a DataLoader's workers do, these inherit the locked files.
        workers = multiprocessing.get_context("fork").Pool(1)
    with workers, start(**files) as training:
        assert training.steps_done == 3  # Which batch is next must be known first.
        x, y = map(paddle.to_tensor, data[3])
        assert training.step({"x": x, "y": y}) == near(expected[3])
        assert training.steps_done == 4


def test_a_generator_is_read_ahead_and_ends(rg, start):
    asked = [threading.Event() for _ in range(3)]

    def generate():
        x, y = np.empty_like(X[:3]), np.empty_like(Y[:3])
        for event, batch in zip(asked, batches(3, 3, 3), strict=True):
            x[:], y[:] = batch  # A step must not see the next batch's values.
            event.set()
            yield x, y

    def on_step(step, _):
        assert step == 3 or asked[step].wait(30)

    with start(generate(), 5) as training:
        with pytest.raises(rg.InputError, match="step 4: the data ended after 3"):
            training.train(on_step=on_step)
        assert training.losses == near(in_paddle(batches(3, 3, 3), 3)["loss"])


def test_an_iterable_that_fails_loses_no_step_and_no_batch(rg, start, tmp_path):
    data = batches(3, 3, 3)
    expected = in_paddle(data, 3)

    def failing():
        yield from data[:2]
        raise OSError("the disk is gone")

    with start(failing(), checkpoint=tmp_path, eval_data=HELD_OUT) as training:
        for _ in range(2):  # The generator is spent, which is not the data's end.
            with pytest.raises(OSError, match="the disk is gone"):
                training.train()
        assert training.losses == near(expected["loss"][:2])
    with start(iter(data), checkpoint=tmp_path, eval_data=HELD_OUT) as training:
        assert training.train().losses == near(expected["loss"][2:])
        assert training.eval_losses == near(expected["eval_loss"][2:])
    short = start(iter(data[:2]), 4, checkpoint=tmp_path)
    with short, pytest.raises(rg.InputError, match=r"ended after 2 .* took 3"):
        short.train()


def test_an_iterable_cannot_hang_its_training(rg, start):
    released = threading.Event()

    def stalling():
        yield from batches(3)
        while not training.losses:
            released.wait(0.01)
        os.kill(os.getpid(), signal.SIGINT)
        assert released.wait(30)
        training.state_dict()

    with start(stalling(), eval_data=HELD_OUT) as training:
        with pytest.raises(KeyboardInterrupt):
            training.train()
        released.set()
        with pytest.raises(rg.InputError, match="cannot use its Training"):
            training.train()
        assert training.steps_done == 1


def test_ctrl_c_in_an_evaluation_keeps_the_step(start, tmp_path):
    class HeldOut:
        presses = 0

        def __iter__(self):
            if self.presses:
                self.presses -= 1
                raise KeyboardInterrupt
            yield X[10:15], Y[10:15]
            yield X[15:], Y[15:]

    data, held_out = batches(3, 3, 3), HeldOut()
    expected = in_paddle(data, 3)
    options = {"checkpoint": tmp_path, "eval_data": held_out, "eval_every": 1}
    with start(data, **options) as training:
        for held_out.presses in (1, 2):  # Only a second gives up the evaluation.
            with pytest.raises(KeyboardInterrupt):
                training.train()
        assert training.eval_losses == near(expected["eval_loss"][:1])
    with start(data, **options) as training:
        assert training.train().losses == near(expected["loss"][2:])


def test_resuming_skips_what_was_taken(rg, start, tmp_path):
    def shuffled(pairs):
        sampler = paddle.io.DistributedBatchSampler(pairs, 4, 1, 0, shuffle=True)
        return paddle.io.DataLoader(pairs, batch_sampler=sampler)

    def endless(pairs):
        return itertools.chain.from_iterable(itertools.repeat(shuffled(pairs)))

    expected = in_paddle(shuffled(Pairs()), 18)["loss"]
    for source in (endless, shuffled):
        folder = tmp_path / source.__name__
        with start(source(Pairs()), 18, checkpoint=folder) as training:
            training.train(until=16)
        with start(source(pairs := Pairs()), 18, checkpoint=folder) as training:
            assert training.train().losses == near(expected[16:])
    assert pairs.read <= 20  # It loads none of the four epochs in between.
    with pytest.raises(rg.InputError, match="had 3 batches, and now it has 2"):
        start(batches(5, 5), 19, checkpoint=folder)
    start(batches(5, 5), 19, checkpoint=folder, accept_changed_data=True).close()


SCHEDULERS = {
    "warm_cosine": lambda: lr.LinearWarmup(
        lr.CosineAnnealingDecay(RATE, 6), 2, 0, RATE
    ),
    "recursive": lambda: lr.LinearLR(RATE, 7),
    "plateau": lambda: lr.ReduceOnPlateau(RATE, factor=0.5, patience=1, threshold=0.5),
}


@pytest.mark.parametrize("name", [*SCHEDULERS, "function"])
def test_rates_and_the_log_go_on_after_resuming(start, tmp_path, name):
    make = SCHEDULERS.get(name, lambda: lr.LambdaDecay(RATE, lambda step: 0.8**step))
    expected = in_paddle(batches(5, 5), 9, make())
    assert len(set(expected["learning_rate"])) > 1
    rate = make() if name in SCHEDULERS else lambda step: RATE * 0.8**step
    options = {"lr": rate, "eval_data": HELD_OUT, "eval_every": 2}
    options |= {"checkpoint": tmp_path, "log": tmp_path / "log.jsonl"}

    def interrupt(step, _):
        if step == 5:
            raise KeyboardInterrupt

    with start(batches(5, 5), 9, **options) as first, pytest.raises(KeyboardInterrupt):
        first.train(on_step=interrupt)
    with start(batches(5, 5), 9, **options) as second:
        second.train()
    lines = [*map(json.loads, (tmp_path / "log.jsonl").read_text().splitlines())]
    assert [line["step"] for line in lines] == [*range(1, 10)]
    for key in ("loss", "learning_rate", "gradient_norm"):
        assert [line[key] for line in lines] == near(expected[key]), key
    evaluated = {
        line["step"]: line["eval_loss"] for line in lines if "eval_loss" in line
    }
    assert evaluated == near({n: expected["eval_loss"][n - 1] for n in (2, 4, 6, 8, 9)})
    assert len({line.pop("run") for line in lines}) == 1
    assert first.history + second.history == lines


def test_a_scheduler_that_the_caller_steps_by_epoch_gets_a_warning(start):
    rate = lr.StepDecay(RATE, 1)
    with start(batches(5, 5), 4, lr=rate) as training:
        training.train(until=2)
        rate.step()
        with pytest.warns(UserWarning, match="lr=lambda step: scheduler"):
            training.train()


def test_a_layer_is_evaluated_in_eval_mode(rg):
    layer = nn.Sequential(net(), nn.Dropout(0.5), nn.BatchNorm1D(4))
    model = rg.from_paddle(layer, [InputSpec([None, 4], name="x")], check=False)
    loss = f"mse:{model.outputs[0].name},y"
    with rg.train(model, batches(6, 4), mesh=1, loss=loss) as training:
        layer.set_state_dict(training.state_dict())
        layer.eval()
        assert training.evaluate(HELD_OUT) == near(float(mse(layer, **HELD_OUT)))


def test_what_cannot_be_meant_is_refused(rg, start):
    good = batches(4, 4)
    for data, options, cause in [
        ([], {}, "the data is empty"),
        (X, {}, "arrays go by name"),
        ((X, Y), {}, "arrays go by name"),
        ([(X, Y, Y)], {}, "reads x, y, but the data gives 3"),
        ([{"x": X[0], "y": Y[0]}, {"x": X[1], "y": "?"}], {}, "row 1: 'y'"),
        (good, {"shuffle": True}, "shuffle needs all the samples"),
        (good, {"batch": 2}, "comes in batches"),
        (good, {"eval_every": 2}, "needs eval_data"),
        (good, {"eval_data": [{"x": X}]}, "batch 0 of eval_data.*'y'"),
        (HELD_OUT, {"shape": {"x": (9, 4)}}, "shape is for an iterable"),
        (good, {"lr": lambda step: 1, "warmup_steps": 1}, "warmup_steps cannot"),
    ]:
        with pytest.raises(rg.InputError, match=cause):
            start(data, 2, **options)
    with start(good, 3, lr=lambda step: 0.1 - step) as training:
        with pytest.raises(rg.InputError, match=r"lr\(1\) must be .* not -0.9"):
            training.train()
        with pytest.raises(rg.InputError, match="one sample"):
            training.step((X[0], Y[0]))
        assert training.steps_done == 1


def test_a_training_draws_its_curves(start):
    def curves(training):
        page = ElementTree.fromstring(training._repr_html_())
        lines = page.iter("{http://www.w3.org/2000/svg}polyline")
        texts = (line.get("points").split() for line in lines)
        return [np.array([p.split(",") for p in text], float) for text in texts]

    with start(batches(5, 5), 8, eval_data=HELD_OUT, eval_every=4) as training:
        assert curves(training) == []
        assert len(curves(training.train(until=1))) == 2
        loss, evaluated, rate = curves(training.train())
    assert np.corrcoef(loss[:, 1], training.losses)[0, 1] < -0.999
    assert list(evaluated[:, 0]) == list(loss[[3, 7], 0])
    assert len(set(rate[:, 1])) == 1

    training.history[:] = [{"step": n, "loss": float(n == 777)} for n in range(10**5)]
    [spiked] = curves(training)
    assert len(spiked) < 1000 and len(set(spiked[:, 1])) == 2
