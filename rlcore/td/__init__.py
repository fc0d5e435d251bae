"""Temporal-difference learning: returns, prediction, control and least squares."""

from rlcore.td._features import Dense, Sparse, Tabular
from rlcore.td._step_sizes import RobbinsMonro, fixed_point
from rlcore.td._td_lambda import TDLambda
from rlcore.td._tiles import TileCoder

__all__ = [
    "Dense",
    "RobbinsMonro",
    "Sparse",
    "TDLambda",
    "Tabular",
    "TileCoder",
    "fixed_point",
]
