"""When Regatta's outputs count as the same as Paddle's."""

import pathlib
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray[Any, Any]]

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
        if not np.isfinite(value).all():
            raise AssertionError(f"Paddle's {name} is not finite, so it proves nothing")
        limit = (
            TOLERANCE * np.abs(value).max(initial=0) if value.dtype.kind == "f" else 0
        )
        np.testing.assert_allclose(
            actual[name], value, rtol=0, atol=limit, err_msg=name, strict=True
        )
