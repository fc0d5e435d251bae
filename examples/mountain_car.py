"""Solve Gymnasium's MountainCar with Sarsa(λ) on tile-coded positions and speeds."""

import gymnasium
import numpy as np

from rlcore import td


def main(n_steps: int = 300_000, n_trials: int = 100) -> float:
    """Train, then return the greedy policy's mean return. Gymnasium counts -110 as solved."""
    env = gymnasium.make("MountainCar-v0")
    space = env.observation_space
    assert isinstance(space, gymnasium.spaces.Box)
    coder = td.TileCoder(space.low, space.high)
    # Every reward is -1, so weights of 0 are hopeful, and that is exploration enough.
    agent = td.Sarsa(coder, 3, discount=1.0, lam=0.9, epsilon=0.0, rng=0)
    training = td.train(agent, env, n_steps, rng=0)
    print(training)

    returns = []
    for trial in range(n_trials):
        state, total, ended = env.reset(seed=1 + trial)[0], 0.0, False
        while not ended:
            state, reward, terminated, truncated, _ = env.step(agent.greedy(state))
            total, ended = total + float(reward), terminated or truncated
        returns.append(total)
    print(f"The greedy policy returns {np.mean(returns):.1f} over {n_trials} new episodes")
    return float(np.mean(returns))


if __name__ == "__main__":
    main()
