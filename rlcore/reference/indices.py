"""NumPy twins of `rlcore.indices`. They take clean float arrays, and check nothing."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from rlcore._common.aliases import Floats


def gittins(transitions: Floats, rewards: Floats, discount: float) -> Floats:
    """Eliminate the state with the best ratio of reward to time, one state at a time."""
    n = len(rewards)
    table = np.column_stack([rewards, np.ones(n), discount * transitions])
    states, indices = np.arange(n), np.empty(n)
    for last in range(n - 1, -1, -1):
        best = int((table[:, 0] / table[:, 1]).argmax())
        indices[states[best]] = table[best, 0] / table[best, 1]
        row = table[best] / (1 - table[best, 2 + best])
        table[best], states[best], row[2 + best] = table[last], states[last], row[-1]
        column = table[:last, 2 + best].copy()
        table[:, 2 + best] = table[:, -1]
        table = table[:last, :-1]
        table += np.outer(column, row[:-1])
    return indices


def whittle(
    passive: Floats,
    active: Floats,
    passive_rewards: Floats,
    active_rewards: Floats,
    discount: float,
) -> Floats:
    """Turn states active as the subsidy falls. A discount of 1 is the average."""
    n = len(passive)
    visits = np.linalg.solve((np.eye(n) - discount * passive + 1 / n).T, (active - passive).T).T
    visits *= discount
    rewards, times = active_rewards - passive_rewards + visits @ passive_rewards, np.ones(n)
    resting, indices = np.ones(n, np.bool_), np.empty(n)
    for _ in range(n):
        ratios = np.divide(rewards, times, out=np.full(n, -np.inf), where=resting & (times > 0))
        best = ratios.argmax()
        indices[best] = ratios[best]
        if (rewards - ratios[best] * times)[~resting].min(initial=0) < -1e-9:
            raise ValueError("the arm is not indexable")
        column = visits[:, best] / (1 - visits[best, best])
        rewards, times = rewards + column * rewards[best], times + column * times[best]
        visits += np.outer(column, visits[best])
        resting[best] = False
    return indices


def _depth(discount: float, tol: float) -> int:
    """Steps until the discount, times the spread of what is still to be learned, is below tol."""
    return math.ceil(math.log(tol / math.sqrt(1 - discount)) / math.log(max(discount, 0.1)))


def gittins_bernoulli(a: float, b: float, discount: float, tol: float = 1e-6) -> float:
    """Newton's method on the safe reward, over a whole lattice that is deep enough for ``tol``."""
    depth = _depth(discount, tol)
    wins, price = a + np.arange(depth + 1), a / (a + b)
    while True:
        gain = wins / (a + b + depth) - price
        value = np.array([gain, np.ones(depth + 1)]) / (1 - discount)
        for t in range(depth - 1, -1, -1):
            value *= discount * (value[0] > 0)
            mean = wins[: t + 1] / (a + b + t)
            value = value[:, :-1] + mean * (value[:, 1:] - value[:, :-1])
            value[0] += mean - price
            value[1] += 1
        step = float(value[0, 0] / value[1, 0])
        price += step
        if step < tol / 10:
            return price


def gittins_normal(n: float, discount: float, tol: float = 1e-5, nodes: int = 4) -> float:
    """Recurse on the value of the posterior mean, held at Gauss–Legendre nodes.

    The nodes start at the stopping boundary, where the value has its only kink. Above ``top``
    the value is that of playing for ever.
    """
    horizon = 1 / (1 - discount)
    roots, shares = np.polynomial.legendre.leggauss(nodes)
    points, weighted, top, edge = np.zeros(0), np.zeros(0), 0.0, 0.0

    def gain(means: Floats) -> Floats:
        z = (means - top) / spread
        tail = means * ndtr(z) + spread * np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
        near = np.exp(-0.5 * ((means[:, None] - points) / spread) ** 2) @ weighted
        later = horizon * tail + near / (spread * math.sqrt(2 * math.pi))
        return np.asarray(means + discount * later)

    for count in n + np.arange(_depth(discount, tol), -1, -1):
        spread, step = 1 / math.sqrt(count * (count + 1)), math.inf
        while abs(step) > tol * spread:
            here, beside = gain(np.array([edge, edge + 1e-6 * spread]))
            step = here * 1e-6 * spread / (beside - here)
            edge -= step
        reach = min(6 / math.sqrt(count), -math.log(tol) * spread * math.sqrt(horizon))
        panels = math.ceil((reach + 3 * spread - edge) / (2 * spread))
        grid = (edge + spread * (2 * np.arange(panels)[:, None] + 1 + roots)).ravel()
        weighted = gain(grid) * np.tile(spread * shares, panels)
        points, top = grid, edge + 2 * spread * panels
    return -float(edge)


def bayes_optimal(horizon: int, priors: ArrayLike = ((1, 1), (1, 1))) -> float:
    """Recurse over blocks of states, one block for each split of the pulls between the arms."""
    (a1, b1), (a2, b2) = np.asarray(priors, np.float64)
    later = [np.zeros((n + 1, horizon - n + 1)) for n in range(horizon + 1)]
    for t in range(horizon - 1, -1, -1):
        for n in range(t + 1):
            first = (a1 + np.arange(n + 1)[:, None]) / (a1 + b1 + n)
            second = (a2 + np.arange(t - n + 1)) / (a2 + b2 + t - n)
            one, two = later[n + 1], later[n]
            later[n] = np.maximum(
                one[:-1] + first * (1 + one[1:] - one[:-1]),
                two[:, :-1] + second * (1 + two[:, 1:] - two[:, :-1]),
            )
        later.pop()
    return float(later[0][0, 0])
