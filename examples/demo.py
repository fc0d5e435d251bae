"""A tour of the three hot loops: exact solves, TD(λ) and UCB, each with its time."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

import gymnasium
import numpy as np

from rlcore import MDP, bandits, dp, problems, td


@contextmanager
def timed(job: str) -> Iterator[None]:
    started = perf_counter()
    yield
    print(f"{job}: {1000 * (perf_counter() - started):,.1f} ms")


def solve_taxi() -> float:
    taxi = MDP.from_gymnasium(gymnasium.make("Taxi-v4"))
    with timed("Solve Gymnasium's Taxi-v4 at discount 0.99"):
        solution = dp.solve_discounted(taxi, 0.99)
    value = float(taxi.initial @ solution.values)
    print(f"  value from the start {value:.6f}, error bound {solution.error_bound:.1e}")
    return value


def solve_garnet(n_states: int) -> None:
    garnet = problems.garnet(n_states, rng=0)
    with timed(f"Solve a garnet of {n_states:,} states at discount 0.99"):
        solution = dp.solve_discounted(garnet, 0.99)
    print(f"  mean value {solution.values.mean():.6f}, error bound {solution.error_bound:.1e}")


def learn(n_steps: int) -> None:
    garnet = problems.garnet(1000, rng=0)
    exact = dp.solve_discounted(garnet, 0.9)
    steps = garnet.sample(exact.policy, n_steps, rng=0)
    learner = td.TDLambda(td.Tabular(garnet.n_states), discount=0.9, lam=0.5)
    with timed(f"Learn a policy's values by TD(0.5) from {n_steps:,} steps"):
        learner.learn(steps)
    error = float(np.sqrt(np.mean((learner.weights - exact.values) ** 2)))
    print(f"  root mean square error {error:.3f}, on exact values near {exact.values.mean():.1f}")


def play(n_arms: int) -> None:
    arms = bandits.Bernoulli(np.random.default_rng(0).random(n_arms))
    with timed(f"Play UCB on {n_arms:,} arms for {3 * n_arms:,} rounds"):
        run = bandits.simulate(bandits.UCB(n_arms), arms, 3 * n_arms, rng=0)
    print(f"  regret per round {run.regret[0, -1] / (3 * n_arms):.3f}; a blind choice has 0.5")


def main(n_states: int = 100_000, n_steps: int = 5_000_000, n_arms: int = 1_000_000) -> None:
    if abs(solve_taxi() - 6.327464) > 1e-6:
        raise SystemExit("Taxi's value should be 6.327464")
    solve_garnet(n_states)
    learn(n_steps)
    play(n_arms)


if __name__ == "__main__":
    main()
