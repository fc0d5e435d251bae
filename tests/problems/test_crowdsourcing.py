import itertools
import pickle
import runpy
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlcore.problems import Crowdsourcing
from rlcore.reference import dp as reference

jobs = st.lists(
    st.tuples(
        st.sampled_from([0, 1 / 64, 1 / 8, 1 / 4]),
        st.sampled_from([1e-9, 0.02, 0.25, 0.5, 1]),
        st.sampled_from([-3, 0, 1, 2, 10, 1e9]),
    ),
    min_size=1,
    max_size=4,
)


def exact_gain(taken):
    taken = [tuple(map(Fraction, job)) for job in taken]
    return Fraction(sum(p * r for p, _, r in taken), 1 + sum(p / q for p, q, _ in taken))


@pytest.mark.parametrize(
    ("p", "q", "r", "gain", "accept", "bias"),
    [
        ([0.5, 0.3, 0.2], [0.5, 0.1, 0.8], [2, 5, 4], 0.8, [True, False, True], [0.4, -3, 3]),
        ([0.2, 0.1], [0.25, 0.02], [3, 10], 1 / 3, [True, False], [5 / 3, -20 / 3]),
        # Iterating the fixed-point equation goes 0, 1, 0, 1, ... here.
        ([1], [1], [1], 0.5, [True], [0.5]),
        ([0.5], [0.5], [-1], 0, [False], [-1]),
    ],
)
def test_known_answers(p, q, r, gain, accept, bias):
    solution = Crowdsourcing(p, q, r).solve()
    assert solution.gain == pytest.approx(gain, abs=1e-15)
    assert solution.accept.tolist() == accept
    np.testing.assert_allclose(solution.bias, bias)


@given(jobs)
def test_no_set_of_jobs_earns_more(types):
    masks = itertools.product([False, True], repeat=len(types))
    best = float(max(exact_gain(itertools.compress(types, mask)) for mask in masks))
    gain, accept, _ = Crowdsourcing(*zip(*types, strict=True)).solve()
    assert gain == pytest.approx(best, rel=1e-14)
    assert float(exact_gain(itertools.compress(types, accept))) == pytest.approx(best, rel=1e-14)


@given(jobs)
def test_the_closed_form_solves_the_models_optimality_equation(types):
    worker = Crowdsourcing(*zip(*types, strict=True))
    gain, _, bias = worker.solve()
    values = np.concatenate([[-gain], np.maximum(bias, 0) - gain, bias])
    swept, _ = reference.sweep(reference.arrays(worker.mdp()), values, 1.0)
    np.testing.assert_allclose(swept - values, gain, atol=1e-14 * (1 + np.abs(values).max()))


def test_a_million_types_solve_the_fixed_point_equation():
    p, q, r = np.random.default_rng(0).uniform(0.01, 1, (3, 10**6))
    worker = Crowdsourcing(p / 1e6, q, r)
    gain = worker.solve().gain
    assert p / 1e6 @ np.maximum(r - gain / q, 0) == pytest.approx(gain, rel=1e-10)
    with pytest.raises(MemoryError, match="GiB"):
        worker.mdp()


def test_it_owns_its_data_and_pickles():
    p, q, r = np.ones((3, 1))
    worker = Crowdsourcing(p, q, r)
    p[0] = q[0] = r[0] = 0.1
    assert pickle.loads(pickle.dumps(worker)).solve().gain == 0.5
    assert repr(worker) == "Crowdsourcing(n_types=1)"


@pytest.mark.parametrize(
    ("p", "q", "r", "message"),
    [
        ([0.7, 0.7], [1, 1], [1, 1], "arrival must sum to at most 1, not 1.4"),
        ([-0.1], [1], [1], r"arrival\[0\] is -0.1"),
        ([], [], [], "arrival must not be empty"),
        ([0.5, 0.5], [1, 0], [1, 1], r"completion\[1\] is 0"),
        ([0.5], [1, 1], [1], r"completion must have shape \(1,\)"),
        ([0.5], [1], [np.nan], r"reward\[0\] is nan"),
        ([[0.5]], [1], [1], "arrival must have 1 dim"),
    ],
)
def test_bad_arguments_are_named(p, q, r, message):
    with pytest.raises(ValueError, match=message):
        Crowdsourcing(p, q, r)


def test_the_example(capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples/crowdsourcing.py", run_name="__main__")
    printed = capsys.readouterr().out
    assert "General solver: 0.800000" in printed
    assert "transcribe a talk: pays 5, or 0.5 per slot: decline" in printed
    assert f"Accepting every job: {3.3 / 5.25:.6f}" in printed
