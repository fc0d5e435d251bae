"""Building and sampling models in NumPy, SciPy and pandas."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import scipy.sparse as sp

from rlcore._common.aliases import Floats, Integers
from rlcore.reference.dp import Arrays


def checked(transitions: Any, rewards: Floats) -> Arrays:
    """A checked and rescaled copy of (S, A, S) or sparse (S*A, S) transitions."""
    matrix: Any
    is_sparse = sp.issparse(transitions)
    if is_sparse:
        matrix = sp.csr_array(transitions, dtype=np.float64, copy=transitions.format == "csr")
        matrix.check_format()
        values = matrix.data
    else:
        values = matrix = np.array(transitions, np.float64, order="C").reshape(rewards.size, -1)
    sums = matrix @ np.ones(matrix.shape[1])
    if not (values.min() >= 0 and abs(sums - 1).max() <= 1e-5 and rewards.max() < np.inf):
        raise ValueError("this is not a model")
    values /= np.repeat(sums, np.diff(matrix.indptr)) if is_sparse else sums[:, None]
    return Arrays(matrix, rewards.copy())


def from_outcomes(
    numbers: tuple[Any, Any, Any], chances: Any, rewards: Any, shape: tuple[int, int]
) -> Arrays:
    """The model of outcomes whose states, actions and next states are given by number."""
    states, actions, next_states = numbers
    rows, size = states * shape[1] + actions, shape[0] * shape[1]
    matrix = sp.csr_array((chances, (rows, next_states)), shape=(size, shape[0]))
    sums = np.bincount(rows, chances, size)
    if not (chances.min() >= 0 and abs(sums[sums > 0] - 1).max() <= 1e-5):
        raise ValueError("this is not a model")
    means = np.where(sums > 0, np.bincount(rows, chances * rewards, size), -np.inf)
    return Arrays(matrix, means.reshape(shape))


def from_table(table: Any) -> tuple[Arrays, Any, Any]:
    """The model of a pandas table with the default column names, and its sorted labels."""
    import pandas as pd

    both, states = pd.concat([table["state"], table["next_state"]]).factorize(sort=True)
    choices, actions = table["action"].factorize(sort=True)
    numbers = both[: len(table)], choices, both[len(table) :]
    chances, rewards = table["probability"].to_numpy(), table["reward"].to_numpy()
    return from_outcomes(numbers, chances, rewards, (len(states), len(actions))), states, actions


def from_function(
    start_states: Iterable[Any],
    actions: Callable[[Any], Iterable[Any]],
    outcomes: Callable[[Any, Any], Iterable[tuple[float, Any, float]]],
) -> tuple[Arrays, list[Any], list[Any]]:
    """The model of the reachable states, and its labels in order of discovery."""
    queue = list(start_states)
    state_numbers = {state: number for number, state in enumerate(queue)}
    action_numbers: dict[Any, int] = {}
    cells: list[float] = []
    for number, state in enumerate(queue):
        for action in actions(state):
            choice = action_numbers.setdefault(action, len(action_numbers))
            for chance, next_state, reward in outcomes(state, action):
                if chance:
                    target = state_numbers.setdefault(next_state, len(queue))
                    if target == len(queue):
                        queue.append(next_state)
                    cells += number, choice, target, chance, reward
    columns = np.array(cells, np.float64).reshape(-1, 5).T
    numbers = tuple(columns[:3].astype(np.int64))
    model = from_outcomes(numbers, columns[3], columns[4], (len(queue), len(action_numbers)))
    return model, queue, list(action_numbers)


def mixed_chain(model: Arrays, policy: Floats) -> tuple[Any, Floats]:
    """The (S, S) transitions and the (S,) rewards under (S, A) probabilities."""
    n_states, n_actions = policy.shape
    if hasattr(model.transitions, "indptr"):
        starts = np.arange(0, policy.size + 1, n_actions, dtype=np.int32)
        mixer = sp.csr_array((policy.ravel(), np.arange(policy.size, dtype=np.int32), starts))
        matrix = mixer @ model.transitions
    else:
        matrix = (policy[:, None] @ model.transitions.reshape(n_states, n_actions, -1))[:, 0]
    return matrix, np.einsum("sa,sa->s", policy, np.where(policy > 0, model.rewards, 0))


def walk(chain: Any, start: int, n_steps: int, rng: np.random.Generator) -> Integers:
    """The states that a dense or CSR chain visits, ``start`` included."""
    chain = sp.csr_array(chain)
    totals = memoryview(np.append(0, np.cumsum(chain.data)).data)
    first, columns = memoryview(chain.indptr), memoryview(chain.indices)
    states = [start]
    for ticket in rng.random(n_steps).tolist():
        low, high = first[states[-1]], first[states[-1] + 1]
        states.append(columns[bisect_right(totals, totals[low] + ticket, low + 1, high) - 1])
    return np.array(states)
