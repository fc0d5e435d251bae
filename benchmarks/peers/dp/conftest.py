import pytest

from benchmarks.peers.dp.trial import Files
from benchmarks.workloads import WORKLOADS


@pytest.fixture(scope="session", params=WORKLOADS, ids=lambda workload: workload.name)
def files(request, tmp_path_factory):
    """Each workload in turn, on disk."""
    files = Files(request.param, tmp_path_factory.mktemp("model"))
    files.write()
    yield files
    files.remove()
