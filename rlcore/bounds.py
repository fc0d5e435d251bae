"""Concentration inequalities, confidence intervals and regret bounds.

Numeric arguments broadcast as in NumPy, and scalars give a scalar. A tail bound is a
probability: where the inequality says nothing, the result is 1.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rlcore._common import checks
from rlcore._common._kl import divergence, upper_limit
from rlcore._common.checks import Floats

__all__ = [
    "chernoff",
    "chernoff_bernoulli",
    "confidence_interval",
    "exp3_regret",
    "hoeffding",
    "kl_bernoulli",
    "lai_robbins",
    "markov",
    "sample_size",
    "tsallis_regret",
    "ucb_regret",
]


def markov(mean: ArrayLike, threshold: ArrayLike) -> Any:
    """Bound P(X ≥ threshold) by mean / threshold, for any X ≥ 0.

    Parameters
    ----------
    mean : array_like
        The expectation of X.
    threshold : array_like
        Where the tail starts.

    Returns
    -------
    float or ndarray

    Examples
    --------
    >>> markov(2.0, [1.0, 8.0])
    array([1.  , 0.25])
    """
    mean, threshold = checks.within("mean", mean, 0), checks.floats("threshold", threshold)
    bound = np.ones(checks.broadcast(mean=mean, threshold=threshold))
    return np.divide(mean, threshold, out=bound, where=threshold > mean)[()]


def kl_bernoulli(x: ArrayLike, p: ArrayLike) -> Any:
    """The divergence KL(x‖p) = x ln(x/p) + (1 − x) ln((1 − x)/(1 − p)), in nats.

    It keeps its relative accuracy as ``x`` nears ``p``, and takes 0 ln 0 as 0.

    Parameters
    ----------
    x, p : array_like
        The means of two Bernoulli distributions.

    Returns
    -------
    float or ndarray

    Examples
    --------
    >>> kl_bernoulli([0.0, 0.5, 1.0], [0.5, 0.5, 0.0])
    array([0.69314718, 0.        ,        inf])
    """
    x, p = checks.within("x", x, 0, 1), checks.within("p", p, 0, 1)
    checks.broadcast(x=x, p=p)
    return divergence(x, p)


def chernoff_bernoulli(p: ArrayLike, x: ArrayLike, n: ArrayLike) -> Any:
    """Bound the chance that the mean of ``n`` Bernoulli(``p``) draws is at least ``x``.

    The bound is exp(−n KL(x‖p)) for ``x`` above ``p``, and 1 otherwise. It holds for any
    independent draws in [0, 1] with mean ``p``. For the lower tail, pass 1 − p and 1 − x.

    Parameters
    ----------
    p : array_like
        The mean of one draw.
    x : array_like
        Where the tail starts.
    n : array_like
        The number of draws.

    Returns
    -------
    float or ndarray

    Examples
    --------
    >>> chernoff_bernoulli(0.3, [0.1, 0.4], 100).round(4)
    array([1.    , 0.1045])
    """
    p, x, n = checks.within("p", p, 0, 1), checks.floats("x", x), _counts("n", n)
    checks.broadcast(p=p, x=x, n=n)
    return np.exp(-n * divergence(np.clip(x, p, 1), p)) * (x <= 1)


def chernoff(log_mgf: Callable[[float], float], x: ArrayLike, n: ArrayLike) -> Any:
    """Bound the chance that the mean of ``n`` independent copies of X is at least ``x``.

    The bound is exp(−n sup (θx − ln M(θ))), over θ ≥ 0.

    Parameters
    ----------
    log_mgf : callable
        Takes one float θ ≥ 0 and returns ln M(θ) = ln E exp(θX). Where that is infinite, it
        may return infinity or NaN, or raise as the functions of `math` do.
    x : array_like
        Where the tail starts.
    n : array_like
        The number of copies.

    Returns
    -------
    float or ndarray

    Raises
    ------
    ValueError
        If the values seen show that ``log_mgf`` is not 0 at 0, or is not convex.

    Examples
    --------
    A standard normal, for which the bound is exp(−n x² / 2):

    >>> chernoff(lambda theta: theta**2 / 2, [-1.0, 0.5], 8).round(6)
    array([1.      , 0.367879])
    """
    if not callable(log_mgf):
        raise TypeError(f"log_mgf must be a function, not {log_mgf!r}")
    x, n = checks.floats("x", x), _counts("n", n)
    checks.broadcast(x=x, n=n)
    points, place = np.unique(x, return_inverse=True)
    with np.errstate(all="ignore"):
        if 1e-9 < abs(at_zero := _evaluate(log_mgf, 0.0)) < math.inf:
            raise ValueError(f"log_mgf(0) is {at_zero}, but the logarithm of M(0) = 1 is 0")
        rates = np.array([_rate(log_mgf, point) for point in points.tolist()])
    return np.exp(-n * rates[place].reshape(x.shape))


def _evaluate(log_mgf: Callable[[float], float], theta: float) -> float:
    """ln M(θ), or infinity where the formula breaks down."""
    try:
        value = log_mgf(theta)
    except (ValueError, ArithmeticError):
        return math.inf
    return float(value) if not isinstance(value, complex) and math.isfinite(value) else math.inf


def _rate(log_mgf: Callable[[float], float], x: float) -> float:
    """The supremum of θx − ln M(θ). Any θ gives a valid bound, so a search errs safely."""
    seen: dict[float, float] = {}

    def exponent(theta: float) -> float:
        if theta not in seen:
            seen[theta] = _evaluate(log_mgf, theta)
        # Less the rounding of the difference, which at a huge θ would pass for a gain.
        return theta * x - seen[theta] - 4e-16 * (abs(theta * x) + abs(seen[theta]))

    theta = 1 / min(max(abs(x), 1e-150), 1e150) if x else 1.0
    while exponent(theta / 2) >= exponent(theta) and theta > 1e-300:
        theta /= 2
        # The exponent is concave, so the line through these points lies above the rest of it.
        if 2 * exponent(theta) - exponent(2 * theta) < 1e-14 and exponent(theta) <= 0:
            break
    while exponent(theta) < exponent(2 * theta) and exponent(theta) < 1e3 and theta < 1e300:
        theta *= 2
    best = _golden_section(exponent, theta / 2, 2 * theta)
    _require_convex(seen)
    return max(best, 0.0)


def _golden_section(concave: Callable[[float], float], low: float, high: float) -> float:
    """The largest value. SciPy's searches interpolate, which fails on infinite values."""
    shrink = (math.sqrt(5) - 1) / 2
    left, right = high - shrink * (high - low), low + shrink * (high - low)
    while high - low > 1e-9 * high:
        if concave(left) >= concave(right):
            high, right, left = right, left, right - shrink * (right - low)
        else:
            low, left, right = left, right, left + shrink * (high - left)
    return max(concave(left), concave(right))


def _require_convex(seen: dict[float, float]) -> None:
    """Catch a formula used past its pole, such as ln((1 − θ)⁻²): it would give a false bound."""
    finite = sorted(item for item in seen.items() if item[1] < math.inf)
    if not finite:
        raise ValueError("log_mgf is not finite at any θ > 0, so there is no Chernoff bound")
    theta, value = np.array([(0.0, 0.0), *finite]).T
    share = (theta[1:-1] - theta[:-2]) / (theta[2:] - theta[:-2])
    excess = value[1:-1] - (value[:-2] + share * (value[2:] - value[:-2]))
    if (bad := excess > 1e-6 * (1 + np.abs(value[1:-1]))).any():
        raise ValueError(
            f"log_mgf is not convex near θ = {theta[1:-1][bad][0]:.6g}; "
            "it must return infinity wherever E exp(θX) is infinite"
        )


def hoeffding(
    n: ArrayLike,
    deviation: ArrayLike,
    *,
    low: ArrayLike = 0,
    high: ArrayLike = 1,
    two_sided: bool = True,
) -> Any:
    """Bound the chance that a mean of independent bounded variables strays by ``deviation``.

    The bound is 2 exp(−2 n² deviation² / Σ (high − low)²).

    Parameters
    ----------
    n : array_like
        The number of variables.
    deviation : array_like
        The least distance between their mean and its expectation.
    low, high : float or array_like
        The range of every variable, or arrays whose last axis has one entry per variable.
    two_sided : bool
        If false, bound one direction only, which drops the factor 2.

    Returns
    -------
    float or ndarray

    Examples
    --------
    >>> hoeffding([100, 400], 0.1).round(5)
    array([0.27067, 0.00067])
    >>> print(hoeffding(3, 1.5, high=[1, 2, 2], two_sided=False).round(5))
    0.01111
    """
    n, deviation = _counts("n", n), checks.floats("deviation", deviation)
    width = _widths(low, high)
    if width.ndim:
        count = width.shape[-1]
        checks.refuse("n", n, n != count, f"low and high give the ranges of {count} variables")
        width = np.hypot.reduce(width, axis=-1) / math.sqrt(count)
    checks.broadcast(n=n, deviation=deviation, ranges=width)
    with np.errstate(all="ignore"):
        bound = (2 if two_sided else 1) * np.exp(-2 * n * (deviation / width) ** 2)
    return np.where(deviation > 0, np.minimum(bound, 1), 1.0)[()]


def confidence_interval(
    samples: ArrayLike,
    delta: ArrayLike,
    *,
    low: float = 0,
    high: float = 1,
    method: str = "kl",
    axis: int = 0,
) -> tuple[Any, Any]:
    """An interval that holds the true mean with probability at least 1 − ``delta``.

    It is valid at any sample size that was fixed in advance.

    Parameters
    ----------
    samples : array_like
        Independent draws from one distribution.
    delta : array_like
        The chance of a miss, shared equally between the two ends.
    low, high : float
        The range that a draw is known to lie in.
    method : {"kl", "hoeffding", "bernstein"}
        "kl" inverts `chernoff_bernoulli`, and is never wider than "hoeffding". "bernstein"
        is Maurer and Pontil's empirical bound, which wins on many draws of small variance.
    axis : int
        The axis of ``samples`` along which the draws lie.

    Returns
    -------
    lower, upper : float or ndarray

    Examples
    --------
    >>> lower, upper = confidence_interval([1] * 5 + [0] * 95, 0.05)
    >>> print(f"{lower:.4f} {upper:.4f}")
    0.0112 0.1315
    """
    checks.choice("method", method, ("kl", "hoeffding", "bernstein"))
    low = checks.real("low", low)
    high = checks.real("high", high, low, ends="()")
    draws = checks.within("samples", samples, low, high)
    axis = checks.integer("axis", axis, -max(draws.ndim, 1), max(draws.ndim - 1, 0))
    if draws.ndim == 0 or (n := draws.shape[axis]) == 0:
        raise ValueError(f"samples must be an array of at least one draw, not shape {draws.shape}")
    delta = checks.within("delta", delta, 0, 1, "()")
    width = checks.real("high - low", high - low)
    mean = np.clip((draws.mean(axis) - low) / width, 0, 1)
    checks.broadcast(means=mean, delta=delta)
    level = math.log(2) - np.log(delta)
    if method == "kl":
        ends = 1 - upper_limit(1 - mean, level / n), upper_limit(mean, level / n)
    else:
        radius = np.sqrt(level / (2 * n))
        if method == "bernstein":
            level, rest = level + math.log(2), max(n - 1, 1)
            radius = draws.std(axis) / width * np.sqrt(2 * level / rest) + 7 * level / (3 * rest)
        ends = mean - radius, mean + radius
    lower, upper = (np.clip(low + width * end, low, high) for end in ends)
    return lower, upper


def sample_size(
    deviation: ArrayLike,
    delta: ArrayLike,
    *,
    n_hypotheses: ArrayLike = 1,
    low: ArrayLike = 0,
    high: ArrayLike = 1,
) -> Any:
    """How many draws put every sample mean within ``deviation``, but for a chance ``delta``.

    This is the least n ≥ (high − low)² ln(2 n_hypotheses / delta) / (2 deviation²), from
    Hoeffding's inequality and a union bound. The least empirical risk is then within
    ``deviation`` of the least true risk.

    Parameters
    ----------
    deviation : array_like
        The largest error allowed.
    delta : array_like
        The chance of a larger one.
    n_hypotheses : array_like
        How many means are estimated at once. One Python integer may be of any size.
    low, high : array_like
        The range of a draw.

    Returns
    -------
    int or ndarray of int

    Examples
    --------
    >>> sample_size(0.05, 0.05, n_hypotheses=[1, 1000])
    array([ 738, 2120])
    """
    deviation = checks.within("deviation", deviation, 0, ends="()")
    delta, width = checks.within("delta", delta, 0, 1, "()"), _widths(low, high)
    if isinstance(n_hypotheses, int) and n_hypotheses > 0:
        log_count = np.array(math.log(n_hypotheses))
    else:
        log_count = np.log(_counts("n_hypotheses", n_hypotheses))
    checks.broadcast(deviation=deviation, delta=delta, n_hypotheses=log_count, ranges=width)
    with np.errstate(over="ignore"):
        size = (width / deviation) ** 2 * (math.log(2) + log_count - np.log(delta)) / 2
    checks.refuse("deviation", deviation, size >= 2.0**63, "that needs more than 2**63 draws")
    return np.maximum(np.ceil(size), 1).astype(np.int64)


def ucb_regret(means: ArrayLike, horizon: ArrayLike, alpha: ArrayLike = 2.0) -> Any:
    """An upper bound on the expected regret of `rlcore.bandits.UCB`, with rewards in [0, 1].

    The bound is Σ (4α ln n / Δ + α / (α − 1)) over the gaps Δ > 0. At α = 2 the bound for
    UCB1, Σ (8 ln n / Δ + (1 + π²/3) Δ), holds too, and the smaller is returned.

    Parameters
    ----------
    means : array_like
        The arms' means, along the last axis.
    horizon : array_like
        The number of rounds, n.
    alpha : array_like
        The α of the bonus sqrt(α ln t / count). The bound needs α > 1.

    Returns
    -------
    float or ndarray

    Examples
    --------
    >>> ucb_regret([0.5, 0.4], [1_000, 1_000_000]).round(1)
    array([ 553. , 1105.7])
    """
    means, horizon = _means(means), _counts("horizon", horizon)
    alpha = checks.within("alpha", alpha, 1, ends="()")
    checks.broadcast(bandits=means[..., 0], horizon=horizon, alpha=alpha)
    gaps = means.max(-1, keepdims=True) - means
    hardness = (1 / np.where(gaps > 1e-300, gaps, np.inf)).sum(-1)
    constant = (gaps > 0).sum(-1) * alpha / (alpha - 1)
    ucb1_constant = np.where(alpha == 2, (1 + math.pi**2 / 3) * gaps.sum(-1), np.inf)
    return 4 * alpha * np.log(horizon) * hardness + np.minimum(constant, ucb1_constant)


def lai_robbins(means: ArrayLike, horizon: ArrayLike) -> Any:
    """Lai and Robbins's lower bound on regret over Bernoulli arms: ln n Σ Δ / KL(μ‖μ*).

    It holds in the limit of large n, for any policy that is good on every set of arms. At a
    finite horizon a policy can lie below it.

    Parameters
    ----------
    means : array_like
        The arms' means, along the last axis.
    horizon : array_like
        The number of rounds, n.

    Returns
    -------
    float or ndarray

    Examples
    --------
    >>> lai_robbins([0.5, 0.4], [1_000, 1_000_000]).round(1)
    array([34.3, 68.6])
    """
    means, horizon = _means(means), _counts("horizon", horizon)
    checks.broadcast(bandits=means[..., 0], horizon=horizon)
    best = means.max(-1, keepdims=True)
    information = divergence(means, best)
    return np.log(horizon) * ((best - means) / np.where(information > 0, information, 1)).sum(-1)


def exp3_regret(n_arms: ArrayLike, horizon: ArrayLike) -> Any:
    """The bound sqrt(2 n K ln K) on the expected regret of EXP3, when it is told the horizon.

    Parameters
    ----------
    n_arms : array_like
        The number of arms, K. Their rewards are any table in [0, 1] that is fixed in advance.
    horizon : array_like
        The number of rounds, n.

    Returns
    -------
    float or ndarray

    Examples
    --------
    >>> print(exp3_regret(10, 10_000).round(1))
    678.6
    """
    n_arms, horizon = _counts("n_arms", n_arms), _counts("horizon", horizon)
    checks.broadcast(n_arms=n_arms, horizon=horizon)
    return np.sqrt(2 * horizon * n_arms * np.log(n_arms))


def tsallis_regret(n_arms: ArrayLike, horizon: ArrayLike) -> Any:
    """The bound 4 sqrt(K n) + 1 on the expected regret of Tsallis-INF.

    Parameters
    ----------
    n_arms : array_like
        The number of arms, K. Their rewards are any table in [0, 1] that is fixed in advance.
    horizon : array_like
        The number of rounds, n.

    Returns
    -------
    float or ndarray

    Examples
    --------
    >>> print(tsallis_regret(4, 10_000))
    801.0
    """
    n_arms, horizon = _counts("n_arms", n_arms), _counts("horizon", horizon)
    checks.broadcast(n_arms=n_arms, horizon=horizon)
    return 4 * np.sqrt(n_arms * horizon) + 1


def _counts(name: str, value: ArrayLike) -> Floats:
    """Whole numbers from 1 up, held as floats so that their products cannot wrap around."""
    array = checks.within(name, value, 1)
    checks.refuse(name, array, array != np.floor(array), "it must be a whole number")
    return array


def _means(means: ArrayLike) -> Floats:
    array = checks.within("means", means, 0, 1)
    if array.ndim == 0 or array.shape[-1] == 0:
        raise ValueError(f"means must have one entry per arm, not shape {array.shape}")
    return array


def _widths(low: ArrayLike, high: ArrayLike) -> Floats:
    low, high = checks.floats("low", low), checks.floats("high", high)
    checks.broadcast(low=low, high=high)
    checks.refuse("high", high, high < low, "it must be at least low")
    return np.asarray(high - low)
