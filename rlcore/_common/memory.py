"""Refuse, before any work, a request that cannot fit in memory."""

import os
import resource
from pathlib import Path

# Below this, asking the system costs more than the job.
_TRIVIAL = 1 << 26
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_limit() -> int:
    """The least of the machine's memory, the container's limit and the process's limit."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    texts = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    limits += [int(text) for text in texts if text.isdigit()]
    return min(limit for limit in limits if limit > 0)


def require_memory(what: str, n_bytes: float) -> None:
    """Raise ``MemoryError``, naming the size, if ``what`` needs more than there is."""
    if n_bytes > _TRIVIAL and n_bytes > (limit := memory_limit()):
        raise MemoryError(
            f"{what} would need {n_bytes / 2**30:,.1f} GiB of memory; "
            f"the limit here is {limit / 2**30:,.1f} GiB"
        )
