"""State, pipelines and dumps from Python, and calls from several threads."""

import concurrent.futures
import pathlib

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.static import InputSpec

TINY_GPT = pathlib.Path(__file__).parents[2] / "examples/tiny_gpt"
SPEC = [InputSpec([None, 4], "float32", "x")]


class Counting(nn.Layer):
    def __init__(self):
        super().__init__()
        paddle.seed(0)
        self.first, self.second = nn.Linear(4, 6), nn.Linear(6, 4)
        self.register_buffer("calls", paddle.zeros([1]))
        self.register_buffer("total", paddle.zeros([6]))

    def forward(self, x):
        hidden = self.first(x).tanh()
        # `paddle.jit.save` drops a write whose result is not used.
        calls = paddle.assign(self.calls + 1, self.calls)
        total = paddle.assign(self.total + hidden.detach().sum(0), self.total)
        return self.second(hidden + total) * calls


def rows(count):
    return np.random.default_rng(count).standard_normal((count, 4), "float32")


def assert_follows(layer, run, sizes):
    layer.eval()
    for count in sizes:
        [output] = run({"x": rows(count)}).values()
        expected = layer(paddle.to_tensor(rows(count)))
        np.testing.assert_allclose(output, expected, rtol=1e-4, atol=1e-4)


def test_a_saved_models_buffers_last_as_long_as_its_ranks(rg, tmp_path):
    saved = Counting()
    saved.eval()
    paddle.jit.save(saved, str(tmp_path / "model"), SPEC)
    model = rg.load(tmp_path / "model")
    for _ in range(2):
        with rg.Ranks(model, mesh=2) as ranks:
            assert_follows(Counting(), ranks.run, [4, 4, 7, 4])


@pytest.mark.parametrize("pins", [{"x": "[x,_]"}, {"first.weight": "[_,x]"}])
def test_a_layers_writes_last_between_calls(rg, pins):
    layer = Counting()
    model = rg.from_paddle(layer, SPEC)
    assert model.unchecked == []
    assert float(layer.calls) == 0

    def run(inputs):
        return rg.run(model, inputs, check=True, mesh=2, shard=pins)

    assert_follows(layer, run, [4, 6])
    with pytest.raises(rg.InputError, match="shape"):
        run({"x": np.zeros((4, 5), "float32")})
    assert_follows(layer, run, [4])
    model.close()


def test_a_pipeline_runs(rg):
    model = rg.load(TINY_GPT)
    inputs = np.load(TINY_GPT / "inputs.npz")
    [expected] = np.load(TINY_GPT / "paddle_outputs.npz").values()
    pipeline = {"mesh": 2, "stages": "x", "microbatches": 2}
    plan = rg.plan(model, **pipeline)
    assert (plan.summary["stages"], plan.summary["microbatches"]) == (2, 2)
    for options in (pipeline, {"plan": plan}):
        [output] = rg.run(model, inputs, **options).values()
        np.testing.assert_allclose(output, expected, atol=1e-3)
    model.close()


def test_training_dumps_its_graphs(rg, tmp_path):
    loss = "cross_entropy:fetch_name_0,ids"
    data = TINY_GPT / "inputs.npz"
    rg.train(rg.load(TINY_GPT), data, 1, mesh=1, loss=loss, dump_dir=tmp_path).close()
    assert any("digraph" in path.read_text() for path in tmp_path.glob("rank0*.dot"))


def in_two_threads(work):
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        return list(pool.map(work, [0, 1]))


def test_threads_plan_with_their_own_options(rg):
    model = rg.load(TINY_GPT)
    options = [{"mesh": 2, "dtype": "bfloat16"}, {"mesh": 4}]

    def work(thread):
        plans = (rg.plan(model, search=False, **options[thread]) for _ in range(10))
        return {(plan.mesh["x"], plan.summary["dtype"]) for plan in plans}

    assert in_two_threads(work) == [{(2, "bfloat16")}, {(4, "float32")}]


def test_threads_run_one_model_with_their_own_options(rg):
    model = rg.load(TINY_GPT)
    inputs = dict(np.load(TINY_GPT / "inputs.npz"))
    [expected] = np.load(TINY_GPT / "paddle_outputs.npz").values()

    def work(thread):
        dtype = ["float32", "bfloat16"][thread]
        calls = (rg.run(model, inputs, mesh=1, dtype=dtype) for _ in range(2))
        return [np.abs(y - expected).max() for call in calls for y in call.values()]

    exact, rounded = in_two_threads(work)
    model.close()
    assert max(exact) < 1e-3 < min(rounded)
