from rlcore._common._runtime import Watch
from rlcore._common.checks import Floats, Integers
from rlcore.model._rows import Rows

class Seidel:
    policy: Integers
    visits: int
    def __init__(self, rows: Rows, discount: float, order: Integers, watch: Watch) -> None: ...
    def guess(self, by_steps: bool, bonus: float) -> Floats: ...
    def slide(self, values: Floats, bonus: float, goal: float, limit: int, fresh: bool) -> None: ...
