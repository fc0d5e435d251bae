"""Agents, one call at a time."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from rlcore import DivergenceError, td
from rlcore.reference import td as reference
from tests.td.streams import KINDS, LEARNER_STEPS, TRACES, random_stream, reference_steps

AGENTS = {"sarsa": td.Sarsa, "expected": td.ExpectedSarsa, "q": td.QLearning}
every_agent = pytest.mark.parametrize("make", AGENTS.values())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", AGENTS)
@settings(max_examples=15)
@given(
    lam=st.sampled_from([0.0, 0.5, 0.9, 1.0]),
    discount=st.sampled_from([1.0, 0.9, "average"]),
    trace=st.sampled_from(TRACES),
    minimize=st.booleans(),
    falling=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_matches_the_reference(kind, method, lam, discount, trace, minimize, falling, seed):
    average = discount == "average"
    lam = min(lam, 0.95) if average else lam
    stream = random_stream(kind, 120, seed, 0 if average else 0.03)
    rng = np.random.default_rng(seed + 1)
    start = rng.normal(size=(stream.features.n_features, 3))
    actions = rng.integers(3, size=121)
    masks = (rng.random((121, 3)) < 0.6) | np.eye(3, dtype=bool)[actions]
    step = td.RobbinsMonro(LEARNER_STEPS[kind]) if falling else LEARNER_STEPS[kind]
    agent = AGENTS[method](
        stream.features,
        3,
        discount=discount,
        lam=lam,
        step_size=step,
        epsilon=0.3,
        minimize=minimize,
        initial_weights=start,
        trace=trace,
        gain_step_size=0.1 if average else None,
    )
    twin = reference.Agent(
        method,
        0.3,
        -1 if minimize else 1,
        start,
        1.0 if average else discount,
        lam,
        reference_steps(kind, step),
        trace,
        gain_step_size=(lambda n: 0.1) if average else None,
    )
    for t in range(120):
        following = {"next_action": actions[t + 1], "next_available": masks[t + 1]}
        state, *rest = stream.step(t)
        error = agent.update(state, actions[t], *rest, **following)
        x, *rest = stream.vector_step(t)
        assert error == pytest.approx(twin.step(x, actions[t], *rest, **following), abs=1e-10)
    assert_allclose(agent.weights, twin.weights, atol=1e-10)
    values = stream.vectors @ twin.weights
    assert_allclose(agent.q_values(stream.path), values, atol=1e-9)
    scores = np.where(masks, -values if minimize else values, -np.inf)
    chosen = agent.greedy(stream.path, masks)
    assert_allclose(scores[np.arange(121), chosen], scores.max(axis=1), atol=1e-9)


@pytest.mark.parametrize(("second_action", "first_value"), [(0, 6.0), (1, 1.0)])
def test_an_action_that_is_not_greedy_cuts_the_trace(second_action, first_value):
    start = [[0, 0], [1, 0], [0, 0]]
    agent = td.QLearning(td.Tabular(3), 2, discount=1, lam=1, step_size=1.0, initial_weights=start)
    agent.update(0, 0, 0.0, 1)
    agent.update(1, second_action, 6.0, 2, terminated=True)
    assert agent.q_values(0)[0] == first_value
    assert agent.q_values(1)[second_action] == 6


@every_agent
def test_close_values_do_not_tie_and_exact_ties_are_fair(make):
    start = [[1000, 1000.005, 0], [7, 0, 7]]
    agent = make(td.Tabular(2), 3, discount=0.9, epsilon=0, initial_weights=start, rng=0)
    assert {agent.act(0) for _ in range(200)} == set(agent.greedy([0] * 200)) == {1}
    for chosen in ([agent.act(1) for _ in range(4000)], agent.greedy([1] * 4000)):
        assert_allclose(np.bincount(chosen) / 4000, [0.5, 0, 0.5], atol=0.03)


@every_agent
def test_exploration_is_uniform_over_the_available_actions(make):
    agent = make(td.Dense(1), 4, discount=0.9, epsilon=0.3, initial_weights=[[9, 1, 2, 3]], rng=0)
    chosen = [agent.act([1.0], [False, True, True, True]) for _ in range(10_000)]
    assert 0 not in chosen
    assert_allclose(np.bincount(chosen) / 10_000, [0, 0.1, 0.1, 0.8], atol=0.015)


@pytest.mark.parametrize(
    ("features", "first", "second"),
    [(td.Tabular(2), 0, 1), (td.Dense(2), [1, 0], [0, 1]), (td.Sparse(2), [0], [1])],
)
def test_sarsa_takes_the_action_that_it_bootstrapped_from(features, first, second):
    start = [[0, 0, 0], [10, 20, 30]]
    agent = td.Sarsa(
        features, 3, discount=1, step_size=1e-9, epsilon=1, initial_weights=start, rng=0
    )
    planned, elsewhere = [], []
    for _ in range(60):
        planned.append(round(agent.update(first, 0, 0.0, second)) // 10 - 1)
        assert agent.act(second) == planned[-1]
        drawn = round(agent.update(first, 0, 0.0, second)) // 10 - 1
        elsewhere.append(agent.act(first) == drawn)
        agent.update(first, 0, 0.0, second)
        assert agent.act(second, [0, 1, 0]) == 1
    assert set(planned) == {0, 1, 2}
    assert not all(elsewhere)


@every_agent
def test_looking_at_an_agent_does_not_change_what_it_does(make):
    watched, alone = (make(td.Tabular(2), 4, discount=0.9, rng=3) for _ in "ab")
    for _ in range(50):
        watched.greedy([0, 1])
        assert watched.act(0) == alone.act(0)


@every_agent
def test_a_rejected_update_changes_nothing(make):
    agent, twin = (make(td.Tabular(3), 2, discount=0.9, lam=0.5, rng=0) for _ in "ab")
    for each in (agent, twin):
        each.update(0, 1, 1.0, 1)
    for arguments, options, message in [
        ((3, 0, 1.0, 1), {}, "state is 3"),
        ((1, 2, 1.0, 1), {}, "action must be at most 1"),
        ((1, -1, 1.0, 1), {}, "action must be at least 0"),
        ((1, 0, np.nan, 1), {}, "reward must be finite"),
        ((1, 0, 1.0, -1), {}, "next_state is -1"),
        ((1, 0, 1.0, 2, 2), {}, "terminated is 2"),
        ((1, 0, 1.0, 2), {"next_available": [0, 0]}, "no action is available"),
        ((1, 0, 1.0, 2), {"next_available": [1]}, "mask of 2 entries"),
        ((1, 0, 1.0, 2), {"next_available": [1, 0], "next_action": 1}, "not available"),
    ]:
        with pytest.raises(ValueError, match=message):
            agent.update(*arguments, **options)
    for each in (agent, twin):
        each.update(1, each.act(1), 2.0, 2)
    assert_array_equal(agent.weights, twin.weights)


def test_off_policy_divergence_is_an_error():
    agent = td.QLearning(td.Dense(1), 1, discount=0.99, step_size=0.1, initial_weights=1.0)
    with pytest.raises(DivergenceError):
        [agent.update([1.0], 0, 0.0, [2.0]) for _ in range(1000)]
    assert abs(agent.weights).max() < 1e9


def test_epsilon_can_be_set_and_is_checked():
    agent = td.Sarsa(td.Tabular(1), 2, discount=0.9, epsilon=1, initial_weights=[[0, 1]], rng=0)
    agent.epsilon = 0
    assert {agent.act(0) for _ in range(100)} == {1}
    with pytest.raises(ValueError, match="epsilon must be in"):
        agent.epsilon = 1.5


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize("discount", [0.5, 1.0])
@pytest.mark.parametrize("lam", [0.0, 0.8])
def test_a_free_loop_keeps_no_overestimate_and_is_not_greedy(minimize, discount, lam):
    sign = -1 if minimize else 1
    agent = td.QLearning(td.Tabular(1), 3, discount=discount, lam=lam, minimize=minimize, rng=0)
    # Action 0 ends the process: once with great luck, and from then on with 1. The others stay.
    for reward in [10.0] + [1.0] * 2000:
        agent.update(0, 0, sign * reward, None, terminated=True)
        agent.update(0, 1, 0.0, 0)
        agent.update(0, 2, 0.0, 0)
    for copy in agent, pickle.loads(pickle.dumps(agent)):
        assert_allclose(sign * copy.q_values(0), [1, discount, discount], atol=0.01)
        assert_allclose(sign * copy.weights, [[1, discount, discount]], atol=0.01)
        assert not copy.greedy([0] * 50).any()
        assert copy.steps == 3 * 2001


def test_a_free_loop_is_best_where_all_else_loses():
    agent = td.QLearning(td.Tabular(1), 2, discount=1.0)
    agent.update(0, 0, -1.0, None, terminated=True)
    agent.update(0, 1, 0.0, 0)
    assert agent.q_values(0).tolist() == [-1, 0]
    assert agent.greedy(0) == 1


def test_an_action_that_only_sometimes_stays_is_learned_in_full():
    agent = td.QLearning(td.Tabular(1), 2, discount=0.5)
    for _ in range(5000):
        agent.update(0, 0, 1.0, None, terminated=True)
        agent.update(0, 1, 0.0, 0)
        agent.update(0, 1, 6.0, None, terminated=True)
    # q = (0.5 q + 6) / 2
    assert_allclose(agent.q_values(0), [1, 4], atol=0.01)
