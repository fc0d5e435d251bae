"""Training an agent in a model or in a Gymnasium environment."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlcore._common import checks
from rlcore._common._runtime import Watch
from rlcore._common.checks import Floats, Integers, Seed
from rlcore.model import MDP
from rlcore.td._agents import Agent
from rlcore.td._episodes import run_episodes
from rlcore.td._features import Features, Tabular

_NO_LIMIT = 2**62


@dataclass(frozen=True, eq=False)
class Training:
    """What `train` returns.

    Attributes
    ----------
    episode_returns : ndarray of float
        The undiscounted sum that each finished episode paid, in the environment's own sign.
    episode_lengths : ndarray of int
        The steps in each. An episode that was under way at the last step is not listed.
    steps : int
        All the steps taken.
    total_reward : float
        What all of them paid.
    minimize : bool
        Whether those are costs.
    """

    episode_returns: Floats
    episode_lengths: Integers
    steps: int
    total_reward: float
    minimize: bool

    def __repr__(self) -> str:
        noun = "cost" if self.minimize else "reward"
        parts = [f"{self.steps:,} steps", f"{len(self.episode_returns):,} episodes"]
        if self.steps:
            parts.append(f"mean {noun} {self.total_reward / self.steps:.4g} a step")
        if len(last := self.episode_returns[-100:]):
            parts.append(f"{last.mean():.4g} an episode over the last {len(last)}")
        return f"Training({', '.join(parts)})"


def train(
    agent: Agent,
    env: Any,
    n_steps: int,
    *,
    max_episode_steps: int | None = None,
    rng: Seed = None,
    progress: bool = True,
) -> Training:
    """Let an agent act and learn for ``n_steps``, starting a new episode whenever one ends.

    Each call starts a new episode. After Ctrl-C the agent keeps what it has learned.

    Parameters
    ----------
    agent : Sarsa, ExpectedSarsa or QLearning
        It is changed in place.
    env : MDP or Gymnasium environment
        An `MDP` runs wholly compiled, and needs ``Tabular(mdp.n_states)``; the agent remembers
        which of its actions are available. An environment needs ``Discrete`` actions. For a
        table, its ``Discrete``, ``MultiDiscrete`` or ``Tuple`` observations are numbered from 0
        in row-major order, and so are its actions. Vector environments are refused.
    n_steps : int
        Steps in all.
    max_episode_steps : int, optional
        Truncate episodes at this length, as well as wherever the environment does.
    rng : seed, optional
        For the environment. The agent explores with its own ``rng``.
    progress : bool
        Show a bar during a long run.

    Returns
    -------
    Training

    Examples
    --------
    >>> from rlcore import problems, td
    >>> grid = problems.grid(4, slip=0.0)
    >>> agent = td.QLearning(td.Tabular(16), 4, discount=1.0, epsilon=0.0, rng=0)
    >>> td.train(agent, grid, 5000, rng=0).episode_returns[-3:]
    array([-6., -6., -6.])
    """
    if not isinstance(agent, Agent):
        raise TypeError(
            f"agent must be a td.Sarsa, td.ExpectedSarsa or td.QLearning, not {agent!r}"
        )
    n_steps, limit = checks.integer("n_steps", n_steps), _NO_LIMIT
    if max_episode_steps is not None:
        limit = checks.integer("max_episode_steps", max_episode_steps, 1)
    # An agent with the same seed starts from the first four draws. Sharing its stream would tie
    # the outcomes to the exploration.
    seed = None if rng is None else int(np.random.default_rng(rng).integers(2**63, size=5)[-1])
    run = _in_model if isinstance(env, MDP) else _in_gymnasium
    returns, lengths, total = run(agent, env, n_steps, limit, seed, progress)
    return Training(returns, lengths, n_steps, total, agent.minimize)


def _require_table(features: Features, n_states: int) -> None:
    if not (isinstance(features, Tabular) and features.n_states == n_states):
        raise ValueError(f"env needs an agent with td.Tabular({n_states}), not {features!r}")


def _require_actions(agent: Agent, n_actions: int) -> None:
    if agent.n_actions != n_actions:
        raise ValueError(f"env has {n_actions} actions, but agent has {agent.n_actions}")


def _in_model(
    agent: Agent, mdp: MDP, n_steps: int, limit: int, seed: int | None, progress: bool
) -> tuple[Floats, Integers, float]:
    _require_table(agent.features, mdp.n_states)
    _require_actions(agent, mdp.n_actions)
    rows, simulator = mdp._rows, mdp._simulator
    if agent.discount == "average" and mdp._contents.terminal().any():
        raise ValueError(
            'env can end, so it has no long-run average to learn; use discount=1, not "average"'
        )
    with agent:
        agent._follow(mdp.minimize)
        is_full = rows.n_pairs == mdp.n_states * mdp.n_actions
        agent._set_menu(None if is_full else (rows.first_pair, rows.actions))
        returns, lengths, total = run_episodes(agent, simulator, n_steps, limit, seed, progress)
    return np.concatenate(returns), np.concatenate(lengths), total


def _observer(features: Features, space: Any) -> Callable[[Any], Any] | None:
    """How to turn an observation into a state; None if it is one already."""
    spaces = sys.modules["gymnasium"].spaces
    if isinstance(space, spaces.Discrete):
        _require_table(features, int(space.n))
        first = int(space.start)
        return (lambda observation: observation - first) if first else None
    if not isinstance(features, Tabular):
        return np.ravel if len(space.shape or ()) > 1 else None
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim == 1:
        axes = list(zip(space.start.tolist(), space.nvec.tolist(), strict=True))
    elif isinstance(space, spaces.Tuple) and all(isinstance(s, spaces.Discrete) for s in space):
        axes = [(int(part.start), int(part.n)) for part in space]
    else:
        raise ValueError(
            f"td.Tabular needs Discrete observations, but env has {space}; "
            "use td.TileCoder or td.Dense"
        )
    _require_table(features, math.prod(size for _, size in axes))

    def number(observation: Any) -> int:
        state = 0
        for value, (first, size) in zip(observation, axes, strict=True):
            if not first <= value < first + size:
                raise ValueError(f"env gave the observation {observation!r}, outside {space}")
            state = state * size + int(value) - first
        return state

    return number


def _in_gymnasium(
    agent: Agent, env: Any, n_steps: int, limit: int, seed: int | None, progress: bool
) -> tuple[Floats, Integers, float]:
    gym = sys.modules.get("gymnasium")
    if gym is not None and isinstance(env, gym.vector.VectorEnv):
        raise TypeError(
            f"env is a vector environment ({type(env).__name__}), whose episodes would share one "
            "trace; pass a single one, from gymnasium.make"
        )
    if gym is None or not isinstance(env, gym.Env):
        raise TypeError(f"env must be an MDP or a Gymnasium environment, not {env!r}")
    if not isinstance(env.action_space, gym.spaces.Discrete):
        raise ValueError(f"env.action_space must be Discrete, not {env.action_space}")
    _require_actions(agent, int(env.action_space.n))
    observe = _observer(agent.features, env.observation_space)
    first_action = int(env.action_space.start)
    with agent:
        agent._follow(False)
        agent._set_menu(None)

    act, update, step = agent.act, agent.update, env.step
    returns, lengths = [], []
    paid, length = 0.0, 0
    agent.reset_traces()
    try:
        with Watch("training", n_steps, progress) as watch:
            for done in range(n_steps):
                if length == 0:
                    state, seed = env.reset(seed=seed)[0], None
                    state = state if observe is None else observe(state)
                if isinstance(state, np.ndarray | list):
                    # Some environments write each observation over the last.
                    state = state.copy()
                action = act(state)
                next_state, reward, terminated, truncated, _ = step(action + first_action)
                if observe is not None and not terminated:
                    next_state = observe(next_state)
                length += 1
                truncated = truncated or length == limit
                update(state, action, reward, next_state, terminated, truncated)
                state, paid = next_state, paid + float(reward)
                if terminated or truncated:
                    returns.append(paid)
                    lengths.append(length)
                    paid, length = 0.0, 0
                watch.tick(done)
    finally:
        agent.reset_traces()
    return np.array(returns, np.float64), np.array(lengths, np.int64), math.fsum(returns) + paid
