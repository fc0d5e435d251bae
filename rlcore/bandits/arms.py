"""The sources of reward that `simulate` plays against."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rlcore._common import checks
from rlcore._common.checks import Floats, Integers
from rlcore.bandits._lanes import Kind
from rlcore.bandits.inputs import MAX_REWARD, Range


class World(NamedTuple):
    """Arms as the compiled loop reads them: up to two parameters and a gap for each."""

    kind: Kind
    first: Floats | None
    second: Floats | None
    gaps: Floats


def _per_arm(**parameters: Floats) -> list[Floats]:
    """Read-only copies, with one entry for each arm."""
    shape = checks.broadcast(**parameters)
    if len(shape) != 1 or shape == (0,):
        names = " and ".join(parameters)
        raise ValueError(f"{names} must give one number for each arm, not shape {shape}")
    return [_frozen(np.broadcast_to(values, shape)) for values in parameters.values()]


def _frozen(values: Floats) -> Floats:
    values = values.copy()
    values.flags.writeable = False
    return values


class Source:
    """Arms whose rewards do not depend on what was played."""

    _means: Floats
    _support: Range = (0.0, 1.0)

    @property
    def means(self) -> Floats:
        """Each arm's mean reward."""
        return self._means

    @property
    def gaps(self) -> Floats:
        """How far each arm's mean lies below the best."""
        return float(self._means.max()) - self._means

    def __len__(self) -> int:
        return len(self._means)

    def __repr__(self) -> str:
        means = f"means {self._means.min():g} to {self._means.max():g}"
        return f"<{type(self).__name__}: {len(self):,} arms, {means}>"

    def _world(self, horizon: int) -> World:
        raise NotImplementedError

    def _best_totals(self, times: Integers) -> Floats:
        """What the best arm earns by each time."""
        return times.astype(np.float64) * float(self._means.max())


class Bernoulli(Source):
    """Arms that pay 1 with probability ``means``, and else 0.

    Examples
    --------
    >>> Bernoulli([0.25, 0.75]).gaps
    array([0.5, 0. ])
    """

    def __init__(self, means: ArrayLike) -> None:
        (self._means,) = _per_arm(means=checks.within("means", means, 0, 1))

    def _world(self, horizon: int) -> World:
        return World(Kind.BERNOULLI, self._means, None, self.gaps)


class Gaussian(Source):
    """Arms with normal rewards; ``sd`` is one number, or one for each arm.

    The rewards are unbounded, so the policy must have ``reward_range=None``.

    Examples
    --------
    >>> Gaussian([0.0, 1.5], sd=2.0)
    <Gaussian: 2 arms, means 0 to 1.5>
    """

    _support = (-MAX_REWARD, MAX_REWARD)

    def __init__(self, means: ArrayLike, sd: ArrayLike = 1.0) -> None:
        limit = MAX_REWARD / 100
        self._means, self._sd = _per_arm(
            means=checks.within("means", means, -limit, limit), sd=checks.within("sd", sd, 0, limit)
        )

    def _world(self, horizon: int) -> World:
        return World(Kind.GAUSSIAN, self._means, self._sd, self.gaps)


class Beta(Source):
    """Arms with rewards from Beta(a, b); ``a`` and ``b`` broadcast to one for each arm.

    Examples
    --------
    >>> Beta([1, 3], 1).means
    array([0.5 , 0.75])
    """

    def __init__(self, a: ArrayLike, b: ArrayLike) -> None:
        self._a, self._b = _per_arm(
            a=checks.within("a", a, 1e-100, 1e15), b=checks.within("b", b, 1e-100, 1e15)
        )
        self._means = _frozen(self._a / (self._a + self._b))

    def _world(self, horizon: int) -> World:
        return World(Kind.BETA, self._a, self._b, self.gaps)


class RewardTable(Source):
    """Rewards fixed in advance: ``table[t, k]`` is what arm k pays in round t.

    Regret is measured against the arm with the largest total so far.

    Examples
    --------
    >>> RewardTable([[0, 1], [1, 1]]).means
    array([0.5, 1. ])
    """

    def __init__(self, table: ArrayLike) -> None:
        values = checks.floats("table", table, 2)
        if not values.size:
            raise ValueError(f"table must have rounds and arms, not shape {values.shape}")
        self._support = (float(values.min()), float(values.max()))
        if max(map(abs, self._support)) > MAX_REWARD:
            checks.within("table", values, -MAX_REWARD, MAX_REWARD)
        self._table = _frozen(values)
        self._means = _frozen(np.full(len(values), 1 / len(values)) @ values)

    def _world(self, horizon: int) -> World:
        if horizon > len(self._table):
            raise ValueError(f"horizon is {horizon}, but the table has {len(self._table)} rounds")
        return World(Kind.TABLE, self._table[:horizon], None, np.zeros(len(self)))

    def _best_totals(self, times: Integers) -> Floats:
        starts = np.concatenate([[0], times[:-1]])
        totals: Any = np.add.reduceat(self._table[: times[-1]], starts).cumsum(0)
        return np.asarray(totals.max(1))
