"""Trains adapters with PEFT, and saves them before and after, with the losses."""

import json
import pathlib
import sys

import numpy as np
import peft
import tiny
import torch
import transformers

STEPS, RATE = 3, 0.1
# Each family's stored dtype, and its adapter.
CASES = {
    "llama": (torch.float32, {"target_modules": "all-linear", "lora_alpha": 8}),
    "gpt2": (
        torch.float16,
        {"target_modules": "all-linear", "fan_in_fan_out": True, "bias": "lora_only"},
    ),
    "qwen2": (
        torch.bfloat16,
        {
            "target_modules": ["q_proj", "v_proj", "layers.1.mlp.down_proj"],
            "modules_to_save": ["model.norm"],
            "use_rslora": True,
        },
    ),
}


def train(family, folder):
    stored, settings = CASES[family]
    tiny.make(family).to(stored).save_pretrained(folder / "base")
    base = transformers.AutoModelForCausalLM.from_pretrained(
        folder / "base", dtype=torch.float32
    )
    torch.manual_seed(0)
    config = peft.LoraConfig(r=4, task_type="CAUSAL_LM", **{"lora_alpha": 3} | settings)
    model = peft.get_peft_model(base, config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "lora_B" in name:  # Zeros would give A no gradient in the first step.
                weight.normal_(0, 0.05)
    model.save_pretrained(folder / "start", save_embedding_layers=False)

    ids = torch.randint(tiny.VOCABULARY, (4, 8))
    np.savez(folder / "data.npz", input_ids=ids.numpy())
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.SGD(trained, RATE)
    losses = []
    for _ in range(STEPS):
        loss = model(ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    model.save_pretrained(folder / "end", save_embedding_layers=False)
    with torch.no_grad():
        last = model(ids, labels=ids)
    np.save(folder / "logits.npy", last.logits.numpy())
    (folder / "losses.json").write_text(json.dumps([*losses, last.loss.item()]))


if __name__ == "__main__":
    for name in CASES:
        train(name, pathlib.Path(sys.argv[1]) / name)
