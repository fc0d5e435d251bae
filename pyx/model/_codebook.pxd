cimport cython
from cpython.object cimport Py_EQ, PyObject, PyObject_RichCompareBool
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE
from libc.stdint cimport int32_t, uint32_t, uint64_t


cdef struct Slot:
    PyObject* label  # NULL while the slot is free; `Codebook.labels` owns the reference
    uint32_t tag
    int32_t number


cdef inline uint32_t tag_of(uint64_t word) noexcept nogil:
    """Spread a hash, since Python's is the identity on integers. Its top bits pick a slot."""
    return ((word ^ (word >> 29)) * 0x9E3779B97F4A7C15ULL) >> 32


cdef inline bint same(PyObject* a, PyObject* b) except -1:
    """Python's equality, with the loop over a tuple inlined."""
    if a == b:
        return True
    if type(<object>a) is not tuple or type(<object>b) is not tuple:
        return PyObject_RichCompareBool(<object>a, <object>b, Py_EQ)
    cdef Py_ssize_t i, n = PyTuple_GET_SIZE(<object>a)
    cdef PyObject* left
    cdef PyObject* right
    if n != PyTuple_GET_SIZE(<object>b):
        return False
    for i in range(n):
        left, right = PyTuple_GET_ITEM(<object>a, i), PyTuple_GET_ITEM(<object>b, i)
        if left != right and not <object>left == <object>right:
            return False
    return True


@cython.final
cdef class Codebook:
    cdef readonly list labels
    cdef object table
    cdef Slot* slots
    cdef uint32_t mask
    cdef int shift

    cdef int resize(self, int bits) except -1
    cdef int32_t add(self, label, uint32_t tag, Slot* slot) except -1

    cdef inline int32_t find(self, label, uint32_t tag) except -1:
        """The label's number, which is the next unused one if the label is new."""
        cdef uint32_t place = tag >> self.shift
        cdef Slot* slot = self.slots + place
        while slot.label != NULL:
            if slot.tag == tag and same(slot.label, <PyObject*>label):
                return slot.number
            place = (place + 1) & self.mask
            slot = self.slots + place
        return self.add(label, tag, slot)
