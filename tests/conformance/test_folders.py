"""A folder with a config.json and safetensors gives the logits of `transformers`."""

import json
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
SPLITS = {
    "data": {"mesh": 2, "search": False, "shard": "input_ids=[x,_]"},
    "tensor": {"mesh": 2, "search": False, "shard": MEGATRON},
    "sequence": {"mesh": 2, "search": False, "shard": "input_ids=[_,x]"},
    "pipeline": {"mesh": 2, "stages": "x", "microbatches": 2},
    "search": {"mesh": "2x2"},
}
VARIANTS = [
    "biases",
    "ernie_biases",
    "qwen3_biases",
    "one_key_head",
    "quick_gelu",
    "gpt2_scaling",
    "gpt2_dropout",
    "llama_defaults",
    "ernie_defaults",
    "no_window",
    "unused_window",
    "late_windows",
    "layer_types",
    "mistral_layer_types",
    "dynamic",
    "longrope",
    "rope_theta",
    "rope_linear",
    "rope_llama3",
    "rope_yarn",
    "rope_yarn_options",
    "rope_yarn_mscale",
    "rope_proportional",
    "float64",
    "float16",
    "bfloat16",
    "float8_e4m3",
    "float8_e5m2",
    "no_prefix",
    "copied_head",
    "other_head",
    "only_head",
    "shards",
]
LLAMA3_70B = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
    "rope_theta": 500000.0,
    "torch_dtype": "bfloat16",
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


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("family", FAMILIES)
def test_family_under_a_split(rg, folders, family, split):
    options = SPLITS[split]
    if split == "tensor" and family == "gpt2":
        options = options | {"shard": GPT_MEGATRON}
    with rg.Ranks(rg.load(folders / family), **options) as ranks:
        for kind in ("counted", "packed", "padded", "plain"):
            batch = dict(np.load(folders / family / f"{kind}.npz"))
            assert_logits(ranks.run(batch)["logits"], batch)


@pytest.mark.parametrize("name", VARIANTS)
def test_variant(regatta, folders, name):
    (batch,) = (folders / name).glob("*.npz")
    run(regatta, folders / name, batch, "--mesh=1")


@pytest.mark.parametrize(
    ("family", "pins"), [("qwen3", MEGATRON), ("gpt2", GPT_MEGATRON)]
)
def test_megatron_pins_share_the_work(regatta, folders, family, pins):
    folder = folders / family
    report = run(regatta, folder, folder / "packed.npz", *PINNED, f"--shard={pins}")
    harness.assert_flops_shared_evenly(report, 2)


def test_a_rank_converts_its_shard(regatta, folders):
    folder = folders / "bfloat16"
    run(
        regatta, folder, folder / "plain.npz", *PINNED, f"--shard={MEGATRON}", "--check"
    )


def test_angles_stay_float32(regatta, folders):
    folder = folders / "rope_llama3"
    flags = ["--mesh=1", "--dtype=bfloat16"]
    run(regatta, folder, folder / "far.npz", *flags, tolerance=5e-2)


@pytest.mark.parametrize(
    ("saved", "used"), [("counted", "plain"), ("plain", "counted")]
)
def test_plan_serves_other_inputs(regatta, folders, tmp_path, saved, used):
    folder, plan = folders / "llama", tmp_path / "plan.json"
    flags = [*PINNED, "--shard=input_ids=[x,_]", f"--save-plan={plan}"]
    run(regatta, folder, folder / f"{saved}.npz", *flags)
    run(regatta, folder, folder / f"{used}.npz", f"--plan={plan}")


def test_smollm2_on_two_ranks(regatta, folders):
    report = run(regatta, hub.smollm2(), folders / "smollm2.npz", "--mesh=2")
    assert max(report["flops_per_rank"]) < report["flops_unsplit"]


def test_padding_token_takes_no_gradient(regatta, folders):
    folder = folders / "pad_token"
    flags = ["--mesh=2", "--steps=3", "--batch=4", "--optimizer=sgd", "--lr=0.1"]
    report = regatta.report("train", folder, f"--data={folder}/data.npz", *flags)
    np.testing.assert_allclose(report["losses"], np.load(folder / "losses.npy"), 1e-5)


@pytest.mark.parametrize("key", ["attn_pdrop", "embd_pdrop", "resid_pdrop"])
def test_dropout_is_on_in_training(regatta, folders, copy, key):
    folder = copy("gpt2")
    edit_config(folder, **{key: 0.5})
    flags = [f"--data={folders}/pad_token/data.npz", "--steps=2", "--batch=4", "--lr=0"]
    report = regatta.report("train", folder, "--mesh=2", "--check", *flags)
    assert report["check_passed"]
    assert abs(report["losses"][0] - report["losses"][1]) > 1e-3


def test_sizes_have_defaults(regatta, folders):
    def inputs(*flags):
        report = regatta.report("run", folders / "gpt2", "--mesh=2", *flags)
        return {each["name"]: each["bytes"] // 8 for each in report["inputs"]}

    assert inputs() == {"input_ids": 2 * 128}
    assert inputs("--shape=position_ids=4x9") == {"input_ids": 36, "position_ids": 36}


def test_large_model_needs_no_weights(regatta, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA3_70B))
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [7, 9]}')
    report = regatta.report("inspect", tmp_path)
    assert report["parameter_bytes"] == 4 * 70_553_706_496  # As published.
    assert report["language"]["end_tokens"] == [7, 9]
    assert report["language"]["stored_dtypes"] == ["bfloat16"]
    flags = ["--cluster=h100:8", "--dtype=bfloat16", "--batch=2"]
    assert regatta.report("plan", tmp_path, *flags, "--shape=attention_mask=1x64")[
        "fits"
    ]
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
    folder = copy("shards")
    shard = sorted(folder.glob("*.safetensors"))[1]
    first = min(safetensors.numpy.load_file(shard))
    shard.unlink()
    assert_refused(
        regatta.call("run", folder, "--mesh=1"), f"{shard} is missing", first
    )


def test_notices_rewritten_weights(rg, copy):
    folder = copy("shards")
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
        ("dynamic", {"position_ids": [[255, 256]]}, "positions go from 0 to 255"),
        ("longrope", {"input_ids": [[1] * 65]}, "65 tokens, but the model takes 64"),
        ("llama", {"attention_masks": [[1, 1]]}, "did you mean 'attention_mask'"),
        ("llama", {"attention_mask": [[1, 1, 1]]}, "1x3, but 'input_ids' has 1x2"),
    ],
)
def test_refuses_an_input(regatta, folders, tmp_path, name, inputs, cause):
    path = tmp_path / "inputs.npz"
    np.savez(path, **{"input_ids": [[1, 2]]} | inputs)
    process = regatta.call("run", folders / name, "--mesh=1", f"--inputs={path}")
    assert_refused(process, path, cause)
