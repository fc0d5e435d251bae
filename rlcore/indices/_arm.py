"""A restless arm, and the ways in which it can fail to get indices."""

from typing import NamedTuple

import numpy as np

from rlcore._common.checks import Flags, Floats
from rlcore._common.errors import ConvergenceError

# Products of a few probabilities below this fall below rounding.
_RARE = 1e-3
# A reward this far below the largest takes few such factors to do so.
_FAINT = 1e-6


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


def separate_classes() -> ValueError:
    return ValueError(
        "the average does not settle this arm's indices: at some subsidy, the optimal policy "
        "splits the states into separate closed classes; pass a discount such as 0.9999"
    )


def unsettled() -> ConvergenceError:
    return ConvergenceError(
        "float64 cannot settle this arm's indices: under some policy it takes too long to move "
        "between its states, or its actions differ by less than rounding; pass a lower discount"
    )


def _below(values: Floats, limit: float) -> Flags:
    return np.asarray((values != 0) & (np.abs(values) < limit))


def _lift(values: Floats, limit: float) -> None:
    """Raise the values below `limit` past 1e-6. Zeros, signs and equalities stay."""
    small = values[chosen := _below(values, limit)]
    values[chosen] -= np.sign(small) * _RARE / np.log(np.abs(small))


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

    def magnified(self) -> "Arm | None":
        """The arm with its faint probabilities and rewards made plain; None if it has none."""
        rewards = np.array(self[2:4])
        faint = _below(rewards, _FAINT)
        if faint.any():
            # One factor keeps their ratios, which matter if they are faint beside a huge penalty.
            rewards[faint] = rewards[faint] / np.abs(rewards[faint]).max() * _RARE
        elif not any(_below(matrix, _RARE).any() for matrix in self[:2]):
            return None
        _lift(rewards, _FAINT)
        moves = np.array(self[:2])
        for row in moves.reshape(-1, moves.shape[2]):  # By rows, to need little memory.
            _lift(row, _RARE)
            row /= row.sum()
        return Arm(moves[0], moves[1], rewards[0], rewards[1], self.discount)
