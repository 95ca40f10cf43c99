"""Trains on samples of changing lengths with transformers, and evaluates.

With a model's folder as its argument, it trains that one in place of the tiny ones.
"""

import itertools
import json
import pathlib
import random
import sys

import tiny
import torch
import transformers

IGNORED = -100


def draw(count, vocabulary, longest, seed):
    """Some samples count all their tokens, and some only those after a prompt."""
    draws = random.Random(seed)
    samples = []
    for row in range(count):
        length = longest if row == 5 else draws.randint(2, longest // 2)
        ids = [draws.randrange(vocabulary) for _ in range(length)]
        prompt = draws.randrange(length)
        labels = [IGNORED] * prompt + ids[prompt:]
        samples.append({"input_ids": ids} | ({"labels": labels} if row % 3 else {}))
    return samples


def with_padding(samples):
    """Padding before, within and after the tokens, with labels that say nothing."""
    padded = []
    for row, sample in enumerate(samples):
        ids, mask = list(sample["input_ids"]), [1] * len(sample["input_ids"])
        # A batch of the last rows has only padding that can be dropped.
        place = {0: 0, 1: 1, 2: 0, 3: 1}.get(row, len(ids))
        ids[place:place], mask[place:place] = [3, 3], [0, 0]
        padded.append({"input_ids": ids, "attention_mask": mask})
        if row in (2, 3):
            padded[-1]["position_ids"] = [n - 1 for n in itertools.accumulate(mask)]
        if row == 5:  # One document, whose positions skip.
            padded[-1]["position_ids"] = [i + 9 * (i > 6) for i in range(len(ids))]
    return padded


def with_little_to_count(samples):
    """One token counts in the second batch, and some samples are next to empty."""
    sparse = [dict(sample) for sample in samples]
    for sample in sparse[8:16]:
        sample["labels"] = [IGNORED] * len(sample["input_ids"])
    sparse[9]["labels"][-1] = 7
    sparse[2], sparse[17] = {"input_ids": [5]}, {"input_ids": []}
    return sparse


def in_pairs(samples):
    """Two documents in each line."""
    return [
        {
            "input_ids": one["input_ids"] + other["input_ids"],
            "position_ids": [
                *range(len(one["input_ids"])),
                *range(len(other["input_ids"])),
            ],
        }
        for one, other in zip(samples, reversed(samples), strict=True)
    ]


def documents(sample):
    if "attention_mask" in sample or "position_ids" not in sample:
        return [sample]
    starts = [i for i, position in enumerate(sample["position_ids"]) if position == 0]
    return [
        {key: values[start:end] for key, values in sample.items()}
        for start, end in zip(starts, [*starts[1:], None], strict=True)
    ]


def loss_of(model, samples):
    """Of one batch, with each document in a row of its own."""
    rows = [document for sample in samples for document in documents(sample)]
    longest = max(len(row["input_ids"]) for row in rows)

    def padded(lists, filler):
        return torch.tensor([each + [filler] * (longest - len(each)) for each in lists])

    ids = padded([row["input_ids"] for row in rows], 0)
    ones = [row.get("attention_mask", [1] * len(row["input_ids"])) for row in rows]
    mask = padded(ones, 0)
    labels = padded([row.get("labels", row["input_ids"]) for row in rows], IGNORED)
    labels[mask == 0] = IGNORED
    labels[:, 1:][mask[:, :-1] == 0] = IGNORED
    positions = padded([row.get("position_ids", [*range(longest)]) for row in rows], 0)
    return model(
        ids, attention_mask=mask, position_ids=positions.clamp(0), labels=labels
    ).loss


def train(model, samples, held_out, batch, steps, optimizer, schedule=None, clip=1e9):
    results = {"losses": [], "eval_losses": [], "gradient_norms": []}
    for step in range(steps):
        rows = range(step * batch, (step + 1) * batch)
        loss = loss_of(model, [samples[row % len(samples)] for row in rows])
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()
        optimizer.zero_grad()
        if schedule:
            schedule.step()
        results["losses"].append(loss.item())
        results["gradient_norms"].append(norm.item())
        with torch.no_grad():
            results["eval_losses"].append(loss_of(model, held_out).item())
    return results


def train_by_recipe(samples, held_out):
    """AdamW with clipping and a linear schedule. The head is slower than the rest."""
    model = tiny.make("llama")
    groups = [
        {
            "params": [weight],
            "weight_decay": 0 if "norm" in name else 2,
            "lr": 0.01 * (0.25 if name.startswith("lm_head") else 1),
        }
        for name, weight in model.named_parameters()
    ]
    optimizer = torch.optim.AdamW(groups)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 1, 6)
    return train(model, samples, held_out, 8, 6, optimizer, schedule, clip=1)


def write(path, samples):
    path.write_text("".join(json.dumps(sample) + "\n" for sample in samples))
    return samples


def main(folder, published=None):
    results = {}
    if published:
        model = transformers.AutoModelForCausalLM.from_pretrained(
            published, dtype=torch.float32
        )
        samples = write(folder / "train.jsonl", draw(8, 2000, 24, seed=1))
        held_out = write(folder / "dev.jsonl", draw(3, 2000, 16, seed=2))
        optimizer = torch.optim.SGD(model.parameters(), 1e-3)
        results["published"] = train(model, samples, held_out, 4, 2, optimizer)
    else:
        samples = write(folder / "train.jsonl", draw(19, tiny.VOCABULARY, 40, seed=1))
        held_out = write(folder / "dev.jsonl", draw(11, tiny.VOCABULARY, 44, seed=2))
        forms = {
            "": samples,
            "-padded": write(folder / "padded.jsonl", with_padding(samples)),
            "-pairs": write(folder / "pairs.jsonl", in_pairs(samples)),
            "-sparse": write(folder / "sparse.jsonl", with_little_to_count(samples)),
        }
        for family in tiny.FAMILIES:
            for form, rows in forms.items():
                model = tiny.make(family)
                optimizer = torch.optim.SGD(model.parameters(), 0.1)
                results[family + form] = train(model, rows, held_out, 8, 4, optimizer)
        results["recipe"] = train_by_recipe(samples, held_out)
    (folder / "results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]), *sys.argv[2:])
