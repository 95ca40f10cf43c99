"""Tiny folders in many spellings, with the logits that `transformers` gives for them.

`NAME/KIND.npz` holds a batch's inputs and its `logits`, from the folder as it is saved.
"""

import json
import pathlib
import sys

import numpy as np
import safetensors.torch
import tiny
import torch
import transformers

ABSENT = object()
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONGROPE = {"short_factor": [1, 1.1, 1.5, 2, 3, 5], "long_factor": [9] * 6}
ORIGINAL = "original_max_position_embeddings"
WIDE = {"head_dim": 64, "max_position_embeddings": 131072}


def old_rope(scaling, **keys):
    return {"rope_parameters": ABSENT, "rope_scaling": scaling} | keys


def new_rope(rope_type, **keys):
    return {"rope_parameters": {"rope_type": rope_type} | keys}


def without(*keys):
    return dict.fromkeys(keys, ABSENT)


# The family, how its model is made, and what is then written into config.json.
CONFIGS = {
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True}, {}),
    "ernie_biases": ("ernie4_5", {"use_bias": True, "tie_word_embeddings": False}, {}),
    "qwen3_biases": ("qwen3", {"attention_bias": True, "hidden_act": "gelu"}, {}),
    "one_key_head": ("llama", {"num_key_value_heads": 1, "hidden_act": "relu2"}, {}),
    "quick_gelu": ("llama", {"hidden_act": "quick_gelu", "rms_norm_eps": 0.01}, {}),
    "gpt2_scaling": (
        "gpt2",
        {"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True}
        | {"n_inner": 40, "activation_function": "relu", "layer_norm_epsilon": 0.01}
        | {"tie_word_embeddings": False, "reorder_and_upcast_attn": True},
        {},
    ),
    "gpt2_dropout": ("gpt2", {}, without("attn_pdrop", "embd_pdrop", "resid_pdrop")),
    "llama_defaults": (
        "llama",
        {"num_key_value_heads": 4},
        without("num_key_value_heads", "head_dim", "rope_parameters", "rms_norm_eps")
        | without("hidden_act", "tie_word_embeddings", "architectures", "dtype"),
    ),
    "ernie_defaults": (
        "ernie4_5",
        {"head_dim": 128},
        without("num_key_value_heads", "head_dim", "rope_parameters", "rms_norm_eps")
        | without("tie_word_embeddings", "pad_token_id"),
    ),
    "no_window": ("mistral", {}, {"sliding_window": None}),
    "unused_window": ("qwen2", {}, {"sliding_window": 3, "layer_types": ABSENT}),
    "late_windows": (
        "qwen2",
        {},
        {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}
        | without("layer_types"),
    ),
    "layer_types": (
        "qwen3",
        {},
        {"use_sliding_window": True, "sliding_window": 4}
        | {"layer_types": ["sliding_attention", "full_attention"]},
    ),
    "mistral_layer_types": (
        "mistral",
        {},
        {"layer_types": ["full_attention", "sliding_attention"]},
    ),
    "rope_theta": ("llama", WIDE, old_rope(None, rope_theta=500000)),
    "rope_linear": ("llama", WIDE, old_rope({"type": "linear", "factor": 3.0})),
    "rope_llama3": (
        "llama",
        WIDE,
        old_rope({"rope_type": "llama3", ORIGINAL: 8192} | LLAMA3, rope_theta=5e5),
    ),
    "rope_yarn": (
        "qwen3",
        WIDE,
        old_rope({"type": "yarn", "factor": 4.0, ORIGINAL: 32768}, rope_theta=1e6),
    ),
    "rope_yarn_options": (
        "ernie4_5",
        WIDE,
        new_rope("yarn", factor=6.0, truncate=False, beta_fast=20, beta_slow=2)
        | {ORIGINAL: 4096},
    ),
    "rope_yarn_mscale": (
        "llama",
        WIDE,
        new_rope("yarn", factor=40.0, mscale=1.0, mscale_all_dim=0.7),
    ),
    "rope_proportional": (
        "llama",
        WIDE,
        new_rope("proportional", partial_rotary_factor=0.25, factor=2.0),
    ),
    "dynamic": ("llama", {}, old_rope({"type": "dynamic", "factor": 2.0})),
    "longrope": ("llama", {}, new_rope("longrope", **LONGROPE, **{ORIGINAL: 64})),
}


def as_dtype(dtype):
    return lambda tensors: {name: x.to(dtype) for name, x in tensors.items()}


def as_first_gpt2(tensors):
    tensors = {name.removeprefix("transformer."): x for name, x in tensors.items()}
    return tensors | {"h.0.attn.bias": torch.ones(1, 1, 8, 8).tril()}


TABLE, HEAD = "model.embed_tokens.weight", "lm_head.weight"
# The family, and what becomes of its tensors.
FILES = {
    "float64": ("llama", as_dtype(torch.float64)),
    "float16": ("llama", as_dtype(torch.float16)),
    "bfloat16": ("qwen2", as_dtype(torch.bfloat16)),
    "float8_e4m3": ("llama", as_dtype(torch.float8_e4m3fn)),
    "float8_e5m2": ("llama", as_dtype(torch.float8_e5m2)),
    "no_prefix": ("gpt2", as_first_gpt2),
    "copied_head": ("qwen2", lambda x: x | {HEAD: x[TABLE].clone()}),
    "other_head": ("qwen2", lambda x: x | {HEAD: x[TABLE].flip(0)}),
    "only_head": ("qwen2", lambda x: {HEAD: x.pop(TABLE)} | x),
}


def batches():
    ids = np.random.default_rng(0).integers(tiny.VOCABULARY, size=(4, 12))
    mask = np.ones_like(ids)
    mask[0, :5] = mask[1, 7:] = mask[2, 3:5] = 0
    lengths = [[5, 7], [1, 8, 3], [12], [9, 1, 2]]
    packed = np.array([np.concatenate([np.arange(n) for n in row]) for row in lengths])
    plain = {"input_ids": ids}
    padded = plain | {"attention_mask": mask}
    return {
        "plain": plain,
        "padded": padded,
        "counted": padded | {"position_ids": np.maximum(mask.cumsum(1) - 1, 0)},
        "packed": plain | {"position_ids": packed},
        "far": plain
        | {"position_ids": np.arange(12) + np.array([[0], [999], [30001], [131000]])},
    }


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )


def save_logits(model, path, inputs):
    tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
    with torch.no_grad():
        logits = model(**tensors, use_cache=False).logits
    np.savez(path, **inputs, logits=logits.numpy())


def finish(folder, *kinds):
    model = load(folder)
    for kind in kinds:
        save_logits(model, folder / f"{kind}.npz", batches()[kind])


def save_losses(folder):
    """Three steps of SGD, on tokens of which many are the padding token."""
    model = load(folder).train()
    ids = batches()["plain"]["input_ids"]
    ids[:, ::3] = model.config.pad_token_id
    tokens = torch.from_numpy(ids)
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1), []
    for _ in range(3):
        loss = model(tokens, labels=tokens).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    np.savez(folder / "data.npz", input_ids=ids)
    np.save(folder / "losses.npy", losses)


def main(root, smollm2):
    for family in tiny.FAMILIES:
        tiny.make(family).save_pretrained(root / family)
        finish(root / family, "plain", "padded", "counted", "packed")
    for name, (family, changes, edits) in CONFIGS.items():
        tiny.make(family, **changes).save_pretrained(root / name)
        path = root / name / "config.json"
        config = json.loads(path.read_text()) | edits
        path.write_text(json.dumps({k: v for k, v in config.items() if v is not ABSENT}))
        finish(root / name, "far" if name.startswith("rope_") else "plain")
    for name, (family, change) in FILES.items():
        tiny.make(family).save_pretrained(root / name)
        path = root / name / "model.safetensors"
        tensors = change(safetensors.torch.load(path.read_bytes()))
        safetensors.torch.save_file(tensors, path, {"format": "pt"})
        finish(root / name, "plain")
    tiny.make("llama").save_pretrained(root / "shards", max_shard_size="60KB")
    finish(root / "shards", "plain")
    tiny.make("llama", pad_token_id=5).save_pretrained(root / "pad_token")
    save_losses(root / "pad_token")

    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm2, padding_side="left")
    prompts = ["The capital of France is", "Water boils at a temperature of about"]
    inputs = tokenizer(prompts, padding=True, return_tensors="np")
    save_logits(load(smollm2), root / "smollm2.npz", dict(inputs))


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]), sys.argv[2])
