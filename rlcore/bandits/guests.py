"""Policies and adversaries that users write in Python, made ready for one run."""

import copy
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from rlcore._common import checks
from rlcore._common.checks import Integers
from rlcore.bandits._lanes import add_within
from rlcore.bandits.inputs import Range
from rlcore.bandits.policy import Policy


class Player(Protocol):
    """What `simulate` needs of a user's own policy. Arms are numbered from 0."""

    def select(self) -> Any: ...

    def update(self, arm: Any, reward: float, /) -> object: ...


@dataclass(slots=True)
class History:
    """What an adaptive adversary knows when it sets the rewards of a round.

    Attributes
    ----------
    t : int
        The number of rounds played so far.
    last_arm : int or None
        The arm of the round before; None in the first.
    pulls : ndarray
        How often each arm has been played. It is read-only, and changes as the run goes on.
    rng : numpy.random.Generator
        The adversary's own stream for this run.

    Examples
    --------
    >>> from rlcore.bandits import UCB, simulate
    >>> def spite(history):
    ...     return history.pulls < history.pulls.max()  # the most played arm pays nothing
    >>> simulate(UCB(2), spite, 100, rng=0).pulls.sum().item()
    100
    """

    t: int
    last_arm: int | None
    pulls: Integers
    rng: np.random.Generator


Adversary: TypeAlias = Callable[[History], ArrayLike]


def reseeded_copy(original: Any, rng: np.random.Generator) -> Any:
    """A deep copy in which every generator, however deeply held, has a new seed."""
    parts: dict[int, Any] = {}
    clone = copy.deepcopy(original, parts)
    for part in parts.values():
        if isinstance(part, np.random.Generator):
            part = part.bit_generator
        if isinstance(part, np.random.BitGenerator):
            part.state = type(part)(rng.integers(2**63)).state
        elif isinstance(part, np.random.RandomState):
            part.seed(rng.integers(2**32, size=2))
        elif isinstance(part, random.Random):
            part.seed(int(rng.integers(2**63)))
        elif isinstance(part, Policy):
            part._reseed(rng)
    return clone


def player(policy: Player, seed: int) -> tuple[Callable[[], Any], Callable[[int, float], object]]:
    """The ``select`` and ``update`` of a fresh copy of a policy, in terms of arm numbers."""
    clone = reseeded_copy(policy, np.random.default_rng(seed))
    if not isinstance(clone, Policy) or isinstance(labels := clone.arms, range):
        return clone.select, clone.update
    numbers = {label: number for number, label in enumerate(labels)}
    return lambda: numbers[clone.select()], lambda arm, reward: clone.update(labels[arm], reward)


class Opponent:
    """A fresh copy of an adversary, with the totals of what each arm would have paid."""

    def __init__(self, adversary: Adversary, n_arms: int, limits: Range, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self._adversary, self._limits = reseeded_copy(adversary, rng), limits
        self._totals, self._pulls = np.zeros(n_arms), np.zeros(n_arms, np.int64)
        self._history = History(0, None, np.broadcast_to(self._pulls, n_arms), rng)

    def play(self, arm: int) -> float:
        """The reward of this round's arm, which the adversary does not see until it has moved."""
        history, name = self._history, "the adversary's rewards"
        rewards = checks.floats(name, self._adversary(history), finite=False)
        checks.shape(name, rewards, self._totals.shape)
        if not add_within(self._totals, rewards, *self._limits):
            checks.within(f"in round {history.t}, {name}", rewards, *self._limits)
        self._pulls[arm] += 1
        history.t, history.last_arm = history.t + 1, arm
        return rewards.item(arm)

    def best_total(self) -> float:
        return float(self._totals.max())
