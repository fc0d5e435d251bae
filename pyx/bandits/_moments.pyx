"""The sums that `evaluate_log` needs, in one pass over a log."""

cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memset

from rlcore._common._arrays cimport doubles
from rlcore._common._platform cimport flat_void, wide_void

cnp.import_array()

cdef enum:
    LANES = 8  # separate partial results, so that the loop is vectorised


cdef struct Partial:
    double w[LANES]
    double ww[LANES]
    double wd[LANES]
    double wwd[LANES]
    double wwdd[LANES]
    double heaviest[LANES]
    double least[LANES]
    double greatest[LANES]
    double faults[LANES]


cdef inline flat_void take(
    Partial* sums, int lane, double target, double reward, double logged, double origin
) noexcept nogil:
    cdef double w = target / logged, wd = w * (reward - origin)
    sums.w[lane] += w
    sums.ww[lane] += w * w
    sums.wd[lane] += wd
    sums.wwd[lane] += w * wd
    sums.wwdd[lane] += wd * wd
    sums.heaviest[lane] = max(sums.heaviest[lane], w)
    sums.least[lane] = min(sums.least[lane], reward)
    sums.greatest[lane] = max(sums.greatest[lane], reward)
    sums.faults[lane] += (
        0.0 if (logged >= 1e-40) & (logged <= 1) & (target >= 0) & (target <= 1) else 1.0
    )


cdef wide_void take_all(
    Partial* out, const double* target, const double* reward, const double* logged, int64_t size
) noexcept nogil:
    cdef Partial sums
    cdef int64_t block, i
    cdef int lane
    cdef double origin = reward[0]
    memset(&sums, 0, sizeof(Partial))
    for lane in range(LANES):
        sums.least[lane] = sums.greatest[lane] = origin
    for block in range(size // LANES):
        for lane in range(LANES):
            i = block * LANES + lane
            take(&sums, lane, target[i], reward[i], logged[i], origin)
    for i in range(size - size % LANES, size):
        take(&sums, 0, target[i], reward[i], logged[i], origin)
    out[0] = sums


cdef double sum_of(const double* lanes) noexcept:
    cdef int lane
    cdef double total = 0
    for lane in range(LANES):
        total += lanes[lane]
    return total


def weighted_sums(target, rewards, logged):
    """With w = target / logged and d = reward - the first reward, of at least one row:

    the sums of w, w^2, w d, w^2 d and w^2 d^2; the largest w; the least and the greatest
    reward; and whether every number was valid.
    """
    cdef int64_t size = len(rewards)
    cdef const double* wanted = doubles(target, size)
    cdef const double* reward = doubles(rewards, size)
    cdef const double* had = doubles(logged, size)
    cdef Partial s
    cdef int lane
    with nogil:
        take_all(&s, wanted, reward, had, size)
    for lane in range(1, LANES):
        s.heaviest[0] = max(s.heaviest[0], s.heaviest[lane])
        s.least[0] = min(s.least[0], s.least[lane])
        s.greatest[0] = max(s.greatest[0], s.greatest[lane])
    return (
        (sum_of(s.w), sum_of(s.ww), sum_of(s.wd), sum_of(s.wwd), sum_of(s.wwdd)),
        s.heaviest[0],
        (s.least[0], s.greatest[0]),
        sum_of(s.faults) == 0 and sum_of(s.wwdd) < INFINITY,  # a NaN reward reaches that sum
    )
