"""Times SmolLM2-135M's new tokens after prompts of two lengths, beside transformers.

Both compute in --dtype on the same threads, for one seeded prompt. Each figure is the
best of the rounds. In float32 the two must draw the same tokens. In bfloat16 a near tie
may go either way, so each token must be nearly the best by float32's logits.
"""

import argparse
import json
import pathlib
import sys
import tempfile
from typing import Any

import numpy as np

from benchmarks import flags, markdown
from tests.conformance import harness, hub

LENGTHS = (20, 2000)
NEW_TOKENS = 33
# The largest logits are 16 to 32, where bfloat16 has steps of an eighth.
LARGEST_GAP = 0.5


def _check(
    prompt: pathlib.Path, ours: list[int], theirs: list[int], dtype: str
) -> None:
    if ours == theirs:
        return
    if dtype == "float32":
        sys.exit(f"The two drew different tokens: {ours}, {theirs}")
    gaps = hub.run("token_gaps", hub.smollm2(), prompt, ours, theirs).split()
    message = f"The tokens are at most {' and '.join(gaps)} below the best logit."
    if not all(float(gap) <= LARGEST_GAP for gap in gaps):
        sys.exit(message)
    print(message, file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=flags.count, default=1, help="default: 1")
    parser.add_argument("--rounds", type=flags.count, default=3, help="default: 3")
    flags.add_threads(parser)
    flags.add_dtype(parser)
    arguments = parser.parse_args()
    threads, ranks, dtype = arguments.threads, arguments.ranks, arguments.dtype
    binary, model = harness.build("//cli:regatta"), hub.smollm2()

    reports: dict[str, dict[int, list[Any]]] = {"Regatta": {}, "transformers": {}}
    with tempfile.TemporaryDirectory() as scratch:
        regatta = harness.Regatta(binary, pathlib.Path(scratch))
        path = regatta.scratch / "prompt.jsonl"
        for length in LENGTHS * arguments.rounds:
            ids = np.random.default_rng(0).integers(100, 40_000, length).tolist()
            path.write_text(json.dumps({"input_ids": ids}))
            ours = regatta.report(
                "generate",
                model,
                f"--inputs={path}",
                f"--tokens={NEW_TOKENS}",
                "--end-tokens=none",
                f"--dtype={dtype}",
                f"--mesh={ranks}",
                f"--threads={max(1, threads // ranks)}",
            )
            theirs = json.loads(
                hub.run("token_time", model, path, NEW_TOKENS, threads, dtype)
            )
            _check(path, ours["tokens"][0], theirs["tokens"][0], dtype)
            reports["Regatta"].setdefault(length, []).append(ours)
            reports["transformers"].setdefault(length, []).append(theirs)

    records = []
    for name, by_length in reports.items():
        record, times = {"Runtime": name}, []
        for length, rounds in by_length.items():
            first = min(report["first_token_seconds"] for report in rounds)
            times.append(1e3 / max(report["tokens_per_second"] for report in rounds))
            record[f"Prompt of {length}, s"] = f"{first:.2f}"
            record[f"Token at {length}, ms"] = f"{times[-1]:.1f}"
        records.append(record | {"Late / early": f"{times[1] / times[0]:.2f}"})
    print(f"In {dtype}. Threads: {threads}. Regatta's ranks: {ranks}.\n")
    markdown.print_table(records)


if __name__ == "__main__":
    main()
