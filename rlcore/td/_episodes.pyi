from rlcore._common.checks import Floats, Integers, Seed
from rlcore.model._simulator import Simulator
from rlcore.td._chooser import Chooser

def run_episodes(
    agent: Chooser,
    simulator: Simulator,
    n_steps: int,
    episode_limit: int,
    rng: Seed,
    progress: bool,
) -> tuple[list[Floats], list[Integers], float]: ...
