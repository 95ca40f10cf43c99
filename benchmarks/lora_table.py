"""Times a LoRA step of SmolLM2-135M, beside PEFT on PyTorch.

Both compute in --dtype on the same threads, with AdamW and float32 factors of rank 8 on
all linear layers but the head, from one adapter. Regatta's losses must be those of PEFT
in float32, and fall alike. (In bfloat16 PEFT's fall more slowly at first.) A time is
the best of the rounds' medians. Regatta's memory is the sum over its ranks.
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
LOSS_TOLERANCES = {"float32": 1e-4, "bfloat16": 1e-2}
FALL_TOLERANCE = 0.1


def _check(ours: list[float], theirs: list[float], dtype: str) -> None:
    # In bfloat16 the first test alone could pass with wrong gradients.
    agree = np.allclose(ours, theirs, rtol=LOSS_TOLERANCES[dtype])
    falls = ours[0] - ours[-1], theirs[0] - theirs[-1]
    if not agree or not np.isclose(*falls, rtol=FALL_TOLERANCE):
        sys.exit(f"The losses differ: {ours}, {theirs}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"ranks": 1, "rounds": 3, "batch": 2, "tokens": 256}.items():
        parser.add_argument(
            f"--{name}", type=flags.count, default=default, help="default: %(default)s"
        )
    flags.add_threads(parser)
    flags.add_dtype(parser)
    arguments = parser.parse_args()
    threads, ranks, dtype = arguments.threads, arguments.ranks, arguments.dtype
    binary, model = harness.build("//cli:regatta"), hub.smollm2()

    reports: dict[str, list[Any]] = {"Regatta": [], "PEFT": []}
    with tempfile.TemporaryDirectory() as scratch:
        regatta = harness.Regatta(binary, pathlib.Path(scratch))
        data, start = regatta.scratch / "data.npz", regatta.scratch / "start"
        shape = (arguments.batch, arguments.tokens)
        np.savez(data, input_ids=np.random.default_rng(0).integers(100, 40_000, shape))

        def run_peft(dtype: str) -> Any:
            words = (model, data, start, STEPS, RATE, threads, dtype)
            return json.loads(hub.run("lora_time", *words))

        exact = None if dtype == "float32" else run_peft("float32")
        for _ in range(arguments.rounds):
            theirs = run_peft(dtype)
            ours = regatta.report(
                "train",
                model,
                f"--data={data}",
                f"--batch={arguments.batch}",
                f"--lora-from={start}",
                f"--steps={STEPS}",
                f"--lr={RATE}",
                f"--dtype={dtype}",
                f"--mesh={ranks}",
                f"--threads={max(1, threads // ranks)}",
            )
            _check(ours["losses"], (exact or theirs)["losses"], dtype)
            reports["Regatta"].append(ours)
            reports["PEFT"].append(theirs)

    seconds = {
        name: min(report["step_seconds"] for report in rounds)
        for name, rounds in reports.items()
    }
    print(
        f"Batch: {shape[0]}x{shape[1]}, in {dtype}. Threads: {threads}. "
        f"Ranks: {ranks}.\n"
    )
    markdown.print_table(
        [
            {
                "Runtime": name,
                "Step, s": f"{seconds[name]:.2f}",
                "Time / PEFT's": f"{seconds[name] / seconds['PEFT']:.2f}",
                "Loss": "{:.3f} to {:.3f}".format(*rounds[0]["losses"][:: STEPS - 1]),
                "Memory, MB": f"{sum(rounds[0]['peak_rss_bytes_per_rank']) / 1e6:.0f}",
            }
            for name, rounds in reports.items()
        ]
    )


if __name__ == "__main__":
    main()
