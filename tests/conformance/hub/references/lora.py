"""Trains adapters with PEFT, and saves them before and after, with the losses.

`lora.py FOLDER` does that for tiny models, and `lora.py FOLDER MODEL` for that one.
"""

import json
import pathlib
import sys

import numpy as np
import peft
import safetensors.torch
import tiny
import torch
import transformers

STEPS, RATE = 3, 0.1
# Each family's stored dtype, and its adapter. Qwen2's head is tied.
CASES = {
    "llama": (torch.float32, {"target_modules": "all-linear", "lora_alpha": 8}),
    "gpt2": (
        torch.float16,
        {"target_modules": "all-linear", "fan_in_fan_out": True, "bias": "lora_only"},
    ),
    "qwen2": (
        torch.bfloat16,
        {
            "target_modules": ["q_proj", "v_proj", "layers.1.mlp.down_proj", "lm_head"],
            "modules_to_save": ["model.norm"],
            "use_rslora": True,
        },
    ),
}


def train(folder, settings):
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
    # By default, PEFT also saves the frozen weight of a head that has factors.
    model.save_pretrained(folder / "start")

    ids = torch.randint(tiny.VOCABULARY, (4, 8), generator=torch.manual_seed(1))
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
    # PEFT's own saving leaves out the biases that "lora_only" trains.
    end = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
    for name, weight in model.named_parameters():
        if weight.requires_grad and name.endswith(".bias"):
            end[name] = weight.detach()
    (folder / "end").mkdir()
    safetensors.torch.save_file(
        end, folder / "end/adapter_model.safetensors", {"format": "pt"}
    )
    with torch.no_grad():
        last = model(ids, labels=ids)
    np.save(folder / "logits.npy", last.logits.numpy())
    (folder / "losses.json").write_text(json.dumps([*losses, last.loss.item()]))


if __name__ == "__main__":
    root = pathlib.Path(sys.argv[1])
    if len(sys.argv) > 2:
        (root / "base").symlink_to(sys.argv[2])
        train(root, {"target_modules": "all-linear"})
    else:
        for name, (stored, settings) in CASES.items():
            tiny.make(name).to(stored).save_pretrained(root / name / "base")
            train(root / name, settings)
