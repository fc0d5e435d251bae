"""The labels of a policy's arms, and the place of each in its rule."""

cimport cython
cimport numpy as cnp
from cpython.dict cimport PyDict_GetItemWithError
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint8_t, uint64_t

from rlcore._common._arrays cimport bools, empty, longs, zeros
from rlcore._common._platform cimport lowest_bit

from numbers import Real

import numpy as np

from rlcore.model._codebook import plain
from rlcore.model.labels import preview

cnp.import_array()


cdef bint looks_like_flags(object labels) except -1:
    distinct = set(labels)
    return len(distinct) < len(labels) and distinct <= {0, 1}


@cython.final
cdef class Roster:
    """While the labels are 0, 1, 2, ... in order, no list or dict of them is kept.

    A removed arm's place goes to the last arm. Users see the arms in the order in which they
    were added, which is that of the dict `places`.
    """

    def __cinit__(self, arms, order=None, removed=()):
        """`arms` is a count, or distinct labels by place; `order` is as the method returns."""
        self.removed = dict.fromkeys(removed)
        self.size = arms if isinstance(arms, int) else len(arms)
        if not isinstance(arms, int):
            self.labels, self.shuffled = list(arms), order is not None
            places = range(self.size) if order is None else order.tolist()
            self.places = {self.labels[place]: place for place in places}

    def state(self):
        """The arguments that rebuild this roster."""
        arms = self.size if self.labels is None else tuple(self.labels)
        return {"arms": arms, "order": self.order(), "removed": tuple(self.removed)}

    def arms(self):
        return range(self.size) if self.labels is None else tuple(self.places)

    cpdef object order(self):
        """The place of each arm as users see them, or None if that is 0, 1, 2, ..."""
        if self.shuffled and self.cached_order is None:
            self.cached_order = np.fromiter(self.places.values(), np.int64, self.size)
        return self.cached_order

    cdef int64_t find(self, object label) except -3:
        """The place of a label, or REMOVED, or UNKNOWN."""
        cdef int overflow
        cdef int64_t place
        cdef PyObject* found
        if self.labels is None and type(label) is int:
            place = PyLong_AsLongLongAndOverflow(label, &overflow)
            return place if 0 <= place < self.size else UNKNOWN
        if isinstance(label, cnp.ndarray) and label.ndim == 0:
            return self.find(label.item())
        if self.labels is None:
            if isinstance(label, cnp.integer) or (
                isinstance(label, (Real, np.bool_)) and 0 <= label < self.size and label % 1 == 0
            ):
                return self.find(int(label))
            return UNKNOWN
        try:
            found = PyDict_GetItemWithError(self.places, label)
        except TypeError:
            return UNKNOWN
        if found != NULL:
            return <object>found
        return REMOVED if label in self.removed else UNKNOWN

    cdef int64_t require(self, str argument, object label, int64_t position=-1) except -2:
        """The place of a label, or REMOVED."""
        cdef int64_t place = self.find(label)
        if place == UNKNOWN:
            where = argument if position < 0 else f"{argument}[{position}]"
            raise ValueError(
                f"{where} is {plain(label)!r}, but the policy never had that arm; "
                f"its arms are {preview(self.arms())}"
            )
        return place

    cdef object find_many(self, str argument, object labels):
        """A new array of the places of the labels in a list or a 1-D array."""
        cdef int64_t i, size = len(labels)
        cdef int64_t* places
        if isinstance(labels, cnp.ndarray):
            if self.labels is None and labels.dtype.kind in "iu":
                found = labels.astype(np.int64)
                places = longs(found, size)
                for i in range(size):
                    if not 0 <= places[i] < self.size:
                        self.require(argument, labels[i], i)
                return found
            labels = labels.tolist() if labels.dtype.kind not in "mM" else list(labels)
        found = empty(size, cnp.NPY_INT64)
        places = longs(found, size)
        for i, label in enumerate(labels[:size]):
            places[i] = self.require(argument, label, i)
        return found

    cdef int64_t gather(self, object available, int64_t** among) except -1:
        """Point `among` at the sorted, distinct places of some labels or of a mask; count them."""
        cdef int64_t i, place, count = 0, size = len(available)
        cdef uint64_t word
        cdef const uint8_t* mask
        cdef const int64_t* places
        if self.chosen is None or len(self.chosen) <= self.size:
            self.marks = zeros(self.size // 32 + 1, cnp.NPY_UINT64)
            self.chosen = empty(2 * self.size + 1, cnp.NPY_INT64)
        cdef uint64_t* marks = <uint64_t*>cnp.PyArray_DATA(self.marks)
        cdef int64_t* chosen = <int64_t*>cnp.PyArray_DATA(self.chosen)

        if isinstance(available, cnp.ndarray) and cnp.PyArray_TYPE(available) == cnp.NPY_BOOL:
            if size != self.size:
                raise ValueError(f"available has {size} flags, but there are {self.size} arms")
            flags = np.ascontiguousarray(available)
            if self.shuffled:
                flags = np.empty(size, np.bool_)
                flags[self.order()] = available
            mask = bools(flags, size)
            for i in range(size):
                chosen[count] = i
                count += mask[i] != 0
        else:
            found = self.find_many("available", available)
            places = longs(found, size)
            for i in range(size):
                place = places[i]
                if place != REMOVED:
                    marks[place >> 6] |= <uint64_t>1 << (place & 63)
            for i in range((self.size + 63) >> 6):
                word, marks[i] = marks[i], 0
                while word:
                    chosen[count] = 64 * i + lowest_bit(word)
                    count += 1
                    word &= word - 1
            if count <= 2 and size == self.size and looks_like_flags(available):
                raise ValueError(
                    "available holds a 0 or 1 for each arm, which could be arms or flags; "
                    "give flags as booleans, and name each arm once"
                )
        if count == 0:
            raise ValueError("available must hold at least one of the policy's present arms")
        among[0] = chosen
        return count

    cdef int spell_out(self) except -1:
        if self.labels is None:
            labels = list(range(self.size))
            self.places, self.labels = dict(zip(labels, labels)), labels
        return 0

    cdef int append(self, object label) except -1:
        if self.labels is not None or type(label) is not int or label != self.size:
            self.spell_out()
            self.places[label] = self.size
            self.labels.append(label)
            self.removed.pop(label, None)
        self.size += 1
        self.cached_order = None
        return 0

    cdef int remove(self, int64_t place) except -1:
        self.spell_out()
        label = self.labels[place]
        self.removed[label] = None
        del self.places[label]
        last = self.labels.pop()
        self.size -= 1
        if place < self.size:
            self.labels[place], self.places[last], self.shuffled = last, place, True
        self.cached_order = None
        return 0

    cdef object labels_at(self, object places):
        """An array of labels: of integers if the arms are numbered, and else of objects."""
        cdef int64_t i, size = len(places)
        cdef const int64_t* place = longs(places, size)
        if self.labels is None:
            return places
        return np.fromiter([self.labels[place[i]] for i in range(size)], object, size)
