"""Loads exports as their users would. Arguments are pairs: an export and its data.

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
    paths = list(map(pathlib.Path, sys.argv[1:]))
    for export, data in zip(paths[::2], paths[1::2], strict=True):
        ids = torch.tensor(np.load(data)["input_ids"])
        with torch.no_grad():
            np.save(export.with_suffix(".npy"), load(export)(ids).logits.numpy())
