"""The compiled side of a features object."""

cimport numpy as cnp
from libc.float cimport DBL_MAX
from libc.math cimport fabs
from libc.stdint cimport int64_t

from rlcore._common._arrays cimport data_of, doubles, empty, longs, zeros

cnp.import_array()


cdef inline bint is_vector(object state, int kind) noexcept:
    return (
        cnp.PyArray_CheckExact(state)
        and cnp.PyArray_NDIM(<cnp.ndarray>state) == 1
        and cnp.PyArray_TYPE(<cnp.ndarray>state) == kind
        and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>state)
    )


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
        cdef int64_t t, n = self.open_many(&batch, states), tilings = self.coder.tilings
        result = empty(n * tilings, cnp.NPY_INT64)
        cdef int64_t* active = longs(result, n * tilings)
        with nogil:
            for t in range(n):
                find_tiles(&self.coder, batch.values + t * batch.width, active + t * tilings)
        return result

    cdef bint open_plain(self, Batch* batch, object state) noexcept:
        """Point `batch` at one state, if that is valid and already in its final form."""
        cdef Kind kind = self.coder.kind
        cdef int64_t k, n_features = self.coder.n_features
        cdef bint valid = True
        batch.offsets, batch.values, batch.singles = NULL, NULL, NULL
        if kind == TABLE:
            batch.lone, batch.indices, batch.width = plain_index(state), &batch.lone, 1
            return 0 <= batch.lone < n_features
        if not is_vector(state, cnp.NPY_INT64 if kind == SPARSE else cnp.NPY_FLOAT64):
            return False
        batch.width = cnp.PyArray_DIM(<cnp.ndarray>state, 0)
        if kind == SPARSE:
            batch.indices = <int64_t*>cnp.PyArray_DATA(<cnp.ndarray>state)
            for k in range(batch.width):
                valid &= <size_t>batch.indices[k] < <size_t>n_features
            return valid and batch.width != n_features
        if batch.width != (n_features if kind == DENSE else self.coder.n_axes):
            return False
        batch.values = <double*>cnp.PyArray_DATA(<cnp.ndarray>state)
        if kind == DENSE:
            for k in range(batch.width):
                valid &= fabs(batch.values[k]) <= DBL_MAX
        else:
            for k in range(batch.width):
                valid &= self.lowest[k] <= batch.values[k] <= self.highest[k]
        return valid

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
