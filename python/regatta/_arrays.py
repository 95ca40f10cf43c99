"""Arrays on their way into the extension."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from regatta._errors import InputError

Arrays = dict[str, NDArray[Any]]


def _prepare(name: str, given: ArrayLike) -> NDArray[Any]:
    array = np.asarray(given)
    dtype = array.dtype
    if dtype.kind not in "biufc":
        raise InputError(f"'{name}' holds {dtype}, not numbers")
    if dtype.kind == "b":  # A view of other bytes may hold more than 0 and 1.
        array = np.asarray(array.view(np.uint8) != 0)
    elif dtype.kind == "u" and dtype.itemsize > 1:
        if int(array.max(initial=0)) > np.iinfo(np.int64).max:
            raise InputError(f"'{name}' has a uint64 value that does not fit in int64")
        dtype = np.dtype(np.int64)
    elif dtype.char in "gG":
        raise InputError(f"'{name}' holds {dtype}, which is not supported")
    return np.require(array, dtype.newbyteorder("="), ["C_CONTIGUOUS", "ALIGNED"])


def prepare(arrays: Mapping[str, ArrayLike]) -> Arrays:
    """Most arrays are usable as they are, and are not copied."""
    if not hasattr(arrays, "items"):
        raise InputError(
            f"arrays go by name, as in {{'x': x}}; this is a {type(arrays).__name__}"
        )
    return {name: _prepare(name, given) for name, given in arrays.items()}
