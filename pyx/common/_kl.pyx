"""The functions of `_kl.pxd` as NumPy ufuncs. They do not check their arguments."""

cimport cython


@cython.ufunc
cdef double divergence(double x, double p) noexcept nogil:
    return kl(x, p)


@cython.ufunc
cdef double upper_limit(double x, double level) noexcept nogil:
    return kl_upper(x, level)
