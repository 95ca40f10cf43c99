"""`token_gaps.py MODEL PROMPT.jsonl TOKENS...` judges greedy tokens in float32.

Each TOKENS is a JSON list that continues the prompt. For each it prints the most by
which a token's logit is below the best, given the tokens before it.
"""

import copy
import json
import pathlib
import sys

import torch
import transformers

if __name__ == "__main__":
    folder, prompt, *continuations = sys.argv[1:]
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32
    )
    ids = json.loads(pathlib.Path(prompt).read_text())["input_ids"]
    with torch.inference_mode():
        cache = model(torch.tensor([ids[:-1]]), logits_to_keep=1).past_key_values
        for tokens in map(json.loads, continuations):
            before = torch.tensor([[ids[-1], *tokens[:-1]]])
            logits = model(before, past_key_values=copy.deepcopy(cache)).logits[0]
            gaps = logits.amax(-1) - logits[range(len(tokens)), tokens]
            print(gaps.max().item())
