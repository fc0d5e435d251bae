"""Matplotlib figures: regret, learning curves, and maps of a policy or its values.

Each function draws on ``ax``, or on a new figure, and returns the axes. Labels show as typed.
"""

from rlcore.plot._curves import learning_curve, regret
from rlcore.plot._maps import policy, values

__all__ = ["learning_curve", "policy", "regret", "values"]
