"""Python's numbers, and lists of them, as inputs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._error import Error


def to_array(numbers: object, name: str, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Floats may be rounded, but no integer or bool may change."""
    try:
        given = np.asarray(numbers)
    except ValueError:
        raise Error(f"input '{name}': its lists have different lengths") from None
    if given.dtype.kind not in "biuf":
        raise Error(f"input '{name}': it holds more than numbers")

    with np.errstate(invalid="ignore"):
        array = given.astype(dtype)
    if dtype.kind in "biu" and (changed := given[array != given]).size:
        raise Error(f"input '{name}': it is of {dtype}, which cannot hold {changed[0]}")
    return array
