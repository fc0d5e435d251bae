"""The keyword arguments that select each method."""

import pytest

SUMMED = [
    {"method": "auto"},
    {"method": "value_iteration"},
    {"method": "gauss_seidel"},
    {"method": "policy_iteration"},
    {"method": "modified_policy_iteration"},
    {"method": "lambda_policy_iteration", "lam": 0.7},
]
AVERAGED = [
    {"method": "auto"},
    {"method": "policy_iteration"},
    {"method": "relative_value_iteration"},
]

every_summed = pytest.mark.parametrize("method", SUMMED, ids=lambda method: method["method"])
every_averaged = pytest.mark.parametrize("method", AVERAGED, ids=lambda method: method["method"])
