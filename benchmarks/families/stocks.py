"""Goods, seats, water and charge, kept for later."""

import numpy as np
from scipy import stats

from benchmarks.families._parts import model, product, tauchen


def airline(periods=120, seats=20):
    """Pricing two flights that connect. A state is (period, seats left on each leg).

    An action sets one of three fares on each leg and on the through trip. A period brings at
    most one request, for each trip with chance 0.25. It buys with chance exp(-fare / worth), if
    there is a seat; worth doubles as departure nears. Departure is terminal, so the model has
    no cycles, and every successor has a higher number.
    """
    shape = (periods + 1, seats + 1, seats + 1)
    period, first, second = product(*shape)[..., None, None]
    uses_first, uses_second = np.array([[1, 0, 1, 0], [0, 1, 1, 0]])
    base = np.array([1.0, 1.3, 1.9])
    fares = base * np.array([1.0, 1.6, 2.5])[product(3, 3, 3).T]
    has_seat = ((first >= uses_first) & (second >= uses_second))[..., :3]
    sales = 0.25 * has_seat * np.exp(-fares / (base * (1 + period / periods)))
    chances = np.concatenate([sales, 1 - sales.sum(axis=2, keepdims=True)], axis=2)
    after = period + 1, first - uses_first, second - uses_second
    targets = np.ravel_multi_index(after, shape, mode="clip")
    return model(targets, chances, (sales * fares).sum(axis=2), terminal=period.ravel() == periods)


def perishable(life=5, largest_order=7):
    """Stock that keeps for `life` days. A state is the stock of each age, oldest first.

    An order arrives fresh the next morning. Demand is Poisson(4), cut off at 14, and takes the
    oldest units first. A unit costs 3 to buy, 0.5 a night to hold, 7 if it expires and 8 if it
    is wanted and missing.
    """
    shape = (largest_order + 1,) * life
    stock = product(*shape)[..., None, None]
    order, demand = np.arange(largest_order + 1), np.arange(15)
    chances = stats.poisson.pmf(demand, 4)
    chances[-1] += stats.poisson.sf(demand[-1], 4)
    left = np.clip(stock.cumsum(axis=0) - demand, 0, stock)
    missing = np.maximum(demand - stock.sum(axis=0), 0)
    costs = 3 * order + (0.5 * left[1:].sum(axis=0) + 7 * left[0] + 8 * missing) @ chances
    return model(np.ravel_multi_index((*left[1:], order[:, None]), shape), chances, -costs)


def sourcing(lead=3, largest_order=6):
    """Two suppliers. A state is (net stock from -10 to 29, the slow orders on the way).

    An action orders from both: at 5 a unit for today, and at 4 a unit for `lead` + 1 days hence.
    Demand is uniform from 0 to 6. A unit costs 0.3 a night to hold and 6 to owe. Stock past the
    top is thrown away, and a sale past the bottom is lost at a cost of 30.
    """
    orders, lowest, highest = largest_order + 1, -10, 29
    shape = (highest - lowest + 1, *[orders] * lead)
    level, due, *later = product(*shape)[..., None, None]
    fast, slow = product(orders, orders)[..., None]
    left = lowest + level + fast - np.arange(7)
    costs = 5 * fast + 4 * slow + np.maximum(0.3 * left, -6 * left.clip(lowest))
    costs += 30 * np.maximum(lowest - left, 0)
    after = left.clip(lowest) - lowest + due, *later, slow
    targets = np.ravel_multi_index(after, shape, mode="clip")
    return model(targets, np.full(7, 1 / 7), -costs.mean(axis=2))


def reservoir(levels=200, releases=100, classes=5):
    """A hydroelectric dam. A state is (month, storage, class of inflow), so the period is 12.

    Inflow is a seasonal mean times a lognormal factor of persistence 0.7. An action releases
    water that is on hand, and what does not fit is spilt. Revenue is concave in the release,
    and rises with the head and with a price that peaks in the dry season.
    """
    shape = (12, levels, classes)
    month, storage, wetness = product(*shape)[..., None]
    grid, weather = tauchen(classes, 0.7)
    season = np.sin(2 * np.pi * month / 12)
    inflow = np.rint(0.35 * releases * (1 + 0.7 * season) * np.exp(0.3 * grid[wetness]))
    release = np.arange(releases)
    left = storage + inflow.astype(int) - release
    revenue = (1 - 0.3 * season) * (0.6 + 0.4 * storage / levels) * (release / releases) ** 0.8
    after = (month[..., None] + 1) % 12, left[..., None], np.arange(classes)
    targets = np.ravel_multi_index(after, shape, mode="clip")
    return model(targets, weather[wetness], np.where(left >= 0, revenue, -np.inf))


def battery(charges=200, prices=41, power=7):
    """Trading power from storage. A state is (price, whether it spikes, charge).

    The log price moves a level up or down with chance 0.4 each, tilted towards the middle. A
    spike trebles the price, starts with chance 0.02 and ends with chance 0.5. An action moves the
    charge by at most `power` units, loses 8% either way, and wears the cells by its square.
    """
    shape = (prices, 2, charges)
    level, spike, charge = product(*shape)[..., None]
    height, flow = 2 * level / (prices - 1) - 1, np.arange(-power, power + 1)
    drift = np.array([0.4, 0.2, 0.4]) + height * np.array([0.4, 0, -0.4])
    spikes = np.array([[0.98, 0.02], [0.5, 0.5]])[spike]
    step, next_spike = product(3, 2)
    after = level[..., None] + step - 1, next_spike, (charge + flow)[..., None]
    bought = np.where(flow > 0, flow / 0.92, flow * 0.92) / power
    profit = -np.exp(height) * (1 + 2 * spike) * bought - 0.05 * (flow / power) ** 2
    return model(
        np.ravel_multi_index(after, shape, mode="clip"),
        drift[:, None, step] * spikes[..., next_spike],
        np.where((charge + flow >= 0) & (charge + flow < charges), profit, -np.inf),
    )
