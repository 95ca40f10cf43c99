"""Arrays on their way into the extension."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from regatta._errors import InputError

Arrays = dict[str, NDArray[Any]]
# An array with the name of the dtype that it came in, or why it cannot be read.
# That is an error only if the model needs it.
Prepared = dict[str, tuple[NDArray[Any], str] | str]


def _prepare(
    arrays: Mapping[str, ArrayLike], name: str
) -> tuple[NDArray[Any], str] | str:
    try:
        value: Any = arrays[name]
        # Paddle would give NumPy its bits, as integers.
        if str(getattr(value, "dtype", "")) == "paddle.bfloat16":
            value = value.astype("float32")
        array = np.asarray(value)
    except ValueError as error:  # A ragged list, or objects in an .npz.
        return f"it is not an array of numbers ({error})"
    given = dtype = array.dtype
    if dtype.kind not in "biufc":
        return f"it holds {dtype}, not numbers"
    if dtype.kind == "b":  # A view of other bytes may hold more than 0 and 1.
        array = np.asarray(array.view(np.uint8) != 0)
    elif dtype.kind == "u" and dtype.itemsize > 1:
        if int(array.max(initial=0)) > np.iinfo(np.int64).max:
            return "a uint64 value does not fit in int64"
        dtype = np.dtype(np.int64)
    elif dtype.char in "gG":
        return f"it holds {dtype}, which is not supported"
    native = dtype.newbyteorder("=")
    return np.require(array, native, ["C_CONTIGUOUS", "ALIGNED"]), given.name


def prepare_each(arrays: Mapping[str, ArrayLike]) -> Prepared:
    """Most arrays are usable as they are, and are not copied."""
    if not hasattr(arrays, "items"):
        raise InputError(
            f"arrays go by name, as in {{'x': x}}; this is a {type(arrays).__name__}"
        )
    return {name: _prepare(arrays, name) for name in arrays}


def prepare(arrays: Mapping[str, ArrayLike]) -> Arrays:
    """As `prepare_each`, where every array is needed."""
    numbers = {}
    for name, prepared in prepare_each(arrays).items():
        if isinstance(prepared, str):
            raise InputError(f"'{name}': {prepared}")
        numbers[name] = prepared[0]
    return numbers
