"""The linear solve for a fixed policy: (I - discount * P) x = b."""

import math

import numpy as np
from numpy.typing import NDArray

from rlcore._common._runtime import Watch
from rlcore._common.checks import Flags, Floats, Integers
from rlcore._common.memory import memory_limit
from rlcore.dp import _krylov
from rlcore.dp._chain import Chain
from rlcore.dp._classes import classify, elimination_order
from rlcore.dp._factors import Factors, TooMuchFill
from rlcore.model._rows import Rows

Labels = NDArray[np.int32]

# The power series serves while two products leave at most this share of its term.
PACE = 0.6
# Each time that a solve needs more products than this, the factors keep more fill.
PATIENCE = 60
DROPS = (1e-2, 1e-3, 1e-4, 1e-6, 0.0)
LUMP = 0.9
# Up to this many states, complete factors cost less than any iteration.
FEW_STATES = 64
# If some state is this many steps from its anchor, the anchor moves to where the chain dwells.
LONG_TIME = 1e7


def best_of_each(groups: Labels | Integers, scores: Floats) -> Integers:
    """The place of the highest score in each group."""
    order = np.lexsort((scores, groups))
    return order[np.flatnonzero(np.diff(groups[order], append=-1))]


class PolicySolver:
    """Solves for one policy after another, by the cheapest means that has not yet failed.

    With ``blocks``, as in `Estimate`, a solution is right up to a constant in each block.
    """

    def __init__(self, rows: Rows, discount: float, blocks: Integers | None, watch: Watch) -> None:
        self.chain = Chain(rows, discount, watch)
        self.blocks, self.watch = blocks, watch
        self.levelled = blocks is not None
        self.anchors: Integers | None = None
        self.effort = len(DROPS) - 1 if rows.n_states <= FEW_STATES else 0
        self.most_effort = len(DROPS) - 1
        self._classes: tuple[Labels, Flags] | None = None
        self._factors: Factors | None = None
        self._long_time = LONG_TIME

    def follow(self, policy: Integers) -> None:
        """Turn to this policy, given as a pair for each state."""
        if self.chain.follow(policy):
            self._classes = self._factors = None

    def classes(self) -> tuple[Labels, Flags]:
        """Each state's class under the policy, and which classes go on for ever."""
        if self._classes is None:
            self._classes = classify(self.chain)
        return self._classes

    def series(self, source: Floats, goal: float) -> tuple[Floats, float]:
        """Sum the power series until it meets the goal or slows; with the residual's size."""
        return self.chain.series(source, goal, -1, PACE, self.levelled)

    def solve(self, source: Floats, goal: float, transposed: bool = False) -> tuple[Floats, float]:
        """The best solution to be had, and the size of its residual, which aims for ``goal``.

        At a discount of 1, each block must hold one endless class, and no other state any.
        """
        best, least = source, math.inf
        while True:
            if self._factors is None:
                try:
                    self._factors = self._factorise()
                except TooMuchFill:
                    self.effort = self.most_effort = self.effort - 1
                    continue
            limit = PATIENCE * (50 if self.effort == self.most_effort else 1)
            step, size = _krylov.solve(self._factors, source, goal, limit, transposed)
            self.watch.tick(-1)
            if size < least:
                best, least = step, size
            if least <= goal or not self.try_harder():
                return best, least

    @property
    def exact(self) -> bool:
        """Whether the last solve was by complete factors."""
        return self._factors is not None and self._factors.exact

    def try_harder(self) -> bool:
        """Keep more fill from now on, if there is more to keep."""
        if self.exact or self.effort == self.most_effort:
            return False
        self.effort, self._factors = self.effort + 1, None
        return True

    def busiest(self) -> Integers:
        """The most visited state of each endless class, in rising order."""
        labels, endless = self.classes()
        visits = _krylov.visits(self._factors_for(None, 1e-10))
        states = np.flatnonzero(endless[labels])
        return np.sort(states[best_of_each(labels[states], visits[states])])

    def _factorise(self) -> Factors:
        if self.blocks is None:
            return self._factors_for(None)
        labels, endless = self.classes()
        if self.anchors is None or not endless[labels[self.anchors]].all():
            states = np.flatnonzero(endless[labels])
            self.anchors = states[np.searchsorted(states, self.blocks[:-1])]
        factors = self._factors_for(self.anchors)
        if factors.longest_time > self._long_time:
            self.anchors = self.busiest()[: len(self.anchors)]
            factors = self._factors_for(self.anchors)
            self._long_time = max(LONG_TIME, 100 * min(factors.longest_time, 1e12))
        return factors

    def _factors_for(self, anchors: Integers | None, loss: float = 0.0) -> Factors:
        chain, blocks = self.chain, None if anchors is None else self.blocks
        order = elimination_order(chain, self.classes()[0], anchors)
        limit = 2**62
        if self.effort > 0 and len(order) > FEW_STATES:
            limit = min(200 * chain.n_entries + 10**7, memory_limit() // 100)
        return Factors(chain, order, blocks, anchors, DROPS[self.effort], LUMP, loss, limit)
