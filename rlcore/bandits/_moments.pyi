from rlcore._common.checks import Floats

def weighted_sums(
    target: Floats, rewards: Floats, logged: Floats
) -> tuple[tuple[float, float, float, float, float], float, tuple[float, float], bool]: ...
