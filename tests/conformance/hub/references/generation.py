"""Greedy tokens, for each prompt alone.

`generation.py FOLDER` does the tiny families, and `generation.py FOLDER MODEL` a
published model's answers to questions.
"""

import json
import pathlib
import sys

import tiny
import torch
import transformers

QUESTIONS = ["What is the capital of France?", "Name three colours, and nothing else."]


def greedy(model, prompt, count, **options):
    ids = torch.tensor([prompt])
    mask = torch.ones_like(ids)
    made = model.generate(
        ids, attention_mask=mask, max_new_tokens=count, do_sample=False, **options
    )
    return made[0, len(prompt) :].tolist()


def families():
    random = torch.Generator().manual_seed(1)
    prompts = [
        torch.randint(3, tiny.VOCABULARY, [length], generator=random).tolist()
        for length in (7, 1, 19, 4)
    ]
    cases = {}
    for family in tiny.FAMILIES:
        model = tiny.make(family)
        answers = [greedy(model, prompt, 24) for prompt in prompts]
        cases[family] = {"prompts": prompts, "tokens": answers}
    # Several chunks, and a row that ends in the first of them.
    long = torch.randint(3, tiny.VOCABULARY, [300], generator=random).tolist()
    prompts = [long, long[:5], long[40:297]]
    answers = [greedy(tiny.make("llama"), prompt, 8) for prompt in prompts]
    cases["long"] = {"prompts": prompts, "tokens": answers}
    return cases


def published(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32
    )
    chats = [[{"role": "user", "content": question}] for question in QUESTIONS]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)
    answers = [greedy(model, prompt, 12) for prompt in prompts["input_ids"]]
    return {
        "chats": chats,
        "prompts": prompts["input_ids"],
        "tokens": answers,
        "texts": tokenizer.batch_decode(answers, skip_special_tokens=True),
    }


if __name__ == "__main__":
    found = published(sys.argv[2]) if sys.argv[2:] else families()
    (pathlib.Path(sys.argv[1]) / "tokens.json").write_text(json.dumps(found))
