"""Total reward on a model in which every state can stop, and never stopping loses without limit.

There the optimality equation has one solution. Any w with Tw <= w is above it, and any u that a
policy's own backup does not lower is below that policy's values. Such a pair comes from solving
the model with every reward raised, and lowered, by a little more than the residual left.
"""

import math

import numpy as np

from rlcore._common.checks import Floats, Integers
from rlcore.dp.iteration import Iteration
from rlcore.dp.job import EPSILON, Job

Bounded = tuple[Floats, Integers, float, bool]


class Stopping:
    """Proves a bound on the answer of an undiscounted `Iteration`."""

    def __init__(self, iteration: Iteration) -> None:
        self.iteration = iteration
        rewards = iteration.rows.rewards
        least_cost = -rewards.max(initial=-math.inf)
        # Where every step has a real cost, the values themselves bound the number of steps.
        costly = least_cost > -1e-6 * rewards.min(initial=0.0)
        self.least_cost = least_cost if costly else 0.0
        # A guess at how many steps remain, which each attempt corrects.
        self.steps, self.tried = 10 * math.sqrt(iteration.rows.n_states), False

    def attempt(self, aim: float) -> Bounded:
        """Values, each state's pair, their bound, and whether a closer aim might do better."""
        iteration, estimate = self.iteration, self.iteration.estimate
        margin = aim / (3 * self.steps)
        # The first margin is a guess, which may be far finer than is needed.
        hopeful = iteration.settle(margin / 2, 0.0, self.tried) or not self.tried
        self.tried = True
        values, policy = estimate.values.copy(), iteration.sweep.policy.copy()
        residual = iteration.size + estimate.rounding
        if residual == 0:
            return values, policy, 0.0, False
        if residual < 0.5 * self.least_cost:
            largest = iteration.sweep.largest
            self.steps = max(largest / self.least_cost, 1.0)
            bound = 2.001 * (residual / (self.least_cost - residual)) * largest
            return values, policy, bound + 2 * EPSILON * largest, hopeful
        if iteration.job.spent or iteration.size > max(margin, 100 * estimate.rounding):
            return values, policy, math.inf, hopeful
        job, margin = iteration.job, max(margin, 2 * residual)
        iteration.take_over(Job(job.watch))
        iteration.ceiling = 10 * (iteration.sweep.largest + margin * self.steps)
        try:
            return self._enclose(margin, hopeful, (values, policy))
        finally:
            iteration.take_over(job)
            iteration.ceiling = math.inf

    def _enclose(self, margin: float, hopeful: bool, fallback: tuple[Floats, Integers]) -> Bounded:
        iteration, estimate = self.iteration, self.iteration.estimate
        for _ in range(8):
            if self._proves(-margin):
                below, policy = estimate.values.copy(), iteration.sweep.policy.copy()
                if self._proves(margin):
                    gap = float(np.abs(estimate.values - below).max())
                    self.steps = max(gap / (2 * margin), 1.0)
                    bound = gap + 4 * EPSILON * (gap + iteration.sweep.largest)
                    return 0.5 * (below + estimate.values), policy, bound, hopeful
            if (
                iteration.size <= 8 * estimate.rounding
                and iteration.sweep.largest < iteration.ceiling
            ):
                margin, hopeful = 4 * (iteration.size + estimate.rounding), False
            elif hopeful:
                # The bonus made some cycle pay, or some policy that takes all but for ever.
                margin /= 1000
            else:
                break
            estimate.start_from(fallback[0])
            estimate.improve()
        return *fallback, math.inf, False

    def _proves(self, bonus: float) -> bool:
        self.iteration.settle(abs(bonus) / 2, bonus)
        return self.iteration.size + self.iteration.estimate.rounding < abs(bonus)
