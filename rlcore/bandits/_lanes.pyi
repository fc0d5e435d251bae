from enum import IntEnum
from typing import Self, final

from rlcore._common._runtime import Watch
from rlcore._common.checks import Floats, Integers, Seed
from rlcore.bandits.jobs import Job

class Kind(IntEnum):
    BERNOULLI = 0
    GAUSSIAN = 1
    BETA = 2
    TABLE = 3
    ADVERSARY = 4

@final
class Lane:
    def __new__(
        cls, job: Job, runs: range, regret: Floats, earned: Floats, pulls: Integers
    ) -> Self: ...

def drive(lanes: list[Lane], watch: Watch) -> None: ...
def add_within(totals: Floats, rewards: Floats, low: float, high: float) -> bool: ...
def seed_key(rng: Seed) -> int: ...
