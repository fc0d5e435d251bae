"""Returns over a batch: `length` rows in order of time, each of `width` separate streams.

Sums are kept in float64, whatever the arrays hold. Each kernel says whether all its results
are finite, which they are only if every input that it used is.
"""

cimport numpy as cnp
from libc.math cimport fabs
from libc.stdint cimport int64_t, uint8_t

from rlcore._common._arrays cimport bools, data_of, doubles, zeros
from rlcore._common._platform cimport flat_double, flat_int, wide_int

cnp.import_array()

ctypedef fused real:
    float
    double


cdef struct Job:
    int64_t length, width, n
    double discount, lam, largest
    const void* rewards
    const void* values  # only for advantages
    const void* next_values
    const uint8_t* terminated
    const uint8_t* truncated
    void* out
    double* sums  # one for each stream
    double* shares


cdef inline flat_double unless(uint8_t flag, double value) noexcept nogil:
    """Zero where the flag is set, even for NaN."""
    return 0 if flag else value


cdef inline flat_int blend_rows(
    const Job* shared, real* out, int64_t width, bint advantages
) noexcept nogil:
    """λ-returns, or advantages, from the last row back."""
    cdef Job job = shared[0]
    cdef const real* rewards = <const real*>job.rewards
    cdef const real* values = <const real*>job.values
    cdef const real* next_values = <const real*>job.next_values
    cdef double lone = 0, bootstrap, carried, result, decay = 0
    cdef double* sums = &lone if width == 1 else job.sums
    cdef int64_t t, k, i
    cdef int faults = 0
    for t in range(job.length - 1, -1, -1):
        for k in range(width):
            i = t * width + k
            bootstrap = unless(job.terminated[i], next_values[i])
            carried = unless(job.terminated[i] | job.truncated[i], decay)
            if advantages:
                result = rewards[i] + job.discount * bootstrap - values[i]
            else:
                result = rewards[i] + (job.discount - carried) * bootstrap
            result += carried * sums[k]
            sums[k], out[i] = result, <real>result
            faults |= not fabs(result) <= job.largest
        decay = job.discount * job.lam
    return not faults


cdef inline flat_int window_rows(const Job* shared, real* out, int64_t width) noexcept nogil:
    """n-step returns, in time that does not depend on n and with no cancellation.

    Time is cut into blocks of n. A window is the tail of one block, summed backward, and then
    the head of the next, summed forward.
    """
    cdef Job job = shared[0]
    cdef const real* rewards = <const real*>job.rewards
    cdef const real* next_values = <const real*>job.next_values
    cdef double lone_sum = 0, lone_share = 0, total, share, bootstrap, result
    cdef double* sums = &lone_sum if width == 1 else job.sums
    cdef double* shares = &lone_share if width == 1 else job.shares
    cdef int64_t t, k, i, ahead, end, start = 0
    cdef uint8_t ended
    cdef int faults = 0
    while start < job.length:
        end = min(start + job.n, job.length)
        for k in range(width):
            i = (end - 1) * width + k
            sums[k], shares[k] = 0, 1
            out[start * width + k] = <real>unless(job.terminated[i], next_values[i])
        for t in range(start + 1, end):
            ahead = t + job.n - 1
            if ahead >= job.length:
                for k in range(width):
                    out[t * width + k] = out[(t - 1) * width + k]
                continue
            for k in range(width):
                i = ahead * width + k
                ended = job.terminated[i] | job.truncated[i]
                total, share = sums[k] + shares[k] * rewards[i], shares[k] * job.discount
                bootstrap = share * unless(job.terminated[i], next_values[i])
                out[t * width + k] = <real>(total + bootstrap)
                sums[k], shares[k] = total + unless(not ended, bootstrap), unless(ended, share)
        for k in range(width):
            sums[k], shares[k] = 0, 1
        for t in range(end - 1, start - 1, -1):
            for k in range(width):
                i = t * width + k
                ended = job.terminated[i] | job.truncated[i]
                bootstrap, total = unless(job.terminated[i], next_values[i]), sums[k]
                total = rewards[i] + job.discount * (bootstrap if ended else total)
                share = unless(ended, job.discount * shares[k])
                result = total + share * out[i]
                sums[k], shares[k], out[i] = total, share, <real>result
                faults |= not fabs(result) <= job.largest
        start = end
    return not faults


cdef inline flat_int any_rows(const Job* job, real* out, int64_t width) noexcept nogil:
    if job.n:
        return window_rows(job, out, width)
    if job.values != NULL:
        return blend_rows(job, out, width, True)
    return blend_rows(job, out, width, False)


cdef wide_int run_singles(const Job* job) noexcept nogil:
    if job.width == 1:
        return any_rows(job, <float*>job.out, 1)
    return any_rows(job, <float*>job.out, job.width)


cdef wide_int run_doubles(const Job* job) noexcept nogil:
    if job.width == 1:
        return any_rows(job, <double*>job.out, 1)
    return any_rows(job, <double*>job.out, job.width)


def fill_returns(
    cnp.ndarray out not None, rewards not None, values, next_values not None,
    terminated not None, truncated not None, double discount, double lam, int64_t n,
):
    """n-step returns if `n` is not 0; else advantages if there are `values`; else λ-returns."""
    cdef int64_t size = out.size
    cdef int kind = cnp.NPY_FLOAT32 if cnp.PyArray_TYPE(out) == cnp.NPY_FLOAT32 else cnp.NPY_FLOAT64
    cdef Job job
    cdef bint finite
    if size == 0:
        return True
    job.length, job.width, job.n = len(out), size // len(out), min(n, len(out))
    job.discount, job.lam = discount, lam
    job.largest = 3.4028234e38 if kind == cnp.NPY_FLOAT32 else 1.7976931348623157e308
    job.out, job.rewards = data_of(out, kind, size), data_of(rewards, kind, size)
    job.values, job.next_values = data_of(values, kind, size), data_of(next_values, kind, size)
    job.terminated, job.truncated = bools(terminated, size), bools(truncated, size)
    room = zeros(2 * job.width, cnp.NPY_FLOAT64)
    job.sums = doubles(room, 2 * job.width)
    job.shares = job.sums + job.width
    with nogil:
        finite = run_singles(&job) if kind == cnp.NPY_FLOAT32 else run_doubles(&job)
    return finite
