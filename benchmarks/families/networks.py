"""Calls, traffic, and things that spread."""

import numpy as np
import scipy.sparse as sp
from scipy import spatial
from scipy.sparse.csgraph import breadth_first_order

from benchmarks.families._parts import model, product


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
    calls = product(*shape)
    possible = (needs @ calls <= circuits).all(axis=0)
    number, calls = possible.cumsum() - 1, calls[:, possible]
    fits = ((needs @ calls)[..., None] + needs[:, None] <= circuits).all(axis=0)
    admitted = product(2, 2, 2, 2).T
    rate = 1.01 * (arriving.sum() + (ending @ calls).max())
    rates = np.broadcast_arrays(arriving * admitted, (ending * calls.T)[:, None])
    events = np.concatenate(rates, axis=2) / rate
    chances = np.concatenate([events, 1 - events.sum(axis=2, keepdims=True)], axis=2)
    steps = np.hstack([np.eye(4, dtype=int), -np.eye(4, 5, dtype=int)])
    after = np.ravel_multi_index(tuple(calls[..., None] + steps[:, None]), shape, mode="clip")
    allowed = (admitted <= fits[:, None]).all(axis=2)
    income = np.where(allowed, admitted @ (arriving * fees) / rate, -np.inf)
    return model(number[after][:, None], chances, income)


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
    junction, level = product(junctions, 3)
    times = 0.1 + (lengths * pace)[junction] * (1 + level[:, None] * jam[junction])
    arrived = junction == np.linalg.norm(places, axis=1).argmin()
    targets = 3 * ahead[junction, :, None] + np.arange(3)
    return model(targets, traffic[level, None], -times, terminal=arrived)


def epidemic(people=200):
    """An SIRS epidemic. A state is (susceptible, infected), numbered breadth first.

    One event happens per step. Contacts infect at rate 2.5, cut by 0, 30% or 60% by distancing,
    with 0.5 of a case always present from outside. Recovery has rate 1, immunity wanes at 0.05,
    and a campaign vaccinates at 0.1. Infections, those past the hospitals' room for a tenth of
    the people, distancing and the campaign all cost.
    """
    susceptible, infected = product(people + 1, people + 1)
    possible = susceptible + infected <= people
    number = (possible.cumsum() - 1).reshape(people + 1, -1)
    susceptible, infected = susceptible[possible, None], infected[possible, None]
    distancing, campaign = product(3, 2)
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
    return model(targets[:, None], chances, -costs, order)


def weeds(sites=10, levels=3):
    """Ridding a river of a weed. A state is the cover at each site, from the source down.

    One event happens per step. A site's cover rises a level at 0.03 times its own, 0.04 times
    that upstream and 0.01 times that downstream. An action sends the crew to an infested site,
    where cover falls at rate 1. A step costs 0.05, and up to 0.05 a level of cover, by site.
    """
    cover = product(*[levels] * sites).T
    spread = 0.03 * np.eye(sites) + 0.04 * np.eye(sites, k=1) + 0.01 * np.eye(sites, k=-1)
    rates = np.column_stack([cover @ spread * (cover < levels - 1), np.ones(len(cover))])
    events = rates / (1.01 * rates.sum(axis=1).max())
    chances = np.column_stack([events, 1 - events.sum(axis=1)])
    strides = levels ** np.arange(sites)[::-1]
    steps = np.column_stack([np.tile(strides, (sites, 1)), -strides, 0 * strides])
    costs = 0.05 + cover @ np.random.default_rng(0).uniform(0, 0.05, (sites, 1))
    targets = np.arange(len(cover))[:, None, None] + steps
    rewards = np.where(cover > 0, -costs, -np.inf)
    return model(targets, chances[:, None], rewards, terminal=~cover.any(axis=1))
