"""Training in a model and in Gymnasium."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

from rlcore import MDP, DivergenceError, dp, problems, td
from rlcore.reference import td as reference

AGENTS = [td.Sarsa, td.ExpectedSarsa, td.QLearning]


def for_model(make, mdp, **options):
    return make(td.Tabular(mdp.n_states), mdp.n_actions, **{"discount": 0.9, "rng": 0} | options)


class Maze(gymnasium.Env):
    """Fixed moves and rewards, so that an agent's own draws decide everything."""

    def __init__(self, first_state=0, first_action=0):
        rng = np.random.default_rng(4)
        self.moves, self.pay = rng.integers(8, size=(8, 3)), rng.integers(-2, 2, size=(8, 3))
        self.observation_space = spaces.Discrete(8, start=first_state)
        self.action_space = spaces.Discrete(3, start=first_action)

    def mdp(self):
        moves = np.eye(8)[self.moves]
        return MDP(moves, rewards=self.pay, layout="state_action", terminal=[7], initial=0)

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return self.observation_space.start, {}

    def step(self, action):
        assert action in self.action_space
        pair = self.state, action - self.action_space.start
        self.state = self.moves[pair]
        return self.state + self.observation_space.start, self.pay[pair], self.state == 7, False, {}


@pytest.mark.parametrize("make", AGENTS)
@pytest.mark.parametrize("lam", [0.0, 0.8])
@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize("step_size", [None, 0.5, 1.0])
def test_the_compiled_loop_equals_act_and_update(make, lam, minimize, step_size):
    env = Maze(first_state=-3, first_action=5)
    options = {"lam": lam, "minimize": minimize, "step_size": step_size, "epsilon": 0.3}
    compiled, looped = (for_model(make, env.mdp(), trace="true_online", **options) for _ in "ab")
    for n_steps in (700, 300):
        first = td.train(compiled, env.mdp(), n_steps, max_episode_steps=9)
        second = td.train(looped, env, n_steps, max_episode_steps=9)
        assert_array_equal(compiled.weights, looped.weights)
        assert_array_equal(first.episode_returns, second.episode_returns)
        assert_array_equal(first.episode_lengths, second.episode_lengths)
        assert first.total_reward == second.total_reward
        assert 0 <= n_steps - first.episode_lengths.sum() < 9 == first.episode_lengths.max()


def test_q_learning_and_its_numpy_twin_find_the_exact_values():
    env = Maze()
    exact = dp.solve_discounted(env.mdp(), 0.9, tol=1e-12).q_values()
    agent, q = for_model(td.QLearning, env.mdp(), step_size=1.0, epsilon=1), np.zeros((8, 3))
    td.train(agent, env.mdp(), 20_000)

    def step(state, action):
        return env.moves[state, action], env.pay[state, action], env.moves[state, action] == 7

    reference.q_learning(q, lambda: 0, step, 20_000, 0.9, 1.0, 1.0, np.random.default_rng(0))
    reached = q.any(axis=1)
    assert reached.sum() >= 5
    assert_allclose(agent.weights[reached], exact[reached], atol=1e-6)
    assert_allclose(q[reached], exact[reached], atol=1e-6)


def test_taxi_is_solved_and_its_endings_are_respected():
    mdp = MDP.from_gymnasium(gymnasium.make("Taxi-v4"))
    agent = for_model(td.QLearning, mdp, discount=0.99)
    result = td.train(agent, mdp, 2_000_000, rng=0)
    assert mdp.initial @ agent.q_values(range(500)).max(axis=1) == pytest.approx(6.327464, abs=0.1)
    assert len(result.episode_returns) == len(result.episode_lengths) > 100_000
    assert 0 <= 2_000_000 - result.episode_lengths.sum() < 200


@pytest.mark.parametrize("make", AGENTS)
def test_unavailable_actions_are_never_picked_afterwards(make):
    mdp = MDP(
        np.broadcast_to(np.eye(3)[[1, 2, 2], None], (3, 3, 3)),
        costs=[[np.inf, 5, 2], [3, np.inf, np.inf], [0, 0, 0]],
        layout="state_action",
        terminal=[2],
    )
    agent = for_model(make, mdp, discount=1, epsilon=0.5, step_size=0.5)
    assert td.train(agent, mdp, 2000).minimize
    assert agent.greedy([0, 1, 2]).tolist() == [agent.greedy(s) for s in range(3)] == [2, 0, -1]
    assert {agent.act(0) for _ in range(200)} == {1, 2}
    assert_allclose(agent.q_values([0, 1, 2]), [[np.inf, 8, 5], [3, np.inf, np.inf], [0, 0, 0]])
    assert agent.update(0, 2, 2.0, 1) == pytest.approx(0)
    with pytest.raises(ValueError, match="no action is available in state 2"):
        agent.act(2)
    assert agent.act(0, [1, 0, 0]) == 0


def test_an_agent_does_not_mix_costs_with_rewards():
    costs, rewards = problems.tandem_queue(1), problems.grid(2)
    agent = for_model(td.QLearning, costs)
    td.train(agent, costs, 10)
    with pytest.raises(ValueError, match="has learned from costs"):
        td.train(agent, rewards, 10)
    stubborn = for_model(td.QLearning, costs, minimize=False)
    assert not td.train(stubborn, costs, 10).minimize


def test_seeds_repeat_a_run_and_a_shared_seed_does_not_tie_outcomes_to_exploration():
    coin = MDP(np.full((2, 1, 2), 0.5), rewards=[0, 1], layout="state_action")
    totals = [
        td.train(for_model(td.QLearning, coin), coin, 500, rng=s).total_reward for s in (1, 1, 2)
    ]
    assert totals[0] == totals[1] != totals[2]
    gamble = MDP(
        np.full((2, 2, 2), 0.5),
        rewards=np.array([[[1, 0], [0, 1]]] * 2),
        layout="state_action",
        initial=0,
    )
    agents = [for_model(td.Sarsa, gamble, epsilon=0.5, rng=seed) for seed in range(400)]
    paid = [td.train(agent, gamble, 2, rng=seed).total_reward for seed, agent in enumerate(agents)]
    assert np.mean(paid) == pytest.approx(1, abs=0.12)


def test_a_gymnasium_time_limit_bootstraps():
    env = gymnasium.wrappers.TimeLimit(Maze(), 1)
    agent = for_model(td.QLearning, Maze().mdp(), step_size=1.0, epsilon=1, initial_weights=10.0)
    assert td.train(agent, env, 50).episode_lengths.tolist() == [1] * 50
    moves, pay = env.unwrapped.moves[0], env.unwrapped.pay[0]
    assert 0 not in moves
    assert_allclose(agent.weights[0], pay + 9 * (moves != 7))


def test_tuples_of_discrete_observations_are_numbered():
    env = gymnasium.make("Blackjack-v1")
    first, second = (td.Sarsa(td.Tabular(32 * 11 * 2), 2, discount=1, rng=0) for _ in "ab")
    for agent in (first, second):
        td.train(agent, env, 3000, rng=0)
    assert_array_equal(first.weights, second.weights)
    stick, hit = first.weights.reshape(32, 11, 2, 2)[20, 1:, 0].mean(axis=0)
    assert stick > 0 > hit


def test_an_observation_that_is_written_over_is_copied():
    class Counter(gymnasium.Env):
        observation_space, action_space = spaces.Box(0, 1, (1, 2)), spaces.Discrete(1)

        def reset(self, *, seed=None, options=None):
            self.seen = np.array([[1.0, 0.0]])
            return self.seen, {}

        def step(self, action):
            self.seen[:] = [0, 1]
            return self.seen, 4.0, False, True, {}

    agent = td.Sarsa(td.Dense(2), 1, discount=0.5, step_size=1.0)
    td.train(agent, Counter(), 1)
    assert agent.weights.tolist() == [[4], [0]]


@pytest.mark.parametrize(
    ("features", "n_actions", "env", "error", "message"),
    [
        (
            td.Tabular(16),
            4,
            lambda: gymnasium.make_vec("FrozenLake-v1", 2),
            TypeError,
            "SyncVectorEnv",
        ),
        (td.Dense(3), 1, lambda: gymnasium.make("Pendulum-v1"), ValueError, "must be Discrete"),
        (td.Tabular(4), 2, lambda: gymnasium.make("CartPole-v1"), ValueError, "use td.TileCoder"),
        (td.Dense(3), 2, lambda: gymnasium.make("CartPole-v1"), ValueError, r"shape \(3,\)"),
        (td.Tabular(9), 3, Maze, ValueError, r"td.Tabular\(8\)"),
        (td.Dense(3), 2, problems.forest, ValueError, r"td.Tabular\(3\)"),
        (td.Tabular(3), 3, problems.forest, ValueError, "env has 2 actions, but agent has 3"),
        (td.Tabular(3), 2, lambda: "Taxi-v4", TypeError, "must be an MDP or a Gymnasium"),
    ],
)
def test_an_environment_that_does_not_fit_is_refused(features, n_actions, env, error, message):
    agent = td.QLearning(features, n_actions, discount=0.9)
    with pytest.raises(error, match=message):
        td.train(agent, env(), 10)
    assert agent.steps == 0


def test_the_average_is_refused_where_the_process_ends():
    grid = problems.grid(2)
    with pytest.raises(ValueError, match="no long-run average"):
        td.train(for_model(td.Sarsa, grid, discount="average"), grid, 10)
    learner = td.TDLambda(td.Tabular(2), discount="average")
    with pytest.raises(ValueError, match="no long-run average"):
        learner.learn([0, 1], [1, 1], [1, 0], terminated=[False, True])
    with pytest.raises(ValueError, match="no long-run average"):
        learner.update(0, 1, 1, True)
    assert learner.steps == 0


def test_divergence_in_training_is_an_error():
    forest = problems.forest()
    with pytest.raises(DivergenceError):
        td.train(for_model(td.QLearning, forest, step_size=50.0, epsilon=1), forest, 100_000)


def test_a_result_prints_usefully():
    grid = problems.grid(2, slip=0)
    assert repr(td.train(for_model(td.Sarsa, grid), grid, 0)) == "Training(0 steps, 0 episodes)"
    assert repr(td.train(for_model(td.Sarsa, grid), grid, 3, max_episode_steps=1)) == (
        "Training(3 steps, 3 episodes, mean reward -1 a step, -1 an episode over the last 3)"
    )
