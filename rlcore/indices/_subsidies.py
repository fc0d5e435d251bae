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
from rlcore.indices._arm import Arm, NotIndexableError, not_indexable, separate_classes, unsettled
from rlcore.indices._chains import in_strips
from rlcore.indices._elimination import Elimination, Outcome
from rlcore.indices._precise import precise_indices
from rlcore.indices._substitution import solve_rows
from rlcore.indices._ties import SLIVER, Ties

# While rewards, times and condition numbers stay below this, rounding stays below a sliver.
_SAFE_PEAK = 1e4
# Rounding in a smaller pivot leaves too few digits to check.
_LEAST_PIVOT = 1e-10
# On an arm that mixes fast, a blur is some hundred times the error. Up to the first of these, the
# error is below a sliver. Past the second, two runs have so few digits that they may agree by luck.
_SAFE_BLUR, _CHECKED_BLUR = 1e-5, 3e-4
# Rounding may decide the order of indices this close.
_CROWD = 1e-11
# Past this discount, powers of 1 − α are gains that float64 cannot tell from a tie.
_SAFE_DISCOUNT = 0.999
# Up to this size, more digits cost little, and prove more than a second run in float64.
_FEW_STATES = 24


@dataclass
class _Rounding:
    """How far rounding may have grown: the ties and the largest figures of any `Elimination`."""

    ties: Ties
    peak: float = 1.0
    blur: float = 0.0
    early_blur: float = 0.0
    multichain: bool = False  # Whether a descent ended at a policy with several closed classes.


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
        outcome, price = run.restless(strict, rounding.ties.table, condition, watch), run.price
        rounding.peak = max(rounding.peak, run.peak, condition)
        rounding.blur = max(rounding.blur, run.blur)
        rounding.early_blur = max(rounding.early_blur, run.early_blur)
        if outcome == Outcome.FINISHED:
            return
        acting[states[run.passive :]] = True
        if outcome == Outcome.REVERSED:
            raise not_indexable(run.culprit)
        if outcome == Outcome.RETRACTED:
            acting[run.culprit], indices[run.culprit] = False, np.nan
            if not rounding.ties.seen[run.culprit]:  # Rounding may have hidden that it gained.
                rounding.blur = np.inf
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
    runs = np.full((2, len(arm.passive)), np.nan)
    for sign, side, indices in zip((1, -1), (arm, arm.mirrored()), runs, strict=True):
        if sign < 0:
            rounding.ties.mirror()
        try:
            _descend(side, indices, rounding, watch)
        except (_ImpreciseError, _MultichainError) as error:
            # Under the average, a long queue always ends a run so, and the other run checks it.
            rounding.blur = np.inf if arm.discount < 1 else rounding.early_blur
            rounding.multichain |= isinstance(error, _MultichainError)
        else:
            return np.asarray(sign * indices)
        finally:
            if sign < 0:
                rounding.ties.mirror()
    falling, rising = runs[0], -runs[1]
    high, low = np.fmin.reduce(falling), np.fmax.reduce(rising)
    sliver = SLIVER * (1 + abs(high))
    if abs(high - low) <= sliver and not (falling - rising > sliver).any():
        rising[np.isnan(rising)] = (low + high) / 2
        return np.asarray(np.where(np.isnan(falling), rising, falling))
    if rounding.multichain:
        raise separate_classes()
    raise unsettled()


def _run(arm: Arm, watch: Watch) -> tuple[Floats | Exception, _Rounding]:
    rounding = _Rounding(Ties(len(arm.passive)))
    try:
        return _from_both_ends(arm, rounding, watch), rounding
    except (NotIndexableError, ConvergenceError) as error:
        return error, rounding


def _confirmed(first: Floats | Exception, arm: Arm, watch: Watch) -> bool:
    """Whether a second run, which rounds differently, gives the same verdict."""
    second, _ = _run(arm.shaken(), watch)
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return np.allclose(first, second[::-1], SLIVER, SLIVER)
    return type(first) is type(second)


def _ties_hold(indices: Floats, arm: Arm, first: _Rounding, watch: Watch) -> bool:
    """Whether the ties hide no gain, such as faint probabilities add far below rounding.

    With those magnified, the arm must stay indexable, and a tie that could move an index must
    stay a tie. Three states that share an index count too: in another order, one might turn back.
    """
    ties, ranked = first.ties, np.sort(indices[np.isfinite(indices)])
    crowded = (ranked[2:] - ranked[:-2] <= _CROWD * (1 + np.abs(ranked[2:]))).any()
    # With no rewards, every gain is exactly 0 at the one price where states tie.
    if not ((crowded or ties.seen.any()) and np.any(arm[2:4])):
        return True
    if (magnified := arm.magnified()) is None:
        return not ties.inexact.any()
    away = ties.away_from(indices)
    if (ties.inexact & away).any() or (len(indices) <= _FEW_STATES and not first.multichain):
        return False
    try:
        second, rounding = _run(magnified, watch)
    except ValueError:
        return not away.any()
    if not away.any():
        return not isinstance(second, NotIndexableError)
    if isinstance(second, Exception) or rounding.blur >= 1:
        return False
    kept = rounding.ties.away_from(second) & ~rounding.ties.inexact
    return all((kept & (np.isinf(second) == np.isinf(indices)))[away])


def _settled(first: Floats | Exception, arm: Arm, rounding: _Rounding, watch: Watch) -> bool:
    """Whether the verdict of a run in float64 can be trusted."""
    near_one, fast = _SAFE_DISCOUNT < arm.discount < 1, rounding.peak <= _SAFE_PEAK
    if isinstance(first, ConvergenceError) or (near_one and rounding.ties.seen.any()):
        return False
    if isinstance(first, NotIndexableError):
        # The reversal was far above rounding. Only under the average can a tie have caused it:
        # there the other action may close a class, and so lead to quite other values.
        if arm.discount == 1 and (rounding.ties.seen.any() or rounding.early_blur >= 1):
            return False
        if fast and not near_one:
            return True
    if not fast or rounding.blur > (SLIVER if near_one else _SAFE_BLUR):
        checkable = rounding.blur < 1 and (near_one or rounding.early_blur < _CHECKED_BLUR)
        if not (checkable and len(arm.passive) > _FEW_STATES and _confirmed(first, arm, watch)):
            return False
    return isinstance(first, Exception) or _ties_hold(first, arm, rounding, watch)


def checked_indices(arm: Arm, watch: Watch) -> Floats:
    """The indices. Where rounding could have decided them, further runs or more digits do."""
    first, rounding = _run(arm, watch)
    if not _settled(first, arm, rounding, watch):
        return precise_indices(arm, watch)
    if isinstance(first, Exception):
        raise first
    return first
