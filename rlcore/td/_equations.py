"""Solving the square, often singular, equations of least-squares TD.

Where they are singular the answer is the limit of ``(A + eps I)⁻¹ b``, with every feature
scaled to one size. That shares a weight evenly between repeated features. Unlike the least-norm
solution, it also gives the value 0 to an endless loop that pays nothing.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rlcore._common.checks import Floats
from rlcore._common.errors import ConvergenceError

# Up to this many unknowns, a dense factorisation takes a few milliseconds.
FEW_UNKNOWNS = 500
# And up to this many, about a second.
_SOME_UNKNOWNS = 4000

_SHIFT = 1e-9
_REFINEMENTS = 8


@functools.cache
def _regular_solver() -> Callable[[Floats, Floats, Floats, float], Floats | None]:
    """Imported at first use, because it brings in scipy.linalg."""
    from rlcore.td._systems import solve_regular

    return solve_regular


def _refined(solve: Callable[[Floats], Floats], matrix: Any, target: Floats) -> Floats:
    """Undo a shift of the diagonal, for as long as that halves the residual."""
    answer = solve(target)
    residual = target - matrix @ answer
    for _ in range(_REFINEMENTS):
        better = answer + solve(residual)
        smaller = target - matrix @ better
        if not np.linalg.norm(smaller) < np.linalg.norm(residual) / 2:
            break
        answer, residual = better, smaller
    return answer


def _solve_dense(matrix: Floats, target: Floats) -> Floats:
    from scipy.linalg import lapack

    factors, pivots, _ = lapack.dgetrf(matrix + _SHIFT * np.eye(len(matrix)))
    return _refined(lambda right: lapack.dgetrs(factors, pivots, right)[0], matrix, target)


def _solve_sparse(matrix: Any, target: Floats) -> Floats:
    from scipy.sparse import eye_array
    from scipy.sparse.linalg import splu

    factors = splu((matrix + _SHIFT * eye_array(len(target))).tocsc())
    return _refined(factors.solve, matrix, target)


def solve_by_iteration(operator: Any, target: Floats, sizes: Floats, limit: int) -> Floats | None:
    """As `solve`, by BiCGSTAB on products alone; None if ``limit`` steps are not enough."""
    from scipy.sparse.linalg import LinearOperator, bicgstab

    scale = sizes**-0.5
    target = scale * target
    if (size := np.linalg.norm(target)) == 0:
        return target
    scaled = LinearOperator(operator.shape, lambda w: scale * (operator @ (scale * w)), dtype=float)
    answer = np.zeros(len(target))
    # A restart gets past a breakdown, and past a running residual that has left the true one.
    for _ in range(3):
        with np.errstate(all="ignore"):
            answer, status = bicgstab(scaled, target / size, x0=answer, rtol=1e-13, maxiter=limit)
            if np.linalg.norm(target / size - scaled @ answer) <= 1e-10:
                return scale * size * answer
        if status > 0 or not np.isfinite(answer).all():
            break
    return None


def solve(matrix: Any, target: Floats, sizes: Floats, discount: float) -> Floats:
    """Solve with a dense or sparse matrix. ``sizes`` are the features' sums of squares."""
    # Nearly dependent features leave a harmless residual. Only discount 1 allows an endless sum.
    allowed = 1e-7 if discount > 1 - 1e-7 else 1e-4
    is_dense = isinstance(matrix, np.ndarray)
    if is_dense and (answer := _regular_solver()(matrix, target, sizes, allowed)) is not None:
        return answer
    if not math.isfinite(sizes.sum() + target.sum() + (matrix if is_dense else matrix.data).sum()):
        raise OverflowError("the features or rewards are too large to square in float64")
    weights, used = np.zeros(len(target)), sizes.nonzero()[0]
    if not target.any():
        return weights
    if len(used) < len(target):
        matrix, target, sizes = matrix[used][:, used], target[used], sizes[used]
    # Overlapping features make a matrix that is slow to iterate on, and whose factors fill up.
    is_crowded = not is_dense and len(used) <= _SOME_UNKNOWNS and matrix.nnz > len(used) ** 2 / 50
    if not (is_dense or is_crowded) and len(used) > FEW_UNKNOWNS:
        if (answer := solve_by_iteration(matrix, target, sizes, 500)) is not None:
            weights[used] = answer
            return weights
    elif not is_dense:
        weights[used] = solve(matrix.toarray(), target, sizes, discount)
        return weights

    scale = sizes**-0.5
    size = abs(scale * target).max()
    matrix, target = matrix * scale * scale[:, None], scale * target / size
    answer = _solve_dense(matrix, target) if is_dense else _solve_sparse(matrix, target)
    if not abs(target - matrix @ answer).max() <= allowed:
        raise ConvergenceError(
            "no weights fit these transitions: at this discount they hold a loop that never ends "
            "and never stops paying. Mark the last step of each episode as terminated, add more "
            "steps, or lower the discount"
        )
    weights[used] = scale * size * answer
    return weights
