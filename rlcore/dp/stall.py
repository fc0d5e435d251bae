"""Telling when an iteration is being driven by rounding, so that it ends with no hidden cap."""

import math
from collections import Counter

from rlcore.dp._estimate import NOISE_RANGE, Estimate
from rlcore.dp.job import Job

# Rounds with no new least residual before anything is suspected.
PATIENCE = 12


class Stall:
    """Watches the residuals of one run.

    Methods that sweep converge at their own slow pace, so they are stuck only near rounding. The
    residual of policy iteration may rise for a while, but it never returns to a policy, and its
    states do not each change their action a hundred times.
    """

    def __init__(self, job: Job) -> None:
        self.exact = job.method in ("auto", "policy_iteration", "lambda_policy_iteration")
        self.exact &= job.lam == 1
        self.least, self.rounds, self.churn = math.inf, 0, 0.0
        self.seen: Counter[int] | None = None

    @property
    def suspected(self) -> bool:
        return self.rounds > PATIENCE

    def check(self, size: float, estimate: Estimate) -> bool:
        self.rounds += 1
        if size < (0.9 if self.exact else 1.0) * self.least:
            self.least, self.rounds, self.churn, self.seen = size, 0, 0.0, None
        if not (self.suspected and self.exact):
            return self.suspected and size <= NOISE_RANGE * estimate.rounding
        policy = estimate.sweep.policy
        self.churn += estimate.sweep.changed / len(policy)
        self.seen = self.seen or Counter()
        self.seen[key := hash(policy.tobytes())] += 1
        return self.seen[key] > 3 or self.churn > 100
