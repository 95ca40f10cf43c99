"""Prints a line of JSON for each run of each seed's model, and then the counts.

With FLAGS_enable_pir_api=0, Paddle saves .pdmodel files. $REGATTA_BINARY is the command.
"""

import argparse
import collections
import dataclasses
import json
import multiprocessing
import os
import pathlib
import random
import sys
import tempfile

import paddle

from tests.conformance import harness
from tests.conformance.random_models import model, reference, splits, verdicts
from tests.conformance.random_models.saved import CommandError, Saved
from tests.conformance.random_models.scope import Trait
from tests.conformance.zoo import legacy_ops

_FORMAT = "pdmodel" if os.environ.get("FLAGS_enable_pir_api") == "0" else "json"
_NO_MODEL = "no model"  # Paddle cannot run or save it.
_SECONDS_FOR_A_RUN = 200


def _draw_recipe(seed, draws, only):
    """One that this format can hold."""
    while True:
        recipe = model.Recipe.draw(seed, draws, only)
        if _FORMAT == "json" or only or Trait.MARKED not in model.build(recipe).traits:
            return recipe


def _runs(seed, arguments, folder):
    draws = random.Random(seed)
    regatta = harness.Regatta(pathlib.Path(os.environ["REGATTA_BINARY"]), folder)
    options = splits.draw_optimizer(draws)
    try:
        recipe = _draw_recipe(seed, draws, arguments.only)
        yield {"recipe": dataclasses.asdict(recipe), "optimizer": options}
        reference.train(recipe, options)
        saved = Saved(recipe, _FORMAT, regatta)
    except CommandError as error:
        yield {"verdict": verdicts.FAILED, "detail": str(error)}
        return
    except Exception as error:
        yield {"verdict": _NO_MODEL, "detail": str(error).strip()[-600:]}
        return
    for run in range(arguments.runs):
        if run == 0 and not saved.traits & {Trait.RANDOM, Trait.STATEFUL}:
            legs = [splits.draw_split(draws, saved)]
            verdict, detail = verdicts.of_inference(saved, legs[0])
        else:
            count = splits.draw_microbatches(draws, saved)
            resumes = draws.random() < 0.12
            legs = [splits.draw_split(draws, saved, count) for _ in range(1 + resumes)]
            verdict, detail = verdicts.of_training(saved, options, legs)
        yield {"verdict": verdict, "detail": detail, "run": run, "splits": legs}


def _send_runs(pipe, *arguments):
    for record in _runs(*arguments):
        pipe.send(record)
    pipe.send(None)


def _isolated_runs(*arguments):
    """Paddle corrupts its heap on some models, so each gets a process of its own."""
    reader, writer = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(
        target=_send_runs, args=(writer, *arguments)
    )
    child.start()
    writer.close()
    try:
        while reader.poll(_SECONDS_FOR_A_RUN):
            if (record := reader.recv()) is None:
                return
            yield record
        yield {"verdict": verdicts.FAILED, "detail": "Regatta or Paddle hangs"}
    except EOFError:
        child.join()
        verdict = _NO_MODEL if child.exitcode < 0 else verdicts.FAILED
        yield {"verdict": verdict, "detail": f"Python ended with {child.exitcode}"}
    finally:
        child.kill()
        child.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="seed")
    parser.add_argument("models", type=int)
    parser.add_argument("--runs", type=int, default=6, help="for each model")
    parser.add_argument("--only", nargs="+", default=[], help="kinds that each has")
    parser.add_argument("--keep", type=pathlib.Path, help="a folder for the files")
    arguments = parser.parse_args()
    paddle.disable_signal_handler()  # It hangs once the heap is corrupt.
    if _FORMAT == "pdmodel":
        legacy_ops.install()
    counts = collections.Counter()
    for seed in range(arguments.first, arguments.first + arguments.models):
        with tempfile.TemporaryDirectory() as scratch:
            folder = (arguments.keep or pathlib.Path(scratch)) / str(seed)
            folder.mkdir(parents=True, exist_ok=True)
            case = {"seed": seed, "format": _FORMAT}
            for record in _isolated_runs(seed, arguments, folder):
                if "verdict" not in record:
                    case |= record
                    continue
                counts[record["verdict"]] += 1
                print(json.dumps(record | case), flush=True)
    print(dict(counts), file=sys.stderr)


if __name__ == "__main__":
    main()
