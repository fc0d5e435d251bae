from enum import IntEnum
from typing import final

from rlcore._common._runtime import Watch
from rlcore._common.checks import Flags, Floats, Integers

class Outcome(IntEnum):
    FINISHED = 0
    STALE = 1
    RETRACTED = 2
    REVERSED = 3
    STUCK = 4
    IMPRECISE = 5

@final
class Elimination:
    passive: int
    price: float
    peak: float
    blur: float
    early_blur: float
    culprit: int
    def __init__(
        self,
        matrix: Floats,
        rewards: Floats,
        times: Floats,
        states: Integers,
        indices: Floats,
        passive: int,
        price: float,
    ) -> None: ...
    def rested(self, discount: float, watch: Watch) -> None: ...
    def restless(self, strict: Flags, ties: Floats, condition: float, watch: Watch) -> Outcome: ...
    def noise(self) -> float: ...
