"""Score a policy from the logged decisions of another."""

import math
from dataclasses import dataclass
from statistics import NormalDist

from numpy.typing import ArrayLike

from rlcore._common import checks
from rlcore.bandits._moments import weighted_sums
from rlcore.bandits.inputs import MAX_REWARD, Range, matched, read_range

# The mean weight may miss 1 by this many standard errors, and by what rounded logs explain.
_ERRORS, _ROUNDING = 4.5, 0.02
_quantile = NormalDist().inv_cdf


@dataclass(frozen=True, repr=False)
class LogEvaluation:
    """The result of `evaluate_log`.

    Attributes
    ----------
    value : float
        The estimate of the target policy's mean reward.
    interval : (float, float)
        Holds the true value with a probability of about ``1 - delta``.
    effective_sample_size : float
        (Σ w)² / Σ w²: the number of the target's own decisions that would tell as much.

    Examples
    --------
    >>> evaluate_log([0.5] * 100, [0, 1] * 50, [0.5] * 100).effective_sample_size
    100.0
    """

    value: float
    interval: tuple[float, float]
    effective_sample_size: float

    def __repr__(self) -> str:
        return (
            f"<LogEvaluation: value {self.value:.4g}, from {self.interval[0]:.4g} to "
            f"{self.interval[1]:.4g}; effective sample size {self.effective_sample_size:,.0f}>"
        )


def evaluate_log(
    target_probabilities: ArrayLike,
    rewards: ArrayLike,
    logged_probabilities: ArrayLike,
    *,
    delta: float = 0.05,
    reward_range: Range | None = None,
) -> LogEvaluation:
    """Estimate a policy's mean reward as Σ w r / Σ w, with w = target / logged probability.

    The interval is the normal one, after z² / 2 rows of the largest weight are added at each
    end of the reward range. So it stays wide where rewards are rare or a few rows weigh much.

    Parameters
    ----------
    target_probabilities : array_like, shape (rows,)
        The probability with which the target policy would have played each row's arm.
    rewards : array_like, shape (rows,)
    logged_probabilities : array_like, shape (rows,)
        The probability that each row's arm had, as `Policy.decide` gave it.
    delta : float
        The probability with which the interval may miss.
    reward_range : (float, float), optional
        By default (0, 1) if every reward lies there, and else the range of the rewards.

    Returns
    -------
    LogEvaluation

    Raises
    ------
    ValueError
        If the weights do not average 1. Then the target plays arms that the log lacks, or the
        logged probabilities are wrong.

    Examples
    --------
    The log plays a poor arm nine times in ten, and the target plays both arms equally.

    >>> evaluate_log([0.5] * 1000, [0.1] * 900 + [0.9] * 100, [0.9] * 900 + [0.1] * 100)
    <LogEvaluation: value 0.5, from 0.4584 to 0.5416; effective sample size 360>
    """
    wanted, earned, had = matched(
        target_probabilities=target_probabilities,
        rewards=rewards,
        logged_probabilities=logged_probabilities,
    )
    target = checks.floats("target_probabilities", wanted, 1, finite=False)
    paid = checks.floats("rewards", earned, 1, finite=False)
    logged = checks.floats("logged_probabilities", had, 1, finite=False)
    checks.shape("target_probabilities", target, paid.shape)
    checks.shape("logged_probabilities", logged, paid.shape)
    if not len(paid):
        raise ValueError("rewards is empty, but a log needs at least one row")
    z = -_quantile(checks.real("delta", delta, 1e-300, 1, "[)") / 2)
    limits = read_range(reward_range, optional=True)
    low, high = limits or (-MAX_REWARD, MAX_REWARD)

    (w, ww, wd, wwd, wwdd), heaviest, seen, valid = weighted_sums(target, paid, logged)
    if not (valid and low <= seen[0] <= seen[1] <= high):
        checks.within("target_probabilities", target, 0, 1)
        checks.within("rewards", paid, low, high)
        checks.within("logged_probabilities", logged, 1e-40, 1)
    uncovered = _require_cover(w, ww, heaviest, len(paid))
    low, high = limits or ((0.0, 1.0) if seen[0] >= 0 and seen[1] <= 1 else seen)

    origin, rows = paid.item(0), z * z / 2
    ends = (low - origin, high - origin)
    total = w + 2 * rows * heaviest
    shift = (wd + rows * heaviest * sum(ends)) / total
    squares = wwdd - 2 * shift * wwd + shift * shift * ww
    squares += rows * heaviest**2 * ((ends[0] - shift) ** 2 + (ends[1] - shift) ** 2)
    margin = z * math.sqrt(max(squares, 0)) / total + uncovered * (high - low)
    value, centre = min(max(origin + wd / w, low), high), origin + shift
    interval = (max(min(centre - margin, value), low), min(max(centre + margin, value), high))
    return LogEvaluation(value, interval, w * w / ww)


def _require_cover(w: float, ww: float, heaviest: float, rows: int) -> float:
    """Raise unless the weights average about 1. Returns the shortfall beyond chance."""
    mean = w / rows
    # A shortfall could come from rows of the largest weight that chance left out.
    variance = max(ww / rows - mean * mean, 0) + max(1 - mean, 0) * heaviest
    excess = abs(mean - 1) - _ERRORS * math.sqrt(variance / rows)
    if excess > _ROUNDING:
        cause = (
            "the log does not cover the target policy, which plays arms that the log lacks"
            if mean < 1
            else "logged_probabilities cannot be those with which the rows were drawn"
        )
        raise ValueError(f"the weights target / logged average {mean:.3g}, not 1: {cause}")
    return max(excess, 0) if mean < 1 else 0
