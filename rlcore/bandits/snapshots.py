"""A policy's saved state, and the checks on it: it may come from a damaged or edited file."""

from typing import Any

import numpy as np

from rlcore._common import checks
from rlcore.bandits import inputs
from rlcore.bandits._roster import Roster
from rlcore.bandits.inputs import MAX_REWARD

_MAX_COUNT = 2**60


def write_roster(roster: Roster) -> dict[str, Any]:
    """The labels as plain data. Text labels are joined, which is far quicker to save and load."""
    state = roster.state()
    labels = state["arms"]
    if isinstance(labels, tuple) and set(map(type, labels)) == {str}:
        text = np.frombuffer("\0".join(labels).encode(errors="surrogatepass"), np.uint8)
        if len(text) - np.count_nonzero(text) == len(labels) - 1:
            state["arms"] = text
    return state


def read_roster(state: dict[str, Any]) -> tuple[Roster, int]:
    """The labels, and how many there are. Every arm may have been removed."""
    arms = state["arms"]
    if isinstance(arms, np.ndarray):
        arms = arms.tobytes().decode(errors="surrogatepass").split("\0")
    elif arms != ():
        arms = inputs.read_arms(arms)
    order, removed = state["order"], tuple(state["removed"])
    if isinstance(arms, int):
        if order is not None or removed:
            raise ValueError("numbered arms can be neither reordered nor removed")
        return Roster(arms), arms
    if order is not None:
        order = checks.indices("order", order, len(arms), 1)
        if not np.array_equal(np.sort(order), np.arange(len(arms))):
            raise ValueError("order must name each arm once")
    if removed and not set(removed).isdisjoint(arms):
        raise ValueError("an arm cannot be both present and removed")
    return Roster(arms, order, removed), len(arms)


def read_rule(state: dict[str, Any], n_arms: int, bounded: bool) -> dict[str, Any]:
    """The state of a rule."""
    columns = {
        "count": checks.indices("count", state["count"], _MAX_COUNT),
        "pending": checks.indices("pending", state["pending"], _MAX_COUNT // max(n_arms, 1)),
        "total": checks.floats("total", state["total"]),
        "loss": checks.within("loss", state["loss"], 0, 1e150),
    }
    for name, column in columns.items():
        checks.shape(name, column, (n_arms,))
    low, high = (0.0, 1.0) if bounded else (-2 * MAX_REWARD, 2 * MAX_REWARD)
    total, count = columns["total"], columns["count"]
    impossible = (total < low * count) | (total > high * count)
    checks.refuse("total", total, impossible, "that arm's rewards cannot add up to it")
    memory = checks.floats("memory", state["memory"])
    checks.shape("memory", memory, (3,))
    return {
        **columns,
        "stream": state["stream"],
        "rewards": checks.integer("rewards", state["rewards"], 0, _MAX_COUNT),
        "floor": checks.real("floor", state["floor"], low, 0),
        "memory": memory,
    }


def read_last(last: Any, n_arms: int) -> tuple[int, float]:
    """The arm and the probability of the only pending select."""
    arm, probability = last
    return (
        checks.integer("the last arm", arm, -1, n_arms - 1),
        checks.real("the last probability", probability, 0, 1),
    )
