import statistics

import pytest

from benchmarks.conftest import OURS, results
from benchmarks.peers.dp.trial import Files
from benchmarks.workloads import WORKLOADS


@pytest.fixture(scope="session", params=WORKLOADS, ids=lambda workload: workload.name)
def files(request, tmp_path_factory):
    """Each workload in turn, on disk."""
    files = Files(request.param, tmp_path_factory.mktemp("model"))
    files.write()
    yield files
    files.remove()


def pytest_terminal_summary(terminalreporter):
    """The geometric mean of the speed-ups over the fastest peer, for each criterion."""
    ratios = {}
    for workload in WORKLOADS:
        times = {name: entry[0] for name, entry in results[f"solve {workload.name}"].items()}
        if (ours := times.pop(OURS, None)) and times:
            ratios.setdefault(workload.criterion, []).append(min(times.values()) / ours)
    for criterion, found in ratios.items():
        mean = statistics.geometric_mean(found)
        terminalreporter.write_line(
            f"{criterion}: {mean:.2f}× the fastest peer, as the geometric mean of {len(found)}"
        )
