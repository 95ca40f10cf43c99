"""When Regatta's outputs count as the same as Paddle's."""

import pathlib
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
Arrays = dict[str, Array]

# As a fraction of an output's largest value.
TOLERANCE = 1e-4


def load(path: pathlib.Path) -> Arrays:
    with np.load(path) as arrays:
        return dict(arrays)


def assert_same_outputs(actual: Arrays, expected: Arrays) -> None:
    """Floats are within TOLERANCE; names, order, types, shapes and integers equal."""
    if list(actual) != list(expected):
        raise AssertionError(
            f"the outputs are {list(actual)}, and Paddle's are {list(expected)}"
        )
    for name, value in expected.items():
        if difference := _difference(actual[name], value):
            raise AssertionError(f"{name}: {difference}")


def _difference(actual: Array, expected: Array) -> str | None:
    # Outputs reach 200 MB, on which numpy.testing takes seconds.
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return (
            f"it is {actual.dtype}{list(actual.shape)}, "
            f"and Paddle's is {expected.dtype}{list(expected.shape)}"
        )
    if expected.dtype.kind == "f":
        limit = TOLERANCE * np.abs(expected).max(initial=0)
        if not np.isfinite(limit):
            return "Paddle's is not finite, so it proves nothing"
        agrees = np.abs(actual - expected) <= limit
    else:
        limit, agrees = 0, actual == expected
    if agrees.all():
        return None
    first = tuple(map(int, np.unravel_index(agrees.argmin(), agrees.shape)))
    return (
        f"{agrees.size - agrees.sum()} of {agrees.size} values are off by more than "
        f"{limit:.3g}; at {first} it is {actual[first]}, not Paddle's {expected[first]}"
    )
