"""Arms for the tests."""

import numpy as np
from hypothesis import strategies as st


def stochastic(weights):
    return weights / weights.sum(1, keepdims=True)


def random_chain(rng, n, successors=None):
    if successors is None:
        return rng.dirichlet(np.ones(n), n)
    weights = np.zeros((n, n))
    for _ in range(successors):
        weights[np.arange(n), rng.integers(n, size=n)] += rng.random(n)
    return stochastic(weights)


def queue(n, up, down):
    """Whole weights, out of 10, for a walk that stays put at its ends."""
    weights, states = np.diag(np.full(n, 10 - up - down)), np.arange(n)
    weights[states, np.minimum(states + 1, n - 1)] += up
    weights[states, np.maximum(states - 1, 0)] += down
    return weights


@st.composite
def awkward_arms(draw):
    """Whole weights and rewards for two actions, rich in ties, cycles and separate classes."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n = rng.integers(1, 6)
    passive, active = (
        np.eye(n, dtype=int)[rng.integers(n, size=(rng.integers(1, 3), n))].sum(0) for _ in range(2)
    )
    return passive, active, *rng.integers(-1, 2, (2, n))
