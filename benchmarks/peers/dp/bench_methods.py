"""The default method against our own named ones. It may take 1.5 times as long as the best."""

import pytest

from benchmarks.child import Child, CutOff
from benchmarks.peers.dp.trial import Trial
from benchmarks.workloads import TOL

SWEEPING = ["modified_policy_iteration", "gauss_seidel", "lambda_policy_iteration"]
NAMED = [*SWEEPING, "policy_iteration", "value_iteration", "relative_value_iteration"]
OFFERED = {
    "discounted": NAMED[:-1],
    "total": NAMED[:-1],
    "average": ["policy_iteration", "relative_value_iteration"],
    "finite": [],
}
# A named method is cut off once it has used this many times the default's CPU time.
HOPELESS = 4


@pytest.fixture(scope="module")
def default_seconds():
    return {}


@pytest.mark.parametrize("method", ["auto", *NAMED])
def test_method(race, files, method, default_seconds):
    workload, offered = files.workload, OFFERED[files.workload.criterion]
    if not offered or method not in ["auto", *offered]:
        pytest.skip("the criterion has no such method")
    setting = {"form": "arrays", "method": method}
    if method == "lambda_policy_iteration":
        setting["lam"] = 0.9
    limit = HOPELESS * default_seconds.get(workload.name, 15) + 0.1
    with Child(Trial("rlcore", files)) as child:
        child.call("warm_up", setting)
        child.call("prepare", "arrays")
        child.call("build")
        try:
            _, seconds = race(
                f"default method on {workload.name}",
                "rlcore" if method == "auto" else method,
                lambda: child.call("solve", setting, limit=limit),
                target=round(1 / 1.5, 2),
            )
        except CutOff as reason:
            if method == "auto":
                raise
            pytest.skip(f"{workload.name}, {method}: {reason}")
        assert child.call("error") <= TOL
    default_seconds.setdefault(workload.name, seconds)
