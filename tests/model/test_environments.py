"""Models from Gymnasium's environments."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete

from rlcore import MDP
from tests.model.support import assert_invariants, by_label, optimal_values


class Corridor(gymnasium.Env):
    """Numbered from other than 0. Entering 11 ends the episode only when coming from 12."""

    def __init__(self):
        self.observation_space, self.action_space = Discrete(3, start=10), Discrete(2, start=-1)
        self.P = {
            10: {-1: [], 0: [(1.0, 11, 1, False)]},
            11: {-1: [(1.0, 10, 0, False)], 0: [(1.0, 12, 2, False)]},
            12: {-1: [(1.0, 11, 4, True)], 0: [(1.0, 12, 0, False)]},
        }


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("FrozenLake-v1", 0.542026),
        ("FrozenLake8x8-v1", 0.414640),
        ("CliffWalking-v1", -12.247898),
        ("Taxi-v4", 6.327464),
    ],
)
def test_known_values(name, value):
    env = gymnasium.make(name)
    mdp = MDP.from_gymnasium(env)
    assert (mdp.n_states, mdp.n_actions) == (env.observation_space.n, env.action_space.n)
    assert mdp.initial @ optimal_values(mdp, 0.99) == pytest.approx(value, abs=1e-6)
    assert_invariants(mdp)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("CliffWalkingSlippery-v1", {}),
        ("FrozenLake-v1", {"success_rate": 1.0}),
        ("Taxi-v4", {"is_rainy": True}),
    ],
)
def test_expected_rewards_and_sampled_steps_are_those_of_the_table(name, options):
    env = gymnasium.make(name, **options)
    table, mdp = env.unwrapped.P, MDP.from_gymnasium(env)
    states, actions, _, rewards = mdp.to_pairs()
    means = [sum(p * r for p, _, r, _ in table[s][a]) for s, a in zip(states, actions, strict=True)]
    assert rewards == pytest.approx(means)
    uniform = np.full((mdp.n_states, mdp.n_actions), 1 / mdp.n_actions)
    steps = mdp.sample(uniform, 50_000, rng=0).to_frame().drop_duplicates()
    assert steps.terminated.any()
    for state, action, reward, landing, ended, _ in steps.itertuples(index=False):
        assert (landing, reward, ended) in [entry[1:] for entry in table[state][action] if entry[0]]


def test_one_next_state_with_two_rewards_pays_each():
    mdp = MDP.from_gymnasium(gymnasium.make("CliffWalkingSlippery-v1"))
    steps = mdp.sample([0] * 48, 1000, max_episode_steps=1, rng=0)
    assert set(steps.rewards[steps.next_states == 36]) == {-1, -100}


def test_spaces_that_start_elsewhere_and_an_ending_in_a_live_state():
    mdp = MDP.from_gymnasium(Corridor())
    assert (mdp.states, mdp.actions) == (range(10, 13), range(-1, 1))
    assert not mdp.terminal.any()
    assert by_label(mdp)[12, -1] == ({}, 4)
    assert optimal_values(mdp, 0.5) == pytest.approx([3, 4, 4])
    chain = mdp.under({10: 0, 11: 0, 12: -1})
    steps = chain.sample([0] * 3, 50, rng=0)
    assert set(steps.next_states[steps.terminated]) == {1}
    assert (steps.terminated == (steps.states == 2)).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gymnasium.make("Taxi-v4", fickle_passenger=True), "fickle_passenger"),
        (lambda: gymnasium.make_vec("FrozenLake-v1", 2), "vector environment"),
        (lambda: gymnasium.make("CartPole-v1"), "no table of transitions"),
        (lambda: gymnasium.wrappers.ClipReward(Corridor(), 0, 1), "wrapped in ClipReward"),
        (lambda: "Taxi-v4", "must be an environment"),
    ],
)
def test_environments_that_no_table_describes(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        MDP.from_gymnasium(make())


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([(1.0, 13, 0, False)], r"P\[11\]\[0\] holds .* states run from 10 to 12"),
        ([(1.0, 12, 0)], r"P\[11\]\[0\] holds .* an entry must be"),
        ([(1.0, 12, 0, 2)], "terminated must be true or false"),
        (None, r"P\[11\]\[0\] must be a list"),
        ([(0.5, 11, 0, True)], "state 11, action 0 sum to 0.5"),
        ([(-1.0, 11, 0, True)], "action 0 leads to state 11 with probability -1"),
    ],
)
def test_bad_tables(entries, message):
    env = Corridor()
    env.P[11][0] = entries
    with pytest.raises(ValueError, match=message):
        MDP.from_gymnasium(env)
