from libc.stdint cimport int64_t


cdef bint doubles_within(const double* values, int64_t n, double low, double high) noexcept nogil
cdef bint longs_within(const int64_t* values, int64_t n, int64_t low, int64_t high) noexcept nogil
