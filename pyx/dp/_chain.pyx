"""The transition matrix of one policy, and products with it."""

cimport cython
cimport numpy as cnp
from cython.parallel cimport prange
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from rlcore._common._arrays cimport doubles, empty, ints, longs
from rlcore._common._platform cimport flat_void, wide_void
from rlcore._common._runtime cimport Watch, thread_count
from rlcore.dp._backup cimport DENSE, LONG, SHORT, Form, expectation, form_of
from rlcore.model._rows cimport Model, Rows

cnp.import_array()

cdef enum:
    GRAIN = 20_000


cdef struct Product:
    const Model* model
    const int64_t* pairs
    double discount
    const double* x
    double* y


cdef inline flat_void multiply_as(
    const Product* job, int64_t start, int64_t stop, Form form
) noexcept nogil:
    cdef const Model* model = job.model
    cdef const double* x = job.x
    cdef double* y = job.y
    cdef double discount = job.discount
    cdef int64_t state, row
    for state in range(start, stop):
        row = job.pairs[state] if form == DENSE else state
        if row < 0 or model.first_entry[row] == model.first_entry[row + 1]:
            y[state] = 0
        else:
            y[state] = discount * expectation(
                model.probabilities,
                model.columns,
                model.first_entry[row],
                model.first_entry[row + 1],
                x,
                form,
            )


cdef wide_void multiply_range(const Product* job, int64_t start, int64_t stop) noexcept nogil:
    cdef Form form = form_of(job.model)
    if form == DENSE:
        multiply_as(job, start, stop, DENSE)
    elif form == LONG:
        multiply_as(job, start, stop, LONG)
    else:
        multiply_as(job, start, stop, SHORT)


cdef wide_void accumulate(
    const double* term, double* total, int64_t n, double* extremes
) noexcept nogil:
    """Add `term` to `total`, and find its least and greatest entries."""
    cdef double low[8]
    cdef double high[8]
    cdef int64_t i, lane
    for lane in range(8):
        low[lane] = high[lane] = term[0]
    for i in range(n):
        total[i] += term[i]
    for i in range(n >> 3):
        for lane in range(8):
            low[lane] = min(low[lane], term[8 * i + lane])
            high[lane] = max(high[lane], term[8 * i + lane])
    for i in range(n & ~7, n):
        low[0], high[0] = min(low[0], term[i]), max(high[0], term[i])
    extremes[0], extremes[1] = low[0], high[0]
    for lane in range(1, 8):
        extremes[0], extremes[1] = min(extremes[0], low[lane]), max(extremes[1], high[lane])


cdef inline void copy_row(
    const Model* source, int64_t pair, Model* target, int64_t state
) noexcept nogil:
    cdef int64_t entry, first = source.first_entry[pair], at = target.first_entry[state]
    cdef int64_t length = source.first_entry[pair + 1] - first
    cdef double* chances = <double*>target.probabilities
    cdef int32_t* columns = <int32_t*>target.columns
    if source.columns != NULL:
        memcpy(chances + at, source.probabilities + first, length * sizeof(double))
        memcpy(columns + at, source.columns + first, length * sizeof(int32_t))
        return
    for entry in range(length):
        if source.probabilities[first + entry] > 0:
            chances[at], columns[at] = source.probabilities[first + entry], entry
            at += 1


cdef inline int64_t packed_length(const Model* model, int64_t pair) noexcept nogil:
    cdef int64_t entry, length = 0
    if pair < 0:
        return 0
    if model.columns != NULL:
        return model.first_entry[pair + 1] - model.first_entry[pair]
    for entry in range(model.first_entry[pair], model.first_entry[pair + 1]):
        length += model.probabilities[entry] > 0
    return length


@cython.final
cdef class Chain:
    """The matrix `discount * P` of the policy last given to `follow`.

    Sparse rows are copied side by side, so that a product reads nothing else. Dense rows are
    read where they lie. `products` counts the products taken so far.
    """

    def __cinit__(self, Rows rows not None, double discount, Watch watch not None):
        cdef int64_t state, n = rows.model.n_states
        self.rows, self.watch, self.discount, self.n = rows, watch, discount, n
        self.memory = empty(4 * n + 2, cnp.NPY_INT64)
        self.scratch = empty(2 * n, cnp.NPY_FLOAT64)
        cdef int64_t* memory = longs(self.memory, 4 * n + 2)
        self.pairs, self.held = memory, memory + n
        self.packed.first_pair, self.packed.first_entry = memory + 2 * n, memory + 3 * n + 1
        self.packed.n_states = self.packed.n_pairs = n
        self.packed.longest_row = rows.model.longest_row
        for state in range(n + 1):
            memory[2 * n + state], memory[3 * n + 1 + state] = state, 0
        for state in range(n):
            self.pairs[state] = self.held[state] = -1

    def follow(self, policy not None):
        """Take each state's pair from `policy`, and return how many differ from before."""
        cdef const int64_t* pairs = longs(policy, self.n)
        cdef int64_t state, changed = 0
        for state in range(self.n):
            changed += pairs[state] != self.pairs[state]
            self.pairs[state] = pairs[state]
        self.is_packed &= changed == 0
        if self.rows.model.columns != NULL:
            self.pack()
        elif not self.is_packed:
            self.reads_dense, self.n_entries = True, self.n * self.n
            self.threads = thread_count(self.n_entries, 4 * GRAIN)
        return changed

    cdef int pack(self) except -1:
        """Copy each row that is new or has to move."""
        cdef const Model* model = &self.rows.model
        cdef int64_t* offsets = <int64_t*>self.packed.first_entry
        cdef int64_t state, length, old = 0, total = 0
        if self.is_packed:
            return 0
        for state in range(self.n):
            length = offsets[state + 1] - old
            if self.pairs[state] != self.held[state]:
                length = packed_length(model, self.pairs[state])
            if old != total:
                self.held[state] = -1
            old, total = offsets[state + 1], total + length
            offsets[state + 1] = total
        if total > self.capacity or self.chances is None:
            self.capacity = min(total + total // 4, self.n * model.longest_row) + 1
            self.chances = empty(self.capacity, cnp.NPY_FLOAT64)
            self.columns = empty(self.capacity, cnp.NPY_INT32)
            self.packed.probabilities = doubles(self.chances, self.capacity)
            self.packed.columns = ints(self.columns, self.capacity)
            memset(self.held, -1, self.n * sizeof(int64_t))
        self.packed.n_entries = self.n_entries = total
        self.reads_dense = model.columns == NULL and 4 * total > self.n * self.n
        self.threads = thread_count(total + 4 * self.n, GRAIN)
        for state in prange(self.n, num_threads=self.threads, schedule="static", nogil=True):
            if self.pairs[state] != self.held[state] and self.pairs[state] >= 0:
                copy_row(model, self.pairs[state], &self.packed, state)
            self.held[state] = self.pairs[state]
        self.is_packed = True
        return 0

    cdef void multiply(self, const double* x, double* y) noexcept nogil:
        cdef int64_t part, n = self.n
        cdef int threads = self.threads
        cdef Product job = Product(&self.packed, self.pairs, self.discount, x, y)
        if self.reads_dense:
            job.model = &self.rows.model
        if threads == 1:
            multiply_range(&job, 0, n)
        else:
            for part in prange(threads, num_threads=threads):
                multiply_range(&job, n * part // threads, n * (part + 1) // threads)
        self.products += 1
        self.watch.interrupted(self.n_entries + 2 * n, -1)

    cdef void multiply_transposed(self, const double* x, double* y) noexcept nogil:
        cdef const Model* model = &self.packed
        cdef int64_t state, entry
        cdef double flow
        memset(y, 0, self.n * sizeof(double))
        for state in range(self.n):
            flow = self.discount * x[state]
            for entry in range(model.first_entry[state], model.first_entry[state + 1]):
                y[model.columns[entry]] += flow * model.probabilities[entry]
        self.products += 1
        self.watch.interrupted(self.n_entries + 2 * self.n, -1)

    def product(self, vector not None, bint transposed):
        """The matrix, or its transpose, times a vector."""
        result = empty(self.n, cnp.NPY_FLOAT64)
        cdef const double* x = doubles(vector, self.n)
        cdef double* y = doubles(result, self.n)
        self.pack()
        with nogil:
            if transposed:
                self.multiply_transposed(x, y)
            else:
                self.multiply(x, y)
        return result

    def series(self, source not None, double goal, int64_t limit, double pace, bint levelled):
        """The sum of (discount * P)^k @ source over k = 0, 1, ..., and its last term's size.

        That size is half the span if `levelled`, and otherwise the greatest magnitude. The sum
        ends when it is at most `goal`, after `limit` products, or when two products have
        together left more than `pace` of it.
        """
        cdef int64_t count = 0, n = self.n
        result = empty(n, cnp.NPY_FLOAT64)
        cdef double* total = doubles(result, n)
        cdef const double* term = doubles(source, n)
        cdef double* scratch = doubles(self.scratch, 2 * n)
        cdef double extremes[2]
        cdef double size, last = INFINITY, before = INFINITY
        with nogil:
            memset(total, 0, n * sizeof(double))
            while True:
                accumulate(term, total, n, extremes)
                size = max(-extremes[0], extremes[1])
                if levelled:
                    size = 0.5 * (extremes[1] - extremes[0])
                if size <= goal or count == limit or size > pace * before or self.watch.stopped:
                    break
                before, last, count = last, size, count + 1
                self.multiply(term, scratch + (count & 1) * n)
                term = scratch + (count & 1) * n
        return result, size
