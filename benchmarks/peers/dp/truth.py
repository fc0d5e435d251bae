"""The true answer to a workload, proved in NumPy and SciPy to a tenth of the tolerance."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

from benchmarks.workloads import TOL
from rlcore.reference import dp as reference

ACCURACY = TOL / 10


def true_values(workload, arrays):
    """The gains or the values (of the first step)."""
    if workload.criterion == "finite":
        return reference.backward_induction(arrays, workload.horizon, workload.discount)[0][0]
    if workload.criterion == "discounted":
        return reference.modified_policy_iteration(arrays, workload.discount, ACCURACY)[0]
    return _total(arrays) if workload.criterion == "total" else _gains(arrays)


def _total(arrays):
    """For models in which every step costs at least c > 0 until the end.

    Value iteration falls from 0 towards the optimum. With a last change of d, the greedy policy
    takes at most |V| / (c - d) steps, and so loses at most d times that against V.
    """
    rewards = arrays.rewards
    live = rewards.max(axis=1) < 0
    matrix, paid = reference.chain(arrays, rewards.argmax(axis=1))
    assert (paid <= 0).all()
    assert (matrix.diagonal()[~live] == 1).all()
    least_cost, values = -rewards[live].max(), np.zeros(len(rewards))
    while True:
        swept = reference.sweep(arrays, values, 1.0)[0]
        change, values = (values - swept).max(), swept
        if change * -values.min() <= ACCURACY * (least_cost - change):
            return values


def _gains(arrays):
    """Policy iteration for unichain models. The span of TV - V proves the gain."""
    n_states = len(arrays.rewards)
    bias = np.zeros(n_states)
    for _ in range(1000):
        swept, policy = reference.sweep(arrays, bias, 1.0)
        change = swept - bias
        if np.ptp(change) <= 2 * ACCURACY:
            return np.full(n_states, (change.min() + change.max()) / 2)
        # With bias[0] = 0, the first unknown is free to stand for the gain.
        matrix, rewards = reference.chain(arrays, policy)
        system = sp.identity(n_states, format="csc") - sp.csc_matrix(matrix)
        system = sp.hstack([np.ones((n_states, 1)), system[:, 1:]], "csc")
        bias = spsolve(system, rewards)
        bias += spsolve(system, rewards - system @ bias)
        bias[0] = 0.0
    raise AssertionError("policy iteration did not prove the gain")
