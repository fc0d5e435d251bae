"""A restless arm, and the two ways in which it can fail to get indices."""

from typing import NamedTuple

import numpy as np

from rlcore._common.checks import Floats
from rlcore._common.errors import ConvergenceError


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


def unsettled() -> ConvergenceError:
    return ConvergenceError(
        "float64 cannot settle this arm's indices: under some policy it takes too long to move "
        "between its states; pass a lower discount"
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

    def shaken(self) -> "Arm":
        """The arm with its states in the opposite order, and its last bits changed.

        Round numbers would otherwise round alike in either order.
        """
        passive, active, low, high = (np.flip(array).copy() for array in self[:4])
        shake = 1 + 2.0**-52 * np.rint(3 * np.sin(np.arange(1, len(low) + 1)))
        passive *= shake[:, None]
        active *= shake[:, None]
        return Arm(passive, active, low, high, self.discount)
