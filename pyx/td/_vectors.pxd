# Sums over dense vectors, in eight separate parts so that the compiler can vectorise them.
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from rlcore._common._platform cimport Four, Two, flat_double


cdef inline flat_double add_eight(double* parts) noexcept nogil:
    """The sum, by halves. This overwrites the parts."""
    cdef Four low, high
    cdef Two left, right
    memcpy(&low, parts, 32)
    memcpy(&high, parts + 4, 32)
    low = low + high
    memcpy(parts, &low, 32)
    memcpy(&left, parts, 16)
    memcpy(&right, parts + 2, 16)
    left = left + right
    memcpy(parts, &left, 16)
    return parts[0] + parts[1]


cdef inline flat_double add_sixteen(double* parts) noexcept nogil:
    cdef Four low, high
    cdef int k
    for k in range(0, 8, 4):
        memcpy(&low, parts + k, 32)
        memcpy(&high, parts + k + 8, 32)
        low = low + high
        memcpy(parts + k, &low, 32)
    return add_eight(parts)


cdef inline flat_double term(
    const double* a, const double* b, const double* c, double factor, int64_t k, bint differs
) noexcept nogil:
    return a[k] * (factor * c[k] - b[k]) if differs else a[k] * b[k]


cdef inline flat_double summed(
    const double* a, const double* b, const double* c, double factor, int64_t n, bint differs
) noexcept nogil:
    cdef double[8] parts = [0, 0, 0, 0, 0, 0, 0, 0]
    cdef double rest = 0
    cdef int64_t block, k, blocks = n >> 4
    for k in range(blocks * 16, n):
        rest += term(a, b, c, factor, k, differs)
    if blocks == 0:
        return rest
    for block in range(blocks):
        for k in range(8):
            parts[k] += term(a, b, c, factor, 16 * block + k, differs) + term(
                a, b, c, factor, 16 * block + 8 + k, differs
            )
    return rest + add_eight(parts)


cdef inline flat_double dot(const double* a, const double* b, int64_t n) noexcept nogil:
    return summed(a, b, NULL, 0, n, False)


cdef inline flat_double dot_change(
    const double* a, const double* b, const double* c, double factor, int64_t n
) noexcept nogil:
    """a · (factor c - b)."""
    return summed(a, b, c, factor, n, True)
