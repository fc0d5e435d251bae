from collections.abc import Callable
from typing import Any

import numpy as np

from rlcore._common.checks import Floats

def iterate(
    sample: Callable[[Any, np.random.Generator], Any],
    start: Floats,
    generator: np.random.Generator,
    n_steps: int,
    skipped: int,
    steps: tuple[int, float, float, float],
    progress: bool,
) -> float | Floats: ...
