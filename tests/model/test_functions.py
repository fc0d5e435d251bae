"""Models from functions."""

import itertools
from collections import Counter, namedtuple
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlcore import MDP
from rlcore.model import _explore
from rlcore.reference import model as reference
from tests.model.support import (
    MACHINE,
    MACHINE_PAIRS,
    assert_identical,
    assert_invariants,
    by_label,
    machine,
    optimal_values,
)

ROWS = list(zip(*MACHINE.values(), strict=True))


def machine_actions(state):
    return {action for origin, action, *_ in ROWS if origin == state}


def machine_outcomes(state, action):
    return [[p, target, cost] for *pair, target, p, cost in ROWS if pair == [state, action]]


def one_action(_):
    return ["go"]


def yielding(*outcomes):
    return MDP.from_function([0], one_action, lambda *_: outcomes)


def test_the_same_model_as_from_a_table():
    mdp = MDP.from_function(["new"], machine_actions, machine_outcomes, minimize=True)
    assert by_label(mdp) == MACHINE_PAIRS
    assert_identical(mdp, machine(initial="new"))


def test_the_gambler_and_one_call_for_each_pair():
    calls = Counter()

    def stakes(capital):
        calls[capital] += 1
        return range(1, min(capital, 100 - capital) + 1)

    def bet(capital, stake):
        calls[capital, stake] += 1
        yield 0.4, capital + stake, capital + stake == 100
        yield 0.6, capital - stake, 0

    mdp = MDP.from_function([50], stakes, bet)
    assert (mdp.states, mdp.actions) == (range(101), range(1, 51))
    assert np.flatnonzero(mdp.terminal).tolist() == [0, 100]
    assert optimal_values(mdp, 1.0)[[25, 50, 75]] == pytest.approx([0.16, 0.4, 0.64])
    assert set(calls.values()) == {1}


@given(st.sampled_from([1, 3, 40]), st.integers(1, 4), st.integers(1, 6), st.integers(0, 99))
def test_random_models_against_the_reference(side, n_actions, n_outcomes, seed):
    def actions(state):
        return [(k, "x") for k in range(n_actions) if k == 0 or hash((*state, k, seed)) % 3]

    def outcomes(state, action):
        for k in range(n_outcomes):
            code = hash((*state, action[0] // 2, k, seed))
            yield 1 / n_outcomes, (code % side - 1, code // 97 % 4 * 1000), code % 3

    mdp = MDP.from_function([(0, 0)], actions, outcomes)
    (matrix, rewards), states, choices = reference.from_function([(0, 0)], actions, outcomes)
    assert mdp.states == tuple(sorted(states))
    assert_invariants(mdp)
    found, rows = by_label(mdp), matrix.toarray().reshape(*rewards.shape, -1)
    assert len(found) == np.isfinite(rewards).sum()
    for (state, action), (chances, reward) in found.items():
        pair = states.index(state), choices.index(action)
        assert reward == pytest.approx(rewards[pair])
        assert [*chances.values()] == pytest.approx(rows[pair][[*map(states.index, chances)]])


def test_a_long_chain():
    mdp = MDP.from_function([0], lambda n: [0] * (n < 300_000), lambda n, _: [(1, n + 1, n)])
    _, _, matrix, rewards = mdp.to_pairs()
    assert (matrix.indices == np.arange(1, 300_001)).all()
    assert (rewards == np.arange(300_000)).all()


@pytest.mark.parametrize(
    ("starts", "initial"),
    [
        ("worn", [0, 0, 1]),
        (iter(["worn", "new", "worn"]), [0.5, 0, 0.5]),
        (("sold", "new"), [1, 0, 0]),
        ({"worn": 0.75, "new": 0.25}, [0.25, 0, 0.75]),
    ],
)
def test_episodes_begin_at_the_start_states(starts, initial):
    assert MDP.from_function(starts, machine_actions, machine_outcomes).initial.tolist() == initial


def test_what_cannot_happen_is_not_explored():
    def outcomes(state, action):
        if action == "barred":
            return [(1.0, state - 1, -np.inf)]
        return [(1.0, state, 1.0), (0.0, state + 1, None)]

    mdp = MDP.from_function([0], lambda _: ["barred", "stay"], outcomes)
    assert by_label(mdp) == {(0, "stay"): ({0: 1.0}, 1.0)}
    assert mdp.n_states == 1


def test_numbers_of_every_kind():
    third = Fraction(1, 3)
    mdp = yielding(
        (third, 0, np.int8(3)), (np.float32(third), 0.0, True), (third, np.int64(0), 2.0)
    )
    assert by_label(mdp) == {(0, "go"): ({0: pytest.approx(1)}, pytest.approx(2))}


def test_equal_labels_are_one_state_and_come_back_plain():
    point = namedtuple("point", "x y")
    targets = [(np.int64(1), 2), (1, 2), point(1, 2), (1.0, np.uint8(2))]
    mdp = yielding(*[(0.25, target, 0) for target in targets])
    assert repr(mdp.states) == "(0, (1, 2))"


def test_labels_that_cannot_be_sorted_keep_the_order_of_discovery():
    @dataclass(frozen=True)
    class Level:
        height: int

        def __hash__(self):
            return 7

    mdp = MDP.from_function([Level(2)], one_action, lambda s, _: [(1, Level(s.height * 2 % 7), 0)])
    assert mdp.states == (Level(2), Level(4), Level(1))


def test_an_endless_model_is_refused():
    def count_to(last):
        return lambda state, _: [(1, min(state + 1, last), 0)]

    assert MDP.from_function([0], one_action, count_to(99), max_states=100).n_states == 100
    with pytest.raises(ValueError, match="more than max_states=100 states, and the latest is 100"):
        MDP.from_function([0], one_action, count_to(np.inf), max_states=100)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("start_states", (itertools.repeat(0), one_action, machine_outcomes)),
        ("actions", ([0], lambda _: itertools.repeat(0), lambda *_: [(1, 0, 0)])),
        ("outcomes", ([0], one_action, lambda *_: itertools.repeat((0.0, 0, 0)))),
    ],
)
def test_an_endless_generator_is_refused(name, model):
    with pytest.raises(ValueError, match=f"{name} yielded more than 1,000,000 items"):
        MDP.from_function(*model, max_states=10)


def test_a_model_that_outgrows_memory_is_refused(monkeypatch):
    def require_memory(what, n_bytes):
        if n_bytes > 1000:
            raise MemoryError(what)

    monkeypatch.setattr(_explore, "require_memory", require_memory)
    with pytest.raises(MemoryError, match=r"a model of over [\d,]+ outcomes"):
        MDP.from_function([0], one_action, lambda state, _: [(1, state + 1, 0)])


@pytest.mark.parametrize(
    ("outcomes", "kind", "message"),
    [
        ([(0.7, 0, 0)], ValueError, "sum to 0.7"),
        ([(1.5, 0, 0), (-0.5, 0, 0)], ValueError, r"yielded \(-0.5, 0, 0\)"),
        ([(np.nan, 0, 0)], ValueError, "a probability is from 0 to 1"),
        ([(1, 0, np.nan)], ValueError, "has a reward of nan"),
        ([], ValueError, "nothing that can happen"),
        ([(1, 0)], TypeError, r"must yield \(probability, next_state, reward\), not \(1, 0\)"),
        ([1, 0, 0], TypeError, "must yield .* not 1"),
        ([("a", 1.0, 0)], TypeError, "the probability of an outcome must be a number, not 'a'"),
        ([(1, 0, None)], TypeError, "the reward of an outcome must be a number, not None"),
        ([(1, [0], 0)], TypeError, r"a state must be hashable, .* not \[0\]"),
    ],
)
def test_bad_outcomes_name_their_state_and_action(outcomes, kind, message):
    with pytest.raises(kind, match=message) as caught:
        yielding(*outcomes)
    assert caught.match("state 0, action 'go'")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (([], one_action, machine_outcomes), "at least one state"),
        (([0], lambda _: [], machine_outcomes), "actions yielded nothing"),
        (([0], lambda _: None, machine_outcomes), "actions must return a list .* None"),
        (([0], lambda _: "go", machine_outcomes), "actions must return a list .* 'go'"),
        (([0], lambda _: [[1]], machine_outcomes), "an action must be hashable"),
        (([0], ["go"], machine_outcomes), "actions must be a function"),
        (({"new": 0.5}, machine_actions, machine_outcomes), "start_states must .* sum to 1"),
    ],
)
def test_bad_arguments(model, message):
    with pytest.raises((TypeError, ValueError), match=message):
        MDP.from_function(*model)


def test_an_error_in_the_users_function_passes_through_with_its_place():
    with pytest.raises(ZeroDivisionError, match="in state 0, action 'go'"):
        MDP.from_function([2], one_action, lambda state, _: [(1, state - 1, 1 / state)])
