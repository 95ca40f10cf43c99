"""The main function of a process that times another runtime.

It prints a line of JSON when it has loaded the model. It then answers each line of its
input, {"steps": N} or {"outputs": PATH}, with another. So runtimes can take turns
without loading their models again. With --repeat it measures once and ends.
"""

import argparse
import json
import os
import pathlib
import re
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np

from tests.conformance import comparison

Step = Callable[[], object]
Outputs = Callable[[], comparison.Arrays]
# From the flags and the inputs: how to run a step, and to get the last one's outputs.
Loader = Callable[[argparse.Namespace, comparison.Arrays], tuple[Step, Outputs]]


def memory_bytes(field: str) -> int:
    """VmRSS is the resident size of this process, and VmHWM its peak."""
    # getrusage would start from the peak of the process that started this one.
    status = pathlib.Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+) kB", status)[0])


def _seconds(step: Step) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


class _Timer:
    def __init__(self, step: Step, outputs: Outputs) -> None:
        self._step, self._outputs = step, outputs
        self._earlier_peak = 0

    def _peak_bytes(self) -> int:
        return max(self._earlier_peak, memory_bytes("VmHWM"))

    def measure(self, steps: int) -> dict[str, float]:
        seconds = statistics.median(_seconds(self._step) for _ in range(steps))
        return {"seconds": seconds, "peak_bytes": self._peak_bytes()}

    def save_outputs(self, path: str) -> None:
        # The copies are our doing and not the runtime's, so the peak forgets them.
        self._earlier_peak = self._peak_bytes()
        np.savez(path, allow_pickle=False, **self._outputs())
        pathlib.Path("/proc/self/clear_refs").write_text("5")


def main(
    load: Loader, version: str, parser: argparse.ArgumentParser | None = None
) -> None:
    """`parser` holds any flags of the runtime's own."""
    parser = parser or argparse.ArgumentParser()
    parser.add_argument("model", type=pathlib.Path)
    parser.add_argument("--inputs", type=pathlib.Path, required=True)
    parser.add_argument("--repeat", type=int)
    arguments = parser.parse_args()

    # Libraries print to standard output, which has to hold only the answers.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def answer(report: object) -> None:
        print(json.dumps(report), file=answers, flush=True)

    python_bytes = memory_bytes("VmHWM")
    timer = _Timer(*load(arguments, comparison.load(arguments.inputs)))
    answer({"version": version, "python_bytes": python_bytes})
    if arguments.repeat:
        timer.measure(1)
        answer(timer.measure(arguments.repeat))
        return
    for request in map(json.loads, sys.stdin):
        if "steps" in request:
            answer(timer.measure(request["steps"]))
        else:
            timer.save_outputs(request["outputs"])
            answer({})


def threads_flag() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    parser.add_argument("--threads", type=int, required=True)
    return parser
