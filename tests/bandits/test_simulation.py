"""Regret experiments."""

import random

import numpy as np
import pytest
from scipy import stats
from threadpoolctl import threadpool_limits

from rlcore import bandits, bounds
from rlcore.bandits import UCB, Bernoulli, Beta, Gaussian, RewardTable, simulate
from rlcore.reference import bandits as reference
from tests.bandits.helpers import assert_same, every_policy, play, state_of

ARMS = Bernoulli([0.3, 0.6, 0.5])


class RoundRobin:
    """A user's own policy. What it is told goes to a list that its copies share."""

    def __init__(self, n_arms, log):
        self.n_arms, self.t, self.report = n_arms, 0, log.append

    def select(self):
        self.t += 1
        return self.t % self.n_arms

    def update(self, arm, reward):
        self.report((self.t, arm, reward))


def rewards_of(arms, horizon):
    log = []
    simulate(RoundRobin(len(arms), log), arms, horizon * len(arms), rng=0)
    _, played, rewards = np.transpose(log)
    return [rewards[played == arm] for arm in range(len(arms))]


@every_policy
def test_regret_is_gap_times_pulls_and_the_policy_is_unchanged(make):
    policy = make(3, rng=0)
    play(policy, 5)
    before = state_of(policy)
    sim = simulate(policy, ARMS, 1234, runs=7, delay=3, rng=0)
    assert state_of(policy) == before
    assert sim.times[-1] == 1234
    assert sim.regret.shape == sim.realized_regret.shape == (7, 100)
    assert sim.pulls.sum(1).tolist() == [1234] * 7
    np.testing.assert_allclose(sim.regret[:, -1], sim.pulls @ ARMS.gaps)
    assert (np.diff(sim.regret) >= 0).all()


@every_policy
@pytest.mark.parametrize("n_arms", [3, 200])
def test_threads_runs_and_checkpoints_change_no_run(make, n_arms):
    arms = Beta(np.linspace(0.5, 3, n_arms), 2)
    with threadpool_limits(3):
        many = simulate(make(n_arms), arms, 3000, runs=11, rng=5)
    with threadpool_limits(1):
        assert_same(many, simulate(make(n_arms), arms, 3000, runs=11, rng=5))
    few = simulate(make(n_arms), arms, 3000, runs=2, times=[30, 60], rng=5)
    assert few.times.tolist() == [30, 60, 3000]
    np.testing.assert_array_equal(few.regret, many.regret[:2, [0, 1, -1]])


@every_policy
def test_serving_and_simulation_agree_on_average(make):
    table = np.random.default_rng(0).random((300, 4))
    policy = make(4, rng=0)
    policy.update_many(range(4), table[0], [0.25] * 4)
    sim = simulate(policy, RewardTable(table), 300, runs=400, rng=0)
    served = np.zeros((60, 4))
    for run in range(60):
        server = policy._restore(policy._state())
        server._reseed(run)
        for row in table:
            arm = server.select()
            server.update(arm, row[arm])
            served[run, arm] += 1
    error = sim.pulls.std(0) / np.sqrt(50)
    assert (abs(served.mean(0) - sim.pulls.mean(0)) <= 4 * error).all()


def test_ucb_matches_its_twin_round_by_round():
    table = np.random.default_rng(0).random((2000, 5)) * [1, 0.9, 0.8, 0.7, 0.6]
    policy, plain = UCB(5), reference.UCB(5)
    for each in (policy, plain):
        each.update_many(np.arange(5), table[-1])
    earned = []
    for row in table:
        arm = plain.select()
        plain.update(arm, row[arm])
        earned.append(row[arm])
    sim = simulate(policy, RewardTable(table), 2000, times=range(1, 2001))
    expected = table.cumsum(0).max(1) - np.cumsum(earned)
    np.testing.assert_allclose(sim.regret[0], expected, atol=1e-9)
    np.testing.assert_array_equal(sim.regret, sim.realized_regret)


def test_a_thousand_runs_have_distinct_streams():
    sim = simulate(bandits.GaussianThompson(2), Gaussian([0, 1]), 3, runs=1000, rng=0)
    assert len(set(sim.realized_regret[:, -1])) == 1000


def test_an_arms_nth_reward_is_the_same_for_every_policy():
    arms = Beta([1, 2, 3], 2)
    totals = np.pad(np.cumsum(rewards_of(arms, 500), 1), ((0, 0), (1, 0)))
    for policy in (UCB(3), bandits.Thompson(3), bandits.EXP3(3)):
        sim = simulate(policy, arms, 500, rng=0)
        earned = totals[range(3), sim.pulls[0]].sum()
        assert sim.realized_regret[0, -1] == pytest.approx(500 * 0.6 - earned)


def test_rewards_have_the_stated_distributions():
    shapes = [(1, 1), (0.3, 2), (5, 0.7), (1.2, 400), (1e6, 2e6)]
    for draws, shape in zip(rewards_of(Beta(*np.transpose(shapes)), 20_000), shapes, strict=True):
        assert stats.kstest(draws, stats.beta(*shape).cdf).pvalue > 1e-3
    never, some, always = rewards_of(Bernoulli([0, 0.3, 1]), 20_000)
    assert (never.max(), always.min()) == (0, 1)
    assert stats.binomtest(int(some.sum()), 20_000, 0.3).pvalue > 1e-3
    (tiny,) = rewards_of(Beta([1e-9], 3e-9), 4000)
    assert stats.binomtest(int(tiny.sum()), 4000, 0.25).pvalue > 1e-3


def test_normal_rewards_are_normal_in_the_tails_too():
    policy = bandits.EpsilonGreedy(1, reward_range=None)
    sim = simulate(policy, Gaussian([5], 2), 1, runs=2_000_000, rng=0)
    edges = np.concatenate([[-np.inf], np.linspace(-4.2, 4.2, 85), [np.inf]])
    counts, _ = np.histogram(sim.realized_regret / 2, edges)
    assert stats.chisquare(counts, 2e6 * np.diff(stats.norm.cdf(edges))).pvalue > 1e-3


@pytest.mark.parametrize("delay", [0, 1, 7, 20, 10**12])
def test_a_reward_arrives_after_that_many_more_selects(delay):
    log, table = [], np.arange(40.0).reshape(20, 2)
    simulate(RoundRobin(2, log), RewardTable(table), 20, delay=delay)
    assert log == [(t + delay, t % 2, table[t - 1, t % 2]) for t in range(1, 21 - delay)]


def test_regret_stays_within_the_proved_bounds():
    def regret(policy, arms):
        return simulate(policy, arms, 5000, runs=100, rng=0).regret[:, -1].mean()

    assert regret(UCB(3), ARMS) < bounds.ucb_regret(ARMS.means, 5000)
    assert regret(bandits.KLUCB(3), ARMS) < regret(UCB(3), ARMS)
    switching = RewardTable(np.repeat(np.eye(3), [1000, 1500, 2500], axis=0))
    for arms in (ARMS, switching):
        assert regret(bandits.EXP3(3, horizon=5000), arms) < bounds.exp3_regret(3, 5000)
        assert regret(bandits.EXP3(3), arms) < 1.5 * bounds.exp3_regret(3, 5000)
        assert regret(bandits.TsallisINF(3), arms) < bounds.tsallis_regret(3, 5000)


def test_greedy_regret_is_linear():
    sim = simulate(bandits.EpsilonGreedy(3, epsilon=0), ARMS, 4000, runs=200, times=[2000], rng=0)
    half, whole = sim.regret.mean(0)
    assert whole > 1.9 * half > 100


def test_a_table_that_defeats_ucb_does_not_defeat_exp3():
    rng, plain, table = np.random.default_rng(0), reference.UCB(2), []
    policy = UCB(2)
    for each in (policy, plain):
        each.update_many(np.arange(2), np.array([0.1, 0.2]))
    for _ in range(5000):
        arm, row = plain.select(), np.ones(2)
        row[arm] = rng.random() / 100
        plain.update(arm, row[arm])
        table.append(row)
    assert simulate(policy, RewardTable(table), 5000).regret[0, -1] > 2400
    exp3 = simulate(bandits.EXP3(2, horizon=5000), RewardTable(table), 5000, runs=50, rng=0)
    assert exp3.regret[:, -1].mean() < bounds.exp3_regret(2, 5000)


def test_an_adaptive_adversary_sees_the_past_and_starts_afresh():
    class Spite:
        calls = 0

        def __call__(self, history):
            assert history.t == self.calls == history.pulls.sum()
            assert not history.pulls.flags.writeable
            self.calls += 1
            return [0, 1] if history.last_arm == 1 else [1, 0]

    # Round robin plays 1, 0, 1, ..., and the adversary pays the arm just played.
    sim = simulate(RoundRobin(2, []), Spite(), 10, runs=2)
    assert sim.regret.tolist() == [[1, 1, 2, 2, 3, 3, 4, 4, 5, 5]] * 2


def test_an_adversary_that_reads_a_table_equals_that_table():
    table = np.random.default_rng(0).random((200, 3))
    one = simulate(bandits.EXP3(3), lambda history: table[history.t], 200, runs=3, delay=2, rng=0)
    other = simulate(bandits.EXP3(3), RewardTable(table), 200, runs=3, delay=2, rng=0)
    np.testing.assert_allclose(one.regret, other.regret, atol=1e-10)


@pytest.mark.parametrize(
    "draw",
    [
        np.random.default_rng(0).random,
        np.random.RandomState(0).random,
        random.Random(0).random,
        bandits.Thompson(3, rng=0).select,
    ],
)
def test_every_generator_in_a_users_policy_is_reseeded(draw):
    class Own:
        def __init__(self):
            self.parts = {"source": [draw.__self__]}

        def select(self):
            return int(getattr(self.parts["source"][0], draw.__name__)() * 1000) % 3

        def update(self, arm, reward):
            pass

    sim = simulate(Own(), ARMS, 100, runs=10, rng=0)
    assert len({tuple(row) for row in sim.regret}) == 10
    assert_same(sim, simulate(Own(), ARMS, 100, runs=10, rng=0))


def test_a_subclass_keeps_its_overrides_and_attributes():
    class Picky(UCB):
        def __init__(self, allowed):
            super().__init__(["a", "b", "c"])
            self.allowed = allowed

        def select(self):
            return super().select(self.allowed)

    assert simulate(Picky(["c"]), ARMS, 50).pulls.tolist() == [[0, 0, 50]]


def test_arms_follow_the_order_of_the_labels_after_a_removal():
    policy = bandits.EpsilonGreedy(list("wxyz"), epsilon=0)
    policy.update_many(list("wxyz"), [0, 0, 0, 1])
    policy.remove_arm("w")
    assert simulate(policy, Bernoulli([1, 1, 1]), 9).pulls.tolist() == [[0, 0, 9]]


def test_the_summary_table():
    sim = simulate(UCB(3), ARMS, 500, runs=9, rng=0)
    expected = [sim.regret[:, -1].mean(), stats.sem(sim.regret[:, -1])]
    np.testing.assert_allclose(sim.to_frame().loc[500], expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: simulate(UCB(2), ARMS, 9), "policy has 2 arms, but arms has 3"),
        (lambda: simulate(UCB, ARMS, 9), "policy must be an object"),
        (lambda: simulate(UCB(2), [0.1, 0.2], 9), r"arms must be Bernoulli\(means\)"),
        (lambda: simulate(UCB(3), ARMS, 0), "horizon must be at least 1"),
        (lambda: simulate(UCB(3), ARMS, 9, runs=0.5), "runs must be a whole number"),
        (lambda: simulate(UCB(3), ARMS, 9, delay=-1), "delay must be at least 0"),
        (lambda: simulate(UCB(3), ARMS, 9, times=[3, 3]), r"times\[1\] is 3, but times must"),
        (lambda: simulate(UCB(3), ARMS, 9, times=[10]), r"times\[0\] is 10"),
        (lambda: simulate(UCB(3), ARMS, 9, executor=4), "executor must be"),
        (lambda: simulate(UCB(3), ARMS, 9, rng="x"), "rng must be"),
        (lambda: simulate(UCB(2), Gaussian([0, 1]), 9), "reward_range=None"),
        (lambda: simulate(UCB(1), RewardTable([[2]]), 1), "pays rewards from 2 to 2"),
        (lambda: simulate(UCB(1), RewardTable([[1]]), 2), "the table has 1 rounds"),
        (lambda: simulate(UCB(2), lambda h: [0, h.t], 9), r"round 2, .* rewards\[1\] is 2"),
        (lambda: simulate(UCB(2), lambda h: [0, np.nan], 9), r"rewards\[1\] is nan"),
        (lambda: simulate(UCB(2), lambda h: [0], 9), r"must have shape \(2,\)"),
        (lambda: simulate(RoundRobin(2, []), lambda h: None, 9), "adversary's rewards"),
        (lambda: Bernoulli([0.5, 1.5]), r"means\[1\] is 1.5"),
        (lambda: Bernoulli([]), "one number for each arm"),
        (lambda: Gaussian([0, 1], [1, 1, 1]), "do not broadcast"),
        (lambda: Beta([1, 0], 1), r"a\[1\] is 0"),
        (lambda: RewardTable([[0, np.nan]]), r"table\[0, 1\] is nan"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("arm", [-1, 3, 1.5, None, "a", 2**70])
def test_a_users_policy_cannot_select_a_missing_arm(arm):
    policy = RoundRobin(3, [])
    policy.select = lambda: arm
    with pytest.raises((ValueError, TypeError), match=r"the arm from policy.select"):
        simulate(policy, ARMS, 5)
