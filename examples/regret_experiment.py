"""Compare six policies on ten Bernoulli arms: 1,000 runs of 100,000 rounds each."""

from time import perf_counter

import numpy as np

from rlcore import bandits, bounds


def main(runs: int = 1000, horizon: int = 100_000) -> dict[str, bandits.Simulation]:
    arms = bandits.Bernoulli(np.linspace(0.05, 0.95, 10))
    policies = {
        "ε-greedy": bandits.EpsilonGreedy(10, epsilon=0.05),
        "UCB": bandits.UCB(10),
        "KL-UCB": bandits.KLUCB(10),
        "Thompson": bandits.Thompson(10),
        "EXP3": bandits.EXP3(10, horizon=horizon),
        "Tsallis-INF": bandits.TsallisINF(10),
    }
    proved = {
        "UCB": bounds.ucb_regret(arms.means, horizon),
        "EXP3": bounds.exp3_regret(10, horizon),
        "Tsallis-INF": bounds.tsallis_regret(10, horizon),
    }

    print(f"{runs:,} runs of {horizon:,} rounds")
    print(f"{'policy':<12}{'regret':>9}{'± error':>9}{'bound':>8}{'best arm':>10}{'seconds':>9}")
    results = {}
    for name, policy in policies.items():
        started = perf_counter()
        # One seed for all, so that every policy meets the same rewards.
        sim = results[name] = bandits.simulate(policy, arms, horizon, runs=runs, rng=0)
        final, bound = sim.regret[:, -1], f"{proved[name]:,.0f}" if name in proved else ""
        print(
            f"{name:<12}{final.mean():>9,.1f}{final.std(ddof=1) / runs**0.5:>9.1f}{bound:>8}"
            f"{sim.pulls[:, -1].mean() / horizon:>10.1%}{perf_counter() - started:>9.1f}"
        )
    return results


if __name__ == "__main__":
    main()
