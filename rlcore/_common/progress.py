"""The progress bar that a long call shows."""

import sys
from typing import Any


def open_bar(label: str, unit: str, total: int | None, done: int) -> Any:
    """A tqdm bar on a terminal or in a notebook, and a silent one anywhere else."""
    from tqdm.auto import tqdm

    # For tqdm, disable=None means "unless the stream is a terminal".
    disable = False if "ipykernel" in sys.modules else None
    return tqdm(
        desc=label,
        unit=unit,
        unit_scale=True,
        total=total,
        initial=done,
        leave=False,
        disable=disable,
    )
