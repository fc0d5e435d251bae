"""Gittins and Whittle indices, and Bayes-optimal play."""

from rlcore.indices._arm import NotIndexableError
from rlcore.indices._bayes import BayesOptimal, bayes_optimal
from rlcore.indices._conjugate import gittins_bernoulli, gittins_normal
from rlcore.indices._rested import gittins
from rlcore.indices._restless import whittle

__all__ = [
    "BayesOptimal",
    "NotIndexableError",
    "bayes_optimal",
    "gittins",
    "gittins_bernoulli",
    "gittins_normal",
    "whittle",
]
