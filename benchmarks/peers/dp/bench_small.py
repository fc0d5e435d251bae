"""A model of ten states, built and solved: the cost of a call when there is nothing to do."""

import numpy as np
import pytest
from quantecon.markov import DiscreteDP

from benchmarks.workloads import TOL
from rlcore import MDP, dp, problems
from rlcore.reference import dp as reference

DISCOUNT = 0.99
ARRAYS = reference.arrays(problems.garnet(10, 2, None, rng=0))
TRANSITIONS, REWARDS = ARRAYS.transitions.reshape(10, 2, 10), ARRAYS.rewards


def ours():
    return dp.solve_discounted(MDP(TRANSITIONS, rewards=REWARDS), DISCOUNT, tol=TOL).values


def quantecon(method):
    model = DiscreteDP(REWARDS, TRANSITIONS, DISCOUNT)
    return model.solve(method, epsilon=TOL, max_iter=10**9).v


CONTENDERS = {
    "rlcore": ours,
    "QuantEcon pi": lambda: quantecon("pi"),
    "QuantEcon mpi": lambda: quantecon("mpi"),
}


@pytest.mark.parametrize("name", CONTENDERS)
def test_ten_states(race, name):
    CONTENDERS[name]()
    values = race("build and solve 10 states", name, CONTENDERS[name], target=2)
    assert np.abs(values - reference.value_iteration(ARRAYS, DISCOUNT, TOL / 100)[0]).max() <= TOL
