"""TD learning as the textbook writes it: every step touches every weight and every trace."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
Flags: TypeAlias = NDArray[np.bool_]


def tabular_td_lambda(
    weights: Floats,
    traces: Floats,
    steps: Any,
    discount: float,
    lam: float,
    step_size: float,
) -> None:
    """Accumulating TD(λ), in place, over (state, reward, next state, terminated, truncated).

    A state is an index, or an array of distinct indices.
    """
    for state, reward, next_state, terminated, truncated in steps:
        value, following = weights[state], weights[next_state]
        if value.ndim:
            value, following = value.sum(), following.sum()
        error = reward - value + (0.0 if terminated else discount * following)
        traces *= discount * lam
        traces[state] += 1.0
        weights += step_size * error * traces
        if terminated or truncated:
            traces[:] = 0.0


def dense_td_lambda(
    weights: Floats,
    traces: Floats,
    steps: Any,
    discount: float,
    lam: float,
    step_size: float,
) -> None:
    """As `tabular_td_lambda`, where a state is a vector."""
    for x, reward, next_x, terminated, truncated in steps:
        error = reward - weights @ x + (0.0 if terminated else discount * (weights @ next_x))
        traces *= discount * lam
        traces += x
        weights += step_size * error * traces
        if terminated or truncated:
            traces[:] = 0.0


class TDLambda:
    """Every variant of TD(λ), on vectors. ``step_size`` is a function of the features.

    The gain is learned if ``gain_step_size``, a function of the step's number, is given.
    """

    def __init__(
        self,
        weights: ArrayLike,
        discount: float,
        lam: float,
        step_size: Callable[[Floats], float],
        trace: str = "accumulating",
        offline: bool = False,
        gain_step_size: Callable[[int], float] | None = None,
    ) -> None:
        self.weights = np.array(weights, float)
        self.discount, self.lam, self.trace, self.offline = discount, lam, trace, offline
        self.step_size, self.gain_step_size = step_size, gain_step_size
        self.traces, self.held = np.zeros_like(self.weights), np.zeros_like(self.weights)
        self.gain, self.steps = 0.0, 0
        self.old_value: float | None = None

    def learn_error(self, x: Floats, error: float) -> None:
        """Move the traces and the weights, given the TD error of the state ``x``."""
        step, value = self.step_size(x), np.vdot(self.weights, x)
        self.traces *= self.discount * self.lam
        if self.trace == "replacing":
            self.traces = np.where(x != 0, step * x, self.traces)
        elif self.trace == "true_online":
            self.traces += step * (1 - np.vdot(self.traces, x)) * x
        else:
            self.traces += step * x
        change = error * self.traces
        if self.trace == "true_online" and self.old_value is not None:
            change += (value - self.old_value) * (self.traces - step * x)
        if self.offline:
            self.held += change
        else:
            self.weights += change
        self.steps += 1
        if self.gain_step_size is not None:
            self.gain += self.gain_step_size(self.steps) * error

    def end_episode(self) -> None:
        """End the trace, and apply what an offline learner held back."""
        self.weights += self.held
        self.held[:], self.traces[:], self.old_value = 0.0, 0.0, None

    def update(
        self, x: Floats, reward: float, next_x: Floats, terminated: bool, truncated: bool
    ) -> float:
        """Learn from one step, and return its TD error."""
        following = 0.0 if terminated else float(self.weights @ next_x)
        error = reward - self.gain + self.discount * following - float(self.weights @ x)
        self.learn_error(x, error)
        self.old_value = following
        if terminated or truncated:
            self.end_episode()
        return error
