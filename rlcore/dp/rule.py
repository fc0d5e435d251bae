"""The rule of ``method="auto"``. It reads counts and residuals, never a clock.

1. A thin model with long paths and a place to end starts with Gauss-Seidel from that end.
2. Otherwise a step evaluates the greedy policy, only as closely as the next residual calls for,
   by the cheapest rung of `PolicySolver` that keeps its pace.
3. If news crawls through a thin model with long paths, Gauss-Seidel carries it across at once.
"""

from functools import cached_property
from typing import TYPE_CHECKING

from rlcore.dp._graph import depth, has_sink
from rlcore.dp.linear import FEW_STATES, SERIES

if TYPE_CHECKING:
    from rlcore.dp.iteration import Iteration

# A model is thin if a state has at most this many entries, over all its actions.
THIN = 64
# By `depth`: the least for a lattice, and the least for a line or a narrow band.
LONG, NARROW = 10, 100
# Each evaluation leaves at most this share of the residual.
LOOSEST = 0.15


class Rule:
    """Chooses and takes the steps of one `Iteration`."""

    def __init__(self, iteration: "Iteration") -> None:
        self.rows, self.one_block = iteration.rows, len(iteration.estimate.levels) == 1
        n_states = self.rows.n_states
        self.thin = n_states > FEW_STATES and len(self.rows.probabilities) <= THIN * n_states
        self.sizes: list[float] = []
        self.has_slid = False

    @cached_property
    def depth(self) -> int:
        return depth(self.rows) if self.thin and self.one_block else 0

    def step(self, iteration: "Iteration", size: float, aim: float) -> str:
        """Move the values, whose residual has this size, and name the method that did it."""
        sizes, share = self.sizes, iteration.sweep.changed / self.rows.n_states
        sizes.append(size)
        ends = self.thin and iteration.fresh and iteration.discount > 0.7 and has_sink(self.rows)
        # Few actions change, and the residual stays level: news moves one state in a round.
        crawls = len(sizes) > 2 and 0 < share < 0.05 and min(sizes[-3:]) > 0.6 * max(sizes[-3:])
        if crawls:
            iteration.require_structure()
        if (ends or crawls) and self.depth >= LONG and not iteration.unproven:
            if crawls and not self.has_slid and self.depth < NARROW:
                iteration.head_for_best()
            else:
                iteration.slide(aim, 48 if ends else 3)
            self.sizes, self.has_slid = [], True
            return "gauss_seidel"

        # The residual falls about as fast as the share of states that still change, or slower.
        slow = share > 0 and len(sizes) > 1 and size > 0.3 * sizes[-2]
        goal = size * (LOOSEST if slow else min(share + 1e-12, LOOSEST))
        iteration.solver.narrow = iteration.discount > 0.9 and self.depth >= NARROW
        iteration.evaluate(aim if goal < 300 * aim else goal, aim)
        fast = iteration.solver.rung == SERIES
        return "modified_policy_iteration" if fast else "policy_iteration"
