"""Ctrl-C, progress, threads, fork and leaks."""

import gc
import multiprocessing
import signal
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from unittest import mock

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from rlcore import MDP, dp, problems
from rlcore._common import _runtime
from tests.dp.models import SOLVERS, puterman

every_criterion = pytest.mark.parametrize("solve", SOLVERS.values(), ids=SOLVERS)


def walk():
    return problems.random_walk(3000)


def long_queues():
    return problems.tandem_queue(200)


def many_actions():
    """Rewards of 0 make every action tie, so that none can be skipped."""
    transitions = np.random.default_rng(0).dirichlet(np.ones(50), (50, 400))
    return MDP(transitions, rewards=np.zeros(50), layout="state_action")


NEAR_ONE = 1 - 1e-7
LONG_CALLS = {
    "discounted": (walk, dp.solve_discounted, {"discount": NEAR_ONE, "method": "value_iteration"}),
    "in place": (walk, dp.solve_discounted, {"discount": NEAR_ONE, "method": "gauss_seidel"}),
    "total": (walk, dp.solve_total, {"method": "value_iteration"}),
    "average": (long_queues, dp.solve_average, {"method": "relative_value_iteration"}),
    "finite": (many_actions, dp.solve_finite, {"horizon": 100_000, "final_values": np.ones(50)}),
}


@pytest.mark.parametrize(("make", "solve", "options"), LONG_CALLS.values(), ids=LONG_CALLS)
def test_ctrl_c_stops_a_long_call(make, solve, options):
    """The signal comes after 0.1 s of CPU time. The clock of this thread ignores other load."""
    mdp = make()
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
    started = time.thread_time()
    try:
        with pytest.raises(KeyboardInterrupt):
            solve(mdp, **options)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert time.thread_time() - started < 2


def test_a_long_call_shows_a_bar(monkeypatch):
    bar = mock.Mock(n=0, **{"update.side_effect": InterruptedError})
    monkeypatch.setattr(_runtime, "open_bar", mock.Mock(return_value=bar))
    with pytest.raises(InterruptedError):
        dp.solve_total(problems.random_walk(30_000), method="value_iteration")
    assert _runtime.open_bar.call_args.args[:2] == ("solve_total", "sweep")
    assert bar.update.call_args.args[0] > 0
    bar.close.assert_called_once()


@cache
def threaded():
    """Large enough for the kernels to use threads."""
    return problems.grid(110, shuffle=True, rng=0)


def numbers(solution):
    return solution.gains if hasattr(solution, "gains") else solution.values


@every_criterion
def test_runs_repeat_and_threads_share_a_model(solve):
    expected = solve(threaded(), progress=False)
    with ThreadPoolExecutor(3) as pool:
        for solution in pool.map(solve, [threaded()] * 3):
            assert np.array_equal(numbers(solution), numbers(expected))
            assert np.array_equal(solution.policy, expected.policy)


@every_criterion
def test_the_number_of_threads_changes_nothing_beyond_the_bounds(solve):
    solutions = []
    for count in 1, 3:
        with threadpool_limits(count, "openmp"):
            solutions.append(solve(threaded()))
    gap = np.abs(numbers(solutions[0]) - numbers(solutions[1])).max()
    assert gap <= sum(solution.error_bound for solution in solutions)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_solving_after_a_fork():
    mdp = problems.garnet(20_000, 4, 10, rng=0)
    expected = dp.solve_discounted(mdp, 0.9).values

    def solve_again():
        sys.exit(int(np.abs(dp.solve_discounted(mdp, 0.9).values - expected).max() > 1e-6))

    child = multiprocessing.get_context("fork").Process(target=solve_again)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_calls_leak_nothing():
    mdp = puterman()

    def use(times):
        for _ in range(times):
            for solve in SOLVERS.values():
                solve(mdp).q_values()
            dp.bellman(mdp, [0, 0], 0.5)
            dp.evaluate(mdp, [0, 0], 0.5)
            dp.occupancy(mdp, [0, 0], 0.5)
        gc.collect()
        sys._clear_type_cache()  # It holds on to the names that NumPy looks up.
        return tracemalloc.get_traced_memory()[0], sys.getrefcount(mdp)

    tracemalloc.start()
    try:
        (before, references), (after, references_after) = use(40), use(100)
    finally:
        tracemalloc.stop()
    assert after - before < 100 * 100
    assert references_after == references
