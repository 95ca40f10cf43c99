"""`lora_time.py MODEL DATA.npz START STEPS RATE THREADS DTYPE` times PEFT's steps.

It saves its first adapter in START, and prints keys that `regatta train --json` does.
"""

import json
import resource
import statistics
import sys
import time

import numpy as np
import peft
import torch
import transformers

if __name__ == "__main__":
    folder, data, start, steps, rate, threads, dtype_name = sys.argv[1:]
    torch.set_num_threads(int(threads))
    torch.manual_seed(0)
    dtype = getattr(torch, dtype_name)
    model = peft.get_peft_model(
        transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype),
        peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"),
    ).train()
    model.save_pretrained(start)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, float(rate), fused=True)
    ids = torch.tensor(np.load(data)["input_ids"])
    losses, seconds = [], []
    for _ in range(int(steps)):
        began = time.perf_counter()
        # PEFT keeps the factors in float32, and would also multiply them so.
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
            loss = model(ids, labels=ids, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - began)
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    report = {
        "losses": losses,
        "step_seconds": statistics.median(seconds),
        "peak_rss_bytes_per_rank": [peak],
    }
    print(json.dumps(report))
