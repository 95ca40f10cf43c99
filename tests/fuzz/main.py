"""Fuzzes the parsers with libFuzzer, under ASan and UBSan.

Each target runs until it has had its CPU time, counting earlier runs, or until it
finds a fault. After a fault or a change to the code, it runs for a minute at least.
Its corpus, log and faults are kept in ~/.cache/regatta/fuzz/TARGET.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.fuzz import build
from tools.linting.clang_tidy import prefix

# With the most bytes of an input to each.
TARGETS = {
    "programs": 16384,
    "plans": 4096,
    "arrays": 4096,
    "checkpoints": 512,
    "layouts": 256,
    "clusters": 2048,
    "configs": 1024,
    "safetensors": 1024,
    "weights": 512,
    "pickles": 512,
}
# Of a target's time, this much must be on the present code and after its last fault.
FRESH_SECONDS = 60
stopping = threading.Event()


def cpu_seconds(process: subprocess.Popen[bytes]) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def command(program: Path, target: str, scratch: str) -> list[str]:
    corpus = build.CACHE / target / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    return [
        str(program),
        f"--target={target}",
        f"--corpus={corpus}",
        f"--scratch={scratch}",
        f"-artifact_prefix={corpus.parent}/",
        f"-max_len={TARGETS[target]}",
        "-malloc_limit_mb=1024",
        "-timeout=0",
        "-report_slow_units=3600",
        "-print_final_stats=1",
    ]


def add_op_seeds() -> None:
    corpus = build.CACHE / "programs/corpus"
    if not any(corpus.glob("op-*.pdmodel")):
        corpus.mkdir(parents=True, exist_ok=True)
        module = "tests.fuzz.op_seeds"
        subprocess.check_call(["tests/conformance/python", "-m", module, corpus])


def run_round(arguments: list[str], log: Path, seconds: float) -> tuple[float, bool]:
    """Returns the CPU time that it took, and whether it found no fault."""
    with log.open("w") as output:
        process = subprocess.Popen(arguments, stdout=output, stderr=output)
    used = 0.0
    while process.poll() is None:
        used = cpu_seconds(process)
        if used >= seconds or stopping.wait(0.2):
            process.send_signal(signal.SIGUSR1)
            process.wait()
    return used, process.returncode in (0, -signal.SIGUSR1) or stopping.is_set()


def last_number(label: str, log: Path) -> int:
    numbers = re.findall(rf"\b{label}: (\d+)", log.read_text(errors="replace"))
    return int(numbers[-1]) if numbers else 0


def fuzz(program: Path, target: str, seconds: float) -> bool:
    """Prints the target's totals, and returns whether it found no fault."""
    log, record = (build.CACHE / target / name for name in ["log", "totals.json"])
    totals = {"seconds": 0, "runs": 0, "edges": 0, "program": "", "fresh_seconds": 0}
    totals |= json.loads(record.read_text()) if record.exists() else {}
    if totals["program"] != program.name:
        totals |= {"program": program.name, "fresh_seconds": 0}
    left = max(
        seconds - totals["seconds"],
        min(seconds, FRESH_SECONDS) - totals["fresh_seconds"],
    )
    passed = True
    if left > 0 and not stopping.is_set():
        with tempfile.TemporaryDirectory() as scratch:
            arguments = command(program, target, scratch)
            used, passed = run_round([*arguments, f"{log.parent}/corpus"], log, left)
        totals["seconds"] += used
        totals["fresh_seconds"] = totals["fresh_seconds"] + used if passed else 0
        totals["runs"] += last_number("number_of_executed_units", log)
        totals["edges"] = last_number("cov", log)
        record.write_text(json.dumps(totals))
    print(
        f"{target}: {totals['seconds']:.0f} s of CPU, {totals['runs']} runs,",
        f"{totals['edges']} edges,",
        "no fault" if passed else f"a fault: see {log}",
        flush=True,
    )
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/fuzz/run", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(TARGETS)} (all)")
    parser.add_argument("--seconds", type=float, default=300, help="for each (300)")
    parser.add_argument("--jobs", type=int, default=2, help="targets at once (2)")
    parser.add_argument("--replay", type=Path, help="runs one target on this file")
    parser.add_argument("--program", type=Path, help="the one that a run printed")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"unknown target {min(unknown)}")
    if options.replay and len(options.targets) != 1:
        parser.error("--replay needs one target")
    replay = options.replay and options.replay.resolve()
    program = options.program and options.program.resolve()

    os.chdir(Path(__file__).resolve().parents[2])
    program = program or build.build()
    print(program, flush=True)
    os.environ["ASAN_SYMBOLIZER_PATH"] = f"{prefix('llvm')}/bin/llvm-symbolizer"
    if replay:
        with tempfile.TemporaryDirectory() as scratch:
            arguments = command(program, options.targets[0], scratch)
            return subprocess.call([*arguments, replay])

    targets = options.targets or TARGETS
    if "programs" in targets and options.seconds > 0:
        add_op_seeds()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    with ThreadPoolExecutor(options.jobs) as pool:
        jobs = [pool.submit(fuzz, program, name, options.seconds) for name in targets]
    return 0 if all(job.result() for job in jobs) else 1


if __name__ == "__main__":
    sys.exit(main())
