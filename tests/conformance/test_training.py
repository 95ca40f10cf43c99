"""However a step is split, `regatta train` gives dynamic-graph Paddle's losses."""

import numpy as np
import pytest

from tests.conformance import comparison, harness
from tests.conformance.training import cache
from tests.conformance.training.recipes import BATCH, MODELS, MODES, RECIPES, STEPS
from tests.conformance.zoo import reference
from tests.conformance.zoo.saved_model import FORMATS

TOLERANCE = 1e-3


def megatron(axis):
    return f"*.qkv.w=[_,{axis}];*.fc.w=[_,{axis}];*.proj.w=[{axis},_]"


VOCABULARY = f"--shard={megatron('x')};tokens.w=[x,_]"
PLAIN_ATTENTION = "--nofused-attention"  # The op has no scores to recompute.
SEQUENCE = "--shard=ids=[_,x]"
# Megatron's kind: the sequence is split where the weights are not.
SEQUENCE_BETWEEN = f"--shard={megatron('x')};ids=[_,_];layer_norm_*.out=[_,x,_]"
CHANNELS = "--shard=conv2d_[024].w_0=[{0},_,_,_];conv2d_[35].w_0=[_,{0},_,_]"
CUBE = ["--mesh=dp=2,tp=2,pp=2", "--stages=pp", f"--shard=ids=[dp,_];{megatron('tp')}"]

# A recipe, the flags that split it, and the kinds of memory that they must save.
SPLITS = {
    "gpt data": ("gpt_plain", ["--mesh=2"], "activation"),
    "gpt uneven data": ("gpt_clipped", ["--mesh=3"], "activation"),
    "gpt tensor": ("gpt_clipped", ["--mesh=2", VOCABULARY], "weight gradient"),
    "gpt sequence": ("gpt_plain", ["--mesh=2", SEQUENCE], "activation"),
    "gpt sequence and tensor": (
        "gpt_plain",
        ["--mesh=2", SEQUENCE_BETWEEN],
        "weight activation",
    ),
    "gpt zero 1": ("gpt", ["--mesh=2", "--zero=1"], "optimizer"),
    "gpt zero 2": ("gpt_clipped", ["--mesh=2", "--zero=2"], "optimizer gradient"),
    "gpt zero 3": (
        "gpt_clipped",
        ["--mesh=2", "--zero=3"],
        "optimizer gradient weight",
    ),
    "gpt selective recompute": (
        "gpt_plain",
        ["--mesh=1", "--recompute=selective", PLAIN_ATTENTION],
        "activation",
    ),
    "gpt full recompute": ("gpt_plain", ["--mesh=1", "--recompute=full"], "activation"),
    "gpt is_recompute": (
        "gpt_plain",
        ["--mesh=1", "--recompute-ops=gelu_*.out,layer_norm_*.out"],
        "activation",
    ),
    "gpt accumulation": ("gpt_plain", ["--mesh=1", "--microbatches=4"], "activation"),
    "gpt pipeline": ("gpt_clipped", ["--mesh=2", "--stages=x"], "weight activation"),
    "gpt interleaved pipeline": (
        "gpt_plain",
        ["--mesh=2", "--stages=x", "--interleave=2", "--microbatches=4"],
        "weight",
    ),
    "gpt 2x2x2": ("gpt", [*CUBE, "--microbatches=2"], "weight optimizer activation"),
    "gpt everything": (
        "gpt_clipped",
        [*CUBE, "--microbatches=2", "--zero=3", "--recompute=full"],
        "weight gradient optimizer activation",
    ),
    "resnet data": ("resnet", ["--mesh=2"], "activation"),
    "resnet uneven data": ("resnet", ["--mesh=3", "--zero=1"], "activation optimizer"),
    "resnet tensor": ("resnet", ["--mesh=2", CHANNELS.format("x")], "weight"),
    "resnet image rows": ("resnet", ["--mesh=2", "--shard=image=[_,_,x,_]"], ""),
    "resnet zero 2": ("resnet", ["--mesh=2", "--zero=2"], "gradient optimizer"),
    "resnet zero 3": ("resnet", ["--mesh=2", "--zero=3"], "weight gradient optimizer"),
    # So small a ResNet needs the most memory in its first layer, whatever is saved.
    "resnet recompute": ("resnet", ["--mesh=1", "--recompute=full"], ""),
    "resnet pipeline": ("resnet_microbatches", ["--mesh=2", "--stages=x"], "weight"),
    "resnet everything": (
        "resnet_microbatches",
        ["--mesh=2x2", "--stages=y", "--zero=3", "--recompute=full"],
        "weight optimizer",
    ),
}


@pytest.fixture(scope="module", autouse=True)
def paddle_has_run():
    """If Paddle fails, this keeps every test from asking it again."""
    cache.folder()


def program_of(model, mode, format_name):
    return cache.folder() / f"{model}_{mode}_{format_name}.{format_name}"


def logits_of(regatta, program):
    return regatta.report("inspect", program)["outputs"][-1]["name"]


def train(
    regatta, name, *flags, mode="train", format_name="json", steps=STEPS, search=False
):
    recipe = RECIPES[name]
    program = program_of(recipe.model, mode, format_name)
    if mode == "eval":
        flags += (f"--loss=cross_entropy:{logits_of(regatta, program)},labels",)
    data = cache.folder() / f"{recipe.model}_data.npz"
    return regatta.report(
        "train",
        "--search" if search else "--nosearch",
        program,
        f"--data={data}",
        f"--steps={steps}",
        f"--batch={BATCH}",
        *recipe.flags(),
        *flags,
    )


def most_bytes(report, kind):
    parts = ("saved", "arena") if kind == "activation" else (kind,)
    return np.sum([report[f"{part}_bytes_per_rank"] for part in parts], 0).max()


def paddle_result(name):
    return comparison.load(cache.folder() / f"{name}_paddle.npz")


def assert_paddles_losses(report, name, tolerance=TOLERANCE):
    expected = paddle_result(name)["losses"]
    # Losses that hardly move would match whatever the gradients were.
    assert expected[-6:].mean() < 0.9 * expected[:6].mean()
    np.testing.assert_allclose(report["losses"], expected, rtol=tolerance, atol=0)


def assert_paddles_logits(prefix, format_name, name):
    """Paddle loads the export, which needs no labels and is as Paddle trained it."""
    predictor = reference.plain_predictor(
        prefix.with_suffix(f".{format_name}"), prefix.with_suffix(".pdiparams")
    )
    data = comparison.load(cache.folder() / f"{RECIPES[name].model}_data.npz")
    del data["labels"]
    assert predictor.get_input_names() == list(data)
    (logits,) = reference.predict(predictor, data).values()
    expected = paddle_result(name)["logits"]
    np.testing.assert_allclose(
        logits, expected, atol=TOLERANCE * np.abs(expected).max()
    )


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("model", MODELS)
def test_each_kind_of_export(regatta, model, mode, format_name):
    prefix = regatta.scratch / "new folder" / "trained"
    flags = ["--mesh=1", f"--export={prefix}"]
    if mode == "train":
        logits = logits_of(regatta, program_of(model, mode, format_name))
        flags.append(f"--export-outputs={logits}")
    if format_name == "pdmodel":
        flags.append("--trainable=*")
    report = train(regatta, model, *flags, mode=mode, format_name=format_name)
    assert_paddles_losses(report, model)
    assert_paddles_logits(prefix, format_name, model)


@pytest.mark.parametrize("name", [name for name in RECIPES if name not in MODELS])
def test_each_recipe(regatta, name):
    assert_paddles_losses(train(regatta, name, "--mesh=1"), name)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("split", SPLITS)
def test_each_split(regatta, split, mode):
    name, flags, saved_kinds = SPLITS[split]
    prefix = regatta.scratch / "trained"
    export = [f"--export={prefix}"] if mode == "eval" else []
    report = train(regatta, name, *flags, *export, mode=mode)
    assert_paddles_losses(report, name)
    if export:
        assert_paddles_logits(prefix, "json", name)
        return
    same = [flag for flag in flags if flag == PLAIN_ATTENTION]
    unsplit = train(regatta, name, "--mesh=1", *same, steps=1)
    for kind in saved_kinds.split():
        assert most_bytes(report, kind) < 0.95 * most_bytes(unsplit, kind), kind


@pytest.mark.parametrize("name", ["gpt_clipped", "resnet"])
def test_the_plan_that_the_search_chooses(regatta, name):
    assert_paddles_losses(train(regatta, name, "--mesh=2x2", search=True), name)


def test_resumes_on_other_meshes_with_paddles_losses(regatta):
    losses = []
    checkpoint = f"--checkpoint={regatta.scratch / 'run'}"
    for steps, flags in (
        (15, ["--mesh=2", "--stages=x"]),
        (30, ["--mesh=2", VOCABULARY]),
        (40, ["--mesh=3", "--zero=3"]),
        (STEPS, ["--mesh=1"]),
    ):
        losses += train(regatta, "gpt", checkpoint, *flags, steps=steps)["losses"]
    assert_paddles_losses({"losses": losses}, "gpt")


def test_resumes_with_running_statistics(regatta):
    prefix = regatta.scratch / "trained"
    checkpoint = f"--checkpoint={regatta.scratch / 'run'}"
    train(regatta, "resnet", checkpoint, "--mesh=2", mode="eval", steps=STEPS - 2)
    train(regatta, "resnet", checkpoint, "--mesh=1", f"--export={prefix}", mode="eval")
    assert_paddles_logits(prefix, "json", "resnet")


@pytest.mark.parametrize(
    ("name", "flags"), [("gpt", ["--mesh=2", "--zero=3"]), ("resnet", ["--mesh=1"])]
)
def test_bfloat16_stays_near_float32(regatta, name, flags):
    report = train(regatta, name, "--dtype=bfloat16", *flags)
    # It has 8 bits, so each op is off by up to 0.4%.
    assert_paddles_losses(report, name, tolerance=0.05)
    assert not np.allclose(report["losses"], paddle_result(name)["losses"], rtol=1e-4)


def test_a_pipeline_keeps_batch_statistics_whole_unless_asked(regatta):
    report = train(regatta, "resnet", "--mesh=2", "--stages=x")
    assert report["microbatches"] == 1
    assert_paddles_losses(report, "resnet")


def test_says_what_is_frozen(regatta):
    frozen = train(regatta, "gpt_frozen", "--mesh=1", steps=1)["frozen"]
    assert len(frozen) == 2 * 12
    assert all(entry.startswith(("h0.", "h1.")) for entry in frozen)


def test_asks_which_loss(regatta):
    process = regatta.call(
        "train",
        "--nosearch",
        program_of("gpt", "eval", "json"),
        "--mesh=1",
        "--steps=1",
        f"--data={cache.folder() / 'gpt_data.npz'}",
    )
    assert process.returncode == harness.BAD_INPUT
    assert "cross_entropy:" in process.stderr
