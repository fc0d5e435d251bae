"""Exact solvers. Each returns a proven bound on its error, or raises."""

from rlcore.dp.average import solve_average
from rlcore.dp.discounted import solve_discounted
from rlcore.dp.finite import solve_finite
from rlcore.dp.policies import bellman, evaluate
from rlcore.dp.solution import AverageSolution, FiniteSolution, Solution
from rlcore.dp.total import solve_total
from rlcore.dp.visits import occupancy

__all__ = [
    "AverageSolution",
    "FiniteSolution",
    "Solution",
    "bellman",
    "evaluate",
    "occupancy",
    "solve_average",
    "solve_discounted",
    "solve_finite",
    "solve_total",
]
