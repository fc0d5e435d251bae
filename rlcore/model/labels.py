"""The names of states and actions, and pandas objects that are keyed by them."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rlcore._common import checks
from rlcore._common.checks import Integers
from rlcore.model._codebook import plain, sort_keys, take

if TYPE_CHECKING:
    import pandas as pd


def is_pandas(value: object, kind: str) -> bool:
    """Whether this is a pandas "Series" or "DataFrame", without importing pandas."""
    return "pandas" in sys.modules and isinstance(value, getattr(sys.modules["pandas"], kind))


def is_keyed(value: object) -> bool:
    """Whether this is a dict or a Series."""
    return type(value) is not np.ndarray and (
        isinstance(value, Mapping) or is_pandas(value, "Series")
    )


def _sort_key(label: Any) -> tuple[Any, ...]:
    """Numbers, then strings, then tuples; anything else stays in the order given."""
    if isinstance(label, tuple):
        return 2, tuple(map(_sort_key, label))
    if isinstance(label, str):
        return 1, label
    return (0, label) if isinstance(label, int | float) else (3,)


def _order_of(labels: list[Any]) -> Integers:
    if (keys := sort_keys(labels)) is not None:
        return keys.argsort()
    places = range(len(labels))
    try:
        order = sorted(places, key=labels.__getitem__)
    except TypeError:
        order = sorted(places, key=lambda place: _sort_key(labels[place]))
    return np.fromiter(order, np.int64, len(order))


class Labels:
    """The labels of a model's states, or of its actions. Label i names number i."""

    def __init__(self, noun: str, items: Sequence[Any]) -> None:
        self.noun = noun
        self.items = items

    def __len__(self) -> int:
        return len(self.items)

    @classmethod
    def sorted(cls, noun: str, found: list[Any]) -> tuple["Labels", NDArray[np.int32]]:
        """Put distinct labels in order. Also returns the number that each one gets."""
        order = _order_of(found)
        numbers = np.empty(len(found), np.int32)
        numbers[order] = np.arange(len(order))
        items = take(found, order)
        first, last = items[0], items[-1]
        consecutive = type(first) is type(last) is int and last - first == len(items) - 1
        if consecutive and abs(first) < 2**62 and set(map(type, items)) == {int}:
            return cls(noun, range(first, last + 1)), numbers
        return cls(noun, items), numbers

    def snapshot(self) -> Any:
        """The labels as plain data, for `restore`."""
        if isinstance(self.items, range):
            return {"start": self.items.start, "count": len(self)}
        if set(map(type, self.items)) == {tuple} and len(set(map(len, self.items))) == 1:
            # A few long lists are read far faster than many short ones.
            places = range(len(self.items[0]))
            columns = tuple(tuple(map(itemgetter(place), self.items)) for place in places)
            return {"columns": columns} if columns else self.items
        return self.items

    @classmethod
    def restore(cls, noun: str, data: Any) -> "Labels":
        """Check labels that may come from a file."""
        if isinstance(data, dict) and "columns" in data:
            data = tuple(zip(*data["columns"], strict=True))
        if isinstance(data, dict):
            start = checks.integer(f"the first {noun}", data["start"], -(2**63), 2**63)
            count = checks.integer(f"the number of {noun}s", data["count"], 1)
            return cls(noun, range(start, start + count))
        if not isinstance(data, tuple) or not 0 < len(data) == len(set(data)):
            raise ValueError(f"the {noun}s must be a list of labels that all differ")
        return cls(noun, data)

    @property
    def are_numbers(self) -> bool:
        """Whether each label is its own number, as in a model built from arrays."""
        return self.items == range(len(self.items))

    @cached_property
    def _numbers(self) -> dict[Any, int]:
        return dict(zip(self.items, range(len(self.items)), strict=True))

    def __contains__(self, label: object) -> bool:
        if type(label) is int and isinstance(self.items, range):
            return label in self.items
        try:
            return label in self._numbers
        except TypeError:
            return False

    def name(self, number: int) -> str:
        """How an error message refers to one: "state 'worn'"."""
        return f"{self.noun} {self.items[number]!r}"

    def numbers(self, argument: str, labels: Iterable[Any]) -> Integers:
        """The number of each label. An unknown one is an error about ``argument``."""
        if isinstance(labels, np.ndarray):
            if labels.dtype.kind == "i" and isinstance(self.items, range):
                numbers = labels.astype(np.int64) - self.items.start
                if ((numbers >= 0) & (numbers < len(self))).all():
                    return numbers
            labels = labels.tolist()
        labels = list(labels)
        try:
            return np.fromiter(map(self._numbers.__getitem__, labels), np.int64, len(labels))
        except (KeyError, TypeError):
            unknown = next(label for label in labels if label not in self)
            raise ValueError(
                f"{argument} names the {self.noun} {plain(unknown)!r}, which the model does not "
                f"have; its {self.noun}s are {preview(self.items)}"
            ) from None

    def keys(self, argument: str, keys: Any) -> Integers:
        """The numbers of a dict's keys or a pandas index, which must all differ."""
        if hasattr(keys, "to_numpy"):
            keys = keys.to_numpy() if keys.dtype.kind in "iuO" else keys.tolist()
        numbers = self.numbers(argument, keys)
        counts = np.bincount(numbers, minlength=1)
        if counts.max() > 1:
            raise ValueError(f"{argument} names {self.name(int(counts.argmax()))} more than once")
        return numbers

    def split(self, argument: str, keyed: Any) -> tuple[Integers, Any]:
        """The numbers that a dict or Series is keyed by, and its values."""
        if isinstance(keyed, Mapping):
            return self.keys(argument, keyed), list(keyed.values())
        return self.keys(argument, keyed.index), keyed


def preview(labels: Sequence[Any]) -> str:
    """The first few labels, for a message."""
    return ", ".join([*map(repr, labels[:4]), *["..."][: len(labels) > 4]])


def in_number_order(name: str, value: Any) -> Any:
    """Put a Series or DataFrame that is indexed by state or action numbers in their order.

    Other labels mean nothing to a model that is built from arrays, so they stay as they are.
    """
    if type(value) is np.ndarray or not (
        is_pandas(value, "Series") or is_pandas(value, "DataFrame")
    ):
        return value
    for axis, index in enumerate(value.axes):
        if index.dtype.kind in "iu" and not index.is_monotonic_increasing:
            value = value.sort_index(axis=axis)
            if not np.array_equal(value.axes[axis], np.arange(len(index))):
                raise ValueError(
                    f"{name} is labelled {preview(index[:5].tolist())}, which is neither in order "
                    f"nor the numbers 0 to {len(index) - 1}; sort it, or pass {name}.to_numpy()"
                )
    return value


def check_one_order(**arguments: Any) -> None:
    """Refuse pandas objects that are read by position, if they order the same labels differently.

    An argument may also be a list of them. `in_number_order` sees to a lone one's numbers.
    """
    seen: dict[frozenset[Any], tuple[str, Any]] = {}
    for name, value in arguments.items():
        listed = isinstance(value, list | tuple) and len(value) > 0 and hasattr(value[0], "iloc")
        for item in value if listed else [value]:
            for axis in item.axes if hasattr(item, "iloc") else []:
                if axis.is_unique and (listed or axis.dtype.kind not in "iu"):
                    other, first = seen.setdefault(frozenset(axis), (name, axis))
                    if list(axis) != list(first):
                        raise ValueError(
                            f"{name} has the labels {preview(axis[:5].tolist())}, which {other} "
                            f"has as {preview(first[:5].tolist())}; arrays are read by position, "
                            "so put them in one order, or use MDP.from_table"
                        )


def aligned(columns: dict[str, Any]) -> dict[str, Any]:
    """Columns of one table, with each Series or DataFrame in the row order of the first."""
    names = [name for name, column in columns.items() if hasattr(column, "iloc")]
    result = dict(columns)
    for name in names[1:]:
        wanted, index = columns[names[0]].index, columns[name].index
        if index.equals(wanted):
            continue
        comparable = len(index) == len(wanted) and index.is_unique and wanted.is_unique
        if not comparable or (places := index.get_indexer(wanted)).min() < 0:
            raise ValueError(
                f"{name} and {names[0]} have different pandas indexes, so their rows cannot be "
                "matched; to match them by position, pass each one's .to_numpy()"
            )
        result[name] = columns[name].iloc[places]
    return result


def as_index(labels: Sequence[Any], name: str | None) -> "pd.Index[Any]":
    """The labels as a pandas index, in which a tuple is one label."""
    import pandas as pd

    if isinstance(labels, range):
        return pd.RangeIndex.from_range(labels, name=name)
    # pandas would turn a mixture of integers and floats into floats.
    mixed = len(set(map(type, labels))) > 1
    return pd.Index(list(labels), dtype=object if mixed else None, name=name, tupleize_cols=False)


def take_labels(labels: Sequence[Any], numbers: Integers) -> Any:
    """A pandas array of the labels with these numbers, missing where the number is -1."""
    import pandas as pd

    index = as_index(labels, None)
    if index.dtype.kind in "iub" and (numbers < 0).any():
        return pd.array(index.to_numpy()).take(numbers, allow_fill=True)
    return index.array.take(numbers, allow_fill=True)
