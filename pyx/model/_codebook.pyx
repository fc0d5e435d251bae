"""Numbering labels in order of first appearance."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject, PyObject_Hash
from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from rlcore._common._arrays cimport data_of, empty, ints, longs, zeros
from rlcore._common._platform cimport prefetch, unlikely

import numpy as np

cnp.import_array()

cdef enum:
    BATCH = 64  # look-ups whose cache misses overlap
    FIRST_BITS = 6
    MAX_BITS = 31
    ROOMY = 1 << 19  # slots

cdef struct Cell:
    uint64_t digest
    uint32_t count  # 0 while the cell is free, and then the value's number plus 1

cdef tuple NUMPY_SCALARS = (np.integer, np.floating, np.str_, np.bool_)
cdef object NUMPY_TRUE = np.True_, NUMPY_FALSE = np.False_


class Unhashable(TypeError):
    """Its argument is the place of a value that cannot be a label."""


cdef int check_bits(int bits) except -1:
    if bits > MAX_BITS:
        raise ValueError(f"a model can have at most {2 ** (MAX_BITS - 1):,} different labels")
    return 0


cpdef object plain(label):
    """The label with NumPy's numbers and strings replaced by Python's."""
    kind = type(label)
    if kind is str or kind is int:
        return label
    if kind is tuple:
        for item in <tuple>label:
            if type(item) is not int and plain(item) is not item:
                return tuple([plain(part) for part in <tuple>label])
    elif isinstance(label, NUMPY_SCALARS) and kind is not np.timedelta64:
        return label.item()
    return label


cpdef bint is_missing(label) except -1:
    """Whether this is None, NaN, NaT or pandas' NA."""
    if label is None:
        return True
    differs = label != label
    if differs is False or differs is NUMPY_FALSE:
        return False
    # NA compares as NA, which has no truth value.
    return differs is True or differs is NUMPY_TRUE or differs is label


def first_empty(list cells not None):
    """The place of the first cell that is missing or an empty string, or else -1."""
    cdef Py_ssize_t place = 0
    for cell in cells:
        if len(<str>cell) == 0 if type(cell) is str else is_missing(cell):
            return place
        place += 1
    return -1


@cython.final
cdef class Codebook:
    """A dict from labels to numbers that needs no integer objects, and can work in batches."""

    def __cinit__(self):
        self.labels = []
        self.resize(FIRST_BITS)

    cdef int resize(self, int bits) except -1:
        check_bits(bits)
        table = zeros(sizeof(Slot) << bits, cnp.NPY_UINT8)
        cdef Slot* slots = <Slot*>cnp.PyArray_DATA(table)
        cdef uint32_t old, place, mask = (1U << bits) - 1
        for old in range(0 if self.slots == NULL else self.mask + 1):
            if self.slots[old].label != NULL:
                place = self.slots[old].tag >> (32 - bits)
                while slots[place].label != NULL:
                    place = (place + 1) & mask
                slots[place] = self.slots[old]
        self.table, self.slots, self.mask, self.shift = table, slots, mask, 32 - bits
        return 0

    cdef int32_t add(self, label, uint32_t tag, Slot* slot) except -1:
        cdef int32_t number = len(self.labels)
        label = plain(label)
        self.labels.append(label)
        slot[0] = Slot(<PyObject*>label, tag, number)
        # A sparse table seldom probes twice, which is worth the room while it fits in cache.
        if (4 if self.mask < ROOMY else 2) * <int64_t>number > self.mask:
            self.resize(33 - self.shift)
        return number

    def encode(self, column not None):
        """The number of each label in a list, or in a packed array of objects."""
        cdef int64_t i, size, start = 0, n = len(column)
        cdef list listed = column if type(column) is list else None
        cdef PyObject** packed = NULL
        if listed is None:
            packed = <PyObject**>data_of(column, cnp.NPY_OBJECT, n)
        result = empty(n, cnp.NPY_INT32)
        cdef int32_t* numbers = ints(result, n)
        cdef uint32_t tags[BATCH]
        # Comparing labels can run any code, so the batch holds references of its own.
        cdef list batch = [None] * BATCH
        while start < n:
            size = min(n - start, <int64_t>BATCH)
            for i in range(size):
                if listed is None:
                    batch[i] = <object>packed[start + i]
                else:
                    with cython.boundscheck(True):
                        batch[i] = listed[start + i]
            try:
                for i in range(size):
                    tags[i] = tag_of(PyObject_Hash(batch[i]))
                    prefetch(self.slots + (tags[i] >> self.shift))
            except TypeError:
                raise Unhashable(start + i) from None
            for i in range(size):
                prefetch(self.slots[tags[i] >> self.shift].label)
            for i in range(size):
                numbers[start + i] = self.find(batch[i], tags[i])
            start += size
            PyErr_CheckSignals()
        return result


cdef inline uint64_t digest_of(const uint8_t* item, int64_t width) noexcept nogil:
    """A hash of some bytes, which differs for any two items of up to 8."""
    cdef uint64_t word, digest = 0
    cdef uint32_t half
    cdef int64_t i = 0
    while i + 8 <= width:
        memcpy(&word, item + i, 8)
        digest = <uint64_t>(digest * 0xD6E8FEB86659FD93ULL) + (digest >> 32) + word
        i += 8
    word = 0
    if i + 4 <= width:
        memcpy(&half, item + i, 4)
        word, i = half, i + 4
    for i in range(i, width):
        word = word << 8 | item[i]
    return digest + word


cdef object grown(object table, int bits):
    """A table of cells with 2**bits places, holding those of the one given."""
    check_bits(bits)
    result = zeros(sizeof(Cell) << bits, cnp.NPY_UINT8)
    cdef const Cell* old = <Cell*>cnp.PyArray_DATA(table)
    cdef Cell* cells = <Cell*>cnp.PyArray_DATA(result)
    cdef uint32_t i, place
    for i in range(len(table) // sizeof(Cell)):
        if old[i].count:
            place = tag_of(old[i].digest) >> (32 - bits)
            while cells[place].count:
                place = (place + 1) & ((1U << bits) - 1)
            cells[place] = old[i]
    return result


def encode_bytes(cnp.ndarray column not None):
    """Number the items of a vector with no objects in it, telling them apart by their bytes.

    Returns each item's number, and the place where each number first appears.
    """
    cdef const uint8_t* data = <uint8_t*>cnp.PyArray_DATA(column)
    cdef int64_t n = len(column), stride = cnp.PyArray_STRIDE(column, 0), width = column.itemsize
    result, first_array = empty(n, cnp.NPY_INT32), empty(n, cnp.NPY_INT64)
    cdef int32_t* numbers = ints(result, n)
    cdef int64_t* first = <int64_t*>cnp.PyArray_DATA(first_array)
    cdef int bits = FIRST_BITS
    table = grown(zeros(0, cnp.NPY_UINT8), bits)
    cdef Cell* cells = <Cell*>cnp.PyArray_DATA(table)
    cdef uint64_t digests[BATCH]
    cdef int64_t i, size, start = 0
    cdef uint32_t place, count = 0
    while start < n:
        size = min(n - start, <int64_t>BATCH)
        while unlikely(2 * (count + size) > 1LL << bits):
            bits += 1
            table = grown(table, bits)
            cells = <Cell*>cnp.PyArray_DATA(table)
        for i in range(size):
            digests[i] = digest_of(data + (start + i) * stride, width)
            prefetch(cells + (tag_of(digests[i]) >> (32 - bits)))
        for i in range(size):
            place = tag_of(digests[i]) >> (32 - bits)
            while cells[place].count and (
                cells[place].digest != digests[i]
                or width > 8 and memcmp(
                    data + first[cells[place].count - 1] * stride,
                    data + (start + i) * stride,
                    width,
                )
            ):
                place = (place + 1) & ((1U << bits) - 1)
            if not cells[place].count:
                first[count] = start + i
                count += 1
                cells[place] = Cell(digests[i], count)
            numbers[start + i] = cells[place].count - 1
        start += size
        PyErr_CheckSignals()
    return result, first_array[:count]


cdef inline bint read_integer(item, int64_t* value) except -1:
    cdef int overflow
    if type(item) is not int:
        return False
    value[0] = PyLong_AsLongLongAndOverflow(item, &overflow)
    return not overflow


def sort_keys(list labels not None):
    """Integers that sort as the labels do, if those are integers or like tuples of them."""
    cdef Py_ssize_t i, j, n = len(labels)
    cdef Py_ssize_t width = len(labels[0]) if n and type(labels[0]) is tuple else 0
    key_array, part_array = zeros(n, cnp.NPY_INT64), empty(n, cnp.NPY_INT64)
    cdef int64_t* keys = longs(key_array, n)
    cdef int64_t* parts = longs(part_array, n)
    cdef int64_t low, high
    cdef double room = 2.0 ** 62
    for j in range(max(width, 1)):
        low, high = INT64_MAX, INT64_MIN
        for i in range(n):
            label = labels[i]
            if width:
                if type(label) is not tuple or len(<tuple>label) != width:
                    return None
                label = (<tuple>label)[j]
            if not read_integer(label, parts + i):
                return None
            low, high = min(low, parts[i]), max(high, parts[i])
        room /= <double>(<uint64_t>high - <uint64_t>low) + 1
        if room < 1:
            return None
        for i in range(n):
            keys[i] = keys[i] * (high - low + 1) + (parts[i] - low)
    return key_array


def take(list labels not None, order not None):
    """The labels at these places, as a tuple."""
    cdef Py_ssize_t i, n = len(order)
    cdef const int64_t* places = longs(order, n)
    return tuple([labels[places[i]] for i in range(n)])


def renumber(numbers not None, new_numbers not None):
    """Replace each of the numbers, in place, by its entry in `new_numbers`."""
    cdef int64_t i, n = len(numbers)
    cdef int32_t* old = ints(numbers, n)
    cdef const int32_t* new = ints(new_numbers, len(new_numbers))
    with nogil:
        for i in range(n):
            old[i] = new[old[i]]
