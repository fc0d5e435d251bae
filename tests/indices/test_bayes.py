import functools
import itertools
import pickle
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rlcore
from rlcore import indices
from rlcore.reference import indices as reference

PRIORS = [((1, 1), (1, 1)), ((0.5, 3), (0.5, 3)), ((1, 1), (2, 3)), ((30, 10), (0.25, 0.25))]


def states_before(horizon):
    """Rows of (successes of each arm, failures of each arm)."""
    return np.array([s for s in itertools.product(range(horizon), repeat=4) if sum(s) < horizon])


def test_known_value():
    assert indices.bayes_optimal(60).value == pytest.approx(38.562343246635564, abs=1e-12)


@settings(max_examples=40)
@given(st.integers(0, 45), st.sampled_from(PRIORS), st.booleans())
def test_against_the_reference(horizon, priors, policy):
    found = indices.bayes_optimal(horizon, priors=priors, policy=policy).value
    assert found == pytest.approx(reference.bayes_optimal(horizon, priors), abs=1e-12)


@pytest.mark.parametrize("priors", PRIORS[1:3])
def test_a_horizon_that_takes_threads(priors):
    found = indices.bayes_optimal(105, priors=priors).value
    assert found == pytest.approx(reference.bayes_optimal(105, priors), abs=1e-11)


@pytest.mark.parametrize("priors", PRIORS)
def test_every_action_is_optimal(priors):
    horizon = 13

    @functools.cache
    def worth(state):
        if sum(state) == horizon:
            return 0, 0
        options = []
        for arm, (a, b) in enumerate(priors):
            mean = Fraction(a + state[arm]) / Fraction(a + b + state[arm] + state[arm + 2])
            won, lost = (tuple(n + (i == k) for i, n in enumerate(state)) for k in (arm, arm + 2))
            options.append(mean * (1 + max(worth(won))) + (1 - mean) * max(worth(lost)))
        return options

    states = states_before(horizon)
    actions = indices.bayes_optimal(horizon, priors=priors).action(states[:, :2], states[:, 2:])
    for state, action in zip(map(tuple, states.tolist()), actions, strict=True):
        assert worth(state)[action] == max(worth(state))


@pytest.mark.parametrize("policy", [False, True])
def test_saving_and_pickling(policy, tmp_path):
    best, states = indices.bayes_optimal(9, priors=PRIORS[2], policy=policy), states_before(9)
    best.save(tmp_path / "best")
    stored = rlcore.load(Path(__file__).parent / "saved" / "v1" / "bayes_optimal.npz")
    for copy in (rlcore.load(tmp_path / "best"), pickle.loads(pickle.dumps(best)), stored):
        assert repr(copy) == repr(best)
        np.testing.assert_array_equal(
            *(b.action(states[:, :2], states[:, 2:]) for b in (copy, best))
        )


@pytest.mark.parametrize(
    "damage",
    [{"horizon": 10}, {"value": np.nan}, {"priors": (1, 1)}, {"cutoffs": np.full(165, 99, "u2")}],
)
def test_damaged_state_is_refused(damage):
    state = indices.bayes_optimal(9, policy=True)._state()
    with pytest.raises(ValueError, match=r"cutoffs|value|priors"):
        indices.BayesOptimal._restore({**state, **damage})
