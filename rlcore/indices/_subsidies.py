"""Following a restless arm's optimal policy as the subsidy for resting changes.

Under a policy with matrix P, rewards r and activity a (1 where active), a subsidy λ for resting
makes acting once in each state better than resting by

    (r₁ − r₀ + X r) − λ (1 + X a),    where X = α (P₁ − P₀) (I − αP)⁻¹.

The rows of P₁ − P₀ sum to 0, so adding 1 to a column of I − αP leaves X as it is. That removes
the eigenvalue 1 − α, and so the same formula serves the average, at α = 1.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from rlcore._common._runtime import Watch
from rlcore._common.checks import Flags, Floats
from rlcore._common.errors import ConvergenceError
from rlcore.indices._arm import Arm, NotIndexableError, not_indexable, unsettled
from rlcore.indices._chains import in_strips
from rlcore.indices._elimination import Elimination, Outcome
from rlcore.indices._precise import precise_indices
from rlcore.indices._substitution import solve_rows

# Subsidies this close count as one, on the scale of the rewards.
_SLIVER = 1e-7
# While rewards, times and condition numbers stay below this, rounding stays below a sliver.
_SAFE_PEAK = 1e4
# Rounding in a smaller pivot leaves too few digits to check.
_LEAST_PIVOT = 1e-10
# Up to this discount, a gain that float64 cannot tell from 0 counts as a tie.
_SAFE_DISCOUNT = 0.999
# Up to this size, more digits cost little, and prove more than a second run in float64.
_FEW_STATES = 24


@dataclass
class _Rounding:
    """How far rounding may have grown: the largest `peak` and `blur` of any `Elimination`."""

    peak: float = 1.0
    blur: float = 0.0


class _ImpreciseError(Exception):
    """A descent reached a policy that mixes too slowly for float64."""


class _MultichainError(Exception):
    """Under the average, a descent reached a policy with several closed classes."""


def _is_unichain(matrix: Floats) -> bool:
    """Whether there is one closed class. This comes from the graph, never from a threshold."""
    if matrix.all(axis=0).any():
        return True
    from scipy.sparse import csgraph, csr_array

    graph = csr_array(matrix)
    count, classes = csgraph.connected_components(graph, connection="strong")
    sources = np.repeat(classes, np.diff(graph.indptr))
    return bool(count - len(np.unique(sources[sources != classes[graph.indices]])) == 1)


def _advantages(arm: Arm, acting: Flags, watch: Watch) -> tuple[Floats, Floats, Floats, float]:
    """Under one policy: X, the two terms of the gain from acting, and a rough condition number."""
    n, done = len(acting), int(np.count_nonzero(acting))
    policy = np.where(acting[:, None], arm.active, arm.passive) if done else arm.passive
    if arm.discount == 1 and not _is_unichain(policy):
        raise _MultichainError
    system = in_strips(np.multiply, policy, -arm.discount, watch)
    system.ravel()[:: n + 1] += 1
    system[:, 0] += 1
    # LAPACK sees the transposes, which turns X (I − αP) = α (P₁ − P₀) into its usual form.
    factors, swaps, _ = lapack.dgetrf(system.T, overwrite_a=True)
    if (least := np.abs(factors.diagonal()).min()) < _LEAST_PIVOT:
        raise _ImpreciseError
    visits = in_strips(np.subtract, arm.active, arm.passive, watch)
    visits *= arm.discount
    solve_rows(factors, swaps, visits, watch)
    watch.tick(done)
    earned = np.where(acting, arm.active_rewards, arm.passive_rewards)
    # Not `@`: NumPy has its own BLAS, whose threads would then compete with SciPy's.
    rewards, times = np.einsum("ij,kj->ki", visits, np.array([earned, acting]), order="C")
    rewards += arm.active_rewards - arm.passive_rewards
    return visits, rewards, times + 1, 1 / least


def _descend(arm: Arm, indices: Floats, rounding: _Rounding, watch: Watch) -> None:
    """Lower the subsidy from infinity, filling in the indices, which start as NaN."""
    n, price = len(indices), np.inf
    acting, strict = np.zeros(n, np.bool_), np.zeros(n, np.bool_)
    for _ in range(4 * n + 4):
        matrix, rewards, times, condition = _advantages(arm, acting, watch)
        states, resting = acting.argsort(kind="stable"), n - int(np.count_nonzero(acting))
        if resting < n:
            matrix, rewards, times = matrix[np.ix_(states, states)], rewards[states], times[states]
        run = Elimination(matrix, rewards, times, states, indices, resting, price)
        outcome, price = run.restless(strict, condition, watch), run.price
        rounding.peak = max(rounding.peak, run.peak, condition)
        rounding.blur = max(rounding.blur, run.blur)
        if outcome == Outcome.FINISHED:
            return
        acting[states[run.passive :]] = True
        if outcome == Outcome.REVERSED:
            raise not_indexable(run.culprit)
        if outcome == Outcome.RETRACTED:
            acting[run.culprit], indices[run.culprit] = False, np.nan
        elif outcome == Outcome.STUCK and arm.discount == 1 and not _is_unichain(arm.active):
            # A state that ties at every lower subsidy would close a class of its own.
            if (np.minimum(rewards, times)[: run.passive] >= -4 * run.noise()).any():
                raise _MultichainError
            indices[~acting] = -np.inf
            return
        elif outcome != Outcome.STALE:
            break
    raise _ImpreciseError


def _from_both_ends(arm: Arm, rounding: _Rounding, watch: Watch) -> Floats:
    """Descend; and if that meets a policy that cannot be evaluated, ascend to meet it.

    A policy that mixes slowly is as a rule optimal only on a sliver of subsidies, as in a queue
    with a long buffer. The states that neither run reaches have their indices in that sliver.
    """
    runs, multichain = np.full((2, len(arm.passive)), np.nan), False
    for sign, side, indices in zip((1, -1), (arm, arm.mirrored()), runs, strict=True):
        try:
            _descend(side, indices, rounding, watch)
        except (_ImpreciseError, _MultichainError) as error:
            # Under the average, a long queue always ends a run so, and the other run checks it.
            rounding.blur = np.inf if arm.discount < 1 else 0
            multichain |= isinstance(error, _MultichainError)
        else:
            return np.asarray(sign * indices)
    falling, rising = runs[0], -runs[1]
    high, low = np.fmin.reduce(falling), np.fmax.reduce(rising)
    sliver = _SLIVER * (1 + abs(high))
    if abs(high - low) <= sliver and not (falling - rising > sliver).any():
        rising[np.isnan(rising)] = (low + high) / 2
        return np.asarray(np.where(np.isnan(falling), rising, falling))
    if multichain:
        raise ValueError(
            "the average does not settle this arm's indices: at some subsidy, the optimal policy "
            "splits the states into separate closed classes; pass a discount such as 0.9999"
        )
    raise unsettled()


def _verdict(arm: Arm, rounding: _Rounding, watch: Watch) -> Floats | Exception:
    try:
        return _from_both_ends(arm, rounding, watch)
    except (NotIndexableError, ConvergenceError) as error:
        return error


def _confirmed(first: Floats | Exception, arm: Arm, rounding: _Rounding, watch: Watch) -> bool:
    """Whether a second run, which rounds differently, gives the same verdict."""
    second = _verdict(arm.shaken(), rounding, watch)
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return np.allclose(first, second[::-1], _SLIVER, _SLIVER)
    return type(first) is type(second)


def checked_indices(arm: Arm, watch: Watch) -> Floats:
    """The indices. Where rounding could have grown, a second run or more digits decide."""
    n, rounding = len(arm.passive), _Rounding()
    first = _verdict(arm, rounding, watch)
    near_one = _SAFE_DISCOUNT < arm.discount < 1
    settled = rounding.peak <= _SAFE_PEAK and not (near_one and rounding.blur > _SLIVER)
    if isinstance(first, ConvergenceError):
        settled = False
    elif not settled and rounding.blur < 1 and n > _FEW_STATES:
        settled = _confirmed(first, arm, rounding, watch)
    if not settled:
        return precise_indices(arm, watch)
    if isinstance(first, Exception):
        raise first
    return first
