import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_regret_experiment(capsys):
    results = runpy.run_path(EXAMPLES / "regret_experiment.py")["main"](runs=20, horizon=5000)
    regret = {name: sim.regret[:, -1].mean() for name, sim in results.items()}
    assert regret["Thompson"] < regret["KL-UCB"] < regret["UCB"]
    assert "Tsallis-INF" in capsys.readouterr().out


def test_serving_with_late_rewards():
    estimate, truth = runpy.run_path(EXAMPLES / "serving.py")["main"](2000, 3000, 3)
    assert estimate == pytest.approx(truth, abs=0.04)
