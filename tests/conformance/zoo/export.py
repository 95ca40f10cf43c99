"""Saves one model and its samples. Arguments: NAME FORMAT FOLDER.

This is a process of its own because Paddle picks its format from the environment, and
numbers its default parameter names, once for each process.
"""

import importlib
import pathlib
import sys

import numpy as np

from tests.conformance.zoo import catalog, legacy_ops, reference
from tests.conformance.zoo.saved_model import SavedModel


def export(recipe: catalog.Recipe, saved: SavedModel) -> None:
    if saved.format == "pdmodel":
        legacy_ops.install()
    module = importlib.import_module(f"tests.conformance.zoo.{recipe.module}")
    definition = getattr(module, recipe.function)(**recipe.arguments)
    definition.save(saved)
    predictor = reference.plain_predictor(saved.program, saved.weights)
    for batch in recipe.batches:
        inputs = definition.make_inputs(np.random.default_rng(batch), batch)
        np.savez(saved.inputs(batch), **inputs)
        np.savez(saved.outputs(batch), **reference.predict(predictor, inputs))


if __name__ == "__main__":
    name, format_name, folder = sys.argv[1:]
    export(catalog.RECIPES[name], SavedModel(pathlib.Path(folder), format_name))
