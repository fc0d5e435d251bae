"""BiCGSTAB (van der Vorst, 1992) on a policy's matrix, preconditioned by its factors."""

cimport numpy as cnp
from libc.math cimport INFINITY, isfinite
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from rlcore._common._arrays cimport doubles, zeros
from rlcore._common._platform cimport wide_double, wide_void
from rlcore.dp._factors cimport Factors

cnp.import_array()


cdef wide_double dot(const double* a, const double* b, int64_t n) noexcept nogil:
    cdef double lanes[16]
    cdef double total = 0
    cdef int64_t i, lane
    for lane in range(16):
        lanes[lane] = 0
    for i in range(n >> 4):
        for lane in range(16):
            lanes[lane] += a[16 * i + lane] * b[16 * i + lane]
    for i in range(n & ~15, n):
        total += a[i] * b[i]
    for lane in range(16):
        total += lanes[lane]
    return total


cdef wide_double magnitude(const double* a, int64_t n) noexcept nogil:
    """The greatest magnitude, or NaN: as integers, the bits of magnitudes keep their order."""
    cdef int64_t i, bits, top = 0
    cdef double result
    for i in range(n):
        memcpy(&bits, a + i, 8)
        top = max(top, bits & <int64_t>0x7FFFFFFFFFFFFFFF)
    memcpy(&result, &top, 8)
    return result


cdef wide_void combine(double* a, double p, const double* b, double q, int64_t n) noexcept nogil:
    """a = p a + q b"""
    cdef int64_t i
    for i in range(n):
        a[i] = p * a[i] + q * b[i]


cdef void advance(
    Factors factors, bint transposed, const double* direction, double* step, double* effect
) noexcept nogil:
    """The preconditioned `step` for a direction, and the matrix's product with that step."""
    cdef int64_t block, state
    cdef double lift
    if transposed:
        factors.solve_transposed(direction, step)
        factors.chain.multiply_transposed(step, effect)
    else:
        factors.solve(direction, step)
        factors.chain.multiply(step, effect)
    combine(effect, -1, step, 1, factors.n)
    if transposed:
        # What flows into a terminal state is not part of the system.
        for state in range(factors.n):
            if factors.chain.pairs[state] < 0:
                effect[state] = 0
    for block in range(factors.n_blocks):
        lift = factors.chain.discount * step[factors.anchors[block]]
        for state in range(factors.edges[block], factors.edges[block + 1]):
            effect[state] += lift


def visits(Factors factors not None):
    """The visits to each state, from one start in each, as far as the factors know them."""
    result = zeros(factors.n, cnp.NPY_FLOAT64)
    result += 1
    cdef double* x = doubles(result, factors.n)
    with nogil:
        factors.solve_transposed(x, x)
    return result


def solve(Factors factors not None, source not None, double goal, int64_t limit, bint transposed):
    """The best solution found within `limit` products, and the size of its residual.

    It stops once no entry of the residual is larger than `goal`, or on a breakdown. `source`
    must be 0 at terminal states.
    """
    cdef int64_t i, n = factors.n, count = 0
    cdef const double* b = doubles(source, n)
    result = zeros(n, cnp.NPY_FLOAT64)
    cdef double* best = doubles(result, n)
    if factors.exact:
        with nogil:
            if transposed:
                factors.solve_transposed(b, best)
            else:
                factors.solve(b, best)
        return result, 0.0 if isfinite(magnitude(best, n)) else INFINITY

    memory = zeros(7 * n, cnp.NPY_FLOAT64)
    cdef double* x = doubles(memory, 7 * n)
    cdef double* residual = x + n
    cdef double* shadow = x + 2 * n
    cdef double* direction = x + 3 * n
    cdef double* step = x + 4 * n
    cdef double* effect = x + 5 * n
    cdef double* second = x + 6 * n
    cdef double scale = magnitude(b, n), least = 1, size
    cdef double rho, previous = 1, alpha = 1, omega = 1
    cdef uint64_t noise = 1
    if scale <= goal:
        return result, scale
    with nogil:
        # Scaled to 1, squares neither overflow nor vanish. With the residual as its own shadow,
        # as is usual, the method breaks down on chains that only move forward.
        for i in range(n):
            noise = noise * <uint64_t>6364136223846793005 + 1
            residual[i], shadow[i] = b[i] / scale, <int64_t>noise * 2.0 ** -63
        while count < limit and least * scale > goal and not factors.chain.watch.stopped:
            if count % 2 == 0:
                rho = dot(shadow, residual, n)
                combine(direction, 1, effect, -omega, n)
                combine(direction, (rho / previous) * (alpha / omega), residual, 1, n)
                advance(factors, transposed, direction, step, effect)
                alpha, previous = rho / dot(shadow, effect, n), rho
                combine(x, 1, step, alpha, n)
                combine(residual, 1, effect, -alpha, n)
            else:
                advance(factors, transposed, residual, step, second)
                omega = dot(second, residual, n) / dot(second, second, n)
                combine(x, 1, step, omega, n)
                combine(residual, 1, second, -omega, n)
            count += 1
            size = magnitude(residual, n)
            if not size < 1e12:
                break
            if size < least:
                least = size
                combine(best, 0, x, scale, n)
    return result, least * scale
