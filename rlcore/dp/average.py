"""The average criterion: the long-run reward per step.

For any values h, the optimal gain and that of the greedy policy lie between the least and the
greatest of Th - h. That is the whole proof where there is one gain and the iteration finds it.
Other models go to `Multichain`.
"""

from functools import partial
from typing import Any

import numpy as np

from rlcore._common._runtime import Watch
from rlcore.dp.iteration import Iteration, SlowMixing
from rlcore.dp.job import EPSILON, Job
from rlcore.dp.multichain import Multichain
from rlcore.dp.solution import AverageSolution
from rlcore.dp.structure import end_components
from rlcore.model import MDP

METHODS = ("auto", "policy_iteration", "relative_value_iteration")


def _one_gain(mdp: MDP, iteration: Iteration, aim: float) -> tuple[AverageSolution, bool]:
    hopeful, estimate = iteration.settle(0.4 * aim), iteration.estimate
    gains, bias = np.full(len(estimate.values), estimate.levels.item()), estimate.values.copy()
    bound = 2 * (iteration.size + estimate.rounding) + EPSILON * abs(gains.item(0))
    # The bias is rounded too, but a huge one must not cost the user gains that are certain.
    if iteration.job.covers(mdp, rounding := 4 * EPSILON * iteration.sweep.largest):
        bound += rounding
    pairs = iteration.sweep.policy
    return AverageSolution._of(mdp, gains, bias, pairs, bound, iteration.job), hopeful


def solve_average(
    mdp: MDP,
    *,
    tol: float | None = None,
    method: str = "auto",
    initial_values: Any = None,
    max_iterations: int | None = None,
    progress: bool = True,
) -> AverageSolution:
    """Optimise the long-run average reward, or cost, per step.

    Periodic and multichain models need no option. A terminal state earns 0 for ever.

    Parameters
    ----------
    mdp : MDP
    method : str
        "auto", "policy_iteration" or "relative_value_iteration".
    initial_values : array, dict or Series, optional
        The bias from which to start.
    tol, max_iterations, progress
        As for `solve_discounted`, with the gains in place of the values.

    Returns
    -------
    AverageSolution

    Raises
    ------
    ConvergenceError
        If the accuracy cannot be proved. Its ``solution`` is the best answer found.

    Examples
    --------
    >>> from rlcore import dp, problems
    >>> round(dp.solve_average(problems.forest()).gain, 6)
    3.24
    """
    with Watch("solve_average", None, progress, "sweep") as watch:
        job = Job(watch, method, tol, max_iterations, None, METHODS)
        start, rows = job.start(mdp, initial_values), mdp._rows

        scale = partial(job.typical_reward, mdp)
        iteration = None
        if method == "auto" and not mdp._contents.terminal().any():
            iteration = Iteration(rows, 1.0, job, start)
            iteration.unproven = True
            try:
                return job.pursue(lambda aim: _one_gain(mdp, iteration, aim), scale)
            except SlowMixing:
                iteration.unproven = False
        count, labels, inside = end_components(rows, np.ones(rows.n_pairs, np.bool_), watch)
        if count == 1 and labels.min() == 0:
            whole = iteration or Iteration(rows, 1.0, job, start)
            return job.pursue(lambda aim: _one_gain(mdp, whole, aim), scale)
        return job.pursue(Multichain(mdp, labels, inside, job, start).attempt, scale)
