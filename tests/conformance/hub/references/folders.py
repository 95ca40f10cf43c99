"""Tiny folders in many spellings, with the logits that `transformers` gives for them.

`NAME/KIND.npz` holds a batch's inputs and its `logits`, from the folder as it is saved.
"""

import dataclasses
import json
import pathlib
import sys
from collections.abc import Callable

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
NO_LAYER_TYPES = {"layer_types": ABSENT}
TABLE, HEAD = "model.embed_tokens.weight", "lm_head.weight"
PAD_TOKEN = 5


def old_rope(scaling, **keys):
    return {"rope_parameters": ABSENT, "rope_scaling": scaling} | keys


def new_rope(rope_type, **keys):
    return {"rope_parameters": {"rope_type": rope_type} | keys}


def without(*keys):
    return dict.fromkeys(keys, ABSENT)


def as_dtype(dtype):
    return lambda tensors: {name: x.to(dtype) for name, x in tensors.items()}


def as_first_gpt2(tensors):
    tensors = {name.removeprefix("transformer."): x for name, x in tensors.items()}
    return tensors | {"h.0.attn.bias": torch.ones(1, 1, 8, 8).tril()}


def with_widened_head(tensors):
    tensors = as_dtype(torch.bfloat16)(tensors)
    return tensors | {HEAD: tensors[TABLE].float()}


@dataclasses.dataclass
class Variant:
    """Each differs from its family in several ways, so that few runs cover all."""

    family: str
    made: dict  # How its model is made.
    edits: dict  # What is then written into config.json.
    files: Callable = dict  # What becomes of its tensors.
    batch: str = "far"


VARIANTS = {
    "biases": Variant(
        "llama",
        WIDE | {"attention_bias": True, "mlp_bias": True, "hidden_act": "relu2"},
        old_rope({"type": "linear", "factor": 3.0}),
        as_dtype(torch.float64),
    ),
    "llama3": Variant(
        "llama",
        WIDE | {"num_key_value_heads": 1, "tie_word_embeddings": True},
        old_rope({"rope_type": "llama3", ORIGINAL: 8192} | LLAMA3, rope_theta=5e5),
        with_widened_head,
    ),
    "llama_defaults": Variant(
        "llama",
        {"num_key_value_heads": 4},
        without("num_key_value_heads", "head_dim", "rope_parameters", "rms_norm_eps")
        | without("hidden_act", "tie_word_embeddings", "architectures", "dtype"),
        as_dtype(torch.float16),
        "plain",
    ),
    "dynamic": Variant(
        "llama",
        {"hidden_act": "quick_gelu", "rms_norm_eps": 0.01},
        old_rope({"type": "dynamic", "factor": 2.0}),
        as_dtype(torch.float8_e4m3fn),
        "packed",
    ),
    "longrope": Variant(
        "mistral",
        {},
        new_rope("longrope", **LONGROPE, **{ORIGINAL: 64}) | {"sliding_window": None},
        as_dtype(torch.float8_e5m2),
        "plain",
    ),
    "mistral_layer_types": Variant(
        "mistral",
        WIDE,
        new_rope("proportional", partial_rotary_factor=0.25, factor=2.0)
        | {"layer_types": ["full_attention", "sliding_attention"]},
    ),
    "unused_window": Variant(
        "qwen2",
        WIDE,
        old_rope(None, rope_theta=500000) | {"sliding_window": 3} | NO_LAYER_TYPES,
        lambda x: {HEAD: x.pop(TABLE)} | x,
    ),
    "late_windows": Variant(
        "qwen2",
        WIDE,
        new_rope("yarn", factor=40.0, mscale=1.0, mscale_all_dim=0.7)
        | {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}
        | NO_LAYER_TYPES,
        lambda x: x | {HEAD: x[TABLE].flip(0)},
    ),
    "layer_types": Variant(
        "qwen3",
        WIDE
        | {"attention_bias": True, "hidden_act": "gelu", "tie_word_embeddings": True},
        old_rope({"type": "yarn", "factor": 4.0, ORIGINAL: 32768}, rope_theta=1e6)
        | {"use_sliding_window": True, "sliding_window": 4}
        | {"layer_types": ["sliding_attention", "full_attention"]},
        lambda x: x | {HEAD: x[TABLE].clone()},
    ),
    "ernie_biases": Variant(
        "ernie4_5",
        WIDE | {"use_bias": True, "tie_word_embeddings": False},
        new_rope("yarn", factor=6.0, truncate=False, beta_fast=20, beta_slow=2)
        | {ORIGINAL: 4096},
    ),
    "ernie_defaults": Variant(
        "ernie4_5",
        {"head_dim": 128},
        without("num_key_value_heads", "head_dim", "rope_parameters", "rms_norm_eps")
        | without("tie_word_embeddings", "pad_token_id"),
        batch="padded",
    ),
    "gpt2_scaling": Variant(
        "gpt2",
        {"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True}
        | {"n_inner": 40, "activation_function": "relu", "layer_norm_epsilon": 0.01}
        | {"tie_word_embeddings": False, "reorder_and_upcast_attn": True},
        {},
        batch="padded",
    ),
    "first_gpt2": Variant(
        "gpt2",
        {},
        without("attn_pdrop", "embd_pdrop", "resid_pdrop"),
        as_first_gpt2,
        "plain",
    ),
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


def save_training(folder):
    """The losses of three steps of SGD, and the weights after them."""
    model = load(folder).train()
    ids = batches()["plain"]["input_ids"]
    ids[:, ::3] = PAD_TOKEN
    tokens = torch.from_numpy(ids)
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1), []
    for _ in range(3):
        loss = model(tokens, labels=tokens).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    weights = {name: x.detach().numpy() for name, x in model.named_parameters()}
    np.savez(folder / "data.npz", input_ids=ids)
    np.savez(folder / "trained.npz", losses=losses, **weights)


def save_variant(folder, variant):
    tiny.make(variant.family, **variant.made).save_pretrained(folder)
    path = folder / "config.json"
    config = json.loads(path.read_text()) | variant.edits
    path.write_text(json.dumps({k: v for k, v in config.items() if v is not ABSENT}))
    path = folder / "model.safetensors"
    tensors = variant.files(safetensors.torch.load(path.read_bytes()))
    safetensors.torch.save_file(tensors, path, {"format": "pt"})
    finish(folder, variant.batch)


def main(root, smollm2):
    for family in tiny.FAMILIES:
        model = tiny.make(family, pad_token_id=PAD_TOKEN)
        # Qwen3 is in several files.
        size = "60KB" if family == "qwen3" else "1GB"
        model.save_pretrained(root / family, max_shard_size=size)
        finish(root / family, "plain", "padded", "counted", "packed")
        save_training(root / family)
    for name, variant in VARIANTS.items():
        save_variant(root / "variants" / name, variant)

    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm2, padding_side="left")
    prompts = ["The capital of France is", "Water boils at a temperature of about"]
    inputs = tokenizer(prompts, padding=True, return_tensors="np")
    save_logits(load(smollm2), root / "smollm2.npz", dict(inputs))


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]), sys.argv[2])
