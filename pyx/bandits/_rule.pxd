from libc.stdint cimport int64_t

from rlcore._common._platform cimport unlikely
from rlcore._common._random cimport Stream


cdef enum:
    POLL_STEPS = 128  # between looks at the clock; a step that needs a new index can take 1 ms


cdef struct Arm:
    int64_t count
    double total  # of the rewards, each scaled to [0, 1] where they have a range
    int64_t pending
    double loss  # importance-weighted


cdef struct Books:
    # The counters lie apart, or the compiler joins their updates into a load that stalls.
    int64_t rewards
    Stream stream
    int64_t n_arms
    double floor  # at most 0 and every reward
    int64_t pending
    double memory[3]  # a rule's own running values; any finite ones must be safe


cdef inline void enter(
    Books* books, Arm* record, double reward, double probability, bint weighted
) noexcept nogil:
    """Write one reward in the books."""
    cdef int64_t awaited = record.pending > 0
    record.pending -= awaited
    record.count += 1
    record.total += reward
    books.pending -= awaited
    books.rewards += 1
    if weighted:
        # The least probability keeps every loss finite.
        record.loss += (1 - reward) / max(probability, 1e-100)
    if unlikely(reward < books.floor):
        books.floor = 2 * reward  # with room to spare, as each fall costs a rebuild


cdef class Rule:
    cdef char padding[128]  # keeps the rules of two threads off one cache line
    cdef Books books
    cdef Arm* arms
    cdef int64_t capacity, stale
    cdef bint dirty, sees_pending
    cdef readonly bint weighted
    cdef double probability
    cdef tuple parameters
    cdef list blocks

    cdef void* allocate(self, int64_t size) except NULL
    cdef void copy(self, Rule source) noexcept nogil
    cdef Rule with_arm(self)
    cdef void drop(self, int64_t arm) noexcept

    # What a rule defines. `among` lists `size` arms in increasing order; NULL stands for all.
    cdef void rebuild(self) noexcept nogil
    cdef void revise(self, int64_t arm) noexcept nogil
    cdef int64_t choose(self) noexcept nogil
    cdef int64_t choose_among(self, const int64_t* among, int64_t size) noexcept nogil
    cdef int chances(self, const int64_t* among, int64_t size, double* out) except -1
    cdef double chance(self, int64_t arm, const int64_t* among, int64_t size) except -1
    cdef double newcomer_loss(self) noexcept
    cdef void resized(self) noexcept nogil

    cdef inline void touch(self, int64_t arm) noexcept nogil:
        """Note that an arm changed. A select and the update after it cost one `revise`."""
        if self.stale != arm and self.stale >= 0 and not self.dirty:
            self.revise(self.stale)
        self.stale = arm

    cdef inline void settle(self) noexcept nogil:
        """Bring the caches up to date."""
        if unlikely(self.dirty):
            self.rebuild()
            self.dirty = False
        elif self.stale >= 0:
            self.revise(self.stale)
        self.stale = -1

    cdef inline void hold(self, int64_t arm, int64_t change) noexcept nogil:
        """Count one more pending select, or one fewer."""
        self.arms[arm].pending += change
        self.books.pending += change
        if self.sees_pending:
            self.touch(arm)

    cdef inline void update(self, int64_t arm, double reward, double probability) noexcept nogil:
        cdef double floor = self.books.floor
        enter(&self.books, &self.arms[arm], reward, probability, self.weighted)
        if unlikely(reward < floor):
            self.dirty |= self.books.pending > 0
        if not (self.weighted and reward == 1):
            self.touch(arm)

    cdef inline double mean(self, int64_t arm) noexcept nogil:
        """An arm that awaits its first reward counts as poor, or it would take every select."""
        cdef Arm* record = &self.arms[arm]
        return record.total / record.count if record.count else self.books.floor

    cdef inline int64_t tries(self, int64_t arm) noexcept nogil:
        return self.arms[arm].count + self.arms[arm].pending


cdef inline int64_t arm_at(const int64_t* among, int64_t place) noexcept nogil:
    return among[place] if among != NULL else place
