"""LoRA and the export of folders, against PEFT, transformers and Paddle."""

import concurrent.futures
import json
import os
import pathlib
import shutil
import struct
import subprocess
import sys

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn
from paddle.static import InputSpec
from safetensors.numpy import load_file, save_file

from tests.conformance import formers, hub
from tests.conformance.harness import BAD_INPUT

SGD = ("--optimizer=sgd", "--lr=0.1")
ONE = ("--mesh=1", "--nosearch")
COLUMNS = "*.[qkv]_proj.weight=[x,_];*.gate_proj.weight=[x,_];*.up_proj.weight=[x,_]"
LLAMA_PINS = f"--shard={COLUMNS};*.o_proj.weight=[_,x];*.down_proj.weight=[_,x]"
GPT2_PINS = "--shard=*.c_attn.weight=[_,x];*.c_fc.weight=[_,x];*.c_proj.weight=[x,_]"
TWO = ("--mesh=2", "--nosearch")


@pytest.fixture(scope="module")
def peft():
    return hub.reference("lora")


def train(regatta, case, *flags, steps=3, model=None):
    data = f"--data={case / 'data.npz'}"
    flags = {flag.partition("=")[0]: flag for flag in (*SGD, *flags)}.values()
    return regatta.report(
        "train", model or case / "base", data, f"--steps={steps}", *flags
    )


def refusal(regatta, case, *flags, model=None):
    data = f"--data={case / 'data.npz'}"
    process = regatta.call(
        "train", model or case / "base", data, "--steps=1", *ONE, *flags
    )
    assert process.returncode == BAD_INPUT, process.stderr
    assert "step 1/1" not in process.stdout
    return process.stderr


def tensors_of(adapter):
    return load_file(adapter / "adapter_model.safetensors")


def save_adapter(folder, tensors, **config):
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    config["peft_type"] = "LORA"
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder


def header_of(path):
    with path.open("rb") as file:
        [size] = struct.unpack("<Q", file.read(8))
        header = json.loads(file.read(size))
    del header["__metadata__"]
    return header


def elements_of(path):
    return sum(int(np.prod(tensor["shape"])) for tensor in header_of(path).values())


def changed_copy(folder, copy, tensor):
    """The same model, but for one bit of a tensor."""
    path = shutil.copytree(folder, copy) / "model.safetensors"
    contents = bytearray(path.read_bytes())
    [size] = struct.unpack("<Q", contents[:8])
    contents[8 + size + header_of(path)[tensor]["data_offsets"][0]] ^= 1
    path.write_bytes(contents)
    return copy


def assert_same_tensors(ours, theirs, atol=1e-5):
    assert set(ours) == set(theirs)
    for name, tensor in theirs.items():
        np.testing.assert_allclose(ours[name], tensor, rtol=0, atol=atol, err_msg=name)


def losses_of(case):
    return json.loads((case / "losses.json").read_text())


@pytest.mark.parametrize(
    ("family", "split"),
    [
        ("llama", (*TWO, LLAMA_PINS, "--check")),
        ("llama", (*TWO, "--shard=input_ids=[_,x]", "--zero=1")),
        ("llama", ("--mesh=2",)),
        ("qwen2", (*TWO, "--zero=3", "--recompute=full", "--check")),
        ("qwen2", (*TWO, "--stages=x", "--microbatches=2")),
        ("qwen2", (*TWO, f"{LLAMA_PINS};*embed_tokens.weight=[x,_]")),
        ("gpt2", (*TWO, GPT2_PINS, "--microbatches=2")),
    ],
)
def test_losses_and_adapters_are_pefts(regatta, peft, tmp_path, family, split):
    case = peft / family
    flags = [f"--lora-from={case / 'start'}", f"--export-adapter={tmp_path / 'out'}"]
    report = train(regatta, case, *flags, *split)
    np.testing.assert_allclose(report["losses"], losses_of(case)[:3], rtol=1e-5)
    assert_same_tensors(tensors_of(tmp_path / "out"), tensors_of(case / "end"))


def test_smollm2_has_pefts_losses_and_no_float32_copy(regatta):
    case = hub.reference("lora", hub.smollm2())
    report = train(regatta, case, f"--lora-from={case / 'start'}", *TWO, "--zero=3")
    np.testing.assert_allclose(report["losses"], losses_of(case)[:3], rtol=1e-4)
    halves = (case / "base/model.safetensors").stat().st_size
    assert sum(report["weight_bytes_per_rank"]) < 1.03 * halves
    # Not even the tied table is widened whole.
    assert max(report["arena_bytes_per_rank"]) < 4 * 49152 * 576
    assert max(report["peak_rss_bytes_per_rank"]) < 2 * halves


def load_in_paddleformers(*paths):
    command = [sys.executable, "-m", "tests.conformance.formers.load_exports", *paths]
    path = f"{formers.packages()}:{pathlib.Path(__file__).parents[2]}"
    subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=True)


def test_the_libraries_load_the_exports(regatta, peft, tmp_path):
    """One test, since each library takes seconds to start."""
    case = peft / "gpt2"
    data = case / "data.npz"
    runs = {
        name: (peft / name / "base", f"--lora-from={peft / name / 'start'}")
        for name in ("llama", "qwen2", "gpt2")
    }
    # What PEFT's config has no words for: a tied table, and parts of modules.
    runs["parts"] = (
        case / "base",
        "--lora=2",
        "--lora-targets=h.1.attn.c_proj,c_attn,lm_head",
        "--trainable=*.wte.*,*.0.attn.c_attn.bias,*.c_fc.bias,*.ln_f.weight",
    )
    runs |= {name: (hub.reference("tiny") / name,) for name in ("qwen3", "ernie4_5")}
    losses = {}
    for name, (model, *flags) in runs.items():
        exports = {"--export": tmp_path / name}
        if flags:
            exports["--export-adapter"] = tmp_path / f"{name}-adapter"
        flags += [f"{flag}={folder}" for flag, folder in exports.items()]
        report = train(regatta, case, *flags, *ONE, f"--eval-data={data}", model=model)
        losses |= dict.fromkeys(exports.values(), report["eval_losses"][0])

    in_formers = [tmp_path / name for name in ("llama", "qwen2", "qwen3", "ernie4_5")]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        loading = pool.submit(load_in_paddleformers, data, *in_formers)
        hub.run("load_exports", data, *losses)
        loading.result()

    labels = paddle.to_tensor(np.load(data)["input_ids"][:, 1:])
    for export, ours in losses.items():
        logits = np.load(export.with_suffix(".npy"))
        assert logits.dtype == np.float32
        loss = F.cross_entropy(paddle.to_tensor(logits[:, :-1]), labels).item()
        np.testing.assert_allclose(ours, loss, rtol=1e-5, err_msg=export.name)
        trained_by_peft = peft / export.name.removesuffix("-adapter")
        others = [trained_by_peft / "logits.npy"] if trained_by_peft.exists() else []
        if export in in_formers:
            others.append(export.with_suffix(".formers.npy"))
        for path in others:
            np.testing.assert_allclose(
                np.load(path), logits, atol=1e-4, err_msg=str(path)
            )


def test_the_default_start_is_pefts_on_every_split(regatta, peft, tmp_path):
    case = peft / "gpt2"
    starts = []
    for split in (ONE, (*TWO, "--zero=3"), (*ONE, "--seed=1")):
        # B is zero, so the first step leaves A as it began.
        flags = ["--lora=4", f"--export-adapter={tmp_path / 'out'}", *split]
        train(regatta, case, *flags, steps=1)
        starts.append(tensors_of(tmp_path / "out"))
    theirs = {k: v for k, v in tensors_of(case / "start").items() if "lora_" in k}
    assert {k: v.shape for k, v in starts[0].items()} == {
        k: v.shape for k, v in theirs.items()
    }
    assert_same_tensors(starts[1], starts[0])
    names = [name for name in theirs if "lora_A" in name]
    assert not any(np.array_equal(starts[2][a], starts[0][a]) for a in names)
    assert len({starts[0][a].tobytes() for a in names}) == len(names)
    for factors in (starts[0], theirs):
        units = [factors[a].ravel() * np.sqrt(factors[a].shape[1]) for a in names]
        quantiles = np.quantile(np.concatenate(units), [0, 0.25, 0.5, 0.75, 1])
        np.testing.assert_allclose(quantiles, [-1, -0.5, 0, 0.5, 1], atol=0.07)


def test_dropout_is_the_same_on_every_split_and_off_in_evaluation(regatta, peft):
    case = peft / "llama"
    flags = [f"--lora-from={case / 'start'}", "--lora-dropout=0.5", "--lr=0"]
    flags += [f"--eval-data={case / 'data.npz'}", "--eval-every=1"]
    one = train(regatta, case, *flags, *ONE)
    two = train(regatta, case, *flags, *TWO, LLAMA_PINS, "--microbatches=2")
    np.testing.assert_allclose(two["losses"], one["losses"], rtol=1e-5)
    plain = losses_of(case)[0]
    assert np.diff(np.sort([plain, *one["losses"]])).min() > 1e-4
    for report in (one, two):
        np.testing.assert_allclose(report["eval_losses"], plain, rtol=1e-5)


def test_a_saved_plan_splits_factors_with_their_weights(regatta, peft, tmp_path):
    case = peft / "llama"
    plan = tmp_path / "plan.json"
    flags = ["--train", "--lora=4", "--lora-alpha=8", "--shape=input_ids=4x8"]
    regatta.report("plan", case / "base", *flags, *TWO, LLAMA_PINS, f"--out={plan}")
    saved = json.loads(plan.read_text())
    layouts = {tensor["name"]: tensor["layout"] for tensor in saved["tensors"]}
    mlp = "model.layers.*.mlp"
    assert layouts[f"{mlp}.up_proj.lora_A.weight"] == "[_,_]"
    assert layouts[f"{mlp}.up_proj.lora_B.weight"] == "[x,_]"
    assert layouts[f"{mlp}.down_proj.lora_A.weight"] == "[_,x]"
    assert layouts[f"{mlp}.down_proj.lora_B.weight"] == "[_,_]"
    ours = train(regatta, case, f"--plan={plan}")
    same = train(regatta, case, "--lora=4", "--lora-alpha=8", *ONE)
    np.testing.assert_allclose(ours["losses"], same["losses"], rtol=1e-5)


def test_a_run_resumes_on_another_split(regatta, peft, tmp_path):
    case = peft / "qwen2"
    flags = [f"--lora-from={case / 'start'}", f"--checkpoint={tmp_path / 'run'}"]
    train(regatta, case, *flags, *TWO, LLAMA_PINS, steps=1)
    held = sum(path.stat().st_size for path in tmp_path.glob("run/step-*/rank-*"))
    assert held == 4 * elements_of(case / "end/adapter_model.safetensors")
    for change in ("--lora-alpha=1", "--lora-dropout=0.1"):
        name = change.partition("=")[0]
        assert f"another {name}" in refusal(regatta, case, *SGD, *flags, change)
    other = changed_copy(case / "base", tmp_path / "other", "model.norm.weight")
    assert "another model" in refusal(regatta, case, *SGD, *flags, model=other)
    rest = train(regatta, case, *flags, *ONE)
    np.testing.assert_allclose(rest["losses"], losses_of(case)[1:3], rtol=1e-5)


def test_factors_can_have_rates_of_their_own(regatta, peft, tmp_path):
    case = peft / "llama"
    flags = [f"--lora-from={case / 'start'}", f"--export-adapter={tmp_path / 'out'}"]
    train(regatta, case, *flags, *ONE, "--lr-scale=*lora_A*=0", steps=1)
    start = tensors_of(case / "start")
    for name, factor in tensors_of(tmp_path / "out").items():
        assert np.array_equal(factor, start[name]) == ("lora_A" in name), name


def test_frozen_weights_take_two_bytes_and_no_state(regatta, peft):
    case = peft / "qwen2"
    flags = [f"--lora-from={case / 'start'}", "--optimizer=adamw", *ONE]
    report = train(regatta, case, *flags, steps=1)
    trained = elements_of(case / "end/adapter_model.safetensors")
    frozen = elements_of(case / "base/model.safetensors") - 48  # The last norm.
    expected = {"weight": 2 * frozen + 4 * trained, "optimizer": 8 * trained}
    for kind, size in (expected | {"gradient": 4 * trained}).items():
        # Each buffer is padded.
        assert size <= report[f"{kind}_bytes_per_rank"][0] <= 1.1 * size + 1024, kind


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--lora=4", "--lora-targets=q_porj"], "'q_porj' matches no matrix"),
        (["--lora=4", "--lora-targets=embed_tokens"], "tokens.weight' is read by"),
        (["--lora=4", "--lora-targets=q_proj", "--trainable=*q_proj*"], "either whole"),
        (["--lora-alpha=4"], "needs a rank"),
        (["--lora=4", "--lora-dropout=1"], "below 1"),
        (["--lora-from=START", "--lora=8"], "has rank 4"),
        (["--lora-from=START", "--lora-targets=q_proj"], "would be lost"),
        (["--export-adapter=OUT"], "needs LoRA"),
        (["--export=OUT", "--log=OUT/log.jsonl"], "--log must be outside"),
    ],
)
def test_bad_options_are_refused(regatta, peft, tmp_path, flags, message):
    case = peft / "qwen2"
    flags = [flag.replace("START", str(case / "start")) for flag in flags]
    flags = [flag.replace("OUT", str(tmp_path / "out")) for flag in flags]
    assert message in refusal(regatta, case, *flags)


@pytest.mark.parametrize(
    "change",
    [{"use_dora": True}, {"a_later_variant": {"q": 2}}, {"init_lora_weights": "pissa"}],
)
def test_other_kinds_of_adapter_are_refused(regatta, peft, tmp_path, change):
    start = shutil.copytree(peft / "llama/start", tmp_path / "start")
    path = start / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    [key] = change
    assert f"{path}: '{key}'" in refusal(
        regatta, peft / "llama", f"--lora-from={start}"
    )


def test_an_adapter_of_another_head_is_refused(regatta, peft, tmp_path):
    case = peft / "qwen2"
    other = changed_copy(case / "base", tmp_path / "other", "model.embed_tokens.weight")
    message = refusal(regatta, case, f"--lora-from={case / 'start'}", model=other)
    assert "'lm_head.weight' that differs" in message


def contents_of(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_an_export_replaces_only_an_export(regatta, peft, tmp_path):
    case = peft / "qwen2"
    cache = tmp_path / "models--tiny--qwen2"
    blobs = shutil.copytree(case / "base", cache / "blobs")
    companions = ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
    for name in companions:
        (blobs / name).write_text("{}")
    source = cache / "snapshots/main"
    source.mkdir(parents=True)
    for blob in blobs.iterdir():
        (source / blob.name).symlink_to(blob)
    before = contents_of(cache)

    out = tmp_path / "exports/out"
    # bfloat16 would round such small steps away.
    train(regatta, case, *ONE, "--lr=1e-4", f"--export={out}/", model=source)
    assert json.loads((out / "config.json").read_text())["dtype"] == "float32"
    for name, weight in load_file(out / "model.safetensors").items():
        assert name.endswith("k_proj.bias") or (weight.view(np.uint32) << 16).any()
    for name in [*companions, "generation_config.json"]:
        assert not (out / name).is_symlink()
        assert (out / name).read_bytes() == (source / name).read_bytes()

    train(regatta, case, *ONE, f"--export={out}", "--export-dtype=bfloat16")
    assert json.loads((out / "config.json").read_text())["dtype"] == "bfloat16"
    assert {t["dtype"] for t in header_of(out / "model.safetensors").values()} == {
        "BF16"
    }
    assert not (out / "tokenizer.json").exists()
    assert list(out.parent.iterdir()) == [out]

    assert "being trained" in refusal(regatta, case, f"--export={out}", model=out)
    linked = tmp_path / "linked"
    shutil.copytree(out, linked, copy_function=os.symlink)
    assert "being trained" in refusal(regatta, case, f"--export={out}", model=linked)
    assert "no export wrote" in refusal(regatta, case, f"--export={linked}")
    assert "be lost" in refusal(regatta, case, "--lora=2", f"--export-adapter={out}")
    assert "cache" in refusal(regatta, case, f"--export={source / 'tuned'}")
    other = shutil.copytree(case / "base", tmp_path / "other")
    (out / "notes.txt").write_text("mine")
    for folder in (other, out):
        held = contents_of(folder)
        assert "no export wrote" in refusal(regatta, case, f"--export={folder}")
        assert contents_of(folder) == held
    assert contents_of(cache) == before


ADAPTED = {
    "plain": (4, 6),
    "turned": (6, 6),
    "left": (4, 6),
    "stack": (2, 4, 5),
    "spread": (5, 4),
}
IN_BY_OUT = {"plain", "stack", "spread"}


class Products(nn.Layer):
    """Each way in which a matmul can read a weight."""

    def __init__(self):
        super().__init__()
        paddle.seed(0)
        for name, shape in (ADAPTED | {"head": (4, 3)}).items():
            attr = paddle.ParamAttr(name=paddle.utils.unique_name.generate(name))
            setattr(self, name, self.create_parameter(shape, attr))

    def forward(self, x):
        return self.compute(
            x, self.plain, self.turned, self.left, self.stack, self.spread, self.head
        )

    @staticmethod
    def compute(x, plain, turned, left, stack, spread, head):
        h = paddle.tanh(paddle.matmul(x, plain))
        h = paddle.tanh(paddle.matmul(h, turned, transpose_y=True))
        h = paddle.tanh(paddle.matmul(h, turned))
        h = paddle.matmul(left, h, transpose_y=True).transpose([0, 2, 1])
        h = h + paddle.matmul(paddle.matmul(h, plain), plain.transpose([1, 0]))
        h = paddle.stack([h, -h]).reshape([2, -1, 4]) @ stack
        h = paddle.tanh(h).sum(0).reshape([-1, 5, 5])
        h = paddle.bmm(h, spread.expand([h.shape[0], 5, 4]))
        return paddle.matmul(h.mean(1), head)


def test_a_saved_program_has_the_dynamic_graphs_losses(regatta, tmp_path):
    net = Products()
    paddle.jit.save(net, str(tmp_path / "base"), [InputSpec([None, 5, 4], name="x")])
    random = np.random.default_rng(0)
    x, y = random.standard_normal((4, 5, 4), np.float32), random.integers(3, size=4)
    np.savez(tmp_path / "data.npz", x=x, y=y)

    factors, start = {}, {}
    for name, (*stack, rows, columns) in ADAPTED.items():
        out, size = (columns, rows) if name in IN_BY_OUT else (rows, columns)
        for kind, shape in {"A": (*stack, 2, size), "B": (*stack, out, 2)}.items():
            value = 0.3 * random.standard_normal(shape, np.float32)
            key = f"base_model.model.{getattr(net, name).name}.lora_{kind}.weight"
            start[key] = value
            factors[name, kind] = paddle.to_tensor(value, stop_gradient=False)
    save_adapter(tmp_path / "start", start, r=2, lora_alpha=3)

    def logits():
        weights = []
        for name in ADAPTED:
            change = 1.5 * factors[name, "B"] @ factors[name, "A"]
            weights.append(
                getattr(net, name) + (change.mT if name in IN_BY_OUT else change)
            )
        return net.compute(paddle.to_tensor(x), *weights, net.head)

    optimizer = paddle.optimizer.SGD(0.1, parameters=[*factors.values(), net.head])
    losses = []
    for _ in range(3):
        loss = F.cross_entropy(logits(), paddle.to_tensor(y))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(loss.item())

    flags = ["--loss=cross_entropy:fetch_name_0,y", f"--trainable={net.head.name}"]
    report = train(
        regatta,
        tmp_path,
        *flags,
        *TWO,
        f"--shard={net.plain.name}=[_,x];{net.left.name}=[_,x];{net.stack.name}=[x,_,_]",
        f"--lora-from={tmp_path / 'start'}",
        f"--export={tmp_path / 'merged'}",
    )
    np.testing.assert_allclose(report["losses"], losses, rtol=1e-5)
    merged = paddle.jit.load(str(tmp_path / "merged"))
    np.testing.assert_allclose(merged(paddle.to_tensor(x)), logits(), atol=1e-5)

    # By default, all but the head have factors.
    adapter = f"--export-adapter={tmp_path / 'out'}"
    train(regatta, tmp_path, flags[0], *ONE, "--lora=2", adapter, steps=1)
    assert set(tensors_of(tmp_path / "out")) == set(start)


def test_dropout_scales_what_it_keeps_in_both_passes(regatta, tmp_path):
    zeros = nn.initializer.Constant(0)
    layer = nn.Linear(512, 1, weight_attr=zeros, bias_attr=False)
    paddle.jit.save(layer, str(tmp_path / "base"), [InputSpec([1, 512], name="x")])
    np.savez(tmp_path / "data.npz", x=np.ones((1, 512), np.float32))
    a, b = (f"base_model.model.{layer.weight.name}.lora_{x}.weight" for x in "AB")
    ones = {a: np.ones((1, 512), np.float32), b: np.ones((1, 1), np.float32)}
    start = save_adapter(tmp_path / "start", ones, r=1, lora_alpha=1, lora_dropout=0.2)
    flags = [f"--lora-from={start}", f"--export-adapter={tmp_path / 'out'}", *ONE]
    [loss] = train(regatta, tmp_path, *flags, steps=1)["losses"]
    gradient = (1 - tensors_of(tmp_path / "out")[a]) / 0.1
    kept = gradient != 0
    assert abs(kept.mean() - 0.8) < 0.06  # Over three standard deviations.
    np.testing.assert_allclose(gradient[kept], 1 / 0.8, rtol=1e-5)
    np.testing.assert_allclose(loss, kept.sum() / 0.8, rtol=1e-5)


def test_a_layer_trains_and_takes_back_merged_weights(rg, tmp_path):
    paddle.seed(0)
    layer = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3))
    random = np.random.default_rng(0)
    x, y = random.standard_normal((4, 4), np.float32), random.integers(3, size=4)
    model = rg.from_paddle(layer, [InputSpec([None, 4], name="x")])
    options = {"loss": f"cross_entropy:{model.outputs[0].name},y", "mesh": 2, "lr": 0.1}
    with rg.Training(model, {"x": x, "y": y}, 4, lora=2, **options) as training:
        weights = training.train(until=3).state_dict()
        factors = training.state_dict(adapter=True)
        training.export(tmp_path / "adapter", adapter=True)
        training.export(tmp_path / "merged")
        last = training.train().losses[-1]
    assert set(factors) == {"0.lora_A.weight", "0.lora_B.weight"}
    saved = {f"base_model.model.{name}": value for name, value in factors.items()}
    assert_same_tensors(tensors_of(tmp_path / "adapter"), saved, atol=0)
    assert last < training.losses[0]
    assert layer.set_state_dict(weights) == ([], [])
    for trained in (layer, paddle.jit.load(str(tmp_path / "merged"))):
        loss = F.cross_entropy(trained(paddle.to_tensor(x)), paddle.to_tensor(y))
        np.testing.assert_allclose(loss.item(), last, rtol=1e-5)


def test_factors_on_a_tied_head_leave_the_embedding_alone(rg, peft):
    case = peft / "qwen2"
    options = {"lora_from": case / "start", "optimizer": "sgd", "lr": 0.1, "mesh": 1}
    with rg.train(rg.load(case / "base"), case / "data.npz", 3, **options) as training:
        weights = training.state_dict()
    end = tensors_of(case / "end")
    a, b = (end[f"base_model.model.lm_head.lora_{x}.weight"] for x in "AB")
    change = weights["lm_head.weight"] - weights["model.embed_tokens.weight"]
    np.testing.assert_allclose(change, 3 / np.sqrt(4) * b @ a, atol=1e-5)
