"""The compiled side of a features object."""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t

from rlcore._common._arrays cimport data_of, doubles, empty, longs, zeros
from rlcore._common._platform cimport wide_int, wide_void
from rlcore._common._runtime cimport Watch

cnp.import_array()


cdef inline bint is_packed(object states, int kind, int ndim) noexcept:
    return (
        cnp.PyArray_CheckExact(states)
        and cnp.PyArray_NDIM(<cnp.ndarray>states) == ndim
        and cnp.PyArray_TYPE(<cnp.ndarray>states) == kind
        and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>states)
    )


cdef wide_int all_below(const int64_t* indices, int64_t n, int64_t bound) noexcept nogil:
    cdef uint64_t largest = 0
    cdef int64_t k
    for k in range(n):
        largest = max(largest, <uint64_t>indices[k])
    return largest < <uint64_t>bound


cdef wide_int none_faulty(const double* values, int64_t n) noexcept nogil:
    cdef int64_t k, faults = 0
    for k in range(n):
        faults |= values[k] - values[k] != 0
    return not faults


cdef bint all_finite(const double* values, int64_t n) noexcept nogil:
    return none_faulty(values, n)


def are_plain_steps(states, rewards, next_states, terminated, truncated):
    """Whether no column has an index to align, and the rewards and flags need no more checks."""
    return (
        cnp.PyArray_CheckExact(states)
        and cnp.PyArray_CheckExact(next_states)
        and is_packed(terminated, cnp.NPY_BOOL, 1)
        and is_packed(truncated, cnp.NPY_BOOL, 1)
        and is_packed(rewards, cnp.NPY_FLOAT64, 1)
        and all_finite(<double*>cnp.PyArray_DATA(rewards), cnp.PyArray_SIZE(rewards))
    )


cdef wide_void find_all_tiles(
    const Coder* coder, const double* points, int64_t n, int64_t* active
) noexcept nogil:
    cdef int64_t t
    for t in range(n):
        find_tiles(coder, points + t * coder.n_axes, active + t * coder.tilings)


cdef object as_vector(object state, bint whole):
    """A flat list or array of plain numbers as an int64 or float64 array; otherwise None."""
    cdef int kind = cnp.NPY_INT64 if whole else cnp.NPY_FLOAT64
    cdef int64_t k
    if cnp.PyArray_CheckExact(state):
        if cnp.PyArray_ISINTEGER(state) or (not whole and cnp.PyArray_ISFLOAT(state)):
            return cnp.PyArray_FROM_OTF(state, kind, cnp.NPY_ARRAY_CARRAY | cnp.NPY_ARRAY_FORCECAST)
        return None
    if type(state) is not list and type(state) is not tuple:
        return None
    items = tuple(state)
    vector = empty(len(items), kind)
    cdef void* data = cnp.PyArray_DATA(vector)
    for k, item in enumerate(items):
        if whole:
            (<int64_t*>data)[k] = plain_index(item)
        elif isinstance(item, float):
            (<double*>data)[k] = item
        else:
            return None
    return vector


cdef class Encoder:
    """Reads states. A subclass checks whatever is not plainly right, in `_one` and `_many`."""

    def _setup(self, Kind kind, int64_t n_features, tuple grid=None):
        cdef Coder* coder = &self.coder
        if coder.n_features:
            raise TypeError("a features object cannot be changed")
        if kind == TILES:
            low, stretch, last_slice, lowest, highest, strides, shifts = self.arrays = grid
            n_axes, coder.tilings = shifts.shape
            coder.n_axes, coder.low = n_axes, doubles(low, n_axes)
            coder.stretch, coder.last_slice = doubles(stretch, n_axes), doubles(last_slice, n_axes)
            coder.strides, coder.shifts = longs(strides, n_axes + 1), longs(shifts, shifts.size)
            self.lowest, self.highest = doubles(lowest, n_axes), doubles(highest, n_axes)
        coder.kind, coder.n_features = kind, n_features

    @property
    def n_features(self):
        """The number of features, and so of weights for each action."""
        return self.coder.n_features

    def _tiles(self, tuple states):
        """The active features of each point, end to end."""
        cdef Batch batch
        cdef int64_t n = self.open_many(&batch, states), tilings = self.coder.tilings
        result = empty(n * tilings, cnp.NPY_INT64)
        cdef int64_t* active = longs(result, n * tilings)
        cdef int64_t start = 0, count, stride = 1 + 200_000 // (tilings * self.coder.n_axes + 1)
        cdef Watch watch
        if n <= stride:
            find_all_tiles(&self.coder, batch.values, n, active)
            return result
        watch = Watch("encoding", n, False)
        with watch, nogil:
            while start < n and not watch.interrupted(200_000, start):
                count = min(stride, n - start)
                find_all_tiles(
                    &self.coder, batch.values + start * batch.width, count, active + start * tilings
                )
                start += count
        return result

    def _plain(self, states):
        """The fields of `States` for a valid batch that is already in its final form, or None."""
        cdef Batch batch
        cdef int64_t n = self.open_array(&batch, states, True)
        if n < 0:
            return None
        if batch.values == NULL:
            return n, batch.width, states.ravel(), None, None
        return n, batch.width, None, None, states

    cdef int64_t open_array(self, Batch* batch, object states, bint many) noexcept:
        """Point `batch` at a valid array in its final form, and count its states; otherwise -1.

        A batch of dense vectors is not searched for NaN, which would take as long as using it.
        """
        cdef Kind kind = self.coder.kind
        cdef int64_t t, k, n, width, n_features = self.coder.n_features
        cdef bint valid = True, whole = kind == TABLE or kind == SPARSE
        cdef int ndim = many + (kind != TABLE)
        if not is_packed(states, cnp.NPY_INT64 if whole else cnp.NPY_FLOAT64, ndim):
            return -1
        cdef cnp.ndarray array = <cnp.ndarray>states
        n = cnp.PyArray_DIM(array, 0) if many else 1
        width = 1 if kind == TABLE else cnp.PyArray_DIM(array, many)
        batch.width, batch.offsets, batch.values, batch.singles = width, NULL, NULL, NULL
        if whole:
            batch.indices = <int64_t*>cnp.PyArray_DATA(array)
            valid = kind == TABLE or width != n_features
            return n if valid and all_below(batch.indices, n * width, n_features) else -1
        if width != (n_features if kind == DENSE else self.coder.n_axes):
            return -1
        batch.values = <double*>cnp.PyArray_DATA(array)
        if kind == DENSE:
            return n if many or all_finite(batch.values, width) else -1
        for t in range(n):
            for k in range(width):
                valid &= self.lowest[k] <= batch.values[t * width + k] <= self.highest[k]
        return n if valid else -1

    cdef bint open_plain(self, Batch* batch, object state) noexcept:
        """Point `batch` at one state, if that is valid and already in its final form."""
        if self.coder.kind != TABLE:
            return self.open_array(batch, state, False) == 1
        batch.offsets, batch.values, batch.singles = NULL, NULL, NULL
        batch.lone, batch.indices, batch.width = plain_index(state), &batch.lone, 1
        return 0 <= batch.lone < self.coder.n_features

    cdef bint is_plainly_one(self, Batch* batch, object states) noexcept:
        """As `open_plain`, where a batch is allowed too. A vector of one entry is a batch."""
        return self.open_plain(batch, states) and (batch.values == NULL or batch.width > 1)

    cdef object open_one(self, Batch* batch, str name, object state):
        """Check one state and point `batch` at it. Keep the result for as long as the batch."""
        if self.open_plain(batch, state):
            return state
        if self.coder.kind != TABLE:
            vector = as_vector(state, self.coder.kind == SPARSE)
            if vector is not None and self.open_plain(batch, vector):
                return vector
        states = self._one(name, state)
        self.open_many(batch, <tuple?>states[:])
        return states

    cdef int64_t open_many(self, Batch* batch, tuple states) except -1:
        """Point `batch` at checked states, and count them."""
        n, width, indices, offsets, values = states
        batch.width, batch.offsets = width, longs(offsets, n + 1)
        cdef int64_t size = n * width if offsets is None else batch.offsets[<int64_t>n]
        batch.indices, batch.values, batch.singles = longs(indices, size), NULL, NULL
        if self.coder.kind == DENSE and is_single(values):
            batch.singles = <float*>data_of(values, cnp.NPY_FLOAT32, size)
        else:
            batch.values = doubles(values, size)
        return n

    cdef object open_scratch(self, Scratch* scratch, bint merge):
        """Make room to read one state at a time. Keep the result for as long as the room."""
        cdef Kind kind = self.coder.kind
        cdef int64_t size = self.coder.tilings if kind == TILES else self.coder.n_features
        merge = merge and kind == SPARSE
        indices = empty(size, cnp.NPY_INT64) if merge or kind == TILES else None
        values = empty(size, cnp.NPY_FLOAT64) if merge or kind == DENSE else None
        slots = zeros(size, cnp.NPY_INT64) if merge else None
        scratch.indices, scratch.values = longs(indices, size), doubles(values, size)
        scratch.slots = longs(slots, size)
        return indices, values, slots


cdef inline bint is_single(object values) noexcept:
    return cnp.PyArray_Check(values) and cnp.PyArray_TYPE(values) == cnp.NPY_FLOAT32
