"""The command line and the measurements of a process that times another runtime.

Its flags and JSON keys are those of `regatta run`.
"""

import argparse
import json
import pathlib
import re
import statistics
import time
from collections.abc import Callable

import numpy as np

from tests.conformance import comparison

_WARM_UP_STEPS = 2

Step = Callable[[], object]
# From a program, its inputs and a thread count: how to run a step, and get its outputs.
Loader = Callable[
    [pathlib.Path, comparison.Arrays, int], tuple[Step, Callable[[], comparison.Arrays]]
]


def _peak_rss_bytes() -> int:
    # getrusage would start from the peak of the process that started this one.
    status = pathlib.Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0])


def _seconds(step: Step) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def main(load: Loader, version: str) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("program", type=pathlib.Path)
    parser.add_argument("--inputs", type=pathlib.Path, required=True)
    parser.add_argument("--outputs", type=pathlib.Path)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--repeat", type=int, default=1)
    arguments = parser.parse_args()

    python_bytes = _peak_rss_bytes()
    step, outputs = load(
        arguments.program, comparison.load(arguments.inputs), arguments.threads
    )
    for _ in range(_WARM_UP_STEPS):
        step()
    report = {
        "version": version,
        "step_seconds": statistics.median(
            _seconds(step) for _ in range(arguments.repeat)
        ),
        # Read before the outputs are copied, which is our doing and not the runtime's.
        "peak_rss_bytes_per_rank": _peak_rss_bytes(),
        "python_bytes": python_bytes,
    }
    if arguments.outputs:
        np.savez(arguments.outputs, allow_pickle=False, **outputs())
    print(json.dumps(report))
