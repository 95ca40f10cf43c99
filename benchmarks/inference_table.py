"""Times Regatta on one rank beside Paddle Inference (oneDNN on) and ONNX Runtime.

All compute in float32 with the same threads, and take turns for several rounds. A time
is the median of the rounds' median steps. Outputs are checked against those of
Paddle's unoptimised run.
"""

import argparse
import dataclasses
import os
import statistics
import sys
from collections.abc import Callable

from benchmarks import contenders
from benchmarks.contenders import Contender, ContenderError, Measurement
from tests.conformance.zoo import catalog

DEFAULT_MODELS = ("distilgpt2_128", "resnet18_224")
ALL_MODELS = tuple(
    name
    for name, recipe in catalog.RECIPES.items()
    if set(catalog.BENCHMARK_BATCHES) <= set(recipe.batches)
)
REGATTA, PADDLE, ONNX = "Regatta", "Paddle", "ONNX Runtime"

# The result of each runtime that ran one model at one batch size.
Row = dict[str, Measurement]


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benchmarks/inference", description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--models", help=f"comma-separated, from: {', '.join(ALL_MODELS)}"
    )
    choice.add_argument("--all", action="store_true", help="every model")
    parser.add_argument(
        "--batch",
        type=int,
        choices=catalog.BENCHMARK_BATCHES,
        help="default: 8, or both with --models or --all",
    )
    parser.add_argument(
        "--onnx",
        action=argparse.BooleanOptionalAction,
        help="also time ONNX Runtime (default: with --models or --all)",
    )
    cores = len(os.sched_getaffinity(0))
    parser.add_argument(
        "--threads", type=int, default=cores, help="default: %(default)s"
    )
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument(
        "--repeat", type=int, default=10, help="steps a round (%(default)s)"
    )
    arguments = parser.parse_args()

    if min(arguments.threads, arguments.rounds, arguments.repeat) < 1:
        parser.error("--threads, --rounds and --repeat must be at least 1")
    chosen = ALL_MODELS if arguments.all else ()
    if arguments.models:
        chosen = tuple(name.strip() for name in arguments.models.split(","))
    if unknown := [name for name in chosen if name not in ALL_MODELS]:
        parser.error(f"unknown models {unknown}; choose from {', '.join(ALL_MODELS)}")
    arguments.models = chosen or DEFAULT_MODELS
    default_batches = catalog.BENCHMARK_BATCHES if chosen else (8,)
    arguments.batches = (arguments.batch,) if arguments.batch else default_batches
    if arguments.onnx is None:
        arguments.onnx = bool(chosen)
    return arguments


def _measure(name: str, batch: int, arguments: argparse.Namespace) -> Row:
    makers: dict[str, Callable[[], Contender]] = {
        REGATTA: lambda: contenders.regatta(name),
        PADDLE: lambda: contenders.paddle_inference(name, batch, arguments.threads),
    }
    if arguments.onnx:
        makers[ONNX] = lambda: contenders.onnx_runtime(name)

    ready: dict[str, Contender] = {}
    rounds: dict[str, list[Measurement]] = {runtime: [] for runtime in makers}
    for _ in range(arguments.rounds):
        for runtime in list(rounds):
            try:
                if runtime not in ready:
                    ready[runtime] = makers[runtime]()
                measurement = ready[runtime].measure(
                    batch, arguments.threads, arguments.repeat
                )
                rounds[runtime].append(measurement)
            except ContenderError as error:
                print(
                    f"{runtime} failed on {name} at batch {batch}: {error}",
                    file=sys.stderr,
                )
                del rounds[runtime]
    return {
        runtime: _summarize(measurements) for runtime, measurements in rounds.items()
    }


def _summarize(rounds: list[Measurement]) -> Measurement:
    return dataclasses.replace(
        max(rounds, key=lambda measurement: measurement.peak_bytes),
        seconds=statistics.median(measurement.seconds for measurement in rounds),
    )


def _ratio(row: Row, peer: str) -> float | None:
    return (
        row[REGATTA].seconds / row[peer].seconds
        if {REGATTA, peer} <= set(row)
        else None
    )


def _cells(row: Row, peers: list[str]) -> dict[str, str]:
    cells = {}
    for runtime in (REGATTA, *peers):
        cells[f"{runtime} ms"] = _time(row[runtime]) if runtime in row else "failed"
    for peer in peers:
        ratio = _ratio(row, peer)
        cells[f"Regatta / {peer}"] = "-" if ratio is None else f"{ratio:.2f}"
    for runtime in (REGATTA, *peers):
        cells[f"{runtime} MiB"] = _memory(row[runtime]) if runtime in row else "-"
    cells["Paddle version"] = row[PADDLE].version if PADDLE in row else "-"
    return cells


def _time(measurement: Measurement) -> str:
    return f"{1e3 * measurement.seconds:.2f}{'' if measurement.outputs_match else '*'}"


def _memory(measurement: Measurement) -> str:
    peak, python = measurement.peak_bytes >> 20, measurement.python_bytes >> 20
    return f"{peak} ({peak - python})" if python else str(peak)


def _print_table(rows: dict[tuple[str, int], Row], peers: list[str]) -> None:
    """Prints Markdown that also lines up in a terminal."""
    records = [
        {"Model": name, "Batch": str(batch), **_cells(row, peers)}
        for (name, batch), row in rows.items()
    ]
    widths = {
        key: max(len(key), *(len(record[key]) for record in records))
        for key in records[0]
    }
    header = {key: key for key in widths}
    rule = {key: "-" * (width - 1) + ":" for key, width in widths.items()}
    for record in (header, rule, *records):
        print(
            "|",
            " | ".join(record[key].rjust(width) for key, width in widths.items()),
            "|",
        )

    print("\nMiB is peak resident memory; in brackets, without Python and its imports.")
    if not all(run.outputs_match for row in rows.values() for run in row.values()):
        print("* The converted model's outputs are further than 1e-4 from Paddle's.")
    for peer in peers:
        if ratios := [ratio for row in rows.values() if (ratio := _ratio(row, peer))]:
            mean = statistics.geometric_mean(ratios)
            print(
                f"Regatta / {peer}: geometric mean {mean:.2f}, "
                f"worst {max(ratios):.2f}, over {len(ratios)} of {len(rows)} rows."
            )


def main() -> int:
    arguments = _parse_arguments()
    rows = {}
    for name in arguments.models:
        program = catalog.RECIPES[name].published_program
        if program and not program.exists():
            print(f"Skipping {name}: {program} is absent.", file=sys.stderr)
            continue
        for batch in arguments.batches:
            print(f"Timing {name} at batch {batch}", file=sys.stderr)
            rows[name, batch] = _measure(name, batch, arguments)
    if not rows:
        return 1
    print(
        f"Threads: {arguments.threads}. "
        f"Rounds: {arguments.rounds} of {arguments.repeat} steps.\n"
    )
    _print_table(rows, [PADDLE, ONNX] if arguments.onnx else [PADDLE])
    return 0 if all(_ratio(row, PADDLE) for row in rows.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
