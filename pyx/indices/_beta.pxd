from libc.stdint cimport int64_t


cdef int64_t work_size(double discount, double tol) noexcept nogil
cdef double beta_index(double a, double b, double discount, double tol, double* work) noexcept nogil
