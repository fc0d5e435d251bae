"""When should a machine be serviced, repaired or replaced? The cheapest policy in the long run.

Each row of maintenance.csv is one thing that can happen in a week, with its cost. The figures
are made up. To use your own, run ``python maintenance.py FILE``.
"""

import csv
import sys
from pathlib import Path

import pandas as pd

from rlcore import MDP, dp

TABLE = Path(__file__).with_name("maintenance.csv")


def read_table(path: str | Path) -> pd.DataFrame:
    # By default pandas would take a label such as "None" or "NA" for an empty cell.
    table = pd.read_csv(
        path,
        sep=None,
        engine="python",
        encoding="utf-8-sig",
        skipinitialspace=True,
        keep_default_na=False,
        na_values=[""],
    )
    table.columns = table.columns.str.strip().str.lower().str.replace(" ", "_")
    return table.dropna(how="all")


def main(path: str | Path = TABLE) -> None:
    mdp = MDP.from_table(read_table(path), cost="cost")
    solution = dp.solve_average(mdp)
    print(f"Least long-run cost: {solution.gain:.2f} a week")

    shares = dp.occupancy(mdp, solution.policy, "average")
    for state, action, share in zip(mdp.states, solution.policy, shares, strict=True):
        print(f"  {state}: {mdp.actions[action]} ({share:.1%} of weeks)")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (OSError, ValueError, csv.Error) as error:
        sys.exit(f"error: {error}")
