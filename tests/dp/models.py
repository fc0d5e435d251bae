"""Models that several test files use."""

import numpy as np
import scipy.sparse as sp

from rlcore import MDP, dp
from tests.dp.awkward import Case


def build(*model, minimize=False):
    """From each state's list of ({next state: chance}, reward); an empty list is terminal."""
    return Case([dict(enumerate(pairs)) for pairs in model], "sparse", minimize).mdp()


def puterman():
    return build([({0: 0.5, 1: 0.5}, 5), ({1: 1}, 10)], [({1: 1}, -1)])


def two_gains():
    return build([({1: 1}, 100), ({2: 1}, 0)], [({1: 1}, 1)], [({2: 1}, 2)])


def haddad_monmege(n_states, *, steps=False):
    """A walk that keeps falling back to its centre. Pays 1 for ending at 0, or for each step."""
    centre, last = n_states // 2, n_states - 1
    transitions = np.zeros((n_states, 1, n_states))
    for state in range(1, last):
        transitions[state, 0, [centre, state - 1 if state < centre else state + 1]] = 0.5
    transitions[centre, 0, centre - 1 : centre + 2] = 0.7, 0, 0.3
    rewards = np.ones(n_states) if steps else transitions[:, 0, 0]
    return MDP(transitions, rewards=rewards, layout="state_action", terminal=[0, last])


def jumps(next_states, rewards, **options):
    """A deterministic model from its (S, A) next states."""
    size = next_states.size
    parts = np.ones(size), next_states.ravel(), np.arange(size + 1)
    matrix = sp.csr_array(parts, (size, len(next_states)))
    return MDP(matrix, rewards=rewards, layout="state_action", **options)


def assert_within_bound(solution, expected, digits=15):
    """`expected` is right to so many significant digits of its largest entry."""
    found = solution.gains if hasattr(solution, "gains") else solution.values
    expected = np.broadcast_to(np.asarray(expected, float), found.shape)
    size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(found, expected, 0, solution.error_bound + size * 10.0**-digits)
    assert solution.error_bound <= 1e-4 * size or solution.error_bound < 1e-7


SOLVERS = {
    "discounted": lambda mdp, **options: dp.solve_discounted(mdp, 0.9, **options),
    "total": dp.solve_total,
    "average": dp.solve_average,
    "finite": lambda mdp, **options: dp.solve_finite(mdp, 3, **options),
}
