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
SAMPLING = {"temperature": 1.4, "top_k": 20, "top_p": 0.8, "repetition_penalty": 2.0}


def greedy(model, prompt, count, **options):
    ids = torch.tensor([prompt])
    mask = torch.ones_like(ids)
    made = model.generate(
        ids, attention_mask=mask, max_new_tokens=count, do_sample=False, **options
    )
    return made[0, len(prompt) :].tolist()


def processed(model, prompt):
    """The probabilities from which the first token is drawn."""
    made = model.generate(
        torch.tensor([prompt]),
        max_new_tokens=1,
        do_sample=True,
        output_scores=True,
        return_dict_in_generate=True,
        **SAMPLING,
    )
    return made.scores[0][0].softmax(-1).tolist()


def variant(folder, prompts):
    """It has a window in one layer, a longest context, and end tokens of its own."""
    model = tiny.make(
        "qwen2",
        tie_word_embeddings=False,
        use_sliding_window=True,
        sliding_window=3,
        max_window_layers=1,
        max_position_embeddings=30,
        rope_parameters={"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0},
    )
    ends = [greedy(model, prompts[row], 4)[-1] for row in (0, 1)]
    model.generation_config.eos_token_id = ends
    model.save_pretrained(folder / "variant")
    return {
        "prompts": prompts,
        "tokens": [greedy(model, prompt, 12) for prompt in prompts],
        "endless": [greedy(model, row, 12, eos_token_id=None) for row in prompts],
    }


def families(folder):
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
    short = prompts
    # Several chunks, and a row that ends in the first of them.
    long = torch.randint(3, tiny.VOCABULARY, [300], generator=random).tolist()
    prompts = [long, long[:5], long[40:297]]
    answers = [greedy(tiny.make("llama"), prompt, 8) for prompt in prompts]
    cases["long"] = {"prompts": prompts, "tokens": answers}
    llama = tiny.make("llama")
    answers = [greedy(llama, row, 24, repetition_penalty=1.3) for row in short]
    cases["penalized"] = answers
    cases["sampled"] = {"options": SAMPLING, "shares": processed(llama, short[0])}
    cases["variant"] = variant(folder, short)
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
    target = pathlib.Path(sys.argv[1])
    found = published(sys.argv[2]) if sys.argv[2:] else families(target)
    (target / "tokens.json").write_text(json.dumps(found))
