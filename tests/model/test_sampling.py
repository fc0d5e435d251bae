"""Sampled steps follow the model."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.stats import chisquare

from rlcore import MDP, Transitions
from rlcore.reference import model as reference
from tests.model.support import forest, machine, random_arrays


def assert_drawn_from(counts, chances):
    """Each row of counts is a sample from that row of chances."""
    assert not counts[chances == 0].any()
    expected = chances * counts.sum(axis=-1, keepdims=True)
    common = expected > 5
    bins = [np.append(table[common], table[~common].sum()) for table in (counts, expected)]
    assert chisquare(*(table[bins[1] > 0] for table in bins)).pvalue > 1e-4


def tally(shape, *indices):
    counts = np.zeros(shape)
    np.add.at(counts, indices, 1)
    return counts


@pytest.mark.parametrize(("n_states", "n_actions"), [(4, 3), (33, 2), (101, 1), (3, 70)])
@pytest.mark.parametrize("fill", [0.4, 0.7])
def test_frequencies_of_actions_and_next_states(n_states, n_actions, fill):
    chances, rewards = random_arrays(n_states, n_actions, fill)
    policy = np.random.default_rng(1).dirichlet(np.ones(n_actions), n_states)
    steps = MDP(chances, rewards=rewards).sample(policy, 400_000, rng=0)
    counts = tally(chances.shape, steps.states, steps.actions, steps.next_states)
    assert_drawn_from(counts, chances)
    assert_drawn_from(counts.sum(axis=2), policy)
    assert (steps.rewards == rewards[steps.states, steps.actions]).all()
    assert (steps.states[1:] == steps.next_states[:-1]).all()


def test_the_reference_walk_follows_its_chain():
    chain = random_arrays(6, 1, 0.5)[0][:, 0]
    states = reference.walk(chain, 0, 20_000, np.random.default_rng(0))
    assert_drawn_from(tally(chain.shape, states[:-1], states[1:]), chain)


@pytest.mark.parametrize("n_states", [5, 100])
def test_episodes_start_from_the_live_part_of_initial(n_states):
    initial = np.random.default_rng(0).dirichlet(np.ones(n_states))
    mdp = MDP(sp.identity(n_states), rewards=np.zeros(n_states), initial=initial, terminal=1)
    steps = mdp.sample([0] * n_states, 100_000, max_episode_steps=1, rng=0)
    initial[1] = 0
    assert_drawn_from(tally(n_states, steps.states), initial / initial.sum())


def test_ends_and_time_limits():
    line = MDP(np.eye(4, k=1), costs=[1, 2, 3, 0], terminal=3, initial=0)
    steps = line.sample([0, 0, 0, -1], 7, max_episode_steps=3)
    assert steps.rewards.tolist() == [1, 2, 3, 1, 2, 3, 1]
    assert steps.next_states.tolist() == [1, 2, 3, 1, 2, 3, 1]
    assert np.flatnonzero(steps.terminated).tolist() == [2, 5]
    assert np.flatnonzero(steps.truncated).tolist() == [6]
    assert steps.minimize
    steps = line.sample([0, 0, 0, -1], 4, max_episode_steps=2)
    assert (steps.states.tolist(), steps.truncated.tolist()) == ([0, 1] * 2, [False, True] * 2)
    assert len(line.sample([0] * 4, 0)) == 0


def test_each_transition_pays_its_own_amount_also_under_a_policy():
    policy = {"new": "run", "worn": {"run": 0.5, "replace": 0.25, "sell": 0.25}}
    expected = {(0, 0, 0), (0, 2, 4), (2, 2, 2), (2, 0, 6), (2, 0, 10), (2, 1, -3)}
    for mdp, followed in ((machine(), policy), (machine().under(policy), [0, 0, 0])):
        steps = mdp.sample(followed, 2000, rng=0)
        assert set(zip(steps.states, steps.next_states, steps.rewards, strict=True)) == expected


def test_seeds():
    def states(rng):
        return forest().sample([0, 0, 0], 200, rng=rng).states.tolist()

    generator = np.random.default_rng(1)
    assert states(1) == states(np.random.SeedSequence(1)) == states(generator)
    assert states(1) != states(generator) != states(2)


def test_bad_requests():
    with pytest.raises(ValueError, match="n_steps must be at least 0"):
        forest().sample([0, 0, 0], -1)
    with pytest.raises(ValueError, match="max_episode_steps must be at least 1"):
        forest().sample([0, 0, 0], 1, max_episode_steps=0)
    with pytest.raises(ValueError, match="every initial state is terminal"):
        forest(terminal=0, initial=0).sample([0, 0, 0], 1)


def test_transitions_that_users_build():
    log = pd.DataFrame({"s": [0, 1, 2], "r": [1, 2, 3], "done": [0, 0, 1]}, [5, 3, 4])
    steps = Transitions(log.s, None, log.r.sort_index(), log.s + 1, log.done, minimize=True)
    steps = pickle.loads(pickle.dumps(steps))
    assert repr(steps) == "Transitions(3 steps, 1 terminated, 0 truncated, mean cost 2)"
    assert steps[1:].to_frame().to_dict("list") == {
        "state": [1, 2],
        "cost": [2, 3],
        "next_state": [2, 3],
        "terminated": [False, True],
        "truncated": [False, False],
    }
    with pytest.raises(TypeError, match="consecutive steps"):
        steps[::2]


def test_transitions_between_sparse_feature_vectors():
    features = sp.csr_array(np.eye(3))
    steps = Transitions(features, [0, 1, 0], [1, 2, 3], features.tocoo())
    assert steps[2:].next_states.toarray().tolist() == [[0, 0, 1]]
    assert len(steps.to_frame()) == 3


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (([0], [0, 0], [1, 2], [0, 0]), "states has 1 steps, but rewards has 2"),
        (([0], [0], [np.nan], [0]), r"rewards\[0\] is nan"),
        (([0], [-1], [1], [0]), r"actions\[0\] is -1"),
        (([0], [0], [1], [0], [2]), r"terminated\[0\] is 2"),
    ],
)
def test_bad_transitions(columns, message):
    with pytest.raises(ValueError, match=message):
        Transitions(*columns)
