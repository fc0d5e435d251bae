"""The Robbins-Monro iteration, around a function written in Python."""

import numpy as np

cimport numpy as cnp
from libc.math cimport fabs, isfinite
from libc.stdint cimport int64_t

from rlcore._common._arrays cimport doubles
from rlcore._common._runtime cimport Watch
from rlcore.td._schedule cimport Schedule, as_schedule, step_size

from rlcore._common import checks
from rlcore._common.errors import DivergenceError

cnp.import_array()

cdef double GROWTH_LIMIT = 1e12
cdef str RESULT = "the result of sample"


cdef object as_array(object value, cnp.ndarray like):
    if (
        cnp.PyArray_CheckExact(value)
        and cnp.PyArray_TYPE(<cnp.ndarray>value) == cnp.NPY_FLOAT64
        and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>value)
        and cnp.PyArray_SAMESHAPE(<cnp.ndarray>value, like)
    ):
        return value
    value = checks.floats(RESULT, value)
    checks.shape(RESULT, value, np.shape(like))
    return value


def iterate(
    sample, cnp.ndarray start not None, generator, int64_t n_steps, int64_t skipped, tuple steps,
    bint progress,
):
    """The mean of the iterates that follow the first `skipped`."""
    cdef Schedule schedule = as_schedule(steps)
    cdef cnp.ndarray current = start.copy(), mean = start.copy()
    cdef int64_t n, k, size = start.size
    cdef double* estimate = doubles(current, size)
    cdef double* average = doubles(mean, size)
    cdef const double* values
    cdef double number, step, share, largest, explained = np.abs(start).max(initial=0)
    cdef bint finite, is_number = start.ndim == 0
    cdef Watch watch = Watch("sampling", n_steps, progress)
    with watch:
        for n in range(n_steps):
            # A copy lets `sample` work in place.
            given = estimate[0] if is_number else cnp.PyArray_NewCopy(current, cnp.NPY_CORDER)
            value = sample(given, generator)
            if is_number and isinstance(value, float):
                number, values = value, &number
            else:
                value = as_array(value, start)
                values = doubles(value, size)
            step, share = step_size(&schedule, n), 1.0 / max(n - skipped + 1, 1)
            largest, finite = 0, True
            for k in range(size):
                finite &= isfinite(values[k])
                largest = max(largest, fabs(values[k]))
                estimate[k] += step * (values[k] - estimate[k])
                average[k] = (1 - share) * average[k] + share * estimate[k]
            if not finite:
                checks.floats(RESULT, value)
            if n == 0 or explained == 0:
                explained = max(explained, largest)
            if largest > GROWTH_LIMIT * max(explained, 1.0):
                raise DivergenceError(
                    f"the samples have diverged: they grew from {explained:.3g} to {largest:.3g} "
                    f"in {n:,} steps. Check that their mean is a contraction, or lower step_size"
                )
            if watch.interrupted(10_000, n):
                break
    return average[0] if is_number else mean
