"""Ctrl-C, threads, fork and leaks."""

import multiprocessing
import signal
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from rlcore import dp, problems
from tests.dp.models import SOLVERS, puterman

every_criterion = pytest.mark.parametrize("solve", SOLVERS.values(), ids=SOLVERS)


@cache
def slow_to_mix():
    return problems.random_walk(3000)


LONG_CALLS = {
    "discounted": lambda: dp.solve_discounted(slow_to_mix(), 1 - 1e-7, method="value_iteration"),
    "in place": lambda: dp.solve_discounted(slow_to_mix(), 1 - 1e-7, method="gauss_seidel"),
    "total": lambda: dp.solve_total(slow_to_mix(), method="value_iteration"),
    "average": lambda: dp.solve_average(
        problems.tandem_queue(200), method="relative_value_iteration"
    ),
    "finite": lambda: dp.solve_finite(problems.garnet(50, 400, None, rng=0), 200_000),
}


@pytest.mark.parametrize("call", LONG_CALLS.values(), ids=LONG_CALLS)
def test_ctrl_c_stops_a_long_call(call):
    """The signal comes after 0.1 s of CPU time. The clock of this thread ignores other load."""
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
    started = time.thread_time()
    try:
        with pytest.raises(KeyboardInterrupt):
            call()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert time.thread_time() - started < 2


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
        return tracemalloc.get_traced_memory()[0], sys.getrefcount(mdp)

    tracemalloc.start()
    try:
        (before, references), (after, references_after) = use(40), use(100)
    finally:
        tracemalloc.stop()
    assert after - before < 100 * 100
    assert references_after == references
