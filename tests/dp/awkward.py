"""Small models with every awkward feature, in the form that `exact` reads."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from rlcore import MDP

PALETTES = [
    (-1, 0, 0, 0, 1, 2),
    (-3, -2, -1, -1, 0, 0),
    (-5, -2.5, -1, -0.1, 0, 0.3, 1),
    (0, 0, 0, 1),
    (-1,),
    (1, 1, 1, 1 + 2**-20, 1 - 2**-30),
]
WIDE_PALETTES = [
    (-1e10, -1, -2, 0, 1),
    (-1e-9, -1, 0, 1e-12, 1e6),
    (1e8, 1e8 + 1, 1e8 - 1),
    (1, 0, -1 - 2**-20, -1 - 2**-35),
]
LEAKS = (1e-4, 1e-7, 1e-10, 1e-15, 1e-20)


class Case(NamedTuple):
    """`model` holds rewards. With `minimize`, rlcore gets their negatives as costs."""

    model: list
    form: str = "dense"
    minimize: bool = False

    @property
    def sign(self):
        return -1 if self.minimize else 1

    @property
    def largest_reward(self):
        return max((abs(r) for choices in self.model for _, r in choices.values()), default=0)

    def mdp(self):
        shape = len(self.model), 1 + max(max(choices, default=0) for choices in self.model)
        transitions, rewards = np.zeros((*shape, shape[0])), np.full(shape, -np.inf)
        for state, choices in enumerate(self.model):
            for action, (row, reward) in choices.items():
                transitions[state, action, list(row)] = list(row.values())
                rewards[state, action] = reward
        if self.form == "sparse":
            transitions = sp.csr_array(transitions.reshape(-1, shape[0]))
        return MDP(
            transitions,
            layout="state_action",
            terminal=np.array([not choices for choices in self.model]),
            **{"costs" if self.minimize else "rewards": self.sign * rewards},
        )


def draw(random, *, extreme=False, episodic=False, most_states=5):
    """A case, from a `random.Random`.

    An `extreme` one has tiny leaks or rewards of very different sizes, which may put a proof
    beyond float64. An `episodic` one is likely to have a total.
    """
    n_states, n_actions = random.randint(1, most_states), random.randint(1, 3)
    leaks = extreme and random.random() < 0.7
    wide = extreme and (not leaks or random.random() < 0.2)
    palette = random.choice(WIDE_PALETTES if wide else PALETTES)
    scale = random.choice([1, 1, 1e-9, 1e9] + [1e-200, 1e200] * extreme)
    spread = random.choice([1, 2, 2, n_states])
    ends = {state for state in range(1, n_states) if random.random() < 0.1 + 0.15 * episodic}

    def pair(state):
        count = min(random.randint(1, spread), n_states)
        targets = random.sample(range(n_states), count)
        if count == 1 and random.random() < 0.4:
            targets = [random.choice([state, (state + 1) % n_states])]
        weights = {target: random.choice([1, 1, 2, 3, 9]) for target in targets}
        if leaks and random.random() < 0.4:
            weights.setdefault(random.randrange(n_states), random.choice(LEAKS))
        reward = scale * random.choice(palette)
        if episodic and reward > 0 and ends.isdisjoint(weights) and random.random() < 0.6:
            reward *= random.choice([0, -1.5])
        return {j: weight / sum(weights.values()) for j, weight in weights.items()}, reward

    def choices(state):
        actions = [action for action in range(n_actions) if random.random() < 0.8]
        return {action: pair(state) for action in actions or [n_actions - 1]}

    model = [{} if state in ends else choices(state) for state in range(n_states)]
    return Case(model, random.choice(["dense", "sparse"]), random.random() < 0.3)
