"""The NumPy twins against closed forms, since they judge the benchmarks."""

import numpy as np
import pytest

from rlcore import problems
from rlcore.reference import dp as reference


def test_the_forest():
    arrays, wait = reference.arrays(problems.forest()), np.zeros(3, int)
    values = pytest.approx([26.244, 29.484, 33.484])
    assert reference.value_iteration(arrays, 0.9, 1e-9)[0] == values
    assert reference.modified_policy_iteration(arrays, 0.9, 1e-9)[0] == values
    assert reference.evaluate(arrays, wait, 0.9) == values
    first_step = reference.backward_induction(arrays, 3, 0.9)[0][0]
    assert first_step == pytest.approx([2.6973, 5.9373, 9.9373])
    assert reference.unichain_policy_iteration(arrays, 1e-9)[0] == pytest.approx(3.24)
    assert reference.stationary(arrays, wait) == pytest.approx([0.1, 0.09, 0.81])


def test_a_corridor():
    arrays = reference.arrays(problems.grid(1, 9))
    assert reference.shortest_path(arrays, 1e-9)[0] == pytest.approx(np.arange(-8, 1) / 0.8)


def test_access_control():
    arrays = reference.arrays(problems.access_control(20))
    gain, policy = reference.unichain_policy_iteration(arrays, 1e-9)
    assert reference.stationary(arrays, policy) @ reference.chain(arrays, policy)[1] == (
        pytest.approx(gain)
    )
    arrays = reference.arrays(problems.access_control())
    assert reference.unichain_policy_iteration(arrays, 1e-9)[0] == pytest.approx(2.747642)
