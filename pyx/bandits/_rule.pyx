"""The base of every policy's compiled select and update, for serving and for simulation.

A rule's whole state is its `books` and its `arms`. All else is a cache, and no choice may
depend on how a cache came to be: then a copy, or a loaded file, continues exactly.
"""

cimport numpy as cnp
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy, memset

from rlcore._common._arrays cimport zeros
from rlcore._common._random cimport restore_stream, seed_stream, stream_state

import numpy as np

cnp.import_array()

MAX_ARMS = 2**30
RECORD = np.dtype([("count", "i8"), ("total", "f8"), ("pending", "i8"), ("loss", "f8")])


cdef class Rule:
    """A subclass's `__cinit__` takes the same arguments, and allocates for `capacity` arms."""

    def __cinit__(self, int64_t n_arms, *parameters):
        if not 0 <= n_arms <= MAX_ARMS:
            raise ValueError(f"a policy can have up to {MAX_ARMS:,} arms, not {n_arms:,}")
        self.parameters, self.blocks = parameters, []
        self.books.n_arms, self.stale, self.dirty = n_arms, -1, True
        self.books.stream.a = 1
        self.capacity = 8
        while self.capacity < n_arms:
            self.capacity *= 2
        self.arms = <Arm*>self.allocate(self.capacity * sizeof(Arm))

    def __len__(self):
        return self.books.n_arms

    def __reduce__(self):
        return type(self), (self.books.n_arms, *self.parameters), self.state()

    def __setstate__(self, state):
        """Take on a `state` whose values are already checked."""
        restore_stream(&self.books.stream, state["stream"])
        records = self.records()
        for name in RECORD.names:
            records[name] = state[name]
        self.books.rewards, self.books.pending = state["rewards"], records["pending"].sum()
        self.books.floor, self.books.memory = state["floor"], state["memory"].tolist()
        self.dirty = True

    def state(self):
        """A copy of the whole state, as plain data."""
        records = self.records()
        return {
            **{name: records[name].copy() for name in RECORD.names},
            "stream": stream_state(&self.books.stream),
            "rewards": self.books.rewards,
            "floor": self.books.floor,
            "memory": np.array(self.books.memory),
        }

    def records(self):
        """A view of the arms, as a structured array."""
        cdef cnp.ndarray block = self.blocks[0]
        start = <char*>self.arms - <char*>cnp.PyArray_DATA(block)
        return np.frombuffer(block, RECORD, self.books.n_arms, start)

    def reordered(self, order):
        """A copy whose arm i is this one's arm `order[i]`; None keeps the order."""
        cdef Rule twin = type(self)(self.books.n_arms, *self.parameters)
        twin.copy(self)
        if order is not None:
            twin.records()[:] = self.records()[order]
        return twin

    def reseed(self, rng):
        seed_stream(&self.books.stream, rng)

    cdef void* allocate(self, int64_t size) except NULL:
        """Zeroed bytes on cache lines of their own, which last as long as the rule."""
        cdef cnp.ndarray block = zeros(size + 256, cnp.NPY_UINT8)
        self.blocks.append(block)
        return <void*>((<uintptr_t>cnp.PyArray_DATA(block) + 128) & ~<uintptr_t>63)

    cdef void copy(self, Rule source) noexcept nogil:
        """Take on the state of a rule that has no more arms than this one has room for."""
        self.books, self.stale, self.dirty = source.books, -1, True
        memcpy(self.arms, source.arms, source.books.n_arms * sizeof(Arm))

    cdef Rule with_arm(self):
        """This rule, or a roomier copy, with one more arm at the end."""
        cdef int64_t arm = self.books.n_arms
        cdef double loss = self.newcomer_loss()
        cdef Rule rule = self
        if arm == self.capacity:
            rule = type(self)(arm + 1, *self.parameters)
            rule.copy(self)
        memset(&rule.arms[arm], 0, sizeof(Arm))
        rule.arms[arm].loss = loss
        rule.books.n_arms += 1
        rule.resized()
        rule.touch(arm)
        return rule

    cdef void drop(self, int64_t arm) noexcept:
        """Remove an arm. The last one takes its place."""
        self.books.pending -= self.arms[arm].pending
        self.books.n_arms -= 1
        self.arms[arm] = self.arms[self.books.n_arms]
        self.resized()
        self.touch(arm)
        self.touch(self.books.n_arms)

    cdef void rebuild(self) noexcept nogil:
        """Derive every cache from the state."""

    cdef void revise(self, int64_t arm) noexcept nogil:
        """Derive the caches of one arm. One at or past `n_arms` is an empty place."""

    cdef int64_t choose(self) noexcept nogil:
        """The next arm. This calls `settle` first, and sets `probability` if that is cheap."""
        return self.choose_among(NULL, self.books.n_arms)

    cdef int64_t choose_among(self, const int64_t* among, int64_t size) noexcept nogil:
        """As `choose`, from a list."""
        return arm_at(among, 0)

    cdef int chances(self, const int64_t* among, int64_t size, double* out) except -1:
        """Set `out[arm]`, which starts at 0, to the probability that `arm` is chosen next."""
        raise NotImplementedError

    cdef double chance(self, int64_t arm, const int64_t* among, int64_t size) except -1:
        """The probability that the arm which was just chosen had."""
        return self.probability

    cdef double newcomer_loss(self) noexcept:
        """The importance-weighted loss with which an added arm starts."""
        return 0

    cdef void resized(self) noexcept nogil:
        """The number of arms has changed."""
