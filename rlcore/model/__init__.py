"""Markov decision processes: storage, builders and sampling."""

from rlcore.model.mdp import MDP
from rlcore.model.transitions import Transitions

__all__ = ["MDP", "Transitions"]
