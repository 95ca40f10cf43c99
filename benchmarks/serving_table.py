"""Sends ocr_v4_rec requests of mixed widths, in Regatta and in Paddle Inference.

Both get the same seeded requests, one image at a time, and the same threads. Nothing is
warmed up, and Regatta's cache of kernels starts empty.
"""

import argparse
import pathlib
import sys
import tempfile

import numpy as np

from benchmarks import contenders, flags, markdown, programs
from benchmarks.programs import ContenderError
from tests.conformance import comparison, harness
from tests.conformance.comparison import Arrays
from tests.conformance.zoo import cache, catalog

MODEL = "ocr_v4_rec"
HEIGHT, NARROWEST, WIDEST = 48, 64, 1280
CHECKED_REQUESTS = 20
MEMORY_READINGS = 10


def _make_requests(count: int) -> Arrays:
    """Request i is the first widths[i] columns of the strip."""
    rng = np.random.default_rng(0)
    return {
        "strip": rng.standard_normal((1, 3, HEIGHT, WIDEST), np.float32),
        "widths": rng.integers(NARROWEST, WIDEST + 1, count),
        "sampled": np.unique(np.linspace(0, count - 1, CHECKED_REQUESTS, dtype=int)),
    }


def _serve(requests: Arrays, threads: int, scratch: pathlib.Path) -> dict[str, Arrays]:
    """Each runtime's results, once their sampled outputs are known to agree."""
    ours, theirs = scratch / "regatta", scratch / "paddle"
    np.savez(scratch / "requests.npz", allow_pickle=False, **requests)
    program = cache.get(MODEL, "pdmodel").program

    def serve(folder: pathlib.Path, *command: object) -> Arrays:
        print(f"Timing {folder.name}", file=sys.stderr)
        folder.mkdir(exist_ok=True)
        programs.run(*command, program, scratch / "requests.npz", folder, threads)
        return comparison.load(folder / "results.npz")

    driver = harness.build("//benchmarks:serve_regatta")
    regatta = serve(ours, "env", f"REGATTA_CACHE_DIR={scratch}", driver)
    try:
        paddle = serve(theirs, sys.executable, "-m", "benchmarks.serve_paddle")
    except ContenderError as error:
        print(f"Trying an earlier Paddle, since {error}", file=sys.stderr)
        paddle = serve(theirs, programs.python("peer"), "-m", "benchmarks.serve_paddle")

    for index in requests["sampled"]:
        file = f"outputs_{index}.npz"
        if difference := contenders.find_difference(ours / file, theirs / file):
            width = requests["widths"][index]
            raise ContenderError(f"request {index}, of width {width}: {difference}")
    return {"Regatta": regatta, f"Paddle {paddle['version']}": paddle}


def _print_times(results: dict[str, Arrays]) -> None:
    figures = {
        runtime: {
            "Load s": float(result["load_seconds"]),
            "Total s": result["seconds"].sum(),
            "p50 ms": 1e3 * np.percentile(result["seconds"], 50),
            "p99 ms": 1e3 * np.percentile(result["seconds"], 99),
            "Slowest ms": 1e3 * result["seconds"].max(),
        }
        for runtime, result in results.items()
    }
    ours, theirs = figures.values()
    figures["Regatta / Paddle"] = {key: ours[key] / theirs[key] for key in ours}
    markdown.print_table(
        [
            {"Runtime": runtime, **{key: f"{value:.2f}" for key, value in row.items()}}
            for runtime, row in figures.items()
        ]
    )


def _print_memory(results: dict[str, Arrays], count: int) -> None:
    ends = np.unique(np.linspace(0, count, MEMORY_READINGS + 1, dtype=int))[1:]
    markdown.print_table(
        [
            {
                "Resident MiB after request": runtime,
                **{
                    str(end): str(result["resident_bytes"][end - 1] >> 20)
                    for end in ends
                },
            }
            for runtime, result in results.items()
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/serving", description=__doc__)
    parser.add_argument(
        "--requests", type=flags.count, default=1000, help="default: %(default)s"
    )
    flags.add_threads(parser)
    arguments = parser.parse_args()
    program = catalog.RECIPES[MODEL].published_program
    if program and not program.exists():
        sys.exit(f"{program} is absent")

    requests = _make_requests(arguments.requests)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            results = _serve(requests, arguments.threads, pathlib.Path(scratch))
        except ContenderError as error:
            sys.exit(str(error))
    print(
        f"Requests: {arguments.requests}, with {len(set(requests['widths']))} widths "
        f"from {NARROWEST} to {WIDEST}. Threads: {arguments.threads}.\n"
    )
    _print_times(results)
    _print_memory(results, arguments.requests)
    print(
        f"The outputs of {len(requests['sampled'])} requests were compared, and agree."
    )


if __name__ == "__main__":
    main()
