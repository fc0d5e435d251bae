from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Self, final

from rlcore._common.checks import Integers

@final
class Roster:
    def __new__(
        cls,
        arms: int | Sequence[Hashable],
        order: Integers | None = None,
        removed: Iterable[Hashable] = (),
    ) -> Self: ...
    def state(self) -> dict[str, Any]: ...
    def arms(self) -> Sequence[Any]: ...
    def order(self) -> Integers | None: ...
