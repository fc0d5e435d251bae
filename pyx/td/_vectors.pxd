# Sums over dense vectors, in sixteen separate parts so that the compiler can vectorise them.
from libc.stdint cimport int64_t

from rlcore._common._platform cimport flat_double


cdef inline flat_double dot(const double* a, const double* b, int64_t n) noexcept nogil:
    cdef double[16] parts
    cdef double rest = 0
    cdef int64_t block, k, blocks = n >> 4
    for k in range(blocks * 16, n):
        rest += a[k] * b[k]
    if blocks == 0:
        return rest
    for k in range(16):
        parts[k] = a[k] * b[k]
    for block in range(1, blocks):
        for k in range(16):
            parts[k] += a[16 * block + k] * b[16 * block + k]
    for k in range(8):
        parts[k] += parts[k + 8]
    for k in range(4):
        parts[k] += parts[k + 4]
    return ((parts[0] + parts[2]) + (parts[1] + parts[3])) + rest
