"""The exact answers to a small model, from every stationary policy in turn, in fractions.

A model is a list with a dict for each state: {action: ({next state: chance}, reward)}. A terminal
state has an empty dict. Rewards are maximised.
"""

import itertools
import math
from fractions import Fraction

# A loop that loses only this share of its rewards is balanced, as far as float64 can tell.
ROUNDING = Fraction(1, 10**13)


class NoTotal(Exception):
    """Some policy gains without end, or its sum does not exist."""


def in_fractions(model):
    """The same model, with each row scaled to sum to exactly 1."""

    def pair(row, reward):
        total = sum(map(Fraction, row.values()))
        return {j: Fraction(p) / total for j, p in row.items() if p}, Fraction(reward)

    return [{action: pair(*rest) for action, rest in choices.items()} for choices in model]


def solve(rows, right, states):
    """The x on `states` with x[i] = right[i] + sum(rows[i][j] * x[j] for j in states)."""
    table = [[(i == j) - Fraction(rows[i].get(j, 0)) for j in states] + [right[i]] for i in states]
    for k in range(len(states)):
        # These are M-matrices, so no pivot is zero.
        pivot = table[k] = [entry / table[k][k] for entry in table[k]]
        for i, row in enumerate(table):
            if i != k and row[k]:
                table[i] = [a - row[k] * b for a, b in zip(row, pivot, strict=True)]
    return {state: row[-1] for state, row in zip(states, table, strict=True)}


class Chain:
    """A model under one policy. A terminal state stays where it is and earns 0."""

    def __init__(self, model, policy):
        self.states = list(range(len(model)))
        pairs = [model[i][policy[i]] if model[i] else ({i: 1}, 0) for i in self.states]
        self.rows, self.rewards = zip(*pairs, strict=True)
        self.reach = [{i, *row} for i, row in enumerate(self.rows)]
        for k, i in itertools.product(self.states, repeat=2):
            if k in self.reach[i]:
                self.reach[i] |= self.reach[k]
        self.transient = [
            i for i in self.states if any(i not in self.reach[j] for j in self.reach[i])
        ]
        self.classes = {frozenset(self.reach[i]) for i in self.states if i not in self.transient}

    def discounted(self, discount, rewards=None):
        rows = [{j: Fraction(discount) * p for j, p in row.items()} for row in self.rows]
        return list(solve(rows, rewards or self.rewards, self.states).values())

    def _mean(self, members, rewards):
        """The reward of one trip from a state back to it, over the trip's length."""
        start, *others = members

        def per_trip(paid):
            onward = solve(self.rows, paid, others)
            return paid[start] + sum(p * onward.get(j, 0) for j, p in self.rows[start].items())

        return Fraction(per_trip(rewards)) / per_trip([1] * len(rewards))

    def gains(self, rewards=None):
        gains = {}
        for members in self.classes:
            gains |= dict.fromkeys(members, self._mean(members, rewards or self.rewards))
        entering = [sum(p * gains.get(j, 0) for j, p in row.items()) for row in self.rows]
        gains |= solve(self.rows, entering, self.transient)
        return [gains[i] for i in self.states]

    def totals(self, balanced=0):
        """A class that loses at most the share `balanced` of its rewards counts as not losing."""
        losing = set()
        for members in self.classes:
            if size := self._mean(members, [abs(reward) for reward in self.rewards]):
                if self._mean(members, self.rewards) >= -balanced * size:
                    raise NoTotal
                losing |= members
        totals = solve(self.rows, self.rewards, self.transient)
        return [-math.inf if self.reach[i] & losing else totals.get(i, 0) for i in self.states]


def optimum(model, worth):
    """The most that any policy is worth in each state. `worth` takes a Chain."""
    policies = itertools.product(*(choices or [None] for choices in model))
    worths = [worth(Chain(model, policy)) for policy in policies]
    return [max(column) for column in zip(*worths, strict=True)]


def has_total(model, balanced=0):
    try:
        optimum(in_fractions(model), lambda chain: chain.totals(balanced))
    except NoTotal:
        return False
    return True


def action_values(choices, values, discount=1):
    """One state's {action: worth}, followed by `values`."""
    return {
        action: reward + Fraction(discount) * sum(p * values[j] for j, p in row.items())
        for action, (row, reward) in choices.items()
    }


def finite(model, horizon, discount, final_values, policy=None):
    """The values at each step, of the given policy or of the best one."""
    values = [
        [Fraction(v) if choices else 0 for v, choices in zip(final_values, model, strict=True)]
    ]
    for step in reversed(range(horizon)):
        worths = [action_values(choices, values[0], discount) for choices in model]
        if policy is not None:
            worths = [w and {a: w[a]} for w, a in zip(worths, policy[step], strict=True)]
        values.insert(0, [max(worth.values(), default=0) for worth in worths])
    return values
