"""The maintenance example, against a search of all policies."""

import itertools
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "maintenance.py"
TABLE = EXAMPLE.with_suffix(".csv")


def cheapest_policy():
    table = pd.read_csv(TABLE)
    table["mean"] = table.probability * table.cost
    rows = table.pivot(index=["state", "action"], columns="next_state", values="probability")
    costs = table.groupby(["state", "action"])["mean"].sum()

    def gain(pairs):
        shares = np.linalg.matrix_power(rows.fillna(0).loc[pairs].to_numpy(), 4096)[0]
        return shares @ costs.loc[pairs]

    options = [list(group.index) for _, group in costs.groupby("state")]
    return min((gain(list(pairs)), pairs) for pairs in itertools.product(*options))


@pytest.mark.parametrize(
    "retype",
    [
        str,
        lambda text: "\ufeff" + text.replace(",", ";").replace("\n", "\r\n") + ";;;;\r\n",
        lambda text: text.replace("next_state", "Next State ").replace(",", ", "),
    ],
)
def test_the_cheapest_policy_is_printed(retype, tmp_path, capsys):
    (tmp_path / "table.csv").write_bytes(retype(TABLE.read_text()).encode())
    runpy.run_path(str(EXAMPLE))["main"](tmp_path / "table.csv")
    printed, (gain, pairs) = capsys.readouterr().out, cheapest_policy()
    assert f"cost: {gain:.2f} a week" in printed
    for state, action in pairs:
        assert f"{state}: {action} (" in printed
