"""The streams on which TD learning is timed."""

from typing import NamedTuple

import gymnasium
import numpy as np

from rlcore import MDP, td

DISCOUNT, LAM = 0.99, 0.9


class Workload(NamedTuple):
    features: object
    step_size: float
    columns: tuple

    def head(self, n):
        return tuple(column[:n] for column in self.columns)

    def learner(self, **options):
        options = {"discount": DISCOUNT, "lam": LAM, "step_size": self.step_size} | options
        return td.TDLambda(self.features, **options)


def stream(kind, size, n_steps):
    """Uniformly random states, in one endless episode."""
    rng = np.random.default_rng(0)
    if kind == "table":
        features, step_size = td.Tabular(size), 0.01
        path = rng.integers(size, size=n_steps + 1)
    elif kind == "sparse":
        features, step_size = td.Sparse(size), 0.01 / 16
        path = rng.integers(size // 16, size=(n_steps + 1, 16)) + np.arange(0, size, size // 16)
    elif kind == "tiles":
        features, step_size = td.TileCoder(np.zeros(size), 1), 0.01 / 8
        path = rng.random((n_steps + 1, size))
    else:
        features, step_size = td.Dense(size), 0.01 / size
        path = rng.normal(size=(n_steps + 1, size))
    never = np.zeros(n_steps, bool)
    return Workload(
        features, step_size, (path[:-1], rng.normal(size=n_steps), path[1:], never, never)
    )


def rollout(shape, dtype=np.float32):
    """Rewards, values, next values, terminated and truncated."""
    rng = np.random.default_rng(0)
    return *rng.normal(size=(3, *shape)).astype(dtype), *(rng.random((2, *shape)) < 0.01)


def taxi():
    """The model, its start states, and each pair's next state, reward and termination."""
    env = gymnasium.make("Taxi-v4").unwrapped
    table = np.array([[env.P[s][a][0][1:] for a in range(6)] for s in range(500)])
    next_states, rewards, ends = table.transpose(2, 0, 1).copy()
    starts = np.flatnonzero(env.initial_state_distrib)
    return MDP.from_gymnasium(env), starts, next_states, rewards.astype(float), ends.astype(bool)
