"""A restless arm, and the verdict that it has no indices."""

from typing import NamedTuple

import numpy as np

from rlcore._common.checks import Floats


class NotIndexableError(ValueError):
    """The arm has no Whittle indices: some state turns from passive to active as resting pays more.

    Examples
    --------
    >>> issubclass(NotIndexableError, ValueError)
    True
    """


def not_indexable(state: int) -> NotIndexableError:
    return NotIndexableError(
        f"the arm is not indexable: as the subsidy rises, state {state} turns from passive back "
        "to active"
    )


class Arm(NamedTuple):
    passive: Floats
    active: Floats
    passive_rewards: Floats
    active_rewards: Floats
    discount: float

    def mirrored(self) -> "Arm":
        """The arm with its actions swapped, whose indices are the negatives of this one's."""
        return Arm(
            self.active, self.passive, self.active_rewards, self.passive_rewards, self.discount
        )

    def reversed(self) -> "Arm":
        """The arm with its states in the opposite order, which changes only the rounding."""
        passive, active, low, high = (np.flip(array).copy() for array in self[:4])
        return Arm(passive, active, low, high, self.discount)
