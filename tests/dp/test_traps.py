"""Small models that lead an iteration astray: ties, cycles in the rounding, and zero values."""

import numpy as np
import pytest
import scipy.sparse as sp

from rlcore import MDP, dp
from rlcore.reference import dp as reference
from tests.dp.methods import every_averaged, every_summed
from tests.dp.models import assert_within_bound, build


def step(state, reward=0):
    return {state: 1}, reward


@every_summed
def test_rounding_keeps_a_swap_oscillating(method):
    mdp = build([step(1, 1e9)], [step(0)], [step(2)], [step(3)])
    assert_within_bound(dp.solve_discounted(mdp, 0.9, **method), [1e9 / 0.19, 9e8 / 0.19, 0, 0], 14)


@every_summed
@pytest.mark.parametrize(
    ("model", "start"),
    [
        ([[step(1), step(1, -1)], [step(0)]], [300, 0]),
        ([[step(1, -1), step(1)], [({0: 1 / 3, 1: 2 / 3}, -2), step(1)], [step(0)]], [-600] * 3),
    ],
)
def test_values_of_zero_from_a_start_that_is_not(model, start, method):
    assert_within_bound(dp.solve_discounted(build(*model), 0.9, initial_values=start, **method), 0)


@every_summed
@pytest.mark.parametrize("reward", [-1e-200, -1e200])
def test_rewards_whose_squares_leave_float64(reward, method):
    solution = dp.solve_total(build([({0: 0.75, 1: 0.25}, reward)], []), **method)
    assert abs(solution.values[0] - 4 * reward) <= solution.error_bound <= -1e-7 * reward


@every_averaged
def test_a_better_cycle_among_free_loops(method):
    mdp = build([step(3)], [step(1), step(2), step(1)], [step(2), step(1, 1)], [step(1), step(0)])
    assert_within_bound(dp.solve_average(mdp, **method), 0.5)


@every_averaged
def test_gains_that_differ_in_the_seventh_digit(method):
    mdp = build([step(0, 1), step(2, 1 + 2**-20)], [step(0, 1)], [step(2, 1), step(0, 1)])
    solution = dp.solve_average(mdp, **method)
    assert_within_bound(solution, np.full(3, 1 + 2**-21))
    assert solution.error_bound <= 1.001e-8


@pytest.mark.parametrize("method", ["auto", "policy_iteration"])
def test_ties_that_hold_only_up_to_rounding(method):
    """A machine that pays only at age 750. Until a policy gets there, every action ties."""
    ages = np.minimum(np.arange(1500)[:, None] + np.arange(3), 1499)
    next_states = np.stack([ages, 0 * ages], 1).ravel()
    parts = np.tile([0.35, 0.6, 0.05], 3000), next_states, np.arange(0, 9001, 3)
    mdp = MDP(sp.csr_array(parts), rewards=ages[:, 0] == 750, layout="state_action")
    replace_when_older = reference.stationary(reference.arrays(mdp), 1 * (ages[:, 0] > 750))
    assert_within_bound(dp.solve_average(mdp, method=method), replace_when_older[750], digits=10)
