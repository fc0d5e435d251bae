import numpy as np
from numpy.typing import NDArray

from rlcore._common._runtime import Watch
from rlcore._common.checks import Floats

def solve_rows(factors: Floats, swaps: NDArray[np.int32], rows: Floats, watch: Watch) -> None: ...
