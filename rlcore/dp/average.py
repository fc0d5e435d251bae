"""The average criterion: the long-run reward per step.

For any values h, the optimal gain and that of the greedy policy lie between the least and the
greatest of Th - h. That is the whole proof where there is one gain and the iteration finds it.
Otherwise each end component is solved on its own, and choosing among them is a total-reward
problem in which stopping in a component pays its gain.
"""

from functools import partial
from typing import Any

import numpy as np

from rlcore._common._runtime import Watch
from rlcore._common.checks import Flags, Floats, Integers
from rlcore.dp._estimate import Estimate
from rlcore.dp._graph import leaving_pairs
from rlcore.dp._sweep import Sweep, pair_values
from rlcore.dp.collapse import Collapsed
from rlcore.dp.components import Components
from rlcore.dp.iteration import Iteration, SlowMixing
from rlcore.dp.job import EPSILON, Job
from rlcore.dp.linear import Labels
from rlcore.dp.solution import AverageSolution
from rlcore.dp.stopping import Stopping
from rlcore.dp.structure import end_components, pair_mask, per_pair, restrict
from rlcore.model import MDP

METHODS = ("auto", "policy_iteration", "relative_value_iteration")
Attempt = tuple[AverageSolution, bool]


def _one_gain(mdp: MDP, iteration: Iteration, aim: float) -> Attempt:
    hopeful, estimate = iteration.settle(0.4 * aim), iteration.estimate
    gains, bias = np.full(len(estimate.values), estimate.levels.item()), estimate.values.copy()
    # The last term is for rounding the bias, which must satisfy its equation within the bound.
    bound = 2 * (iteration.size + estimate.rounding) + 4 * EPSILON * iteration.sweep.largest
    pairs = iteration.sweep.policy
    return AverageSolution._of(mdp, gains, bias, pairs, bound, iteration.job), hopeful


class _Multichain:
    """A model with transient states, terminal states, or several end components."""

    def __init__(
        self, mdp: MDP, labels: Labels, inside: Flags, job: Job, start: Floats | None
    ) -> None:
        self.mdp, self.rows, self.job = mdp, mdp._rows, job
        self.labels, self.inside = labels, inside
        self.components = (
            Components(self.rows, labels, inside, job, start) if inside.any() else None
        )

    def attempt(self, aim: float) -> Attempt:
        rows, labels, components = self.rows, self.labels, self.components
        own, error, hopeful = np.zeros(0), 0.0, True
        staying, bias = np.full(rows.n_states, -1), np.zeros(rows.n_states)
        if components is not None:
            hopeful = components.iteration.settle(aim / 16)
            own, error = components.gains.copy(), components.error
            staying[components.members] = components.pairs
            bias[components.members] = components.iteration.estimate.values
        keep = np.ones(rows.n_pairs, np.bool_)
        endings = np.append(own, 0.0) if self.mdp._contents.terminal().any() else own
        low, high = float(endings.min()), float(endings.max())
        if high - low > 2 * error:
            zeros = np.zeros(rows.n_pairs)
            choice = Collapsed(
                rows, labels, self.inside, own, ~self.inside, self.job.watch, None, zeros
            )
            stopping = Stopping(choice.iteration(Job(self.job.watch)))
            gains, policy, bound, more = stopping.attempt(aim / 16)
            if bound > aim / 16 and more:
                gains, policy, bound, more = stopping.attempt(aim / 16)
            gains, error, hopeful = gains[choice.groups], error + bound, hopeful and more
            pairs = choice.lift(policy, staying)
            # The hidden state after an ending has no say if the best policy never ends.
            hidden = np.arange(rows.n_states) >= self.mdp.n_states
            ending = leaving_pairs(rows, hidden.astype(np.int32))
            if not ending[pairs[pairs >= 0]].any():
                keep = ~ending
                gains[hidden] = gains[0]
            low, high = float(gains.min()), float(gains.max())
            if high - low > 2 * error:
                homes = choice.stopped(policy)
                bias, _ = self._bias(gains, bias, homes, pair_mask(rows, pairs), staying, aim)
                return AverageSolution._of(
                    self.mdp, gains, bias, pairs, 2 * error, self.job
                ), hopeful
        # One gain. Any policy that ends in components which are good enough attains it.
        homes = np.append(own, -np.inf)[labels] >= low - 2 * error
        low = float(own[labels[homes]].min(initial=low))
        gains = np.full(rows.n_states, 0.5 * (low + high))
        bias, pairs = self._bias(gains, bias, homes, keep, staying, aim)
        bias -= bias[0]
        bound = max(high - low + 2 * error, self._residual(gains.item(0), bias, keep))
        if not keep.all():
            bias[-1] = -np.inf
        return AverageSolution._of(self.mdp, gains, bias, pairs, bound, self.job), hopeful

    def _bias(
        self, gains: Floats, bias: Floats, homes: Flags, keep: Flags, staying: Integers, aim: float
    ) -> tuple[Floats, Integers]:
        """Extend the bias from the components ``homes``, by the best of the pairs in ``keep``.

        Each of those components is merged, and its bias is free to move by a constant.
        """
        rows, watch = self.rows, self.job.watch
        bias = np.where(homes, bias, 0.0)
        rewards = pair_values(rows, bias, 1.0) - per_pair(rows, bias + gains)
        inside = self.inside & per_pair(rows, homes)
        labels, stops = np.where(homes, self.labels, -1), np.zeros(rows.n_states)
        model = Collapsed(rows, labels, inside, stops, keep & ~inside, watch, None, rewards)
        iteration = model.iteration(Job(watch))
        iteration.settle(aim / 8)
        iteration.make_sound()
        pairs = model.lift(iteration.sweep.policy, staying)
        return bias + iteration.estimate.values[model.groups], np.where(homes, staying, pairs)

    def _residual(self, gain: float, bias: Floats, keep: Flags) -> float:
        """How far the bias is from satisfying the optimality equation, over these pairs."""
        rows, watch = self.rows, self.job.watch
        if not keep.all():
            rows = restrict(rows, keep, watch)[0]
        estimate = Estimate(Sweep(rows, 1.0, watch, False), None, 0.0)
        estimate.start_from(bias)
        estimate.sharpen()
        estimate.improve()
        misses = np.where(estimate.sweep.policy < 0, 0, estimate.residual) - gain
        return float(np.abs(misses[: self.mdp.n_states]).max()) + estimate.rounding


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
        return job.pursue(_Multichain(mdp, labels, inside, job, start).attempt, scale)
