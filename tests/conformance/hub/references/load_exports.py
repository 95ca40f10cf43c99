"""`load_exports.py DATA.npz EXPORT...` loads exports as their users would.

The logits go beside each export, in NAME.npy. An adapter names its own base model.
"""

import pathlib
import sys

import numpy as np
import peft
import torch
import transformers


def load(folder):
    if (folder / "adapter_config.json").exists():
        return peft.AutoPeftModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32
        )
    model, problems = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True
    )
    assert not any(problems.values()), problems
    return model


if __name__ == "__main__":
    ids = torch.tensor(np.load(sys.argv[1])["input_ids"])
    for export in map(pathlib.Path, sys.argv[2:]):
        with torch.no_grad():
            np.save(export.with_suffix(".npy"), load(export)(ids).logits.numpy())
