import numpy as np
from numpy.typing import NDArray

def alike_widths(rows: Rows) -> NDArray[np.uint8] | None: ...
