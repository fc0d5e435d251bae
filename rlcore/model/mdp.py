"""The model class."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from rlcore._common import checks
from rlcore._common.checks import Flags, Floats, Integers, Seed
from rlcore._common.memory import require_memory
from rlcore._common.storage import Storable
from rlcore.model import arrays, environments, policies, snapshots
from rlcore.model._rows import Rows
from rlcore.model._simulator import Simulator
from rlcore.model.contents import Contents
from rlcore.model.states import state_vector
from rlcore.model.transitions import Transitions


class Pairs(NamedTuple):
    states: Integers
    actions: Integers
    transitions: Any
    rewards: Floats


class MDP(Storable, tag="model.MDP"):
    """A finite Markov decision process."""

    def __init__(
        self,
        transitions: Any,
        *,
        rewards: Any = None,
        costs: Any = None,
        layout: str | None = None,
        available: Any = None,
        terminal: Any = None,
        initial: Any = None,
        copy: bool = True,
    ) -> None:
        self._contents = arrays.from_arrays(
            transitions, rewards, costs, layout, available, terminal, initial, copy
        )

    @classmethod
    def _of(cls, contents: Contents) -> Self:
        mdp = cls.__new__(cls)
        mdp._contents = contents
        return mdp

    @classmethod
    def from_pairs(
        cls,
        states: Any,
        actions: Any,
        transitions: Any,
        *,
        rewards: Any = None,
        costs: Any = None,
        terminal: Any = None,
        initial: Any = None,
        copy: bool = True,
    ) -> Self:
        return cls._of(
            arrays.from_pairs(states, actions, transitions, rewards, costs, terminal, initial, copy)
        )

    @classmethod
    def from_gymnasium(cls, env: Any) -> Self:
        return cls._of(environments.from_gymnasium(env))

    def _state(self) -> dict[str, Any]:
        return snapshots.snapshot(self._contents)

    @classmethod
    def _restore(cls, state: dict[str, Any]) -> Self:
        return cls._of(snapshots.restore(state))

    @property
    def _rows(self) -> Rows:
        return self._contents.rows

    @property
    def n_states(self) -> int:
        return len(self._contents.states.items)

    @property
    def n_actions(self) -> int:
        return len(self._contents.actions.items)

    @property
    def states(self) -> Sequence[Any]:
        return self._contents.states.items

    @property
    def actions(self) -> Sequence[Any]:
        return self._contents.actions.items

    @property
    def minimize(self) -> bool:
        return self._contents.minimize

    @property
    def terminal(self) -> Flags:
        return self._contents.terminal()[: self.n_states]

    @property
    def initial(self) -> Floats:
        if self._contents.initial is not None:
            return self._contents.initial.copy()
        chances = ~self.terminal | (self._rows.n_pairs == 0)
        return chances / np.count_nonzero(chances)

    @property
    def available(self) -> Flags:
        mask = np.zeros((self.n_states, self.n_actions), np.bool_)
        mask[self._contents.pairs()] = True
        return mask

    def to_pairs(self) -> Pairs:
        """States, actions, CSR rows, and rewards in the user's sign. Ending rows sum below 1."""
        matrix = self._contents.to_scipy()
        matrix = matrix.copy() if matrix.shape[1] == self.n_states else matrix[:, : self.n_states]
        matrix.sum_duplicates()
        return Pairs(*self._contents.pairs(), matrix, self._contents.signed(self._rows.rewards))

    def under(self, policy: Any) -> "MDP":
        return MDP._of(policies.under(self._contents, policies.read_policy(self._contents, policy)))

    def sample(
        self,
        policy: Any,
        n_steps: int,
        *,
        max_episode_steps: int | None = None,
        rng: Seed = None,
        progress: bool = True,
    ) -> Transitions:
        n_steps = limit = checks.integer("n_steps", n_steps)
        if max_episode_steps is not None:
            limit = checks.integer("max_episode_steps", max_episode_steps, 1)
        require_memory(f"a sample of {n_steps:,} steps", 34 * n_steps)
        pairs, weights, _ = policies.read_policy(self._contents, policy)
        columns = self._simulator.walk(pairs, weights, n_steps, limit, rng, progress)
        return Transitions._of(columns, self.minimize)

    @cached_property
    def _simulator(self) -> Simulator:
        model = self._contents
        chances = np.where(self.terminal, 0, self.initial)
        starts = np.flatnonzero(chances)
        if len(starts) == 0:
            raise ValueError("the model cannot be sampled: every initial state is terminal")
        chances = chances[starts]
        weights = None if chances.min() == chances.max() else chances / chances.sum()
        return Simulator(
            model.rows, model.entry_rewards, model.landings, model.minimize, starts, weights
        )

    def _state_vector(self, name: str, values: Any) -> Floats:
        """A finite number for each state, from an array or a dict or Series. Do not write to it."""
        return state_vector(name, values, self._contents.states)
