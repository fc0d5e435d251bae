"""One sweep, and a given policy's values and occupancy."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

from rlcore import MDP, dp, problems
from rlcore.reference import dp as reference
from tests.dp import awkward, exact
from tests.dp.models import build, puterman, two_gains


def draw_policy(random, case, n_actions):
    """A policy, deterministic or not, and the exact chain that it makes."""
    model = exact.in_fractions(case.model)
    if random.random() < 0.5:
        policy = [random.choice(list(choices) or [-1]) for choices in model]
        return policy, exact.Chain(model, policy)
    policy, mixed = np.zeros((len(model), n_actions)), []
    for state, choices in enumerate(model):
        for _ in range(4):
            policy[state, random.choice(list(choices) or [0])] += 0.25
        row, reward = {}, 0
        for action, (chances, paid) in choices.items():
            if weight := Fraction(policy[state, action]):
                row |= {j: row.get(j, 0) + weight * p for j, p in chances.items()}
                reward += weight * paid
        mixed.append(choices and {0: (row, reward)})
    return policy, exact.Chain(mixed, [0] * len(model))


def check_evaluate(random, case):
    mdp, discount = case.mdp(), random.choice([0, 0.5, 0.9, 0.9999])
    policy, chain = draw_policy(random, case, mdp.n_actions)
    note(f"{policy}, discount {discount}")
    expected = np.array(chain.discounted(discount), float)
    slack = 1e-8 * np.abs(expected).max() + 1e-14 * case.largest_reward / (1 - discount)
    assert np.abs(case.sign * dp.evaluate(mdp, policy, discount) - expected).max() <= slack


def check_occupancy(random, case):
    mdp, discount = case.mdp(), random.choice([0, 0.5, 0.9, 0.9999, "average", "average"])
    policy, chain = draw_policy(random, case, mdp.n_actions)
    note(f"{policy}, discount {discount}")

    def share(state):
        marked = [int(other == state) for other in chain.states]
        if discount == "average":
            return np.array(chain.gains(marked), float)
        return (1 - discount) * np.array(chain.discounted(discount, marked), float)

    shares = dp.occupancy(mdp, policy, discount)
    assert shares.min() >= 0
    assert shares == pytest.approx([mdp.initial @ share(state) for state in chain.states], abs=1e-8)


def check_bellman(random, case):
    model, discount = exact.in_fractions(case.model), random.choice([0, 0.5, 0.99, 1])
    values = [random.randint(-4, 4) * case.largest_reward * bool(choices) for choices in model]
    swept, policy = dp.bellman(case.mdp(), case.sign * np.array(values), discount)
    for choices, value, action in zip(model, case.sign * swept, policy, strict=True):
        worth = exact.action_values(choices, list(map(Fraction, values)), discount) or {-1: 0}
        best = pytest.approx(float(max(worth.values())), rel=0, abs=1e-14 * case.largest_reward)
        assert value == best
        assert float(worth[action]) == best


CHECKS = {"evaluate": check_evaluate, "occupancy": check_occupancy, "bellman": check_bellman}


@pytest.mark.parametrize("extreme", [False, True], ids=["ordinary", "extreme"])
@pytest.mark.parametrize("name", CHECKS)
@settings(max_examples=60)
@given(random=st.randoms(use_true_random=True))
def test_against_fractions(name, extreme, random):
    case = awkward.draw(random, extreme=extreme)
    note(case)
    CHECKS[name](random, case)


MODELS = {
    "garnet": lambda: problems.garnet(400, 3, 11, rng=0),
    "dense": lambda: problems.garnet(131, 5, None, rng=0),
    "inventory": lambda: problems.inventory(200, 50),
    "grid": lambda: problems.grid(45, shuffle=True, rng=0),
    "gambler": problems.gambler,
}


@pytest.mark.parametrize("name", MODELS)
def test_against_numpy(name):
    mdp, rng = MODELS[name](), np.random.default_rng(0)
    arrays, values = reference.arrays(mdp), rng.normal(size=mdp.n_states) * ~mdp.terminal
    swept, policy = dp.bellman(mdp, values, 0.999)
    expected = reference.q_values(arrays, values, 0.999)
    assert swept == pytest.approx(expected.max(axis=1), abs=1e-11)
    assert swept == pytest.approx(expected[np.arange(mdp.n_states), policy], abs=1e-11)

    expected = reference.evaluate(arrays, policy, 0.999)
    slack = 1e-8 * np.abs(expected).max()
    assert dp.evaluate(mdp, policy, 0.999) == pytest.approx(expected, abs=slack)
    expected = reference.occupancy(arrays, policy, 0.999, mdp.initial)
    assert np.abs(dp.occupancy(mdp, policy, 0.999) - expected).sum() < 1e-7


def test_the_average_occupancy_weighs_the_rewards_to_the_gain():
    mdp = problems.tandem_queue(30)
    solution = dp.solve_average(mdp)
    shares = dp.occupancy(mdp, solution.policy, "average")
    matrix, rewards = reference.chain(reference.arrays(mdp), solution.policy)
    assert shares.sum() == pytest.approx(1)
    assert np.abs(shares @ matrix - shares).sum() < 1e-10
    assert -shares @ rewards == pytest.approx(solution.gain)


def test_the_average_occupancy_of_a_queue_that_is_almost_always_full():
    """The shares span 400 orders of magnitude, so state 0 is no place to measure them from."""
    state = np.arange(420)
    transitions = np.zeros((420, 1, 420))
    transitions[state, 0, np.minimum(state + 1, 419)] = 0.9
    transitions[state, 0, np.maximum(state - 1, 0)] = 0.1
    mdp = MDP(transitions, rewards=state, layout="state_action")
    expected = 8 / 9 * 9.0 ** (state - 419)
    assert dp.occupancy(mdp, 0 * state, "average") == pytest.approx(expected, abs=1e-10)
    assert dp.solve_average(mdp).gain == pytest.approx(419 - 1 / 8)


def test_the_occupancy_starts_from_the_initial_state():
    mdp = MDP(np.roll(np.eye(3), 1, 1)[:, None], rewards=[0, 0, 0], initial=1)
    assert dp.occupancy(mdp, [0, 0, 0], 0.5) == pytest.approx([1 / 7, 4 / 7, 2 / 7])


def test_every_criterion_works_on_the_model_of_a_policy():
    assert dp.solve_average(two_gains().under([0, 0, 0])).gains == pytest.approx([1, 1, 2])
    half = two_gains().under([[0.5, 0.5], [1, 0], [1, 0]])
    assert dp.solve_average(half).gains == pytest.approx([1.5, 1, 2])
    assert dp.solve_finite(half, 2).values[0] == pytest.approx([51.5, 2, 4])
    assert dp.solve_discounted(puterman().under([1, 0]), 0.95).values == pytest.approx([-9, -20])


def test_a_terminal_state_is_worth_nothing_after_a_sweep():
    swept, policy = dp.bellman(build([({0: 1}, 1)], []), [3, 5], 0.5)
    assert swept.tolist() == [2.5, 0]
    assert policy.tolist() == [0, -1]
