"""Arguments that several bounds take."""

import numpy as np
from numpy.typing import ArrayLike

from rlcore._common import checks
from rlcore._common.checks import Floats


def read_counts(name: str, value: ArrayLike) -> Floats:
    """Whole numbers from 1 up, held as floats so that their products cannot wrap around."""
    if type(value) is int and 1 <= value < 2**63:
        return np.array(value, np.float64)
    given = checks.numeric(name, value)
    if given.dtype.kind in "iu" and (given.min(initial=1) if given.ndim else given.item()) >= 1:
        return given.astype(np.float64)
    array = checks.within(name, given, 1)
    checks.refuse(name, array, array != np.floor(array), "it must be a whole number")
    return array


def read_widths(low: ArrayLike, high: ArrayLike) -> Floats:
    """The lengths of ranges."""
    if isinstance(low, int | float) and isinstance(high, int | float) and 0 <= high - low < 1e308:
        return np.array(high - low, np.float64)
    low, high = checks.floats("low", low), checks.floats("high", high)
    checks.broadcast(low=low, high=high)
    checks.refuse("high", high, high < low, "it must be at least low")
    return np.asarray(high - low)
