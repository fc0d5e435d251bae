"""Axes, and legends that show labels as they were typed."""

from typing import Any

from matplotlib.axes import Axes

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


def axes_for(ax: Any) -> Axes:
    """The given axes, or a new figure's. Only the latter needs pyplot."""
    if isinstance(ax, Axes):
        return ax
    if ax is not None:
        raise TypeError(f"ax must be one Matplotlib Axes, not {type(ax).__name__}")
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def set_legend(ax: Axes, entries: list[tuple[Any, str, dict[str, Any]]], **place: Any) -> None:
    """Each entry is a key, its label, and the properties of that text."""
    # Matplotlib hides a label that starts with an underscore, so the texts go in afterwards.
    legend = ax.legend([key for key, _, _ in entries], ["?"] * len(entries), frameon=False, **place)
    for text, (_, label, style) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=label, **style)
