"""Times a LoRA step of SmolLM2-135M, beside PEFT on PyTorch.

Both compute in float32 on the same threads, with AdamW and factors of rank 8 on all
linear layers but the head. They start from one adapter and must give the same losses.
A time is the best of the rounds' medians. Regatta's memory is the sum over its ranks.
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

STEPS, RATE = 5, 1e-4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"ranks": 1, "rounds": 3, "batch": 2, "tokens": 256}.items():
        parser.add_argument(
            f"--{name}", type=flags.count, default=default, help="default: %(default)s"
        )
    flags.add_threads(parser)
    arguments = parser.parse_args()
    threads, ranks = arguments.threads, arguments.ranks
    binary, model = harness.build("//cli:regatta"), hub.smollm2()

    reports: dict[str, list[Any]] = {"Regatta": [], "PEFT": []}
    with tempfile.TemporaryDirectory() as scratch:
        regatta = harness.Regatta(binary, pathlib.Path(scratch))
        data, start = regatta.scratch / "data.npz", regatta.scratch / "start"
        shape = (arguments.batch, arguments.tokens)
        np.savez(data, input_ids=np.random.default_rng(0).integers(100, 40_000, shape))
        for _ in range(arguments.rounds):
            theirs = json.loads(
                hub.run("lora_time", model, data, start, STEPS, RATE, threads)
            )
            ours = regatta.report(
                "train",
                model,
                f"--data={data}",
                f"--batch={arguments.batch}",
                f"--lora-from={start}",
                f"--steps={STEPS}",
                f"--lr={RATE}",
                f"--mesh={ranks}",
                f"--threads={max(1, threads // ranks)}",
            )
            if not np.allclose(ours["losses"], theirs["losses"], rtol=1e-4):
                sys.exit(f"The losses differ: {ours['losses']}, {theirs['losses']}")
            reports["Regatta"].append(ours)
            reports["PEFT"].append(theirs)

    seconds = {
        name: min(report["step_seconds"] for report in rounds)
        for name, rounds in reports.items()
    }
    print(f"Batch: {shape[0]}x{shape[1]}. Threads: {threads}. Ranks: {ranks}.\n")
    markdown.print_table(
        [
            {
                "Runtime": name,
                "Step, s": f"{seconds[name]:.2f}",
                "Time / PEFT's": f"{seconds[name] / seconds['PEFT']:.2f}",
                "Memory, MB": f"{sum(rounds[0]['peak_rss_bytes_per_rank']) / 1e6:.0f}",
            }
            for name, rounds in reports.items()
        ]
    )


if __name__ == "__main__":
    main()
