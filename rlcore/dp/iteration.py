"""The iteration under the discounted, total and average criteria, and the rule that steers it.

Each round sweeps once, for the greedy policy and the residual TV - V, and then takes a step
that should shrink that residual. The methods differ only in the step, and no step is trusted:
the criteria make their bounds from the residual alone.
"""

import math
from collections import Counter
from functools import cached_property

import numpy as np

from rlcore._common.checks import Floats, Integers
from rlcore._common.errors import ConvergenceError
from rlcore.dp._estimate import Estimate
from rlcore.dp._graph import Predecessors, has_sink
from rlcore.dp._seidel import Seidel
from rlcore.dp._sweep import Sweep, pair_values
from rlcore.dp.job import Job
from rlcore.dp.linear import FEW_STATES, PolicySolver
from rlcore.dp.repair import repair
from rlcore.dp.structure import outward_order
from rlcore.model._rows import Rows

# Products with the policy's matrix in a step of modified policy iteration.
MODIFIED_STEPS = 20
# Relative value iteration goes this share of the way, so that periodic chains settle.
DAMPING = 0.75
# A model is thin if a state has at most this many entries, over all its actions.
THIN = 64
# Rounds with no new least residual, after which every policy is evaluated in full.
PATIENCE = 12


class SlowMixing(Exception):
    """The average criterion cannot go on without knowing the model's end components."""


class Iteration:
    """Drives an `Estimate` of a model's values toward a residual of 0.

    At a discount of 1, either every state can reach a terminal state and every endless policy
    loses without limit, or the model's ``blocks`` are end components. Until that is known, set
    ``unproven``: where it would matter, `SlowMixing` is raised.
    """

    def __init__(
        self,
        rows: Rows,
        discount: float,
        job: Job,
        start: Floats | None = None,
        blocks: Integers | None = None,
        fuzz: float = 0.0,
    ) -> None:
        self.rows, self.discount, self.job = rows, discount, job
        self.sweep = Sweep(rows, discount, job.watch, True)
        if blocks is None and not self.sweep.can_stop:
            blocks = np.array((0, rows.n_states))
        self.estimate = Estimate(self.sweep, blocks, fuzz)
        self.solver = PolicySolver(rows, discount * job.lam, blocks, job.watch)
        self.unproven, self.fresh, self.fast = False, start is None, True
        self.sound_policy: Integers | None = None
        self.changes: list[int] = []
        self.evaluated = math.inf
        if start is not None:
            self.estimate.start_from(start)
        self._improve()

    @cached_property
    def predecessors(self) -> Predecessors:
        return Predecessors(self.rows, None, self.job.watch)

    @property
    def size(self) -> float:
        """The greatest magnitude of the residual."""
        return max(self.estimate.high, -self.estimate.low)

    def settle(self, goal: float, bonus: float = 0.0) -> bool:
        """Iterate until discount * size + rounding <= goal, with ``bonus`` added to the rewards.

        Returns False if rounding, or the job's limit on iterations, comes first.
        """
        estimate, job = self.estimate, self.job
        if bonus != estimate.bonus:
            estimate.bonus = bonus
            estimate.improve()
        least, waited = math.inf, 0
        seen: Counter[int] | None = None
        while self.discount * (size := self.size) + estimate.rounding > goal:
            if job.spent:
                return False
            waited += 1
            if size < 0.9 * least:
                least, waited, seen = size, 0, None
            stuck = size <= estimate.rounding
            if waited > PATIENCE and job.method in ("auto", "policy_iteration"):
                # Exact policy iteration never returns to a policy. If it does, noise is in charge.
                seen = seen or Counter()
                seen[key := hash(self.sweep.policy.tobytes())] += 1
                stuck |= seen[key] > 3
            if stuck and estimate.precise:
                return False
            if stuck:
                estimate.sharpen()
                least = math.inf
                self._improve()
            else:
                self._step(size, goal - estimate.rounding, waited > PATIENCE)
        return True

    def take_over(self, job: Job) -> None:
        """Go on under another job's method and limit."""
        if job.lam != self.job.lam:
            self.solver = PolicySolver(
                self.rows, self.discount * job.lam, self.estimate.blocks, job.watch
            )
        self.job = job

    def make_sound(self) -> Integers | None:
        """See that the policy has finite undiscounted values; return the states that it moved."""
        self.solver.follow(self.sweep.policy)
        moved = repair(self, 2 * min(self.evaluated, self.size) + 4 * self.estimate.rounding)
        self.sound_policy = self.sweep.policy.copy()
        return moved

    def _improve(self) -> None:
        self.estimate.improve()
        self.job.iterations += 1
        if not self.sweep.largest < 1e307:
            raise ConvergenceError("the values are too large for float64; scale the rewards down")

    def _step(self, size: float, enough: float, careful: bool) -> None:
        """Move the values, and sweep. A residual of ``enough`` would end the work."""
        job, estimate, method = self.job, self.estimate, self.job.method
        aim = max(0.7 * enough, 0.25 * estimate.rounding)
        if method == "auto":
            self._choose(size, aim, careful)
        elif method in ("value_iteration", "relative_value_iteration") or (
            method == "gauss_seidel" and estimate.precise
        ):
            damping = DAMPING if method == "relative_value_iteration" else 1.0
            limit = min(job.limit - job.iterations, 10**6)
            job.iterations += estimate.iterate(enough / max(self.discount, 1e-9), damping, limit)
            return
        elif method == "gauss_seidel":
            self._slide(aim, 1000)
        elif self.discount == 1 and self.sound_policy is None and job.lam > 0:
            # Without discounting, a partial evaluation is safe only from a policy's own values.
            self.take_over(Job(job.watch))
            self._evaluate(max(aim, 1e-12 * size))
            self.take_over(job)
        elif method == "modified_policy_iteration":
            self.solver.follow(self.sweep.policy)
            chain, levelled = self.solver.chain, self.solver.levelled
            estimate.move(
                chain.series(estimate.residual, aim, MODIFIED_STEPS, math.inf, levelled)[0]
            )
        else:
            self._evaluate(max(aim, 1e-12 * size))
        self.fresh = False
        self._improve()

    def _choose(self, size: float, aim: float, careful: bool) -> None:
        """The rule of ``method="auto"``; docs/performance.md gives its reasons."""
        job, rows, changes = self.job, self.rows, self.changes
        changes.append(self.sweep.changed)
        # Evaluate loosely while the policy still moves.
        looseness = 0 if careful else min(0.03, 0.3 * changes[-1] / rows.n_states)
        goal = max(aim, max(looseness, 1e-12) * size)
        if self.fast and not careful:
            self.solver.follow(self.sweep.policy)
            step, self.evaluated = self.solver.series(self.estimate.residual, goal)
            self.fast = self.evaluated <= goal
            if self.fast:
                job.used = "modified_policy_iteration"
                return self.estimate.move(step)
        if self.unproven:
            raise SlowMixing
        orderly = rows.n_states > FEW_STATES and len(self.estimate.levels) == 1
        if orderly and not (careful or self.estimate.precise):
            thin = len(rows.probabilities) <= THIN * rows.n_states
            if self.fresh and thin and has_sink(rows):
                job.used = "gauss_seidel"
                return self._slide(aim, 48)
        crawling = len(changes) > 6 and 2 * changes[-1] > changes[-5] > 0
        if orderly and crawling and not self.estimate.precise and len(changes) % 2:
            return self._slide(aim, 2)
        job.used = "policy_iteration"
        return self._evaluate(goal)

    def _evaluate(self, goal: float) -> None:
        """Step to the greedy policy's own values."""
        estimate, policy, source = self.estimate, self.sweep.policy, self.estimate.residual
        if self.discount * self.job.lam == 1 and (moved := self.make_sound()) is not None:
            source, level = source.copy(), estimate.levels
            if estimate.blocks is not None:
                level = level[np.searchsorted(estimate.blocks, moved, side="right") - 1]
            worth = pair_values(self.rows, estimate.values, 1.0)[policy[moved]]
            source[moved] = worth - estimate.values[moved] + estimate.bonus - level
        self.solver.follow(policy)
        step, self.evaluated = self.solver.solve(source, goal)
        estimate.move(step)

    def _slide(self, aim: float, limit: int) -> None:
        """A round of Gauss-Seidel, outward from the best states."""
        estimate, watch = self.estimate, self.job.watch
        order = outward_order(self.rows, estimate.shifted(0.0), self.predecessors, watch)
        seidel = Seidel(self.rows, self.discount, order, watch)
        values, bonus = estimate.values.copy(), estimate.bonus
        if self.fresh:
            values = seidel.guess(False)
        elif estimate.blocks is not None:
            # Take the level at which these values are too low everywhere.
            bonus -= estimate.levels[0] + estimate.low
        seidel.slide(values, bonus, aim, limit, self.fresh)
        if np.isfinite(values).all():
            estimate.start_from(values)
