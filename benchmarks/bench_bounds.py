"""Each function of `rlcore.bounds` against its formula in NumPy and SciPy, which checks nothing."""

import math

import numpy as np
import pytest
from scipy import optimize
from scipy.special import rel_entr

from rlcore import bounds


def kl(x, p):
    return rel_entr(x, p) + rel_entr(1 - x, 1 - p)


def chernoff(log_mgf, x, n):
    def rate(point):
        return -optimize.minimize_scalar(lambda t: log_mgf(t) - t * point, bounds=(0, 50)).fun

    return np.exp(-n * np.vectorize(rate)(x))


def kl_interval(samples, delta):
    mean, level = samples.mean(0), math.log(2 / delta) / len(samples)
    inner, outer = np.array([mean, mean]), np.array([0 * mean, 0 * mean + 1])
    for _ in range(50):
        middle = (inner + outer) / 2
        inside = kl(mean, middle) <= level
        inner, outer = np.where(inside, middle, inner), np.where(inside, outer, middle)
    return inner


def ucb_regret(means, horizon):
    gaps = (means.max() - means)[means < means.max()]
    return 8 * np.log(horizon) * (1 / gaps).sum() + (1 + math.pi**2 / 3) * gaps.sum()


def lai_robbins(means, horizon):
    worse = means[means < means.max()]
    return np.log(horizon) * ((means.max() - worse) / kl(worse, means.max())).sum()


# For each function: its formula, and its arguments from a share `x` and a count `n`.
MEANS = np.linspace(0.1, 0.9, 10)
JOBS = {
    "markov": (lambda mean, x: np.minimum(mean / x, 1), lambda x, n: (0.3, x)),
    "kl_bernoulli": (kl, lambda x, n: (x, 0.3)),
    "chernoff_bernoulli": (
        lambda p, x, n: np.exp(-n * kl(np.maximum(x, p), p)),
        lambda x, n: (0.3, x, n),
    ),
    "chernoff": (chernoff, lambda x, n: (lambda t: t * t / 2, np.ravel(x)[:100], 10)),
    "hoeffding": (lambda n, x: np.minimum(2 * np.exp(-2 * n * x**2), 1), lambda x, n: (n, x)),
    "confidence_interval": (
        kl_interval,
        lambda x, n: (np.random.default_rng(0).random((20, np.size(x))) < x, 0.05),
    ),
    "sample_size": (
        lambda x, delta: np.ceil(np.log(2 / delta) / (2 * x**2)).astype(int),
        lambda x, n: (x, 0.05),
    ),
    "ucb_regret": (ucb_regret, lambda x, n: (MEANS, n)),
    "lai_robbins": (lai_robbins, lambda x, n: (MEANS, n)),
    "exp3_regret": (lambda k, n: np.sqrt(2 * n * k * np.log(k)), lambda x, n: (10, n)),
    "tsallis_regret": (lambda k, n: 4 * np.sqrt(k * n) + 1, lambda x, n: (10, n)),
}


@pytest.mark.parametrize("contender", ["rlcore", "NumPy"])
@pytest.mark.parametrize("size", [1, 100_000])
@pytest.mark.parametrize("name", JOBS)
def test_bound(race, name, size, contender):
    rng, (formula, arguments_from) = np.random.default_rng(0), JOBS[name]
    x, n = (0.4, 100) if size == 1 else (rng.uniform(0.01, 1, size), rng.integers(1, 300, size))
    arguments, ours = arguments_from(x, n), getattr(bounds, name)
    function = ours if contender == "rlcore" else formula
    job = f"bounds.{name}, {'one value' if size == 1 else 'an array'}"
    found = race(job, contender, lambda: function(*arguments))
    np.testing.assert_allclose(found, ours(*arguments), rtol=1e-6, atol=1e-12)
