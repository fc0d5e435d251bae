from typing import Any

from rlcore._common.checks import Flags, Floats, Integers

def fill_traces(
    out: Floats, vectors: Floats, ended: Flags, decay: float, trace: Floats
) -> None: ...
def trace_products(
    states: Any, differences: Any, ended: Flags, decay: float, progress: bool
) -> Floats: ...
def short_sums(
    x: Floats,
    following: Floats,
    rewards: Floats,
    terminated: Flags,
    truncated: Flags,
    discount: float,
    decay: float,
) -> tuple[Floats, Floats, Floats]: ...
def short_products(left: Floats, right: Floats, groups: Integers, n_groups: int) -> Floats: ...
