"""Interrupts, progress, threads, fork and leaks."""

import gc
import itertools
import multiprocessing
import resource
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

from rlcore import MDP
from rlcore._common import _runtime
from tests.model.support import (
    FOREST,
    FOREST_REWARDS,
    MACHINE,
    assert_identical,
    forest,
    machine,
    random_arrays,
)


@contextmanager
def interrupted_soon():
    """As Ctrl-C would, once the process has worked for a moment."""
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def test_ctrl_c_stops_sampling():
    mdp, peak = forest(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with interrupted_soon():
        mdp.sample([0, 0, 0], 5 * 10**7)
    # A run to the end would have filled 1.7 GB.
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < peak + 500_000


def test_ctrl_c_stops_a_search_that_runs_no_python_code():
    outcomes = itertools.repeat((0.0, 0, 0), 10**9)
    # With the outcomes as the action, an empty dict's `get` hands them back.
    with interrupted_soon():
        MDP.from_function([0], {0: [outcomes]}.get, {}.get, max_states=2**30)
    assert next(outcomes, None) is not None


def test_a_long_search_shows_a_bar(monkeypatch):
    bar = mock.Mock(n=0)
    monkeypatch.setattr(_runtime, "open_bar", mock.Mock(return_value=bar))

    def outcomes(state, _):
        time.sleep(2.1 * (state == 1) + 0.05 * (state == 2))
        return [(1, min(state + 1, 3), 0)]

    MDP.from_function([0], lambda _: [0], outcomes)
    assert _runtime.open_bar.call_args.args[:2] == ("exploring", "state")
    bar.update.assert_called()
    bar.close.assert_called_once()


def test_threads_can_share_a_model():
    chances, rewards = random_arrays(50, 2, 1.0)
    mdp = MDP(chances, rewards=rewards)

    def total(seed):
        return mdp.sample([1] * 50, 20_000, rng=seed).rewards.sum()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, range(8))) == list(map(total, range(8)))


def threaded_builds():
    chances, rewards = random_arrays(300, 2, 1.0)
    states, actions, targets = np.indices(chances.shape).reshape(3, -1)
    columns = states, actions, targets, chances.ravel(), rewards[states, actions]
    table = dict(zip(MACHINE, columns, strict=True))
    return MDP(chances, rewards=rewards), machine(table, terminal=None)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_building_in_a_forked_child():
    expected = threaded_builds()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        found = pool.apply_async(threaded_builds).get(120)
    for pair in zip(found, expected, strict=True):
        assert_identical(*pair)


def test_nothing_leaks():
    label, mdp = ("a", "label"), machine()

    def use_everything():
        MDP(FOREST, rewards=FOREST_REWARDS).under([[0.5, 0.5]] * 3)
        MDP._restore(machine()._state())
        MDP.from_function([label], lambda _: [label], lambda *_: [(0.01, (*label,), 1)] * 100)
        mdp.sample([1, 0, 2], 5, rng=0)
        for bad in (FOREST * 2, -FOREST):
            with pytest.raises(ValueError, match="state 0"):
                MDP(bad, rewards=FOREST_REWARDS)

    def held_after(calls):
        for _ in range(calls):
            use_everything()
        gc.collect()
        return sys.getallocatedblocks() + sys.getrefcount(label) + sys.getrefcount(FOREST)

    before = held_after(300)
    assert held_after(1000) - before < 500
