"""Models whose answers are published or have a closed form."""

import gymnasium
import numpy as np
import pytest

from rlcore import MDP, ConvergenceError, dp, problems
from tests.dp.methods import every_averaged, every_summed
from tests.dp.models import assert_within_bound, build, haddad_monmege, puterman, two_gains


@every_summed
def test_puterman(method):
    solution = dp.solve_discounted(puterman(), 0.95, **method)
    assert_within_bound(solution, [-60 / 7, -20], digits=14)
    assert solution.policy.tolist() == [0, 0]


@every_summed
def test_forest_discounted(method):
    solution = dp.solve_discounted(problems.forest(), 0.9, **method)
    assert_within_bound(solution, [26.244, 29.484, 33.484], digits=14)
    assert solution.policy.tolist() == [0, 0, 0]


def test_forest_finite():
    solution = dp.solve_finite(problems.forest(), 3, discount=0.9)
    expected = [[2.6973, 5.9373, 9.9373], [0.81, 3.24, 7.24], [0, 1, 4], [0, 0, 0]]
    assert_within_bound(solution, expected)
    assert solution.policy[:, 1].tolist() == [0, 0, 1]


@every_averaged
def test_forest_average(method):
    assert_within_bound(dp.solve_average(problems.forest(), **method), 3.24)


def two_matrices():
    matrices = [[[0.5, 0.5], [0.8, 0.2]], [[0, 1], [0.1, 0.9]]]
    return MDP(matrices, rewards=[[5, 10], [-1, 2]], layout="action_state")


@every_summed
def test_two_matrices_discounted(method):
    solution = dp.solve_discounted(two_matrices(), 0.99, **method)
    assert_within_bound(solution, [392.299107, 386.160714], digits=8.8)


@every_averaged
def test_two_matrices_average(method):
    assert_within_bound(dp.solve_average(two_matrices(), **method), 35 / 9)


@every_summed
def test_the_gambler_never_stakes_nothing(method):
    solution = dp.solve_total(problems.gambler(), **method)
    assert solution.error_bound <= 1e-8
    assert solution.values[[25, 50, 75]] == pytest.approx([0.16, 0.4, 0.64], abs=1e-8)
    assert solution.policy[1:-1].min() > 0
    assert solution.policy[[0, -1]].tolist() == [-1, -1]


@pytest.mark.parametrize("method", ["auto", "policy_iteration"])
@pytest.mark.parametrize(("steps", "expected"), [(False, 0.7), (True, 1_572_862)])
def test_haddad_monmege(steps, expected, method):
    solution = dp.solve_total(haddad_monmege(41, steps=steps), method=method)
    assert abs(solution.values[20] - expected) <= solution.error_bound <= 2e-8 * expected


@every_summed
@pytest.mark.parametrize("n_states", [41, 101])
def test_haddad_monmege_never_gives_another_number(n_states, method):
    cap = None if method["method"] == "auto" else 2000
    try:
        solution = dp.solve_total(haddad_monmege(n_states), max_iterations=cap, **method)
        assert solution.error_bound <= 1e-4
    except ConvergenceError as error:
        solution = error.solution
    assert solution is None or abs(solution.values[n_states // 2] - 0.7) <= solution.error_bound


@every_averaged
def test_two_states_that_swap(method):
    solution = dp.solve_average(build([({1: 1}, 0)], [({0: 1}, 2)]), **method)
    assert abs(solution.gain - 1) <= solution.error_bound <= 1e-8
    # A self-loop that cures the period must not leave the bias rescaled.
    assert solution.bias == pytest.approx([0, 1], abs=1e-7)


@every_averaged
def test_two_gains(method):
    solution = dp.solve_average(two_gains(), **method)
    assert_within_bound(solution, [2, 1, 2])
    assert solution.policy.tolist() == [1, 0, 0]
    with pytest.raises(ValueError, match="gains"):
        _ = solution.gain


@every_averaged
@pytest.mark.parametrize(
    ("job", "gain", "accept"),
    [
        (([0.5, 0.3, 0.2], [0.5, 0.1, 0.8], [2, 5, 4]), 0.8, [1, 0, 1]),
        (([0.2, 0.1], [0.25, 0.02], [3, 10]), 1 / 3, [1, 0]),
        (([1], [1], [1]), 0.5, [1]),
    ],
)
def test_crowdsourcing(job, gain, accept, method):
    solution = dp.solve_average(problems.Crowdsourcing(*job).mdp(), **method)
    assert_within_bound(solution, gain)
    assert solution.policy[1 : 1 + len(accept)].tolist() == accept


@every_averaged
def test_access_control(method):
    assert_within_bound(dp.solve_average(problems.access_control(), **method), 2.747642, 6.7)


@every_summed
def test_random_walk(method):
    solution = dp.solve_total(problems.random_walk(), **method)
    assert_within_bound(solution, [0, *np.linspace(-0.9, 0.9, 19), 0])


@pytest.mark.parametrize(("safe_reward", "quits"), [(0.70288, 0), (0.70290, 1)])
def test_the_one_armed_bandit_quits_at_the_gittins_index(safe_reward, quits):
    assert dp.solve_discounted(problems.one_armed_bandit(safe_reward), 0.9).policy[0] == quits


@every_summed
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("FrozenLake-v1", 0.542026),
        ("FrozenLake8x8-v1", 0.414640),
        ("CliffWalking-v1", -12.247898),
        ("Taxi-v4", 6.327464),
    ],
)
def test_gymnasium(name, expected, method):
    env = gymnasium.make(name)
    mdp = MDP.from_gymnasium(env)
    solution = dp.solve_discounted(mdp, 0.99, **method)
    assert solution.values.shape == solution.policy.shape == (env.observation_space.n,)
    assert mdp.initial @ solution.values == pytest.approx(expected, abs=7e-7)


def test_an_ending_transition_under_every_criterion():
    """The shortest way round the cliff has 13 steps, and the last one ends the process."""
    mdp = MDP.from_gymnasium(gymnasium.make("CliffWalking-v1"))
    total = dp.solve_total(mdp)
    assert total.values.shape == total.policy.shape == (48,)
    assert total.values[36] == pytest.approx(-13)
    assert total.q_values().shape == (48, 4)
    assert total.q_values()[36] == pytest.approx([-13, -113, -14, -14])
    assert len(total.to_frame()) == 48

    average = dp.solve_average(mdp)
    assert average.gains.shape == average.bias.shape == average.policy.shape == (48,)
    assert_within_bound(average, 0)

    final = np.full(48, -1000.0)
    values = dp.solve_finite(mdp, 13, final_values=final).values
    assert values.shape == (14, 48)
    assert values[:2, 36].tolist() == [-13, -1012]
    assert dp.bellman(mdp, final, 1.0)[0][[35, 36]].tolist() == [-1, -1001]
    assert dp.evaluate(mdp, total.policy, 0.5)[36] == pytest.approx(2 * (0.5**13 - 1))
    assert dp.occupancy(mdp, total.policy, 0.5)[[36, 24]] == pytest.approx([0.5, 0.25])


@every_summed
def test_frozen_lake_total(method):
    """The best chance of crossing is 14/17. Walking along the top row is a free loop."""
    mdp = MDP.from_gymnasium(gymnasium.make("FrozenLake-v1"))
    solution = dp.solve_total(mdp, **method)
    assert solution.values[0] == pytest.approx(14 / 17, abs=1e-8)
    assert dp.solve_total(mdp.under(solution.policy)).values[0] == pytest.approx(14 / 17)


def test_one_gain_where_ending_pays_well_but_once():
    env = gymnasium.Env()
    env.observation_space, env.action_space = (gymnasium.spaces.Discrete(n) for n in (1, 2))
    env.P = {0: {0: [(1.0, 0, 100.0, True)], 1: [(1.0, 0, 1.0, False)]}}
    solution = dp.solve_average(MDP.from_gymnasium(env))
    assert solution.gain == pytest.approx(1)
    assert solution.policy.tolist() == [1]
    assert solution.q_values().max() == pytest.approx(solution.bias[0], abs=1e-6)
