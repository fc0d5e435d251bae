from rlcore._common.checks import Floats
from rlcore.dp._factors import Factors

def visits(factors: Factors) -> Floats: ...
def solve(
    factors: Factors, source: Floats, goal: float, limit: int, transposed: bool
) -> tuple[Floats, float]: ...
