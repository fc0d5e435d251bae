"""Recommend items whose clicks come late, across a restart, and score the log afterwards."""

import heapq
import tempfile
from pathlib import Path

import numpy as np

import rlcore
from rlcore import bandits


def main(n_items: int = 50_000, visits: int = 50_000, shelf: int = 20) -> tuple[float, float]:
    """Returns the click rate of a random choice: as the log estimates it, and as it truly is."""
    rng = np.random.default_rng(0)
    items = [f"item {i}" for i in range(n_items)]
    click_rates = dict(zip(items, rng.beta(1, 4, n_items), strict=True))
    policy = bandits.Thompson(items, prior=(1, 4), rng=rng)
    in_flight: list[tuple[float, str, bool, float]] = []
    log = []

    for now in range(visits):
        # Each visitor can be shown only a few items, and the popular ones come up most often.
        offered = {items[int(n_items * u**4)] for u in rng.random(shelf)}
        item, probability = policy.decide(available=offered)
        clicked = rng.random() < click_rates[item]
        heapq.heappush(in_flight, (now + rng.exponential(200), item, clicked, probability))
        random_rate = sum(click_rates[other] for other in offered) / len(offered)
        log.append((1 / len(offered), clicked, probability, random_rate))

        while in_flight and in_flight[0][0] <= now:
            policy.update(*heapq.heappop(in_flight)[1:])

        if now == visits // 2:
            # The rewards that are still on their way will reach the new process.
            with tempfile.TemporaryDirectory() as folder:
                policy.save(Path(folder, "policy.npz"))
                policy = rlcore.load(Path(folder, "policy.npz"))
            # A late click on the retired item is dropped.
            policy.remove_arm(items[0])
            policy.add_arm("new item")
            items[0], click_rates["new item"] = "new item", 0.3

    target, clicks, logged, random_rates = np.transpose(log)
    score = bandits.evaluate_log(target, clicks, logged)
    print(policy)
    print(f"click rate: {clicks.mean():.3f}")
    print(f"a random choice, from the log: {score}")
    print(f"a random choice, in truth: {random_rates.mean():.3f}")
    return score.value, random_rates.mean()


if __name__ == "__main__":
    main()
