"""The discounted criterion.

If the residual TV - V lies between `low` and `high`, then the optimal values, and those of the
greedy policy, lie between TV + k low and TV + k high, with k = discount / (1 - discount)
(MacQueen, 1966). The answer is the middle, and the bound is the whole width plus rounding.
"""

from typing import Any

from rlcore._common import checks
from rlcore._common._runtime import Watch
from rlcore.dp.iteration import Iteration
from rlcore.dp.job import EPSILON, Job, median_size
from rlcore.dp.solution import Solution
from rlcore.model import MDP


def check_discount(discount: float) -> float:
    if checks.real("discount", discount) == 1:
        raise ValueError(
            "discount must be below 1; without discounting, use solve_total for the sum of the "
            "rewards, or solve_average for their long-run average"
        )
    return checks.real("discount", discount, 0.0, 1.0, "[)")


def solve_discounted(
    mdp: MDP,
    discount: float,
    *,
    tol: float | None = None,
    method: str = "auto",
    lam: float | None = None,
    initial_values: Any = None,
    max_iterations: int | None = None,
    progress: bool = True,
) -> Solution:
    """Optimise the expected discounted sum of rewards, or of costs.

    Parameters
    ----------
    mdp : MDP
    discount : float
        From 0 up to, but not including, 1.
    tol : float, optional
        The largest ``error_bound`` to accept. By default 1e-8 of the median value that is not
        0, or the least that rounding allows if that is larger.
    method : str
        "auto", "value_iteration", "gauss_seidel", "policy_iteration",
        "modified_policy_iteration" or "lambda_policy_iteration". All give the same guarantee.
    lam : float, optional
        For "lambda_policy_iteration": 0 is value iteration and 1 is policy iteration.
        By default 0.9.
    initial_values : array, dict or Series, optional
        Where to start, such as the values of a similar model.
    max_iterations : int, optional
        The most sweeps to take. By default there is no limit.
    progress : bool
        Show a bar if the solve takes more than two seconds.

    Returns
    -------
    Solution

    Raises
    ------
    ConvergenceError
        If the accuracy cannot be proved. Its ``solution`` is the best answer found.

    Examples
    --------
    >>> from rlcore import dp, problems
    >>> solution = dp.solve_discounted(problems.forest(), 0.9)
    >>> solution.values.round(3).tolist(), solution.policy.tolist()
    ([26.244, 29.484, 33.484], [0, 0, 0])
    """
    discount = check_discount(discount)
    with Watch("solve_discounted", None, progress, "sweep") as watch:
        job = Job(watch, method, tol, max_iterations, lam)
        start = job.start(mdp, initial_values)
        iteration = Iteration(mdp._rows, discount, job, start)
        estimate, horizon = iteration.estimate, 1 / (1 - discount)

        def attempt(aim: float) -> tuple[Solution, bool]:
            hopeful = iteration.settle(0.45 * aim / horizon)
            shift = horizon * estimate.levels.item()
            bound = horizon * (discount * (estimate.high - estimate.low) + 2 * estimate.rounding)
            bound += 4 * EPSILON * (bound + iteration.sweep.largest + abs(shift))
            values, pairs = estimate.shifted(shift), iteration.sweep.policy
            return Solution._of(mdp, values, pairs, bound, job, discount), hopeful

        return job.pursue(
            attempt, lambda: horizon * median_size(estimate.shifted(estimate.levels.item()))
        )
