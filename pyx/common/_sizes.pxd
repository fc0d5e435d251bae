from libc.stdint cimport INT64_MAX, int64_t
from libc.string cimport memcpy

from rlcore._common._platform cimport flat_double


cdef inline flat_double largest_size(const double* values, int64_t n) noexcept nogil:
    """The greatest magnitude, or NaN. Sizes are ordered as their bits are, which vectorises."""
    cdef int64_t k, bits, most = 0
    cdef double size
    for k in range(n):
        memcpy(&bits, values + k, 8)
        most = max(most, bits & INT64_MAX)
    memcpy(&size, &most, 8)
    return size
