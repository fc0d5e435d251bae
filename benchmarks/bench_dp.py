"""Each public function of rlcore.dp against its NumPy twin."""

from functools import cache

import numpy as np
import pytest

from benchmarks.workloads import TOL, dense, garnet
from rlcore import dp, problems
from rlcore.reference import dp as reference

DISCOUNT = 0.99
MODELS = {
    "garnet": garnet,
    "dense": dense,
    "10 states": lambda: garnet(10, 2, None),
    "tandem": problems.tandem_queue,
    "small tandem": lambda: problems.tandem_queue(4),
    "grid": lambda: problems.grid(100),
    "small grid": lambda: problems.grid(4),
}

both = pytest.mark.parametrize("who", ["rlcore", "NumPy"])


@cache
def model(name):
    mdp = MODELS[name]()
    return mdp, reference.arrays(mdp)


@cache
def solved(name):
    return dp.solve_discounted(model(name)[0], DISCOUNT)


def run(race, who, job, ours, twin, target=1):
    race(job, who, ours if who == "rlcore" else twin, target=target)


@both
@pytest.mark.parametrize("name", ["garnet", "dense", "tandem", "10 states"])
def test_bellman(race, who, name):
    mdp, arrays = model(name)
    values = np.random.default_rng(0).normal(size=mdp.n_states)
    run(
        race,
        who,
        f"bellman, {name}",
        lambda: dp.bellman(mdp, values, DISCOUNT),
        lambda: reference.sweep(arrays, values, DISCOUNT),
        target=3 if name == "garnet" else 1,
    )


@both
@pytest.mark.parametrize("name", ["garnet", "dense", "tandem", "10 states"])
def test_solve_discounted(race, who, name):
    mdp, arrays = model(name)
    run(
        race,
        who,
        f"solve_discounted, {name}",
        lambda: dp.solve_discounted(mdp, DISCOUNT, tol=TOL),
        lambda: reference.modified_policy_iteration(arrays, DISCOUNT, TOL),
    )


@both
@pytest.mark.parametrize("name", ["grid", "small grid"])
def test_solve_total(race, who, name):
    mdp, arrays = model(name)
    run(
        race,
        who,
        f"solve_total, {name}",
        lambda: dp.solve_total(mdp, tol=TOL),
        lambda: reference.shortest_path(arrays, TOL),
    )


@both
@pytest.mark.parametrize("name", ["tandem", "small tandem"])
def test_solve_average(race, who, name):
    mdp, arrays = model(name)
    run(
        race,
        who,
        f"solve_average, {name}",
        lambda: dp.solve_average(mdp, tol=TOL),
        lambda: reference.unichain_policy_iteration(arrays, TOL),
    )


@both
@pytest.mark.parametrize("name", ["garnet", "tandem", "10 states"])
def test_solve_finite(race, who, name):
    mdp, arrays = model(name)
    run(
        race,
        who,
        f"solve_finite, {name}",
        lambda: dp.solve_finite(mdp, 20),
        lambda: reference.backward_induction(arrays, 20),
    )


@both
@pytest.mark.parametrize("name", ["dense", "tandem", "10 states"])
def test_evaluate(race, who, name):
    (mdp, arrays), policy = model(name), solved(name).policy
    run(
        race,
        who,
        f"evaluate, {name}",
        lambda: dp.evaluate(mdp, policy, DISCOUNT),
        lambda: reference.evaluate(arrays, policy, DISCOUNT),
    )


@both
@pytest.mark.parametrize("discount", [DISCOUNT, "average"])
@pytest.mark.parametrize("name", ["dense", "tandem", "10 states"])
def test_occupancy(race, who, name, discount):
    (mdp, arrays), policy = model(name), solved(name).policy
    initial = mdp.initial

    def twin():
        if discount == "average":
            return reference.stationary(arrays, policy)
        return reference.occupancy(arrays, policy, discount, initial)

    run(
        race,
        who,
        f"occupancy {discount}, {name}",
        lambda: dp.occupancy(mdp, policy, discount),
        twin,
    )


@both
@pytest.mark.parametrize("name", ["garnet", "10 states"])
def test_q_values(race, who, name):
    arrays, solution = model(name)[1], solved(name)
    run(
        race,
        who,
        f"q_values, {name}",
        solution.q_values,
        lambda: reference.q_values(arrays, solution.values, DISCOUNT),
    )
