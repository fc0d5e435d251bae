"""Hold-out models: written after the default solver was tuned, and sized by the peers' times.

Unless a docstring says otherwise, states are numbered in C order of the parts that it lists.
"""

import numpy as np
import scipy.sparse as sp
from scipy import spatial, stats
from scipy.sparse.csgraph import breadth_first_order

from rlcore import MDP


def _product(*sizes):
    """Every tuple of the given ranges in C order, as one row for each part."""
    return np.indices(sizes).reshape(len(sizes), -1)


def _model(targets, chances, rewards, order=None, terminal=None):
    """An MDP from outcomes that broadcast to (S, A, K), and (S, A) rewards, -inf if unavailable.

    `order` lists the states in the order in which they are to be numbered.
    """
    n_states, n_actions = rewards.shape
    shape = np.broadcast_shapes(targets.shape, chances.shape, (n_states, n_actions, 1))
    kept = np.broadcast_to((chances > 0) & np.isfinite(rewards)[..., None], shape)
    states, actions, _ = np.nonzero(kept)
    targets, chances = np.broadcast_to(targets, shape)[kept], np.broadcast_to(chances, shape)[kept]
    if order is not None:
        number = np.argsort(order)
        states, targets, rewards = number[states], number[targets], rewards[order]
    matrix = sp.csr_matrix(
        (chances, (states * n_actions + actions, targets)), shape=(rewards.size, n_states)
    )
    return MDP(matrix, rewards=rewards, layout="state_action", terminal=terminal)


def _tauchen(size, persistence):
    """The grid and transitions of a normal AR(1) process of variance 1, over ±3."""
    grid = np.linspace(-3, 3, size)
    edges = np.concatenate([[-np.inf], (grid[:-1] + grid[1:]) / 2, [np.inf]])
    below = stats.norm.cdf(edges, persistence * grid[:, None], np.sqrt(1 - persistence**2))
    return grid, np.diff(below)


def airline(periods=120, seats=20):
    """Pricing two flights that connect. A state is (period, seats left on each leg).

    An action sets one of three fares on each leg and on the through trip. A period brings at
    most one request, for each trip with chance 0.25. It buys with chance exp(-fare / worth), if
    there is a seat; worth doubles as departure nears. Departure is terminal, so the model has
    no cycles, and every successor has a higher number.
    """
    shape = (periods + 1, seats + 1, seats + 1)
    period, first, second = _product(*shape)[..., None, None]
    uses_first, uses_second = np.array([[1, 0, 1, 0], [0, 1, 1, 0]])
    base = np.array([1.0, 1.3, 1.9])
    fares = base * np.array([1.0, 1.6, 2.5])[_product(3, 3, 3).T]
    has_seat = ((first >= uses_first) & (second >= uses_second))[..., :3]
    sales = 0.25 * has_seat * np.exp(-fares / (base * (1 + period / periods)))
    chances = np.concatenate([sales, 1 - sales.sum(axis=2, keepdims=True)], axis=2)
    after = period + 1, first - uses_first, second - uses_second
    targets = np.ravel_multi_index(after, shape, mode="clip")
    return _model(targets, chances, (sales * fares).sum(axis=2), terminal=period.ravel() == periods)


def perishable(life=5, largest_order=7):
    """Stock that keeps for `life` days. A state is the stock of each age, oldest first.

    An order arrives fresh the next morning. Demand is Poisson(4), cut off at 14, and takes the
    oldest units first. A unit costs 3 to buy, 0.5 a night to hold, 7 if it expires and 8 if it
    is wanted and missing.
    """
    shape = (largest_order + 1,) * life
    stock = _product(*shape)[..., None, None]
    order, demand = np.arange(largest_order + 1), np.arange(15)
    chances = stats.poisson.pmf(demand, 4)
    chances[-1] += stats.poisson.sf(demand[-1], 4)
    left = np.clip(stock.cumsum(axis=0) - demand, 0, stock)
    missing = np.maximum(demand - stock.sum(axis=0), 0)
    costs = 3 * order + (0.5 * left[1:].sum(axis=0) + 7 * left[0] + 8 * missing) @ chances
    return _model(np.ravel_multi_index((*left[1:], order[:, None]), shape), chances, -costs)


def maintenance(parts=5, levels=6):
    """A machine whose parts wear. A state is each part's wear; states are numbered at random.

    An action replaces any set of parts, for a set-up of 10 and 3 a part, or 12 for one that has
    failed (the last level). Then each part wears by one level, with a chance from 0.05 to 0.15
    that grows by a quarter of itself per level. A period with a failed part left in costs 40.
    """
    shape = (levels,) * parts
    wear = _product(*shape)[..., None, None]
    replaced = _product(*[2] * parts)[:, None, :, None]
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
    return _model(targets, chances, -costs[..., 0].astype(float), order)


def reservoir(levels=200, releases=100, classes=5):
    """A hydroelectric dam. A state is (month, storage, class of inflow), so the period is 12.

    Inflow is a seasonal mean times a lognormal factor of persistence 0.7. An action releases
    water that is on hand, and what does not fit is spilt. Revenue is concave in the release,
    and rises with the head and with a price that peaks in the dry season.
    """
    shape = (12, levels, classes)
    month, storage, wetness = _product(*shape)[..., None]
    grid, weather = _tauchen(classes, 0.7)
    season = np.sin(2 * np.pi * month / 12)
    inflow = np.rint(0.35 * releases * (1 + 0.7 * season) * np.exp(0.3 * grid[wetness]))
    release = np.arange(releases)
    left = storage + inflow.astype(int) - release
    revenue = (1 - 0.3 * season) * (0.6 + 0.4 * storage / levels) * (release / releases) ** 0.8
    after = (month[..., None] + 1) % 12, left[..., None], np.arange(classes)
    targets = np.ravel_multi_index(after, shape, mode="clip")
    return _model(targets, weather[wetness], np.where(left >= 0, revenue, -np.inf))


def firm(productivities=50, demands=25):
    """Entry and exit, between censuses. A state is (plants, productivity, demand).

    The firm chooses to run 0, 1 or 2 plants next period. Productivity and demand are independent
    AR(1) processes, so a row reaches a third of all states. Profit is concave in the plants,
    less 1 for each. Entry costs 1, a plant costs 0.5 to build, and sells for 0.2.
    """
    productivity, productivity_moves = _tauchen(productivities, 0.6)
    demand, demand_moves = _tauchen(demands, 0.4)
    moves = np.kron(productivity_moves, demand_moves)
    plants, shock = _product(3, len(moves))[..., None]
    chosen = np.arange(3)
    scale = np.exp(np.add.outer(0.6 * productivity, 0.3 * demand)).ravel()
    profit = 1.8 * scale[shock] * plants**0.7 - plants - ((plants == 0) & (chosen > 0))
    profit -= np.where(chosen > plants, 0.5, 0.2) * (chosen - plants)
    return _model(chosen[:, None] * len(moves) + np.arange(len(moves)), moves[shock], profit)


def epidemic(people=200):
    """An SIRS epidemic. A state is (susceptible, infected), numbered breadth first.

    One event happens per step. Contacts infect at rate 2.5, cut by 0, 30% or 60% by distancing,
    with 0.5 of a case always present from outside. Recovery has rate 1, immunity wanes at 0.05,
    and a campaign vaccinates at 0.1. Infections, those past the hospitals' room for a tenth of
    the people, distancing and the campaign all cost.
    """
    susceptible, infected = _product(people + 1, people + 1)
    possible = susceptible + infected <= people
    number = (possible.cumsum() - 1).reshape(people + 1, -1)
    susceptible, infected = susceptible[possible, None], infected[possible, None]
    distancing, campaign = _product(3, 2)
    rates = np.broadcast_arrays(
        2.5 * (1 - 0.3 * distancing) * susceptible * (infected + 0.5) / people,
        infected,
        0.05 * (people - susceptible - infected),
        0.1 * campaign * susceptible,
    )
    events = np.stack(rates, axis=2)
    events /= 1.01 * events.sum(axis=2).max()
    chances = np.concatenate([events, 1 - events.sum(axis=2, keepdims=True)], axis=2)
    targets = number[
        np.clip(susceptible + np.array([-1, 0, 1, -1, 0]), 0, people),
        np.clip(infected + np.array([1, -1, 0, 0, 0]), 0, people),
    ]
    share = infected / people
    costs = share + 3 * np.maximum(share - 0.1, 0) + 0.03 * distancing**2 + 0.02 * campaign
    sources, kinds = np.nonzero(chances[:, 1])
    graph = sp.csr_matrix((np.ones(len(sources)), (sources, targets[sources, kinds])))
    order = breadth_first_order(graph, number[people, 0], return_predecessors=False)
    return _model(targets[:, None], chances, -costs, order)


def admission(circuits=20):
    """Call admission on two links in a line. A state is the calls in progress of each class.

    Two classes take a circuit on one link each, the third takes one on both, and the fourth takes
    three on both. An action is the set of classes to admit, among those that fit. One event
    happens per step, an admitted call pays at once, and each link is offered 1.3 times its room.
    """
    needs = np.array([[1, 0, 1, 3], [0, 1, 1, 3]])
    ending, fees = np.array([1.0, 1.0, 0.7, 0.4]), np.array([1.0, 1.5, 3.0, 20.0])
    arriving = circuits * np.array([0.6, 0.6, 0.4, 0.1]) * ending
    shape = tuple(circuits // needs.max(axis=0) + 1)
    calls = _product(*shape)
    possible = (needs @ calls <= circuits).all(axis=0)
    number, calls = possible.cumsum() - 1, calls[:, possible]
    fits = ((needs @ calls)[..., None] + needs[:, None] <= circuits).all(axis=0)
    admitted = _product(2, 2, 2, 2).T
    rate = 1.01 * (arriving.sum() + (ending @ calls).max())
    rates = np.broadcast_arrays(arriving * admitted, (ending * calls.T)[:, None])
    events = np.concatenate(rates, axis=2) / rate
    chances = np.concatenate([events, 1 - events.sum(axis=2, keepdims=True)], axis=2)
    steps = np.hstack([np.eye(4, dtype=int), -np.eye(4, 5, dtype=int)])
    after = np.ravel_multi_index(tuple(calls[..., None] + steps[:, None]), shape, mode="clip")
    allowed = (admitted <= fits[:, None]).all(axis=2)
    income = np.where(allowed, admitted @ (arriving * fees) / rate, -np.inf)
    return _model(number[after][:, None], chances, income)


def roads(junctions=30_000):
    """The quickest way to the centre of a city. A state is (junction, level of traffic).

    Junctions are uniform in a square, in the order drawn, and roads are the edges of their
    Delaunay triangulation. An action takes one road, in its length times a delay of its own
    that grows with the traffic, plus 0.1 at the junction. Traffic then moves among three levels.
    """
    rng = np.random.default_rng(0)
    places = rng.uniform(-0.5, 0.5, (junctions, 2)) * np.sqrt(junctions)
    starts, ends = spatial.Delaunay(places).vertex_neighbor_vertices
    slots = starts[:-1, None] + np.arange(np.diff(starts).max())
    ahead = ends.take(slots, mode="clip")
    lengths = np.linalg.norm(places[ahead] - places[:, None], axis=2)
    lengths[slots >= starts[1:, None]] = np.inf
    pace, jam = rng.uniform(0.5, 1.5, ahead.shape), rng.exponential(0.7, ahead.shape)
    traffic = np.array([[0.9, 0.1, 0.0], [0.1, 0.8, 0.1], [0.0, 0.2, 0.8]])
    junction, level = _product(junctions, 3)
    times = 0.1 + (lengths * pace)[junction] * (1 + level[:, None] * jam[junction])
    arrived = junction == np.linalg.norm(places, axis=1).argmin()
    targets = 3 * ahead[junction, :, None] + np.arange(3)
    return _model(targets, traffic[level, None], -times, terminal=arrived)
