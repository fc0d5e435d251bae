"""The usual case of least-squares TD's equations: dense, and far from singular."""

cimport numpy as cnp
from libc.math cimport fabs, isfinite, sqrt
from libc.stdint cimport int64_t
from scipy.linalg.cython_lapack cimport dgecon, dgetrf, dgetrs

from rlcore._common._arrays cimport doubles, empty, ints, zeros

cnp.import_array()

cdef double LEAST_CONDITION = 1e-11


cdef struct System:
    int width, n  # all the unknowns, and those whose features are not always 0
    const double* matrix
    const double* target
    int* used
    double* scales  # give each used feature the size 1
    double* factors
    double* answer
    double* work  # 4 n numbers
    int* pivots  # and as many again for LAPACK


cdef inline double scaled_entry(const System* system, int64_t i, int64_t k) noexcept nogil:
    cdef double entry = system.matrix[system.used[i] * <int64_t>system.width + system.used[k]]
    return entry * system.scales[k] * system.scales[i]


cdef bint factorise(System* system) noexcept nogil:
    """Say whether the matrix is regular. LAPACK takes it by columns."""
    cdef int failed, n = system.n
    cdef int64_t i, k
    # The features have size 1, so a matrix that is small throughout is only rounding.
    cdef double total, condition, norm = 1
    for k in range(n):
        total = 0
        for i in range(n):
            system.factors[k * n + i] = scaled_entry(system, i, k)
            total += fabs(system.factors[k * n + i])
        if not isfinite(total):
            return False
        norm = max(norm, total)
    dgetrf(&n, &n, system.factors, &n, system.pivots, &failed)
    if failed:
        return False
    dgecon("1", &n, system.factors, &n, &norm, &condition, system.work, system.pivots + n, &failed)
    return condition >= LEAST_CONDITION


cdef bint substitute(System* system, double allowed) noexcept nogil:
    """Say whether the answer's residual is within this share of the target."""
    cdef int failed, one = 1, n = system.n
    cdef int64_t i, k
    cdef double residual, size = 0
    for i in range(n):
        system.work[i] = system.answer[i] = system.scales[i] * system.target[system.used[i]]
        size = max(size, fabs(system.work[i]))
    dgetrs("N", &n, &one, system.factors, &n, system.pivots, system.answer, &n, &failed)
    for i in range(n):
        residual = system.work[i]
        for k in range(n):
            residual -= scaled_entry(system, i, k) * system.answer[k]
        if not (isfinite(residual) and fabs(residual) <= allowed * size):
            return False
    return True


def solve_regular(matrix, target not None, sizes not None, double allowed):
    """The weights, with 0 for unused features; None if singular, or if a sum is not finite."""
    cdef int64_t k, width = len(target)
    cdef const double* squares = doubles(sizes, width)
    cdef System system
    packed = cnp.PyArray_FROM_OTF(matrix, cnp.NPY_FLOAT64, cnp.NPY_ARRAY_IN_ARRAY)
    system.matrix, system.target = doubles(packed, width * width), doubles(target, width)
    room, places = empty(width * (width + 6), cnp.NPY_FLOAT64), empty(3 * width, cnp.NPY_INT32)
    system.scales, system.used = doubles(room, len(room)), <int*>ints(places, 3 * width)
    system.answer, system.work = system.scales + width, system.scales + 2 * width
    system.factors, system.pivots = system.scales + 6 * width, system.used + width
    system.width, system.n = width, 0
    for k in range(width):
        if not isfinite(squares[k] + system.target[k]):
            return None
        if squares[k] > 0:
            system.used[system.n], system.scales[system.n] = k, 1 / sqrt(squares[k])
            system.n += 1
    cdef bint solved
    with nogil:
        solved = system.n > 0 and factorise(&system) and substitute(&system, allowed)
    if not solved:
        return None
    result = zeros(width, cnp.NPY_FLOAT64)
    cdef double* weights = doubles(result, width)
    for k in range(system.n):
        weights[system.used[k]] = system.scales[k] * system.answer[k]
    return result
