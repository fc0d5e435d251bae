# The one random generator: Blackman and Vigna's xoshiro256++, inlined into its callers.
from libc.stdint cimport int64_t, uint64_t

from rlcore._common._platform cimport high_product, unlikely


cdef struct Stream:
    uint64_t a, b, c, d


cdef int seed_stream(Stream* stream, object rng) except -1
cdef object stream_state(const Stream* stream)
cdef int restore_stream(Stream* stream, object state) except -1


cdef inline uint64_t rotate(uint64_t word, int by) noexcept nogil:
    return (word << by) | (word >> (64 - by))


cdef inline uint64_t random_bits(Stream* stream) noexcept nogil:
    cdef uint64_t bits = rotate(stream.a + stream.d, 23) + stream.a
    cdef uint64_t shifted = stream.b << 17
    stream.c ^= stream.a
    stream.d ^= stream.b
    stream.b ^= stream.c
    stream.a ^= stream.d
    stream.c ^= shifted
    stream.d = rotate(stream.d, 45)
    return bits


cdef inline double uniform(Stream* stream) noexcept nogil:
    """Uniform on [0, 1)."""
    return <int64_t>(random_bits(stream) >> 11) * (1.0 / 9007199254740992.0)


cdef inline int64_t below(Stream* stream, int64_t bound) noexcept nogil:
    """Exactly uniform on 0 .. bound - 1, by Lemire's multiply-and-reject method."""
    cdef uint64_t n = bound, bits = random_bits(stream)
    while unlikely(bits * n < n) and bits * n < (0 - n) % n:
        bits = random_bits(stream)
    return high_product(bits, n)
