from rlcore._common._runtime import Watch
from rlcore._common.checks import Floats, Integers

def beta_indices(
    origin_a: Floats,
    origin_b: Floats,
    wins: Integers,
    losses: Integers,
    discount: float,
    tol: float,
    watch: Watch,
) -> Floats: ...
