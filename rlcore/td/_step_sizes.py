"""Step sizes, and the stochastic approximation that all of TD learning rests on."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from rlcore._common import checks
from rlcore._common.checks import Seed
from rlcore._common.storage import Storable
from rlcore.td._approximation import iterate

# The kernels' `Rule`.
_CONSTANT, _ROBBINS_MONRO, _AUTOMATIC = range(3)


@dataclass(frozen=True)
class RobbinsMonro(Storable, tag="td.RobbinsMonro"):
    """The falling step size ``scale / (offset + n) ** power``, for n = 1, 2, ...

    With `Tabular` features n counts the visits to the state, or to the state and action.
    Otherwise it counts steps.

    Parameters
    ----------
    scale : float
        Above 0.
    offset : float
        At least 0. It holds the first steps down.
    power : float
        From 0.5 to 1. Above 0.5 the steps have an infinite sum and their squares a finite one,
        which is what convergence asks for.

    Examples
    --------
    >>> from rlcore import td
    >>> td.RobbinsMonro(scale=10, offset=9, power=1)(11)
    0.5
    """

    scale: float = 1.0
    offset: float = 0.0
    power: float = 0.7

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", checks.real("scale", self.scale, 0, ends="()"))
        object.__setattr__(self, "offset", checks.real("offset", self.offset, 0))
        object.__setattr__(self, "power", checks.real("power", self.power, 0.5, 1))

    def __call__(self, n: int) -> float:
        """The size of step ``n``."""
        return self.scale / math.pow(self.offset + checks.integer("n", n, 1), self.power)

    def _state(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def _restore(cls, state: dict[str, Any]) -> Self:
        return cls(**state)


StepSize: TypeAlias = float | RobbinsMonro | None


def check_step_size(name: str, value: Any) -> StepSize:
    """None, a positive number or a schedule."""
    if value is None or isinstance(value, RobbinsMonro):
        return value
    if callable(value) or isinstance(value, str):
        raise TypeError(f"{name} must be a number, a td.RobbinsMonro or None, not {value!r}")
    return checks.real(name, value, 0, ends="()")


def as_schedule(step_size: StepSize) -> tuple[int, float, float, float]:
    """The rule, scale, offset and power that the kernels take."""
    if step_size is None:
        return _AUTOMATIC, 1.0, 0.0, 0.0
    if isinstance(step_size, RobbinsMonro):
        return _ROBBINS_MONRO, step_size.scale, step_size.offset, step_size.power
    return _CONSTANT, step_size, 0.0, 0.0


def fixed_point(
    sample: Callable[[Any, np.random.Generator], ArrayLike],
    start: ArrayLike,
    n_steps: int,
    *,
    step_size: StepSize = None,
    rng: Seed = None,
    progress: bool = True,
) -> Any:
    """Solve ``r = E[sample(r, rng)]`` by the iteration ``r += step * (sample(r, rng) - r)``.

    Parameters
    ----------
    sample : callable
        Takes the estimate and a NumPy generator, and returns a noisy value of the same shape.
    start : float or array
        The first estimate.
    n_steps : int
        How many samples to take.
    step_size : float or RobbinsMonro, optional
        With one, the result is the last iterate. By default the step is ``n ** -0.5`` and the
        result is the mean of the last three quarters of the iterates. That needs no knowledge
        of how fast the map contracts, and its noise falls as fast as that of a sample mean.
    rng : seed, optional
        Seeds the generator that ``sample`` receives.
    progress : bool
        Show a bar during a long run.

    Returns
    -------
    float or ndarray
        Shaped like ``start``.

    Raises
    ------
    DivergenceError
        If the samples grow far beyond the start and the first of them.

    Examples
    --------
    >>> from rlcore import td
    >>> round(td.fixed_point(lambda r, rng: r / 2 + rng.normal(1.0), 0.0, 20_000, rng=0), 1)
    2.0
    """
    if not callable(sample):
        raise TypeError(
            f"sample must be a function of the estimate and a generator, not {sample!r}"
        )
    first = checks.floats("start", start)
    n_steps = checks.integer("n_steps", n_steps)
    step_size = check_step_size("step_size", step_size)
    schedule = as_schedule(RobbinsMonro(power=0.5) if step_size is None else step_size)
    skipped = n_steps // 4 if step_size is None else n_steps - 1
    return iterate(sample, first, np.random.default_rng(rng), n_steps, skipped, schedule, progress)
