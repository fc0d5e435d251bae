from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rlcore._common._runtime import Watch

def optimal_value(
    horizon: int,
    priors: Sequence[Sequence[float]],
    cutoffs: NDArray[np.uint16] | None,
    watch: Watch,
) -> float: ...
