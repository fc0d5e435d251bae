"""What a solution offers: action values, a table, a repr and storage."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rlcore
from rlcore import MDP, ConvergenceError, dp, problems
from tests.dp.models import SOLVERS, build, puterman

SAVED = Path(__file__).parent / "saved" / "v1"

every_criterion = pytest.mark.parametrize("criterion", SOLVERS)


def machine():
    """Running a worn machine to its end costs 2 a step for 4 steps; scrapping it costs 5."""
    rows = [
        ("new", "run", "new", 0.5, 1),
        ("new", "run", "worn", 0.5, 1),
        ("worn", "run", "worn", 0.75, 2),
        ("worn", "run", "gone", 0.25, 2),
        ("worn", "scrap", "gone", 1, 5),
    ]
    table = pd.DataFrame(rows, columns=["state", "action", "next_state", "probability", "cost"])
    return MDP.from_table(table, cost="cost", terminal=["gone"])


# For the states gone, new and worn.
ANSWERS = {
    "discounted": [0, 3.25 / 0.55, 5],
    "total": [0, 7, 5],
    "average": [0, 0, 0],
    "finite": [[0, 4, 4.625], [0, 2.5, 3.5], [0, 1, 2], [0, 0, 0]],
}


def numbers(solution):
    return solution.gains if hasattr(solution, "gains") else solution.values


def test_action_values_of_rewards():
    q = dp.solve_discounted(puterman(), 0.95).q_values()
    assert q == pytest.approx(np.array([[-60 / 7, -9], [-20, -np.inf]]))


def test_action_values_of_costs():
    q = dp.solve_total(machine()).q_values()
    assert q[1:] == pytest.approx(np.array([[7, np.inf], [5.75, 5]]))


def test_action_values_under_the_average_criterion():
    solution = dp.solve_average(problems.forest())
    q = solution.q_values()
    assert q.argmax(axis=1).tolist() == solution.policy.tolist()
    assert q[:, 0] - q[:, 1] == pytest.approx([3.24, 5.84, 8.84])


def test_a_table_under_the_labels():
    frame = dp.solve_total(machine()).to_frame()
    assert frame.columns.tolist() == ["value", "action"]
    assert frame["value"].to_dict() == pytest.approx({"gone": 0, "new": 7, "worn": 5})
    assert frame["action"].dropna().to_dict() == {"new": "run", "worn": "scrap"}


def test_a_table_keeps_action_numbers_whole():
    actions = dp.solve_total(problems.gambler(4)).to_frame()["action"]
    assert actions.isna().tolist() == [True, False, False, False, True]
    assert [str(action) for action in actions.dropna()] == ["1", "2", "1"]


def test_a_table_with_tuples_as_labels():
    mdp = MDP.from_function(
        [(0, "a")],
        lambda state: [("go", 1), ("go", 2)] if state[0] < 2 else [],
        lambda state, action: [(1.0, (state[0] + 1, "a"), action[1])],
    )
    frame = dp.solve_total(mdp).to_frame()
    assert frame.index.tolist() == [(0, "a"), (1, "a"), (2, "a")]
    assert frame["value"].tolist() == pytest.approx([4, 2, 0])
    assert frame["action"].tolist()[:2] == [("go", 2)] * 2


@every_criterion
def test_a_table_column_is_a_policy(criterion):
    frame = SOLVERS[criterion](machine()).to_frame()
    assert set(frame["action"].dropna()) <= {"run", "scrap"}
    if criterion in ("discounted", "total"):
        values = dp.evaluate(machine(), frame["action"], 0.9)
        assert values == pytest.approx(ANSWERS["discounted"])


def test_values_given_by_label():
    final = pd.Series({"worn": 10, "gone": 0, "new": 0})
    assert dp.solve_finite(machine(), 1, final_values=final).values[0].tolist() == [0, 6, 5]
    assert dp.bellman(machine(), final.to_dict(), 1)[0].tolist() == [0, 6, 5]


@every_criterion
def test_the_repr_is_short(criterion):
    text = repr(SOLVERS[criterion](problems.grid(40)))
    assert len(text) < 400
    assert "error_bound" in text


def assert_same(restored, solution):
    assert type(restored) is type(solution)
    for name in "values", "gains", "bias", "policy", "error_bound", "iterations", "method":
        assert np.array_equal(getattr(restored, name, None), getattr(solution, name, None))
    pd.testing.assert_frame_equal(restored.to_frame(), solution.to_frame())
    np.testing.assert_array_equal(restored.q_values(), solution.q_values())


@every_criterion
@pytest.mark.parametrize(
    "make", [machine, lambda: build([({0: 1}, -1)], [({0: 1}, 3), ({2: 1}, 1)], [])]
)
def test_save_pickle_and_copy(criterion, make, tmp_path):
    solution = SOLVERS[criterion](make())
    solution.save(tmp_path / "solution.npz")
    assert_same(rlcore.load(tmp_path / "solution.npz"), solution)
    assert_same(pickle.loads(pickle.dumps(solution)), solution)
    assert_same(copy.deepcopy(solution), solution)


def test_an_error_crosses_processes_with_its_solution():
    with pytest.raises(ConvergenceError) as caught:
        dp.solve_discounted(problems.tandem_queue(5), 0.99, max_iterations=1)
    assert_same(pickle.loads(pickle.dumps(caught.value)).solution, caught.value.solution)


@every_criterion
def test_version_1_files(criterion):
    solution = rlcore.load(SAVED / f"{criterion}.npz")
    assert numbers(solution) == pytest.approx(np.array(ANSWERS[criterion]), abs=1e-6)
    assert len(solution.to_frame()) == solution.policy.size


@every_criterion
@pytest.mark.parametrize(
    "damage",
    [lambda a: a[:-1], lambda a: a[None], lambda a: np.full(a.shape, np.nan), lambda a: a + 100],
    ids=["short", "nested", "nan", "shifted"],
)
def test_a_damaged_file_is_refused_or_harmless(criterion, damage, tmp_path):
    path = tmp_path / "solution.npz"
    SOLVERS[criterion](machine()).save(path)
    with np.load(path) as archive:
        members = dict(archive)
    refused = 0
    for name in [name for name in members if name.startswith("array")]:
        np.savez(path, **members | {name: damage(members[name])})
        try:
            solution = rlcore.load(path)
        except ValueError:
            refused += 1
            continue
        assert numbers(solution).shape == np.shape(ANSWERS[criterion])
        assert not np.isnan(numbers(solution)).any()
        assert set(solution.to_frame()["action"].dropna()) <= {"run", "scrap"}
        assert solution.q_values().shape[-2:] == (3, 2)
    assert refused
