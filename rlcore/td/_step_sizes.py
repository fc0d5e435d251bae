"""Step sizes, and the stochastic approximation that all of TD learning rests on."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from rlcore._common import checks
from rlcore._common._runtime import Watch
from rlcore._common.checks import Seed
from rlcore._common.errors import DivergenceError
from rlcore._common.storage import Storable

# The kernels' `Rule`.
_CONSTANT, _ROBBINS_MONRO, _AUTOMATIC = range(3)
_GROWTH_LIMIT = 1e12
_STEPS_PER_LOOK = 16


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
        If the estimate grows far beyond the start and the first samples.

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
    _, scale, offset, power = as_schedule(
        RobbinsMonro(power=0.5) if step_size is None else step_size
    )
    generator = np.random.default_rng(rng)
    is_number = first.ndim == 0
    estimate: Any = first.item() if is_number else first.copy()
    # The iterates after `skipped` are averaged.
    skipped = n_steps // 4 if step_size is None else n_steps - 1
    total: Any = 0.0
    explained = float(abs(first).max(initial=0))

    with Watch("sampling", n_steps, progress) as watch:
        for n in range(1, n_steps + 1):
            # A copy lets `sample` work in place.
            value: Any = sample(estimate if is_number else estimate.copy(), generator)
            if not (type(value) is float if is_number else _is_like(value, first)):
                value = checks.floats("the result of sample", value)
                checks.shape("the result of sample", value, first.shape)
                value = value.item() if is_number else value
            estimate += scale * (offset + n) ** -power * (value - estimate)
            if n > skipped:
                total += estimate
            if n % _STEPS_PER_LOOK == 1 or n == n_steps:
                size = abs(estimate) if is_number else abs(estimate).max(initial=0)
                explained = _check_growth(size, explained, n)
                watch.tick(n)
    return total / (n_steps - skipped) if n_steps else estimate


def _is_like(value: Any, first: checks.Floats) -> bool:
    return type(value) is np.ndarray and value.shape == first.shape and value.dtype.kind == "f"


def _check_growth(size: float, explained: float, n: int) -> float:
    """Raise if the estimate has run away. Returns the size that the early samples explain."""
    if math.isnan(size) or (math.isinf(size) and n == 1):
        raise ValueError(f"sample returned NaN or infinity within the first {n:,} steps")
    if n == 1 or explained == 0:
        return max(explained, size)
    if size > _GROWTH_LIMIT * max(explained, 1.0):
        raise DivergenceError(
            f"the estimate has diverged: it grew from {explained:.3g} to {size:.3g} in {n:,} "
            "steps. Check that the mean of sample is a contraction, or lower step_size"
        )
    return explained
