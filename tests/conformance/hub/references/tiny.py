"""Tiny random models of each family. As a script, it saves one folder for each."""

import pathlib
import sys

import torch
import transformers

VOCABULARY = 97
END_TOKEN = 2

_TOKENS = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": END_TOKEN}
_SIZES = _TOKENS | {
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
FAMILIES = {
    "llama": _SIZES,
    "mistral": _SIZES | {"sliding_window": 5},
    "qwen2": _SIZES | {"tie_word_embeddings": True},
    "qwen3": _SIZES | {"head_dim": 16},
    "ernie4_5": _SIZES | {"head_dim": 8},
    "gpt2": _TOKENS
    | {"n_embd": 48, "n_layer": 2, "n_head": 4, "n_positions": 256}
    | {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0},
}


def make(family, **changes):
    """The same float32 model each time, in eval mode."""
    config = transformers.AutoConfig.for_model(family, **FAMILIES[family] | changes)
    model = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="eager"
    )
    # Under the library's own start, attention is nearly uniform, biases are zeros
    # and norms are ones, which would hide mistakes in all three.
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            is_scale = weight.ndim == 1 and name.endswith("weight")
            weight.normal_(float(is_scale), 0.2, generator=generator)
    return model.eval()


if __name__ == "__main__":
    for name in FAMILIES:
        make(name).save_pretrained(pathlib.Path(sys.argv[1]) / name)
