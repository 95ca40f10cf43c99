"""`token_time.py MODEL PROMPT.jsonl TOKENS THREADS DTYPE` times greedy, cached tokens.

It prints the keys that `regatta generate --json` does.
"""

import json
import pathlib
import sys
import time

import torch
import transformers

if __name__ == "__main__":
    folder, prompt, count, threads, dtype = sys.argv[1:]
    torch.set_num_threads(int(threads))
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=getattr(torch, dtype)
    )
    ids = torch.tensor([json.loads(pathlib.Path(prompt).read_text())["input_ids"]])
    tokens, cache = [], None
    with torch.inference_mode():
        model(ids[:, :2])  # Brings the weights into memory.
        times = [time.perf_counter()]
        for _ in range(int(count)):
            output = model(ids, past_key_values=cache, logits_to_keep=1)
            ids, cache = output.logits.argmax(-1), output.past_key_values
            tokens.append(ids.item())
            times.append(time.perf_counter())
    report = {
        "tokens": [tokens],
        "first_token_seconds": times[1] - times[0],
        "tokens_per_second": (len(tokens) - 1) / (times[-1] - times[1]),
    }
    print(json.dumps(report))
