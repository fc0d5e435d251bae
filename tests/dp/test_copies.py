"""Large awkward models with exact answers: each state of a small one becomes many copies.

A transition leads to some copies of its target, so every copy has its original's value.
"""

from functools import partial
from random import Random

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, note, settings
from hypothesis import strategies as st

from rlcore import MDP, dp
from tests.dp import awkward, exact
from tests.dp.methods import AVERAGED, SUMMED

WIRINGS = {
    "apart": lambda copy, rng: [copy],
    "ring": lambda copy, rng: [np.roll(copy, 1)],
    "funnel": lambda copy, rng: [np.maximum(copy - 1, 0)],
    "walk": lambda copy, rng: [np.roll(copy, 1), np.roll(copy, -1)],
    "map": lambda copy, rng: [rng.choice(copy, len(copy))],
    "mixed": lambda copy, rng: [rng.permutation(copy) for _ in range(4)],
}


def enlarge(random, case, n_copies, discount):
    """The large model, each state's original, and what has been added to each state's value.

    Adding f(state) - discount * f(next state) to the rewards adds f to the values, and leaves
    the gains alone. It would spoil a free loop, so a discount of None adds nothing.
    """
    rng, copy = np.random.default_rng(random.getrandbits(32)), np.arange(n_copies)
    n_states = len(case.model) * n_copies
    numbers = rng.permutation(n_states) if random.random() < 0.5 else np.arange(n_states)
    numbers = numbers.reshape(-1, n_copies)
    origin = np.argsort(numbers.ravel()) // n_copies
    terminal = np.array([not choices for choices in case.model])[origin]
    wirings = random.sample(list(WIRINGS), random.randint(1, 2))
    print(f"{n_copies} copies, {wirings}")

    transitions, rewards = sp.csr_array((3 * n_states, n_states)), np.full((n_states, 3), -np.inf)
    for state, choices in enumerate(case.model):
        for action, (row, reward) in choices.items():
            rewards[numbers[state], action] = reward
            for target, chance in row.items():
                for landing in (ways := WIRINGS[random.choice(wirings)](copy, rng)):
                    place = 3 * numbers[state] + action, numbers[target, landing]
                    chances = np.full(n_copies, chance / len(ways))
                    transitions += sp.csr_array((chances, place), transitions.shape)
    added = np.zeros(n_states)
    if discount is not None:
        added = case.largest_reward * rng.normal(size=n_states) * ~terminal
        rewards += added[:, None] - discount * (transitions @ added).reshape(-1, 3)
    paid = {"costs" if case.minimize else "rewards": case.sign * rewards}
    return MDP(transitions, layout="state_action", terminal=terminal, **paid), origin, added


def check(criterion, random, case, sizes=(20, 70, 4000)):
    discount = random.choice([0.5, 0.95, 0.999])
    solve, methods, worth, shaping = {
        "discounted": (
            partial(dp.solve_discounted, discount=discount),
            SUMMED,
            lambda chain: chain.discounted(discount),
            discount,
        ),
        "total": (dp.solve_total, SUMMED, exact.Chain.totals, None),
        "average": (dp.solve_average, AVERAGED, exact.Chain.gains, 1),
    }[criterion]
    n_copies = random.choice(sizes)
    mdp, origin, added = enlarge(random, case, n_copies, shaping)
    if criterion == "total" and not exact.has_total(case.model, exact.ROUNDING):
        if not exact.has_total(case.model):
            with pytest.raises(ValueError, match=r"state \d"):
                solve(mdp)
        return
    best = np.array(exact.optimum(exact.in_fractions(case.model), worth), float)[origin]
    expected = case.sign * (best + added * (criterion == "discounted"))
    # What rounding the changed rewards can do to the answer.
    slack = 1e-14 * case.largest_reward / (1 - discount)

    for method in [methods[0], *random.sample(methods[1:], int(n_copies < 100))]:
        print(f"discount {discount}, {method}")
        solution = solve(mdp, **method)
        own = solve(mdp.under(solution.policy))
        for result, bound in (solution, 0), (own, own.error_bound):
            found = result.gains if criterion == "average" else result.values
            np.testing.assert_allclose(found, expected, 0, solution.error_bound + bound + slack)
        assert solution.error_bound <= 1e-6 * case.largest_reward / (1 - discount) + 1e-300


@pytest.mark.parametrize("criterion", ["discounted", "total", "average"])
@settings(max_examples=30)
@given(random=st.randoms(use_true_random=True))
def test_every_copy_has_the_value_of_its_original(criterion, random):
    case = awkward.draw(random, episodic=criterion == "total")
    note(case)
    check(criterion, random, case)


@pytest.mark.parametrize("seed", [40029, 40101, 40256])
def test_many_loops_whose_gains_tie_up_to_rounding(seed):
    random = Random(seed)
    check("average", random, awkward.draw(random))
