"""The sums over a stream that LSTD(λ) and LSPI need, where BLAS cannot form them quickly."""

cimport numpy as cnp
from libc.math cimport fabs
from libc.stdint cimport int64_t, uint8_t

from rlcore._common._arrays cimport bools, doubles, longs, zeros
from rlcore._common._platform cimport Apart, flat_void, wide_void
from rlcore._common._runtime cimport Watch

cnp.import_array()


cdef struct Rows:
    const int64_t* offsets
    const int64_t* indices
    const double* values


cdef inline flat_void fade(double* trace, int64_t width, double decay) noexcept nogil:
    """Decay a trace, and keep subnormal numbers out of it."""
    cdef int64_t k
    for k in range(width):
        trace[k] = decay * trace[k] if fabs(trace[k]) > 1e-200 else 0


cdef wide_void trace_rows(
    const double* vectors, const uint8_t* ended, int64_t n, int64_t width, double decay,
    double* trace, double* out,
) noexcept nogil:
    cdef int64_t t, k
    for t in range(n):
        for k in range(width):
            trace[k] += vectors[t * width + k]
            out[t * width + k] = trace[k]
        fade(trace, width, 0 if ended[t] else decay)


def fill_traces(out, vectors, ended, double decay, trace):
    """Each step's accumulating trace. `trace` carries over from one call to the next."""
    cdef int64_t n = len(ended), width = len(trace)
    cdef const double* rows = doubles(vectors, n * width)
    cdef const uint8_t* ends = bools(ended, n)
    cdef double* carried = doubles(trace, width)
    cdef double* traces = doubles(out, n * width)
    with nogil:
        trace_rows(rows, ends, n, width, decay, carried, traces)


cdef inline flat_void add_product(
    Apart matrix, const double* left, const double* right, int64_t height, int64_t width
) noexcept nogil:
    cdef int64_t i, k
    for i in range(height):
        for k in range(width):
            matrix[i * width + k] += left[i] * right[k]


def short_sums(
    x not None, following not None, rewards not None, terminated not None, truncated not None,
    double discount, double decay,
):
    """Σ z dᵀ, Σ z reward and Σ x², for a batch so small that calls to NumPy would cost more."""
    cdef int64_t t, k, n = len(rewards), width = x.shape[1]
    rows, next_rows = as_doubles(x), as_doubles(following)
    cdef const double* row = doubles(rows, n * width)
    cdef const double* next_row = doubles(next_rows, n * width)
    cdef const double* paid = doubles(rewards, n)
    cdef const uint8_t* ends = bools(terminated, n)
    cdef const uint8_t* cuts = bools(truncated, n)
    room = zeros((width + 4) * width, cnp.NPY_FLOAT64).reshape(-1, width)
    cdef double* matrix = doubles(room, (width + 4) * width)
    cdef double* target = matrix + width * width
    cdef double* sizes = target + width
    cdef double* trace = sizes + width
    cdef double* difference = trace + width
    for t in range(n):
        for k in range(width):
            trace[k] += row[k]
            difference[k] = row[k] if ends[t] else row[k] - discount * next_row[k]
            target[k] += paid[t] * trace[k]
            sizes[k] += row[k] * row[k]
        add_product(matrix, trace, difference, width, width)
        fade(trace, width, 0 if ends[t] or cuts[t] else decay)
        row, next_row = row + width, next_row + width
    return room[:width], room[width], room[width + 1]


cdef object as_doubles(array):
    return cnp.PyArray_FROM_OTF(array, cnp.NPY_FLOAT64, cnp.NPY_ARRAY_IN_ARRAY)


def short_products(left not None, right not None, groups not None, int64_t n_groups):
    """For each group, the sum of its rows' outer products. Groups must be below `n_groups`."""
    cdef int64_t t, n = len(groups), height = left.shape[1], width = right.shape[1]
    cdef const double* lefts = doubles(left, n * height)
    cdef const double* rights = doubles(right, n * width)
    cdef const int64_t* group = longs(groups, n)
    result = zeros(n_groups * height * width, cnp.NPY_FLOAT64)
    cdef double* sums = doubles(result, n_groups * height * width)
    for t in range(n):
        add_product(
            sums + group[t] * height * width, lefts + t * height, rights + t * width, height, width
        )
    return result.reshape(n_groups, height, width)


cdef wide_void add_step(
    double* matrix, const Rows* differences, const Rows* states, int64_t t, double decay,
    double* trace, int64_t width,
) noexcept nogil:
    cdef int64_t entry, k
    cdef double* row
    cdef double value
    for entry in range(states.offsets[t], states.offsets[t + 1]):
        trace[states.indices[entry]] += states.values[entry]
    for entry in range(differences.offsets[t], differences.offsets[t + 1]):
        row, value = matrix + differences.indices[entry] * width, differences.values[entry]
        for k in range(width):
            row[k] += value * trace[k]
    fade(trace, width, decay)


cdef object open_rows(Rows* rows, matrix):
    arrays = matrix.indptr.astype("i8"), matrix.indices.astype("i8"), matrix.data
    rows.offsets = longs(arrays[0], matrix.shape[0] + 1)
    rows.indices, rows.values = longs(arrays[1], len(arrays[1])), doubles(arrays[2], len(arrays[1]))
    return arrays


def trace_products(states, differences, ended, double decay, bint progress):
    """The sum of trace times difference, as a dense matrix, from two CSR arrays of one shape."""
    cdef Rows x, d
    cdef int64_t t, n = states.shape[0], width = states.shape[1]
    _arrays = open_rows(&x, states), open_rows(&d, differences)
    cdef const uint8_t* ends = bools(ended, n)
    result, room = zeros(width * width, cnp.NPY_FLOAT64), zeros(width, cnp.NPY_FLOAT64)
    cdef double* matrix = doubles(result, width * width)
    cdef double* trace = doubles(room, width)
    cdef Watch watch = Watch("summing", n, progress)
    with watch, nogil:
        for t in range(n):
            add_step(matrix, &d, &x, t, 0 if ends[t] else decay, trace, width)
            if watch.interrupted(10 + width * (1 + d.offsets[t + 1] - d.offsets[t]) // 4, t):
                break
    return result.reshape(width, width).T
