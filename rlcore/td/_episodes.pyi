from rlcore._common.checks import Floats, Integers, Seed
from rlcore.model._simulator import Simulator
from rlcore.td._control import Controller

def run_episodes(
    agent: Controller,
    simulator: Simulator,
    n_steps: int,
    episode_limit: int,
    rng: Seed,
    progress: bool,
) -> tuple[list[Floats], list[Integers], float]: ...
