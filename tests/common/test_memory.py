"""The limit on memory, and the refusal of what exceeds it."""

import os
import resource

import pytest

from rlcore._common import memory
from tests.common.child import run

GIB = 2**30
MACHINE = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def test_the_error_gives_both_sizes(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 2 * GIB)
    memory.require_memory("a table", 2 * GIB)
    with pytest.raises(MemoryError, match=r"a table would need 1,500\.5 GiB.* 2\.0 GiB"):
        memory.require_memory("a table", 1500.5 * GIB)


@pytest.mark.parametrize(
    ("text", "limit"), [("max\n", MACHINE), (f"{2**63 - 4096}\n", MACHINE), ("1000000\n", 10**6)]
)
def test_a_container_can_lower_the_limit(text, limit, tmp_path, monkeypatch):
    (tmp_path / "limit").write_text(text)
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", [tmp_path / "missing", tmp_path / "limit"])
    monkeypatch.setattr(resource, "getrlimit", lambda _: (resource.RLIM_INFINITY,) * 2)
    assert memory.memory_limit() == limit


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="AddressSanitizer reserves terabytes")
@pytest.mark.parametrize("cap", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_under_a_cap_each_area_refuses_what_the_machine_might_hold(cap):
    """Each call needs from 2 to 10 GiB. An error from the allocator would not name the limit."""
    printed = run(
        """
        import resource, sys
        from rlcore import bandits, dp, indices, problems, td

        forest = problems.forest()
        resource.setrlimit(getattr(resource, sys.argv[1]), (2**30, 2**30))
        for call in (
            lambda: problems.garnet(2_000_000),
            lambda: forest.sample([0, 0, 0], 10**8),
            lambda: dp.solve_finite(forest, 10**8),
            lambda: td.TDLambda(td.Tabular(2 * 10**8), discount=0.9, lam=0.5),
            lambda: bandits.UCB(3 * 10**7),
            lambda: indices.bayes_optimal(1500),
        ):
            try:
                print(call())
            except MemoryError as error:
                print(error)
        """,
        cap,
    )
    assert printed.count("the limit here is 1.0 GiB") == 6, printed
