"""Each generator against its definition, written out one outcome at a time."""

import itertools
import math

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from rlcore import MDP, problems
from rlcore.reference import dp as reference


def assert_model(mdp, outcomes, *, terminal=(), minimize=False):
    """`outcomes(state, action)` lists (chance, next state, reward): none if unavailable."""
    assert mdp.minimize == minimize
    assert np.flatnonzero(mdp.terminal).tolist() == list(terminal)
    pairs, rows, rewards = [], [], []
    for pair in itertools.product(range(mdp.n_states), range(mdp.n_actions)):
        if pair[0] not in terminal and (listed := list(outcomes(*pair))):
            chances, targets, paid = np.array(listed).T
            pairs.append(pair)
            rows.append(np.bincount(targets.astype(int), chances, mdp.n_states))
            rewards.append(chances @ paid)
    stored = mdp.to_pairs()
    assert list(zip(stored.states, stored.actions, strict=True)) == pairs
    np.testing.assert_allclose(stored.transitions.toarray(), rows, atol=1e-13)
    np.testing.assert_allclose(stored.rewards, rewards, atol=1e-11)


@pytest.mark.parametrize("demand", [None, [0.25, 0, 0.75]])
def test_inventory(demand):
    chances = stats.binom.pmf(range(50), 49, 0.4) if demand is None else demand

    def outcomes(stock, order):
        stocked = min(stock + order, 30)
        for wanted, chance in enumerate(chances):
            sold = min(wanted, stocked)
            left = stocked - sold
            yield chance, left, 5 * sold - 2 * order - 30 * (order > 0) - 0.05 * left

    mdp = problems.inventory(30, 7, demand=demand)
    assert (mdp.n_states, mdp.n_actions) == (31, 8)
    assert_model(mdp, outcomes)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("height", "width"), [(3, 4), (1, 2), (5, 1)])
def test_grid(height, width, shuffle):
    size = height * width
    number = list(np.random.default_rng(3).permutation(size) if shuffle else range(size))

    def outcomes(state, action):
        row, column = divmod(number.index(state), width)
        down, right = [(-1, 0), (0, 1), (1, 0), (0, -1)][action]
        for chance, (i, j) in (0.8, (down, right)), (0.1, (right, down)), (0.1, (-right, -down)):
            inside = 0 <= row + i < height and 0 <= column + j < width
            yield chance, number[(row + i) * width + column + j] if inside else state, -1

    mdp = problems.grid(height, width, shuffle=shuffle, rng=3)
    assert_model(mdp, outcomes, terminal=[number[-1]])
    assert mdp.initial[number[0]] == 1


def test_tandem_queue():
    def outcomes(state, action):
        x, y = divmod(state, 4)
        first, second = [(0.25, 0.25), (0.25, 0.35), (0.35, 0.25), (0.35, 0.35)][action]
        cost = x + 2 * y + 20 * (first, second).count(0.35)
        yield 0.27, 4 * min(x + 1, 3) + y, cost
        yield first, 4 * (x - 1) + y + 1 if x > 0 and y < 3 else state, cost
        yield second, 4 * x + max(y - 1, 0), cost
        yield 1 - 0.27 - first - second, state, cost

    assert_model(problems.tandem_queue(3), outcomes, minimize=True)


@pytest.mark.parametrize("release", [0, 0.06, 1])
def test_access_control(release):
    def outcomes(state, accept):
        free, kind = divmod(state, 2)
        if accept <= free:
            busy = 3 - free + accept
            for freed, next_kind in itertools.product(range(busy + 1), range(2)):
                chance = math.comb(busy, freed) * release**freed * (1 - release) ** (busy - freed)
                yield chance / 2, 2 * (3 - busy + freed) + next_kind, accept * (3, 7)[kind]

    assert_model(problems.access_control(3, payments=[3, 7], release=release), outcomes)


def test_forest():
    def outcomes(age, cut):
        if cut:
            return [(1, 0, (0, 1, 1, 2)[age])]
        return [(0.1, 0, 4 * (age == 3)), (0.9, min(age + 1, 3), 4 * (age == 3))]

    assert_model(problems.forest(4), outcomes)


@pytest.mark.parametrize("goal", [2, 7, 10])
def test_gambler(goal):
    def outcomes(capital, stake):
        if stake <= min(capital, goal - capital):
            yield 0.4, capital + stake, capital + stake == goal
            yield 0.6, capital - stake, 0

    assert_model(problems.gambler(goal), outcomes, terminal=[0, goal])


@pytest.mark.parametrize("n", [1, 19])
def test_random_walk(n):
    def outcomes(state, action):
        return [(0.5, state - 1, -(state == 1)), (0.5, state + 1, state == n)]

    mdp = problems.random_walk(n)
    assert_model(mdp, outcomes, terminal=[0, n + 1])
    assert mdp.initial[(n + 1) // 2] == 1


@pytest.mark.parametrize("depth", [0, 4])
def test_one_armed_bandit(depth):
    known = [(pulls, wins) for pulls in range(depth + 1) for wins in range(pulls + 1)]

    def outcomes(state, quits):
        if quits:
            yield 1, len(known), 0.6
        elif state < len(known):
            pulls, wins = known[state]
            mean = (2 + wins) / (5 + pulls)
            for won, chance in enumerate([1 - mean, mean]):
                yield chance, known.index((pulls + 1, wins + won)) if pulls < depth else state, won

    assert_model(problems.one_armed_bandit(0.6, depth, prior=(2, 3)), outcomes)


@pytest.mark.parametrize(
    ("mdp", "action", "paid"),
    [
        (lambda: problems.random_walk(3), 0, {-1, 0, 1}),
        (lambda: problems.gambler(4).under([0, 1, 1, 1, 0]), 0, {0, 1}),
        (lambda: problems.one_armed_bandit(0.5, 3), 1, {0.5}),
    ],
)
def test_samples_pay_the_outcome_and_not_its_mean(mdp, action, paid):
    mdp = mdp()
    assert set(mdp.sample(np.full(mdp.n_states, action), 500, rng=0).rewards) == paid


@pytest.mark.parametrize(("n_states", "width"), [(400, 20), (30, 20), (25, None), (5, 9), (1, 1)])
def test_garnet_has_distinct_successors(n_states, width):
    mdp = problems.garnet(n_states, 3, width, rng=0)
    assert (mdp.n_states, mdp.n_actions) == (n_states, 3)
    counts = np.count_nonzero(mdp.to_pairs().transitions.toarray(), axis=1)
    assert counts.tolist() == [min(width or n_states, n_states)] * 3 * n_states


@pytest.mark.parametrize("width", [2, 4])
def test_garnet_draws_follow_their_laws(width):
    _, _, matrix, rewards = problems.garnet(9, 2000, width, rng=1).to_pairs()
    _, counts = np.unique(matrix.indices.reshape(-1, width), axis=0, return_counts=True)
    assert len(counts) == math.comb(9, width)
    assert stats.chisquare(counts).pvalue > 1e-3
    assert stats.kstest(rewards, "norm").pvalue > 1e-3
    assert stats.kstest(matrix.data[::width], stats.beta(1, width - 1).cdf).pvalue > 1e-3


def test_garnet_follows_its_seed():
    first, again, other = (
        reference.arrays(problems.garnet(8000, 2, rng=seed)).transitions for seed in (0, 0, 1)
    )
    assert sp.issparse(first)
    assert (first != again).nnz == 0
    assert (first != other).nnz > 0


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("garnet", {"n_successors": 0}, "n_successors must be at least 1, not 0"),
        ("grid", {"height": 1}, r"height \* width must be at least 2"),
        ("grid", {"slip": 1.5}, r"slip must be in \[0, 1\], not 1.5"),
        ("inventory", {"demand": [0.5, 0.4]}, "demand must sum to 1, not 0.9"),
        ("inventory", {"demand": [1.5, -0.5]}, r"demand\[0\] is 1.5"),
        ("tandem_queue", {"fast": 0.4}, "may not exceed 1"),
        ("tandem_queue", {"holding_costs": [1]}, r"holding_costs must have shape \(2,\)"),
        ("access_control", {"payments": []}, "number of payments"),
        ("forest", {"n_ages": 2.5}, "n_ages must be a whole number"),
        ("gambler", {"heads": np.nan}, "heads must be finite"),
        ("one_armed_bandit", {"safe_reward": 0, "prior": (1, 0)}, r"prior\[1\] is 0"),
    ],
)
def test_bad_arguments_are_named(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(problems, name)(**arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        ("garnet", 10**9, 1000),
        ("garnet", 10**7, 2, None),
        ("grid", 10**7),
        ("inventory", 10**7, 10**7),
        ("tandem_queue", 10**7),
        ("access_control", 10**7),
        ("gambler", 10**7),
        ("one_armed_bandit", 0.5, 10**7),
    ],
)
def test_impossible_sizes_are_refused(arguments):
    with pytest.raises(MemoryError, match="GiB"):
        getattr(problems, arguments[0])(*arguments[1:])


SMALL = {
    "garnet": {"n_states": 4, "n_actions": 2, "n_successors": 2},
    "grid": {"height": 2, "width": 2, "slip": 0.1},
    "inventory": {"max_stock": 3, "max_order": 2, "demand": [0.5, 0.5], "price": 1},
    "tandem_queue": {"capacity": 2, "arrival": 0.1, "fast": 0.3, "holding_costs": [1, 1]},
    "access_control": {"n_servers": 2, "payments": [1], "release": 0.5},
    "forest": {"n_ages": 2, "fire": 0.5, "wait_reward": 1},
    "gambler": {"goal": 4, "heads": 0.5},
    "random_walk": {"n_states": 2, "left_reward": 1},
    "one_armed_bandit": {"safe_reward": 0.5, "depth": 2, "prior": [1, 1]},
}
ODD = [None, "3", -1, 0, 1, 0.5, np.nan, np.inf, 1j, [], [1], [[0.5, 0.5]], [1, None], np.uint8(3)]


@settings(max_examples=300)
@given(st.data())
def test_odd_arguments_give_a_model_or_an_error_that_names_them(data):
    name = data.draw(st.sampled_from(list(SMALL)))
    argument = data.draw(st.sampled_from(list(SMALL[name])))
    try:
        result = getattr(problems, name)(
            **SMALL[name] | {argument: data.draw(st.sampled_from(ODD))}
        )
    except (TypeError, ValueError) as error:
        result = str(error)
    assert isinstance(result, MDP) or argument in result or "servers" in result
