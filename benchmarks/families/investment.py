"""Plants, machines and projects to put money or work into."""

import numpy as np

from benchmarks.families._parts import model, product, tauchen


def firm(productivities=50, demands=25):
    """Entry and exit, between censuses. A state is (plants, productivity, demand).

    The firm chooses to run 0, 1 or 2 plants next period. Productivity and demand are independent
    AR(1) processes, so a row reaches a third of all states. Profit is concave in the plants,
    less 1 for each. Entry costs 1, a plant costs 0.5 to build, and sells for 0.2.
    """
    productivity, productivity_moves = tauchen(productivities, 0.6)
    demand, demand_moves = tauchen(demands, 0.4)
    moves = np.kron(productivity_moves, demand_moves)
    plants, shock = product(3, len(moves))[..., None]
    chosen = np.arange(3)
    scale = np.exp(np.add.outer(0.6 * productivity, 0.3 * demand)).ravel()
    profit = 1.8 * scale[shock] * plants**0.7 - plants - ((plants == 0) & (chosen > 0))
    profit -= np.where(chosen > plants, 0.5, 0.2) * (chosen - plants)
    return model(chosen[:, None] * len(moves) + np.arange(len(moves)), moves[shock], profit)


def maintenance(parts=5, levels=6):
    """A machine whose parts wear. A state is each part's wear; states are numbered at random.

    An action replaces any set of parts, for a set-up of 10 and 3 a part, or 12 for one that has
    failed (the last level). Then each part wears by one level, with a chance from 0.05 to 0.15
    that grows by a quarter of itself per level. A period with a failed part left in costs 40.
    """
    shape = (levels,) * parts
    wear = product(*shape)[..., None, None]
    replaced = product(*[2] * parts)[:, None, :, None]
    worsens = replaced.swapaxes(2, 3)
    kept = wear * (1 - replaced)
    risk = np.linspace(0.05, 0.15, parts).reshape(-1, 1, 1, 1) * (1 + kept / 4)
    chances = np.ones(1)
    for part_risk, part_worsens in zip(risk * (kept < levels - 1), worsens, strict=True):
        chances = chances * np.where(part_worsens, part_risk, 1 - part_risk)
    targets = np.ravel_multi_index(tuple(map(np.add, kept, worsens)), shape, mode="clip")
    costs = (replaced * np.where(wear == levels - 1, 12, 3)).sum(axis=0)
    costs += 10 * replaced.any(axis=0) + 40 * (kept == levels - 1).any(axis=0)
    order = np.random.default_rng(0).permutation(levels**parts)
    return model(targets, chances, -costs[..., 0].astype(float), order)


def projects(count=6, stages=6):
    """A bandit, solved whole. A state is each project's stage; states are numbered at random.

    An action works on one project and leaves the others as they are. That project pays a
    uniform reward for its stage, then moves by its own chain, whose rows are Dirichlet(0.5).
    """
    rng = np.random.default_rng(0)
    moves = rng.dirichlet(np.full(stages, 0.5), (count, stages))
    payoffs = rng.uniform(size=(count, stages))
    stage, project = product(*[stages] * count).T, np.arange(count)
    steps = (np.arange(stages) - stage[..., None]) * stages ** project[::-1, None]
    targets = np.arange(len(stage))[:, None, None] + steps
    order = rng.permutation(len(stage))
    return model(targets, moves[project, stage], payoffs[project, stage], order)
