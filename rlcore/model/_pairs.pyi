import numpy as np
from numpy.typing import NDArray

from rlcore._common.checks import Floats, Integers
from rlcore.model.contents import Offer

class NoAction(ValueError): ...
class InvalidReward(ValueError): ...

def select_pairs(
    offer: Offer, n_states: int, n_actions: int, minimize: bool
) -> tuple[Integers, NDArray[np.int32] | None, Integers | None, Floats | None]: ...
