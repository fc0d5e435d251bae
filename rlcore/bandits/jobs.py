"""Share the runs of a simulation among threads, or among the workers of an executor.

A run's random numbers depend on the job's key and the run's number alone, so the results are
the same however the runs are shared out, and a lost task can be played again.
"""

import warnings
from concurrent.futures import FIRST_EXCEPTION, BrokenExecutor, Executor, Future, wait
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from rlcore._common._runtime import Watch, thread_count
from rlcore._common.checks import Floats, Integers
from rlcore.bandits import guests
from rlcore.bandits._lanes import Lane, drive
from rlcore.bandits._rule import Rule
from rlcore.bandits.arms import World
from rlcore.bandits.inputs import Range

# Regret and reward earned at each checkpoint, and pulls of each arm; one row for each run.
Results: TypeAlias = tuple[Floats, Floats, Integers]

_STEPS_PER_THREAD = 10_000
_STEPS_PER_TASK = 20_000_000
_FEWEST_TASKS, _MOST_TASKS = 32, 4096
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Job:
    """All that a worker needs. ``policy`` is a compiled rule, or a user's own object."""

    policy: Any
    limits: Range
    scaling: tuple[float, float]
    world: World
    adversary: Any
    n_arms: int
    times: Integers
    delay: int
    key: int

    def player(self, seed: int) -> tuple[Any, Any]:
        return guests.player(self.policy, seed)

    def opponent(self, seed: int) -> guests.Opponent:
        return guests.Opponent(self.adversary, self.n_arms, self.limits, seed)

    def steps(self, runs: range) -> int:
        return len(runs) * int(self.times[-1])

    def threads(self, runs: range) -> int:
        """How many threads these runs can use. Python code gains nothing from a second."""
        if self.adversary is not None or not isinstance(self.policy, Rule):
            return 1
        return min(len(runs), thread_count(min(self.steps(runs), 2**62), _STEPS_PER_THREAD))

    def blank(self, n_runs: int) -> Results:
        curves = (n_runs, len(self.times))
        return np.empty(curves), np.empty(curves), np.empty((n_runs, self.n_arms), np.int64)


def _split(runs: range, parts: int) -> list[range]:
    cuts = [len(runs) * part // parts for part in range(parts + 1)]
    return [runs[start:stop] for start, stop in pairwise(cuts)]


def play(job: Job, runs: range, threads: int = 1, progress: bool = False) -> Results:
    """Play runs in this process. A worker's task takes one thread: the executor has the rest."""
    regret, earned, pulls = job.blank(len(runs))
    lanes = []
    for part in _split(runs, threads):
        rows = slice(part.start - runs.start, part.stop - runs.start)
        lanes.append(Lane(job, part, regret[rows], earned[rows], pulls[rows]))
    with Watch("simulate", job.steps(runs), progress) as watch:
        drive(lanes, watch)
    return regret, earned, pulls


def distribute(job: Job, runs: range, executor: Executor, progress: bool) -> Results:
    """Play runs on an executor. If it breaks, as a process pool does, finish them here."""
    wanted = min(max(job.steps(runs) // _STEPS_PER_TASK, _FEWEST_TASKS), _MOST_TASKS)
    left = set(_split(runs, min(len(runs), wanted)))
    results, done = job.blank(len(runs)), 0
    tasks: dict[Future[Results], range] = {}

    def keep(part: range, rows: Results) -> None:
        nonlocal done
        for array, values in zip(results, rows, strict=True):
            array[part.start : part.stop] = values
        left.remove(part)
        done += job.steps(part)

    with Watch("simulate", job.steps(runs), progress) as watch:
        try:
            for part in sorted(left, key=lambda part: part.start):
                tasks[executor.submit(play, job, part)] = part
            while tasks:
                for task in wait(tasks, _POLL_SECONDS, FIRST_EXCEPTION).done:
                    keep(tasks.pop(task), task.result())
                watch.tick(min(done, 2**62))
        except BrokenExecutor as error:
            message = f"the executor broke, so this process plays the remaining runs: {error}"
            warnings.warn(message, stacklevel=3)
            for part in list(left):
                keep(part, play(job, part, job.threads(part)))
                watch.tick(min(done, 2**62))
        finally:
            for task in tasks:
                task.cancel()
    return results
