"""Whittle indices of a restless arm.

Under a policy with matrix P, rewards r and activity a (1 where active), a subsidy λ for resting
makes acting once in each state better than resting by

    (r₁ − r₀ + X r) − λ (1 + X a),    where X = α (P₁ − P₀) (I − αP)⁻¹.

The rows of P₁ − P₀ sum to 0, so adding 1 to a column of I − αP leaves X as it is. That removes
the eigenvalue 1 − α, and so the same formula serves the average, at α = 1.
"""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lapack

from rlcore._common import checks
from rlcore._common._runtime import Watch
from rlcore._common.checks import Flags, Floats
from rlcore._common.errors import ConvergenceError
from rlcore._common.memory import require_memory
from rlcore.indices._chains import dense, exponent, in_one_order, read_chain, read_rewards
from rlcore.indices._elimination import Elimination, Outcome

# Multiplications between two looks at Ctrl-C.
_STRIP = 4e9


class NotIndexableError(ValueError):
    """The arm has no Whittle indices: some state turns from passive to active as resting pays more.

    Examples
    --------
    >>> issubclass(NotIndexableError, ValueError)
    True
    """


class _Arm(NamedTuple):
    passive: Floats
    active: Floats
    passive_rewards: Floats
    active_rewards: Floats
    discount: float

    def mirrored(self) -> "_Arm":
        """The arm with its actions swapped, whose indices are the negatives of this one's."""
        return _Arm(
            self.active, self.passive, self.active_rewards, self.passive_rewards, self.discount
        )

    def matrix(self, acting: Flags) -> Floats:
        return (
            np.where(acting[:, None], self.active, self.passive) if acting.any() else self.passive
        )


def whittle(
    passive: Any,
    active: Any,
    passive_rewards: ArrayLike,
    active_rewards: ArrayLike,
    *,
    discount: float | Literal["average"],
    progress: bool = True,
) -> Floats:
    """The Whittle index of every state of a restless arm.

    The index of a state is the least subsidy per passive step at which resting there is optimal.

    Parameters
    ----------
    passive, active : array_like or sparse matrix, shape (S, S)
        The chance of moving from the row's state to the column's, under each action.
    passive_rewards, active_rewards : array_like, shape (S,)
        The expected reward in each state, under each action.
    discount : float or "average"
        From 0 up to, but not including, 1; or the long-run average per step.
    progress : bool
        Whether a long call shows a progress bar.

    Returns
    -------
    ndarray, shape (S,)
        Under the average, an index is infinite where one action is better at every subsidy.

    Raises
    ------
    NotIndexableError
        If the set of states where resting is optimal does not grow with the subsidy.
    ValueError
        Under the average, if an optimal policy splits the states into separate closed classes.
    ConvergenceError
        If the arm mixes too slowly for float64 to settle its indices.

    Examples
    --------
    A machine wears out while it runs, and a repair costs 1 and makes it new:

    >>> wear = [[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]]
    >>> repair = [[1, 0, 0]] * 3
    >>> whittle(wear, repair, [2, 1, 0], [-1, -1, -1], discount="average")
    array([-3.,  1.,  5.])
    """
    if isinstance(discount, str):
        checks.choice("discount", discount, ("average",))
    alpha = 1.0 if isinstance(discount, str) else checks.real("discount", discount, 0, 1, "[)")
    passive, active, passive_rewards, active_rewards = in_one_order(
        passive=passive,
        active=active,
        passive_rewards=passive_rewards,
        active_rewards=active_rewards,
    )
    resting = read_chain("passive", passive)
    n = resting.rows.n_states
    acting = read_chain("active", active, n)
    low = read_rewards("passive_rewards", passive_rewards, n)
    high = read_rewards("active_rewards", active_rewards, n)
    require_memory(f"the Whittle indices of {n:,} states", 40 * n * n)
    # A constant added to one action's rewards only shifts the indices, so take both away.
    centres = np.sort([low / 2, high / 2])[:, n // 2]
    low, high = low / 2 - centres[0], high / 2 - centres[1]
    power = exponent(low, high)
    arm = _Arm(dense(resting), dense(acting), np.ldexp(low, -power), np.ldexp(high, -power), alpha)
    with Watch("Whittle indices", n, progress, "state") as watch:
        if alpha < 1 or _is_unichain(arm.passive):
            indices = _descend(arm, watch)
        else:
            indices = -_descend(arm.mirrored(), watch)
    result: Floats = 2 * (np.ldexp(indices, power) + (centres[1] - centres[0]))
    return result


def _is_unichain(matrix: Floats) -> bool:
    """Whether there is one closed class. This comes from the graph, never from a threshold."""
    if matrix.all(axis=0).any():
        return True
    from scipy.sparse import csgraph, csr_array

    graph = csr_array(matrix)
    count, classes = csgraph.connected_components(graph, connection="strong")
    sources = np.repeat(classes, np.diff(graph.indptr))
    return bool(count - len(np.unique(sources[sources != classes[graph.indices]])) == 1)


def _multichain() -> ValueError:
    return ValueError(
        "the arm has no indices under the average: at some subsidy, the optimal policy splits "
        "its states into separate closed classes; pass a discount close to 1, such as 0.9999"
    )


def _imprecise() -> ConvergenceError:
    return ConvergenceError(
        "float64 cannot settle this arm's indices: under some policy it takes too long to "
        "move between its states; pass a lower discount"
    )


def _advantages(arm: _Arm, acting: Flags, watch: Watch) -> tuple[Floats, Floats, Floats]:
    """X, and the two terms of the gain from acting, under one policy."""
    n, policy = len(acting), arm.matrix(acting)
    if arm.discount == 1 and not _is_unichain(policy):
        raise _multichain()
    system = policy * -arm.discount
    system.ravel()[:: n + 1] += 1
    system[:, 0] += 1
    # LAPACK sees the transposes, which turns X (I − αP) = α (P₁ − P₀) into its usual form.
    factors, swaps, singular = lapack.dgetrf(system.T, overwrite_a=True)
    if singular:
        raise _imprecise()
    visits = arm.active - arm.passive
    visits *= arm.discount
    height = int(_STRIP / n**2) + 1
    for first in range(0, n, height):
        watch.tick(np.count_nonzero(acting))
        lapack.dgetrs(factors, swaps, visits[first : first + height].T, overwrite_b=True)
    earned = np.where(acting, arm.active_rewards, arm.passive_rewards)
    # Not `@`: NumPy has its own BLAS, whose threads would then compete with SciPy's.
    rewards, times = np.einsum("ij,kj->ki", visits, np.array([earned, acting]), order="C")
    return visits, rewards + (arm.active_rewards - arm.passive_rewards), times + 1


def _descend(arm: _Arm, watch: Watch) -> Floats:
    """Lower the subsidy from infinity, starting afresh whenever the kernel asks."""
    n = len(arm.passive)
    indices, price = np.full(n, -np.inf), np.inf
    acting, strict = np.zeros(n, np.bool_), np.zeros(n, np.bool_)
    for _ in range(4 * n + 4):
        matrix, rewards, times = _advantages(arm, acting, watch)
        states = np.argsort(acting)
        if acting.any():
            matrix, rewards, times = matrix[np.ix_(states, states)], rewards[states], times[states]
        else:
            states.sort()
        run = Elimination(
            matrix, rewards, times, states, indices, n - np.count_nonzero(acting), price
        )
        outcome, price = run.restless(strict, watch), run.price
        acting[states[run.passive :]] = True
        if outcome == Outcome.FINISHED:
            return indices
        if outcome == Outcome.RETRACTED:
            acting[run.culprit], indices[run.culprit] = False, -np.inf
        elif outcome == Outcome.REVERSED:
            raise NotIndexableError(
                f"the arm is not indexable: as the subsidy rises, state {run.culprit} turns "
                "from passive back to active"
            )
        elif outcome == Outcome.STUCK:
            if arm.discount < 1:
                raise _imprecise()
            if (np.maximum(-rewards, -times)[: run.passive] <= 16 * run.noise()).any():
                raise _multichain()
            return indices
    raise _imprecise()
