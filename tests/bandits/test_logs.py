"""Scoring a policy from a log."""

import numpy as np
import pandas as pd
import pytest

from rlcore import bandits
from rlcore.reference import bandits as reference


def log(rng, rows, logging, target, means):
    arms = rng.choice(len(logging), rows, p=logging)
    return np.take(target, arms), rng.random(rows) < np.take(means, arms), np.take(logging, arms)


def test_a_lopsided_log_is_reweighted():
    columns = log(np.random.default_rng(0), 100_000, [0.9, 0.1], [0.5, 0.5], [0.1, 0.9])
    found = bandits.evaluate_log(*columns)
    value, error, size = reference.evaluate_log(*columns)
    assert found.value == pytest.approx(0.5, abs=0.01)
    assert (found.value, found.effective_sample_size) == pytest.approx((value, size))
    assert found.interval == pytest.approx((value - 1.96 * error, value + 1.96 * error), abs=1e-5)


@pytest.mark.parametrize(
    ("rows", "logging", "target", "means"),
    [
        (300, [0.9, 0.1], [0.5, 0.5], [0.1, 0.9]),
        (1000, [0.98, 0.02], [0, 1], [0.5, 0.03]),
        (200, [0.5, 0.5], [0.2, 0.8], [0.001, 0.004]),
        (2000, [0.995, 0.005], [0.7, 0.3], [0.0, 1.0]),
    ],
)
def test_the_interval_covers_the_truth(rows, logging, target, means):
    rng, truth = np.random.default_rng(0), np.dot(target, means)
    logs = [log(rng, rows, logging, target, means) for _ in range(500)]
    low, high = np.transpose([bandits.evaluate_log(*columns).interval for columns in logs])
    assert ((low <= truth) & (truth <= high)).mean() > 0.93


def test_shifting_and_scaling_the_rewards():
    target, rewards, logged = log(np.random.default_rng(0), 500, [0.7, 0.3], [0.5] * 2, [0.2, 0.6])
    unit = bandits.evaluate_log(target, rewards, logged)
    moved = bandits.evaluate_log(target, 1e9 - 4 * rewards, logged)
    assert (1e9 - np.array(moved.interval[::-1])) / 4 == pytest.approx(unit.interval, abs=1e-6)


def test_series_are_matched_by_index():
    columns = log(np.random.default_rng(0), 500, [0.7, 0.3], [0.5] * 2, [0.2, 0.6])
    target, rewards, logged = map(pd.Series, columns)
    assert bandits.evaluate_log(target, rewards[::-1], logged) == bandits.evaluate_log(*columns)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (([0.5] * 99, [1] * 99, [1] * 99), "average 0.5, not 1: the log does not cover"),
        (([0, 0], [1, 1], [0.5, 0.5]), "does not cover"),
        (([1] * 999, [1] * 999, [0.5] * 999), "logged_probabilities cannot be"),
        (([1, 1], [1, 1], [1, 0]), r"logged_probabilities\[1\] is 0"),
        (([1, 1], [1, 1], [1, np.nan]), r"logged_probabilities\[1\] is nan"),
        (([1, 1], [1, 1], [1, 1e-300]), r"logged_probabilities\[1\] is 1e-300"),
        (([1, 2], [1, 1], [1, 1]), r"target_probabilities\[1\] is 2"),
        (([1, -1], [1, 1], [1, 1]), r"target_probabilities\[1\] is -1"),
        (([1, 0], [1, np.nan], [1, 1]), r"rewards\[1\] is nan"),
        (([1], [np.inf], [1]), r"rewards\[0\] is inf"),
        (([1], [1, 1], [1, 1]), "target_probabilities must have shape"),
        (([], [], []), "at least one row"),
    ],
)
def test_bad_logs_are_refused(columns, message):
    with pytest.raises(ValueError, match=message):
        bandits.evaluate_log(*columns)
