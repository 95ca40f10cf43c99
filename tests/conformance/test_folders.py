"""A language model's folder computes and trains as in `transformers`."""

import itertools
import json
import os
import shutil
import struct

import numpy as np
import pytest
import safetensors.numpy

from tests.conformance import harness, hub
from tests.conformance.zoo import catalog

FAMILIES = ["llama", "mistral", "qwen2", "qwen3", "ernie4_5", "gpt2"]
MEGATRON = (
    "*.[qkv]_proj.weight=[x,_];*.gate_proj.weight=[x,_];*.up_proj.weight=[x,_];"
    "*.o_proj.weight=[_,x];*.down_proj.weight=[_,x];*.embed_tokens.weight=[x,_]"
)
GPT_MEGATRON = (
    "*.c_attn.weight=[_,x];*.c_fc.weight=[_,x];*.c_proj.weight=[x,_];*.wte.weight=[x,_]"
)
PINNED = ["--mesh=2", "--nosearch"]
TWO = {"mesh": 2, "search": False}
FOUR = {"mesh": "2x2", "search": False}
SPLITS = {
    "data": TWO | {"shard": "input_ids=[x,_]"},
    "tensor": TWO | {"shard": MEGATRON},
    "sequence": TWO | {"shard": "input_ids=[_,x]"},
    "pipeline": {"mesh": 2, "stages": "x", "microbatches": 2},
    "search": {"mesh": "2x2"},
}
TRAINING_SPLITS = SPLITS | {
    "zero": TWO | {"zero": 3},
    "tensor_sequence": FOUR | {"shard": f"{MEGATRON};input_ids=[_,y]"},
    "pipeline_data_zero": FOUR | {"stages": "x", "microbatches": 2, "zero": 3},
}
if os.environ.get("REGATTA_EVERY_SPLIT"):
    RUNS = list(itertools.product(FAMILIES, SPLITS))
    TRAININGS = list(itertools.product(FAMILIES, TRAINING_SPLITS))
else:
    RUNS = list(zip(FAMILIES * 2, itertools.cycle(SPLITS)))
    TRAININGS = [
        *itertools.product(FAMILIES, ["tensor_sequence", "pipeline_data_zero"]),
        ("ernie4_5", "search"),
    ]
VARIANTS = [
    "biases",
    "llama3",
    "llama_defaults",
    "dynamic",
    "longrope",
    "mistral_layer_types",
    "unused_window",
    "late_windows",
    "layer_types",
    "ernie_biases",
    "ernie_defaults",
    "gpt2_scaling",
    "first_gpt2",
]
SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
SIZES += ("num_key_value_heads", "vocab_size", "max_position_embeddings")
# Each model's type, its published number of parameters, its sizes and its other keys.
PUBLISHED = {
    "Llama-3.1-8B": (
        "llama",
        8_030_261_248,
        (4096, 14336, 32, 32, 8, 128256, 131072),
        {
            "pretraining_tp": 1,
            "rope_theta": 5e5,
            "rope_scaling": {"rope_type": "llama3", "factor": 8.0}
            | {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
            | {"original_max_position_embeddings": 8192},
        },
    ),
    "Mistral-7B-v0.1": (
        "mistral",
        7_241_732_096,
        (4096, 14336, 32, 32, 8, 32000, 32768),
        {"sliding_window": 4096},
    ),
    "Qwen2.5-7B": (
        "qwen2",
        7_615_616_512,
        (3584, 18944, 28, 28, 4, 152064, 131072),
        {"use_mrope": False, "use_sliding_window": False, "sliding_window": 131072},
    ),
    "Qwen3-8B": (
        "qwen3",
        8_190_735_360,
        (4096, 12288, 36, 32, 8, 151936, 40960),
        {"rope_scaling": None, "sliding_window": None, "max_window_layers": 36},
    ),
    "ERNIE-4.5-0.3B": (
        "ernie4_5",
        360_748_032,
        (1024, 3072, 18, 16, 2, 103424, 131072),
        {"use_bias": False, "use_cache": True},
    ),
}
UP = "model.layers.1.mlp.up_proj.weight"


@pytest.fixture(scope="module")
def folders():
    return hub.reference("folders", hub.smollm2())


@pytest.fixture
def copy(folders, tmp_path):
    return lambda name: shutil.copytree(folders / name, tmp_path / name)


def assert_logits(logits, batch, tolerance=1e-4):
    """Those of padding mean nothing, but are finite."""
    expected = batch["logits"]
    real = batch.get("attention_mask", np.ones(expected.shape[:2])) == 1
    assert logits.shape == expected.shape
    assert np.isfinite(logits).all()
    scale = np.abs(expected[real]).max()
    np.testing.assert_allclose(logits[real], expected[real], 0, tolerance * scale)


def run(regatta, folder, batch, *flags, tolerance=1e-4):
    outputs = regatta.scratch / "outputs.npz"
    files = [f"--inputs={batch}", f"--outputs={outputs}"]
    report = regatta.report("run", folder, *files, *flags)
    assert_logits(np.load(outputs)["logits"], np.load(batch), tolerance)
    return report


def assert_refused(process, *parts):
    assert process.returncode == harness.BAD_INPUT, process.stderr
    for part in parts:
        assert str(part) in process.stderr


def edit_config(folder, **keys):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


def options_of(family, split):
    options = TRAINING_SPLITS[split]
    if family == "gpt2" and "shard" in options:
        return options | {"shard": options["shard"].replace(MEGATRON, GPT_MEGATRON)}
    return options


@pytest.mark.parametrize(("family", "split"), RUNS)
def test_logits(rg, folders, family, split):
    with rg.Ranks(rg.load(folders / family), **options_of(family, split)) as ranks:
        for kind in ("counted", "packed", "padded", "plain"):
            batch = dict(np.load(folders / family / f"{kind}.npz"))
            assert_logits(ranks.run(batch)["logits"], batch)


@pytest.mark.parametrize(("family", "split"), TRAININGS)
def test_training(rg, folders, family, split):
    folder = folders / family
    options = options_of(family, split) | {"optimizer": "sgd", "lr": 0.1, "batch": 4}
    expected = dict(np.load(folder / "trained.npz"))
    with rg.train(rg.load(folder), folder / "data.npz", 3, **options) as training:
        np.testing.assert_allclose(training.losses, expected.pop("losses"), 1e-5)
        weights = training.state_dict()
    assert weights.keys() == expected.keys()
    for name, weight in weights.items():
        np.testing.assert_allclose(weight, expected[name], 0, 1e-5, err_msg=name)


@pytest.mark.parametrize("name", VARIANTS)
def test_variant(regatta, folders, name):
    (batch,) = (folders / "variants" / name).glob("*.npz")
    run(regatta, batch.parent, batch, "--mesh=1")


@pytest.mark.parametrize(
    ("family", "pins"),
    [("qwen3", MEGATRON), ("gpt2", GPT_MEGATRON)],
    ids=["qwen3", "gpt2"],
)
def test_megatron_pins_share_the_work(regatta, folders, family, pins):
    folder = folders / family
    report = run(regatta, folder, folder / "packed.npz", *PINNED, f"--shard={pins}")
    harness.assert_flops_shared_evenly(report, 2)


def test_a_rank_converts_its_shard(regatta, folders):
    folder = folders / "variants/llama3"
    run(regatta, folder, folder / "far.npz", *PINNED, f"--shard={MEGATRON}", "--check")


def test_angles_stay_float32(regatta, folders):
    folder = folders / "variants/llama3"
    flags = ["--mesh=1", "--dtype=bfloat16"]
    # `transformers` in bfloat16 is 1.4e-2 from its own float32.
    run(regatta, folder, folder / "far.npz", *flags, tolerance=3e-2)


@pytest.mark.parametrize(
    ("name", "is_tied"),
    [("layer_types", True), ("llama3", True), ("late_windows", False)],
)
def test_a_stored_head_is_tied_only_if_it_is_a_copy(regatta, folders, name, is_tied):
    weights = regatta.report("inspect", folders / "variants" / name)["parameters"]
    assert ("lm_head.weight" not in [weight["name"] for weight in weights]) == is_tied


@pytest.mark.parametrize(
    ("planned", "used"), [("position_ids", "plain"), ("input_ids", "counted")]
)
def test_a_plan_of_the_config_serves_other_inputs(
    regatta, folders, tmp_path, planned, used
):
    folder, plan = folders / "llama", tmp_path / "plan.json"
    shutil.copy(folder / "config.json", tmp_path)
    flags = [f"--shard={MEGATRON}", f"--shape={planned}=4x12", f"--out={plan}"]
    regatta.report("plan", tmp_path, *PINNED, *flags)
    run(regatta, folder, folder / f"{used}.npz", f"--plan={plan}")


def test_smollm2_on_two_ranks(regatta, folders):
    report = run(regatta, hub.smollm2(), folders / "smollm2.npz", "--mesh=2")
    assert max(report["flops_per_rank"]) < report["flops_unsplit"]


def test_no_rank_holds_all_of_smollm2(regatta, folders):
    flags = [*PINNED, f"--shard={MEGATRON}"]
    report = run(regatta, hub.smollm2(), folders / "smollm2.npz", *flags)
    assert report["peak_rss_bytes_per_rank"] < 4 * 134_515_008


@pytest.mark.parametrize("key", ["attn_pdrop", "embd_pdrop", "resid_pdrop"])
def test_dropout_is_on_in_training(regatta, copy, key):
    folder = copy("gpt2")
    edit_config(folder, **{key: 0.5})
    flags = [f"--data={folder}/data.npz", "--steps=2", "--batch=4", "--lr=0"]
    report = regatta.report("train", folder, "--mesh=2", "--check", *flags)
    assert report["check_passed"]
    assert abs(report["losses"][0] - report["losses"][1]) > 1e-3


def test_sizes_have_defaults(regatta, folders):
    def inputs(*flags):
        report = regatta.report("run", folders / "gpt2", "--mesh=2", *flags)
        return {each["name"]: each["bytes"] // 8 for each in report["inputs"]}

    assert inputs() == {"input_ids": 2 * 128}
    assert inputs("--shape=position_ids=4x9") == {"input_ids": 36, "position_ids": 36}


def write_published(folder, name):
    model_type, _, sizes, others = PUBLISHED[name]
    config = {"model_type": model_type, "torch_dtype": "bfloat16"} | others
    text = json.dumps(config | dict(zip(SIZES, sizes, strict=True)), indent=2)
    (folder / "config.json").write_text(text, "utf-8-sig", newline="\r\n")


@pytest.mark.parametrize("name", PUBLISHED)
def test_inspects_without_weights(regatta, tmp_path, name):
    write_published(tmp_path, name)
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [7, 9]}')
    report = regatta.report("inspect", tmp_path)
    assert report["parameter_bytes"] == 4 * PUBLISHED[name][1]
    assert report["language"]["end_tokens"] == [7, 9]
    assert report["language"]["stored_dtypes"] == ["bfloat16"]


def test_plans_without_weights(regatta, tmp_path):
    write_published(tmp_path, "Llama-3.1-8B")
    flags = ["--cluster=h100:2", "--dtype=bfloat16", "--batch=2"]
    report = regatta.report("plan", tmp_path, *flags, "--shape=attention_mask=1x64")
    assert report["fits"]
    assert_refused(regatta.call("run", tmp_path, "--mesh=1"), "weights are missing")


def test_saved_program_comes_before_a_config(regatta, folders, tmp_path):
    shutil.copytree(catalog.ROOT / "examples/tiny_gpt", tmp_path, dirs_exist_ok=True)
    shutil.copy(folders / "llama" / "config.json", tmp_path)
    assert regatta.report("inspect", tmp_path)["inputs"][0]["name"] == "ids"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"model_type": "gemma"}, "model_type 'gemma'"),
        ({"architectures": ["LlamaForTokenClassification"]}, "ForTokenClassification"),
        ({"quantization_config": {"bits": 4}}, "'quantization_config'"),
        ({"auto_map": {"AutoModel": "mine.Model"}}, "'auto_map'"),
        ({"attn_logit_softcapping": 50.0}, "'attn_logit_softcapping'"),
        ({"output_multiplier": 0.5}, "'output_multiplier'"),
        ({"rope_interleaved": True}, "'rope_interleaved'"),
        ({"sliding_window": 4}, "'sliding_window'"),
        ({"layer_types": ["chunked_attention"] * 2}, "chunked_attention"),
        ({"hidden_act": "xielu"}, "xielu"),
        ({"partial_rotary_factor": 0.5}, "'partial_rotary_factor'"),
        ({"rope_scaling": {"type": "su"}}, "'rope_scaling.type' is 'su'"),
        ({"rope_scaling": {"type": "linear"}}, "'rope_scaling.factor'"),
        ({"rope_parameters": {"mrope_section": [2]}}, "mrope_section"),
        ({"num_key_value_heads": 3}, "must divide"),
        ({"hidden_size": "48"}, "'hidden_size' must be a whole number"),
    ],
)
def test_refuses_a_config(regatta, copy, keys, cause):
    folder = copy("llama")
    edit_config(folder, **keys)
    assert_refused(regatta.call("inspect", folder), folder / "config.json", cause)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: {k: v for k, v in x.items() if k != UP}, "is missing"),
        (lambda x: x | {UP: x[UP][:7]}, "7x48, but config.json makes it 80x48"),
        (lambda x: x | {UP: x[UP].T.copy()}, "save_to_hf"),
        (lambda x: x | {UP: x[UP].astype(np.int8)}, "its dtype is I8"),
        (lambda x: x | {f"{UP}_scale": x[UP][0]}, "quantized"),
    ],
)
def test_refuses_a_tensor(regatta, copy, change, cause):
    path = copy("llama") / "model.safetensors"
    safetensors.numpy.save_file(change(safetensors.numpy.load(path.read_bytes())), path)
    assert_refused(regatta.call("run", path.parent, "--mesh=2"), path, UP, cause)


def test_refuses_damaged_files(regatta, copy):
    path = copy("llama") / "model.safetensors"
    whole = path.read_bytes()
    (length,) = struct.unpack_from("<Q", whole)
    header, data = json.loads(whole[8 : 8 + length]), whole[8 + length :]
    header[UP] = header[UP.replace("up", "gate")]
    text = json.dumps(header).encode()
    for contents, cause in [
        (whole[:-1], "'model.norm.weight': the file is truncated"),
        (whole[:100], "truncated within its header"),
        (struct.pack("<Q", len(text)) + text + data, f"'{UP}' overlaps"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ]:
        path.write_bytes(contents)
        assert_refused(regatta.call("inspect", path.parent), path, cause)
    regatta.report("plan", path.parent, "--mesh=2", "--nosearch")


def test_refuses_a_missing_shard(regatta, copy):
    folder = copy("qwen3")
    shard = sorted(folder.glob("*.safetensors"))[1]
    first = min(safetensors.numpy.load_file(shard))
    shard.unlink()
    assert_refused(
        regatta.call("run", folder, "--mesh=1"), f"{shard} is missing", first
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("config.json", "llama.json", "need their model's config.json"),
        ("model.safetensors", "pytorch_model.bin", "is never loaded"),
        ("model.safetensors", "model-1.safetensors", "model.safetensors.index.json"),
    ],
)
def test_says_which_file_a_folder_lacks(regatta, copy, old, new, cause):
    folder = copy("llama")
    (folder / old).rename(folder / new)
    assert_refused(regatta.call("run", folder, "--mesh=1"), folder, cause)


def test_notices_rewritten_weights(rg, copy):
    folder = copy("qwen3")
    batch = dict(np.load(folder / "plain.npz"))
    with rg.Ranks(rg.load(folder), mesh=1) as ranks:
        ranks.run(batch)
        shard = max(folder.glob("*.safetensors"))
        shard.write_bytes(shard.read_bytes()[:-8])
        with pytest.raises(Exception, match=shard.name):
            ranks.run({"input_ids": batch["input_ids"][:1]})


@pytest.mark.parametrize(
    ("name", "inputs", "cause"),
    [
        ("llama", {"input_ids": [[1, 2], [97, 3]]}, "row 1 has 97 in column 0"),
        ("llama", {"input_ids": [[1, -1]]}, "row 0 has -1 in column 1"),
        ("llama", {"attention_mask": [[1, 2]]}, "row 0 has 2 in column 1"),
        ("gpt2", {"position_ids": [[255, 256]]}, "positions go from 0 to 255"),
        ("variants/dynamic", {"position_ids": [[9, 256]]}, "go from 0 to 255"),
        ("variants/longrope", {"input_ids": [[1] * 65]}, "but the model takes 64"),
        ("llama", {"input_ids": np.zeros((2, 0), int)}, "it has no tokens"),
        ("llama", {"input_ids": [1, 2]}, "its shape must be ?x?"),
        ("llama", {"attention_masks": [[1, 1]]}, "did you mean 'attention_mask'"),
        ("llama", {"attention_mask": [[1, 1, 1]]}, "1x3, but 'input_ids' has 1x2"),
    ],
)
def test_refuses_an_input(regatta, folders, tmp_path, name, inputs, cause):
    path = tmp_path / "inputs.npz"
    np.savez(path, **{"input_ids": [[1, 2]]} | inputs)
    process = regatta.call("run", folders / name, "--mesh=1", f"--inputs={path}")
    assert_refused(process, path, cause)
