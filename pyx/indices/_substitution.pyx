"""Solving for many right-hand sides by matrix products alone.

Triangular solves are so much slower than products that inverting the factors' diagonal blocks
saves a sixth of the time of LAPACK's `dgetrs`. All matrices here are in column-major order.
"""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t
from scipy.linalg.cython_blas cimport dgemm, dtrmm
from scipy.linalg.cython_lapack cimport dtrtri

from rlcore._common._arrays cimport doubles, ints
from rlcore._common._runtime cimport Watch

cnp.import_array()

cdef enum:
    BLOCK = 192
    STRIP = 10_000_000  # entries solved for between two looks at Ctrl-C


cdef void substitute(
    bint lower, double* factors, int n, int64_t first, double* sides, int count
) noexcept nogil:
    """Solve for the block of unknowns from `first`, and take them out of those still to come."""
    cdef double one = 1, minus_one = -1
    cdef int size = min(n - first, <int64_t>BLOCK)
    cdef int start = first + size if lower else 0, rest = n - start if lower else first
    cdef double* panel = factors + first * n
    cdef char side = c"L" if lower else c"U", diagonal = c"U" if lower else c"N"
    dtrmm("L", &side, "N", &diagonal, &size, &count, &one, panel + first, &n, sides + first, &n)
    if rest:
        dgemm(
            "N", "N", &rest, &count, &size, &minus_one, panel + start, &n, sides + first, &n,
            &one, sides + start, &n,
        )


cdef void solve(
    double* factors, const int32_t* swaps, int n, double* sides, int count, Watch watch
) noexcept nogil:
    cdef int64_t i, j, first, n_blocks = (n + BLOCK - 1) // BLOCK
    cdef double* side
    cdef int n_swapped = n
    while n_swapped and swaps[n_swapped - 1] == n_swapped - 1:
        n_swapped -= 1
    for i in range(count):
        side = sides + i * n
        for j in range(n_swapped):
            side[j], side[swaps[j]] = side[swaps[j]], side[j]
    for i in range(2 * n_blocks):
        first = BLOCK * min(i, 2 * n_blocks - 1 - i)
        if not watch.interrupted(<int64_t>n * count, -1):
            substitute(i < n_blocks, factors, n, first, sides, count)


def solve_rows(factors not None, swaps not None, rows not None, Watch watch not None):
    """Overwrite each row of a square matrix with its solution. This uses up `dgetrf`'s factors."""
    cdef int64_t i, first = 0, size = len(rows)
    cdef double* triangles = doubles(factors.T, size * size)
    cdef double* sides = doubles(rows, size * size)
    cdef const int32_t* partners = ints(swaps, size)
    cdef int count, status, n = size
    with nogil:
        for i in range((size + BLOCK - 1) // BLOCK):
            count = min(size - i * BLOCK, <int64_t>BLOCK)
            dtrtri("L", "U", &count, triangles + i * BLOCK * (size + 1), &n, &status)
            dtrtri("U", "N", &count, triangles + i * BLOCK * (size + 1), &n, &status)
        while first < size and not watch.stopped:
            count = min(size - first, STRIP // size + 1)
            solve(triangles, partners, n, sides + first * size, count, watch)
            first += count
