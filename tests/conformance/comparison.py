"""When Regatta's outputs count as the same as Paddle's."""

import pathlib
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
Arrays = dict[str, Array]

# As a fraction of an output's largest value, masks and outliers apart.
TOLERANCE = 1e-4

# What stands apart is as in `regatta run --check` (runtime/step/compare.cc).
_OUTLIER_SHARE = 0.25
_OUTLIER_GAP = 64
_LEAST_MASK = 8192
_MASK_GAP = 8


def load(path: pathlib.Path) -> Arrays:
    with np.load(path) as arrays:
        return dict(arrays)


def assert_same_outputs(
    actual: Arrays, expected: Arrays, tolerance: float = TOLERANCE
) -> None:
    """Floats are within tolerance; names, order, types, shapes and integers equal."""
    if list(actual) != list(expected):
        raise AssertionError(
            f"the outputs are {list(actual)}, and Paddle's are {list(expected)}"
        )
    for name, value in expected.items():
        if difference := _difference(actual[name], value, tolerance):
            raise AssertionError(f"{name}: {difference}")


def _scales(expected: Array) -> Array:
    """For each value, the largest magnitude in its group. It broadcasts."""
    sizes = np.abs(expected)
    largest = np.asarray(sizes.max(initial=0), np.float64)
    if largest < _OUTLIER_GAP or not np.isfinite(largest):
        return largest
    levels = np.unique(np.maximum(sizes, 1)).astype(np.float64)
    scales = np.full(expected.shape, largest)
    for gap in np.flatnonzero(levels[1:] >= _MASK_GAP * levels[:-1])[::-1]:
        below = sizes <= levels[gap]
        above = expected[~below & (sizes <= largest)]
        is_mask = max(above.min(), -above.max()) >= _LEAST_MASK
        are_few = above.size <= _OUTLIER_SHARE * np.count_nonzero(expected)
        if is_mask or (are_few and levels[gap + 1] >= _OUTLIER_GAP * levels[gap]):
            largest = scales[below] = levels[gap]
    return scales


def _difference(actual: Array, expected: Array, tolerance: float) -> str | None:
    # Outputs reach 200 MB, on which numpy.testing takes seconds.
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return (
            f"it is {actual.dtype}{list(actual.shape)}, "
            f"and Paddle's is {expected.dtype}{list(expected.shape)}"
        )
    if expected.dtype.kind == "f":
        limit = tolerance * _scales(expected)
        if not np.isfinite(limit).all():
            return "Paddle's is not finite, so it proves nothing"
        agrees = np.abs(actual - expected) <= limit
    else:
        limit, agrees = np.zeros(()), actual == expected
    if agrees.all():
        return None
    first = tuple(map(int, np.unravel_index(agrees.argmin(), agrees.shape)))
    return (
        f"{agrees.size - agrees.sum()} of {agrees.size} values are off by more than "
        f"{np.broadcast_to(limit, agrees.shape)[first]:.3g}; "
        f"at {first} it is {actual[first]}, not Paddle's {expected[first]}"
    )
