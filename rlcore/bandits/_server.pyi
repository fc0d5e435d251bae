from collections.abc import Hashable
from typing import Any

from numpy.typing import NDArray

from rlcore._common._runtime import Guarded
from rlcore._common.checks import Floats, Integers
from rlcore.bandits._roster import Roster
from rlcore.bandits._rule import Rule

class Server(Guarded):
    _rule: Rule
    _roster: Roster
    _low: float
    _high: float
    _offset: float
    _scale: float
    _last_arm: int
    _last_probability: float
    def select(self, available: Any = None) -> Any: ...
    def decide(self, available: Any = None) -> tuple[Any, float]: ...
    def update(self, arm: Hashable, reward: float, probability: float | None = None) -> None: ...
    def cancel(self, arm: Hashable) -> None: ...
    def _install(
        self,
        rule: Rule,
        roster: Roster,
        limits: tuple[float, float],
        scaling: tuple[float, float],
        last: tuple[int, float],
    ) -> None: ...
    def _select_many(self, count: int, available: Any, progress: bool) -> NDArray[Any]: ...
    def _update_many(
        self, arms: Any, rewards: Floats, probabilities: Floats | None, progress: bool
    ) -> None: ...
    def _columns(self) -> tuple[Integers, Floats, Integers]: ...
    def _probabilities(self, available: Any) -> Floats: ...
    def _add_arm(self, label: Hashable) -> None: ...
    def _remove_arm(self, label: Hashable) -> None: ...
