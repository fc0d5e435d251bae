"""Maps of a policy and of its values."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib import colormaps, colors, patches, ticker
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from rlcore._common import checks
from rlcore._common.checks import Floats
from rlcore._common.memory import require_memory
from rlcore.dp import AverageSolution, FiniteSolution, Solution
from rlcore.plot._figures import PLAIN, axes_for, set_legend

_Solved = Solution | AverageSolution | FiniteSolution
_MAX_SYMBOLS, _MAX_MARKERS, _MAX_TICKS = 2500, 60, 12
# Light colours, which symbols show up on. Set3's grey is left out, as grey means no action.
_PALETTE = (4, 5, 6, 3, 9, 11, 0, 7, 2, 10, 1)


def policy(
    solution: _Solved | ArrayLike,
    shape: Sequence[int] | None = None,
    *,
    symbols: Sequence[Any] | Mapping[Any, Any] | None = None,
    step: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Colour each state of a grid by its action, or draw action against state.

    A cell where the process has stopped, or that is no state, is grey.

    Parameters
    ----------
    solution : a solution from `rlcore.dp`, or an array of action numbers
    shape : (int, int), optional
        State ``row * columns + column`` is drawn at that place, with row 0 on top. By default,
        states that are labelled by pairs are placed by them, and others lie along the x axis.
    symbols : sequence or dict, optional
        One for each action, such as ``"↑→↓←"``. They replace the actions' labels, and are
        written in the cells, if there are at most 2,500.
    step : int
        Which step of a finite horizon to show.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from rlcore import dp, problems
    >>> ax = policy(dp.solve_total(problems.grid(1, 3, slip=0)), (1, 3), symbols="↑→↓←")
    >>> [text.get_text() for text in ax.texts]
    ['→', '→']
    """
    chosen = checks.indices("solution", _at(solution, "policy", step), 2**31, low=-1)
    grid, axes = _arrange(np.where(chosen < 0, np.nan, chosen), solution, shape)
    names = solution.mdp.actions if isinstance(solution, _Solved) else range(chosen.max() + 1)
    if isinstance(symbols, Mapping):
        names = [symbols.get(name, name) for name in names]
    elif symbols is not None:
        if len(symbols) < len(names):
            raise ValueError(f"symbols must have one entry for each of {len(names):,} actions")
        names = list(symbols)
    if grid.ndim == 1:
        ax = _draw_line(grid, axes[0], "Action", ax, drawstyle="steps-mid")
        _label_ticks(ax.yaxis, names, int(chosen.max()) + 1)
        return ax
    used = np.unique(chosen[chosen >= 0])
    shades = np.ma.masked_where(np.isnan(grid), np.searchsorted(used, grid))
    if few := len(used) <= len(_PALETTE):
        # An action keeps its colour from one map to the next, where there are enough.
        picks = used if len(names) <= len(_PALETTE) else range(len(used))
        palette = colormaps["Set3"]([_PALETTE[pick] for pick in picks] or [0])
    else:
        palette = colormaps["viridis"](np.linspace(0.15, 1, len(used)))
    scale = {"cmap": colors.ListedColormap(palette), "vmin": -0.5, "vmax": len(palette) - 0.5}
    ax, image = _draw_map(shades, axes, ax, **scale)
    if few:
        keys = [patches.Patch(color=colour) for colour in palette]
        entries = [
            (key, str(names[action]), PLAIN) for key, action in zip(keys, used, strict=False)
        ]
        set_legend(ax, entries, title="Action", loc="upper left", bbox_to_anchor=(1, 1))
    else:
        bar = _colour_bar(ax, image, "Action")
        _label_ticks(bar.ax.yaxis, [names[action] for action in used])
    if symbols is not None and grid.size <= _MAX_SYMBOLS:
        style = {"ha": "center", "va": "center", "size": min(14, 200 / max(grid.shape)), **PLAIN}
        for row, column in np.argwhere(~np.isnan(grid)):
            ax.text(column, row, str(names[int(grid[row, column])]), in_layout=False, **style)
    return ax


def values(
    solution: _Solved | ArrayLike,
    shape: Sequence[int] | None = None,
    *,
    step: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Colour each state of a grid by its value, or draw value against state.

    Under the average criterion this shows the bias. An infinite value is grey, or left out.

    Parameters
    ----------
    solution : a solution from `rlcore.dp`, or an array of values
    shape, step, ax
        As for `policy`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> values([0, 1, 2, 3, 4, 5], (2, 3)).images[0].get_array().shape
    (2, 3)
    """
    field, noun = "values", "Value"
    if isinstance(solution, AverageSolution):
        field, noun = "bias", "Bias"
    elif isinstance(solution, _Solved) and solution.mdp.minimize:
        noun = "Cost"
    numbers = checks.floats("solution", _at(solution, field, step), finite=False)
    grid, axes = _arrange(numbers, solution, shape)
    if grid.ndim == 1:
        return _draw_line(grid, axes[0], noun, ax)
    ax, image = _draw_map(np.ma.masked_invalid(grid), axes, ax)
    _colour_bar(ax, image, noun)
    return ax


def _at(solution: Any, field: str, step: int) -> Any:
    """A solution's array for one step, or the array that was given in its place."""
    if isinstance(solution, FiniteSolution):
        table = getattr(solution, field)
        return table[checks.integer("step", step, 0, len(table) - 1)]
    if step != 0:
        raise ValueError(f"step is {step!r}, but only a solution from dp.solve_finite has steps")
    return getattr(solution, field) if isinstance(solution, _Solved) else solution


def _arrange(numbers: Floats, solution: Any, shape: Any) -> tuple[Floats, list[Sequence[Any]]]:
    """A number for each state as a grid or a line, and the labels along each axis."""
    if numbers.size == 0 or numbers.ndim not in (1, 2):
        raise ValueError(f"solution must have a number for each state, not shape {numbers.shape}")
    states = solution.mdp.states if isinstance(solution, _Solved) else range(numbers.size)
    if shape is not None or numbers.ndim == 2:
        sides = checks.indices("shape", numbers.shape if shape is None else shape, 2**31, 1, low=1)
        if len(sides) > 2 or sides.prod() != numbers.size:
            raise ValueError(
                f"shape must be (rows, columns) for {numbers.size:,} states, not {shape}"
            )
        grid = numbers.reshape(sides)
        if not _are_pairs(states) or (placed := _by_pairs(numbers, states))[0].shape != grid.shape:
            return grid, [range(side) for side in grid.shape]
        return placed
    return _by_pairs(numbers, states) if _are_pairs(states) else (numbers, [states])


def _are_pairs(states: Sequence[Any]) -> bool:
    return all(isinstance(state, tuple) and len(state) == 2 for state in states)


def _by_pairs(numbers: Floats, states: Sequence[Any]) -> tuple[Floats, list[Sequence[Any]]]:
    axes, places = [], []
    for parts in zip(*states, strict=True):
        labels = list(dict.fromkeys(parts))
        with suppress(TypeError):
            labels = sorted(labels)
        number = {label: place for place, label in enumerate(labels)}
        axes.append(labels)
        places.append([number[part] for part in parts])
    require_memory("a map of these states", 8 * len(axes[0]) * len(axes[1]))
    grid = np.full((len(axes[0]), len(axes[1])), np.nan)
    grid[places[0], places[1]] = numbers
    return grid, [*axes]


def _draw_map(grid: Any, axes: list[Sequence[Any]], ax: Any, **scale: Any) -> tuple[Axes, Any]:
    ax = axes_for(ax)
    aspect = "equal" if max(grid.shape) <= 4 * min(grid.shape) else "auto"
    image = ax.imshow(grid, interpolation="nearest", aspect=aspect, **scale)
    image.set_cmap(image.get_cmap().with_extremes(bad="0.6"))
    _label_ticks(ax.yaxis, axes[0])
    _label_ticks(ax.xaxis, axes[1])
    ax.grid(False)
    return ax, image


def _draw_line(numbers: Floats, states: Sequence[Any], noun: str, ax: Any, **style: Any) -> Axes:
    axes = axes_for(ax)
    axes.plot(numbers, marker="o" if len(numbers) <= _MAX_MARKERS else None, markersize=4, **style)
    _label_ticks(axes.xaxis, states)
    axes.set(xlabel="State", ylabel=noun)
    axes.grid(alpha=0.25)
    return axes


def _colour_bar(ax: Axes, image: Any, noun: str) -> Any:
    return ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1)), label=noun)


def _label_ticks(axis: Any, labels: Sequence[Any], count: int | None = None) -> None:
    """Mark round places among the first ``count`` labels, or all of them if they are few."""
    count = len(labels) if count is None else count
    locator = ticker.MaxNLocator(_MAX_TICKS, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
    places = [int(tick) for tick in locator.tick_values(-0.5, count - 0.5) if 0 <= tick < count]
    axis.set_ticks(places, [str(labels[place]) for place in places], **PLAIN)
