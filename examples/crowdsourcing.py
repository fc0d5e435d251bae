"""Which jobs should a crowd worker take? The closed form, confirmed by the general solver."""

import numpy as np

from rlcore import dp, problems

JOBS = ["tag an image", "transcribe a talk", "check a receipt"]
ARRIVAL = np.array([0.5, 0.3, 0.2])
COMPLETION = np.array([0.5, 0.1, 0.8])
REWARD = np.array([2.0, 5.0, 4.0])


def main() -> None:
    worker = problems.Crowdsourcing(ARRIVAL, COMPLETION, REWARD)
    best = worker.solve()
    print(f"Best long-run pay: {best.gain:.6f} per slot")
    for job, pay, rate, accept in zip(JOBS, REWARD, REWARD * COMPLETION, best.accept, strict=True):
        print(f"  {job}: pays {pay:g}, or {rate:g} per slot: {'accept' if accept else 'decline'}")

    mdp = worker.mdp()
    solution = dp.solve_average(mdp)
    print(f"General solver: {solution.gain:.6f}, within {solution.error_bound:.0e}")

    accept_all = np.zeros(mdp.n_states, int)
    accept_all[1 : 1 + len(JOBS)] = 1
    print(f"Accepting every job: {dp.solve_average(mdp.under(accept_all)).gain:.6f}")


if __name__ == "__main__":
    main()
