"""Every workload, by rlcore and by each peer at its recorded best setting."""

import statistics

import pytest

from benchmarks.child import Child, CutOff
from benchmarks.peers.dp.solvers import SOLVERS
from benchmarks.peers.dp.trial import Trial, describe, recorded
from benchmarks.workloads import TOL

CPU_SECONDS = 60


def best_setting(workload, solver):
    if solver == "rlcore":
        return {"form": "arrays"}
    entry = recorded().get(workload.name, {}).get(solver, {"none": "not searched"})
    if "none" in entry:
        pytest.skip(f"{workload.name}, {solver}: {entry['none']}")
    return entry["settings"][0]


@pytest.mark.parametrize("solver", SOLVERS)
def test_solve(race, benchmark, files, solver):
    workload = files.workload
    setting = best_setting(workload, solver)
    with Child(Trial(solver, files)) as child:
        child.call("warm_up", setting)
        child.call("prepare", setting["form"])
        builds = []
        while len(builds) < 5 and sum(builds) < 0.3:
            builds.append(child.call("build"))

        def build():
            if SOLVERS[solver].remembers:
                builds.append(child.call("build"))
            return ()

        try:
            race(
                f"solve {workload.name}",
                solver,
                lambda: child.call("solve", setting, limit=CPU_SECONDS),
                target=workload.target,
                setup=build,
                setting=f"({describe(setting)})",
            )
        except CutOff as reason:
            if solver == "rlcore":
                raise
            pytest.skip(f"{workload.name}, {solver}: {reason}")
        peak, error = child.call("peak_megabytes"), child.call("error")
    benchmark.extra_info.update(
        build=f"{1e3 * statistics.median(builds):,.1f} ms",
        peak=f"{peak:,.0f} MB",
        error=f"{error:.1e}",
    )
    assert error <= TOL
