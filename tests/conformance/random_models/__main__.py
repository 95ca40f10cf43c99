"""Prints a line of JSON for each run of each seed's model, and then the counts.

$REGATTA_BINARY is the command. Models are saved as .json files, or as .pdmodel files
with FLAGS_enable_pir_api=0. With --module they go through from_paddle instead.
"""

import argparse
import collections
import dataclasses
import importlib
import itertools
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
from tests.conformance.random_models.saved import Saved
from tests.conformance.random_models.scope import Trait
from tests.conformance.random_models.subject import RegattaError
from tests.conformance.random_models.traced import Traced
from tests.conformance.zoo import legacy_ops

_NO_MODEL = "no model"  # Paddle cannot run or save it.
_SECONDS_FOR_A_RUN = 200
_DRAWS_WITH_ONLY = 20

# What each form has no trace of.
_LOST = {
    "layer": set(),
    "json": {Trait.UNSAVED},
    "pdmodel": {Trait.UNSAVED, Trait.NOT_IN_PDMODEL},
}


def _form(arguments):
    if arguments.module:
        return "layer"
    return "json" if paddle.framework.use_pir_api() else "pdmodel"


def _draw_recipe(seed, draws, arguments):
    # A kind that is asked for may itself be one that the form loses.
    for _ in range(_DRAWS_WITH_ONLY) if arguments.only else itertools.count():
        recipe = model.Recipe.draw(seed, draws, arguments.only)
        if not model.build(recipe).traits & _LOST[_form(arguments)]:
            break
    return recipe


def _subject(recipe, arguments, folder):
    if arguments.module:
        sys.path.insert(0, arguments.module)
        return Traced(recipe, importlib.import_module("regatta"), folder)
    regatta = harness.Regatta(pathlib.Path(os.environ["REGATTA_BINARY"]), folder)
    return Saved(recipe, _form(arguments), regatta)


def _runs(seed, arguments, folder):
    draws = random.Random(seed)
    options = splits.draw_optimizer(draws)
    try:
        recipe = _draw_recipe(seed, draws, arguments)
        yield {"recipe": dataclasses.asdict(recipe), "optimizer": options}
        reference.train(recipe, options)
        subject = _subject(recipe, arguments, folder)
    except RegattaError as error:
        verdict, detail = verdicts.of_error(error)
        yield {"verdict": verdict, "detail": detail}
        return
    except Exception as error:
        yield {"verdict": _NO_MODEL, "detail": str(error).strip()[-600:]}
        return
    for run in range(arguments.runs):
        count = splits.draw_microbatches(draws, subject)
        if run % 4 == 0 and Trait.RANDOM not in subject.traits:
            legs = [splits.draw_split(draws, subject, count, trains=False)]
            verdict, detail = verdicts.of_inference(subject, legs[0])
        else:
            resumes = draws.random() < 0.12
            legs = [
                splits.draw_split(draws, subject, count, trains=True)
                for _ in range(1 + resumes)
            ]
            verdict, detail = verdicts.of_training(subject, options, legs)
        yield {"verdict": verdict, "detail": detail, "run": run, "splits": legs}


def _send_runs(pipe, *arguments):
    for record in _runs(*arguments):
        pipe.send(record)
    pipe.send(None)


def _isolated_runs(seed, arguments, folder):
    """Paddle corrupts its heap on some models, so each gets a process of its own."""
    reader, writer = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(
        target=_send_runs, args=(writer, seed, arguments, folder)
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
        # With from_paddle, a crash may be Regatta's.
        is_paddles = child.exitcode < 0 and not arguments.module
        verdict = _NO_MODEL if is_paddles else verdicts.FAILED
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
    parser.add_argument("--module", help="the folder that holds the Python module")
    arguments = parser.parse_args()
    paddle.disable_signal_handler()  # It hangs once the heap is corrupt.
    if _form(arguments) == "pdmodel":
        legacy_ops.install()
    counts = collections.Counter()
    for seed in range(arguments.first, arguments.first + arguments.models):
        with tempfile.TemporaryDirectory() as scratch:
            folder = (arguments.keep or pathlib.Path(scratch)) / str(seed)
            folder.mkdir(parents=True, exist_ok=True)
            case = {"seed": seed, "format": _form(arguments)}
            for record in _isolated_runs(seed, arguments, folder):
                if "verdict" not in record:
                    case |= record
                    continue
                counts[record["verdict"]] += 1
                print(json.dumps(record | case), flush=True)
    print(dict(counts), file=sys.stderr)


if __name__ == "__main__":
    main()
