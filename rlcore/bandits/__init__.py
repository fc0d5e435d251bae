"""Multi-armed bandits: policies to serve, regret experiments, and evaluation of logs."""

from rlcore.bandits.arms import Bernoulli, Beta, Gaussian, RewardTable
from rlcore.bandits.guests import History
from rlcore.bandits.index_policies import UCB, EpsilonGreedy
from rlcore.bandits.policy import Policy
from rlcore.bandits.simulation import Simulation, simulate

__all__ = [
    "UCB",
    "Bernoulli",
    "Beta",
    "EpsilonGreedy",
    "Gaussian",
    "History",
    "Policy",
    "RewardTable",
    "Simulation",
    "simulate",
]
