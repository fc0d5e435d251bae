from rlcore._common.checks import Floats

def solve_regular(
    matrix: Floats, target: Floats, sizes: Floats, allowed: float
) -> Floats | None: ...
