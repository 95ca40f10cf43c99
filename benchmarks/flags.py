"""Flags that the benchmarks share."""

import argparse
import os


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def add_threads(parser: argparse.ArgumentParser) -> None:
    cores = len(os.sched_getaffinity(0))
    parser.add_argument(
        "--threads", type=count, default=cores, help="default: %(default)s"
    )


def add_dtype(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dtype",
        choices=("float32", "bfloat16"),
        default="float32",
        help="what all runtimes compute in (default: %(default)s)",
    )


def add_rounds(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", type=count, default=3, help="default: %(default)s")
    parser.add_argument(
        "--repeat", type=count, help="steps in a turn (default: fewer for slow models)"
    )
