"""Rules that play the arm with the largest index, exactly, with ties broken uniformly.

An index rises with a level, which depends on the round alone and never falls. A kinetic
tournament holds the winner of each subtree, the number of arms that tie with it, and the level
up to which that is certain. Node 1 is the root, and arm i is the leaf `capacity + i`.
"""

from libc.math cimport INFINITY, fabs
from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t
from libc.string cimport memcpy

from rlcore._common._platform cimport flat_int, flat_void, prefetch, unlikely, wide_int
from rlcore._common._random cimport below
from rlcore.bandits._rule cimport Rule, arm_at

cdef enum:
    SCAN_CAPACITY = 128  # up to here, a vectorised scan beats the tournament


cdef class IndexRule(Rule):
    def __cinit__(self, *arguments):
        self.sees_pending = True
        self.nodes = <Node*>self.allocate(2 * self.capacity * sizeof(Node))
        self.left_ties = <int32_t*>self.allocate(self.capacity * sizeof(int32_t))
        self.tied = <int64_t*>self.allocate(self.capacity * sizeof(int64_t))

    cdef double current_level(self) noexcept nogil:
        return 0

    cdef void fill_leaf(self, int64_t arm) noexcept nogil:
        """Describe one arm, or an empty place, in its leaf."""

    cdef void duel(self, int64_t node) noexcept nogil:
        """`promote` the better of a node's two children."""

    cdef int64_t leaders(self, const int64_t* among, int64_t size) noexcept nogil:
        """List in `tied` the arms that share the largest index, and count them."""
        return 0

    cdef void rebuild(self) noexcept nogil:
        cdef int64_t i
        for i in range(self.capacity):
            self.fill_leaf(i)
        for i in range(self.capacity - 1, 0, -1):
            self.duel(i)

    cdef void revise(self, int64_t arm) noexcept nogil:
        cdef int64_t node = (self.capacity + arm) >> 1
        self.fill_leaf(arm)
        while node:
            self.duel(node)
            node >>= 1

    cdef void repair(self, int64_t node) noexcept nogil:
        """Replay the duels that have expired. A leaf never does."""
        cdef int64_t child
        for child in range(2 * node, 2 * node + 2):
            if self.nodes[child].expiry < self.level:
                self.repair(child)
        self.duel(node)

    cdef int64_t choose(self) noexcept nogil:
        cdef int64_t node = 1, rank, left, right, ties
        self.level = self.current_level()
        self.settle()
        if self.nodes[1].expiry < self.level:
            self.repair(1)
        ties = self.nodes[1].ties
        self.probability = 1.0 / ties
        if ties == 1:
            return self.nodes[1].arm
        rank = below(&self.books.stream, ties)
        while node < self.capacity:
            left = self.left_ties[node]
            right = rank >= left
            rank -= left & -right
            node = 2 * node + right
        return node - self.capacity

    cdef int64_t choose_among(self, const int64_t* among, int64_t size) noexcept nogil:
        self.level = self.current_level()
        self.settle()
        cdef int64_t ties = self.leaders(among, size)
        self.probability = 1.0 / ties
        return self.tied[below(&self.books.stream, ties) if ties > 1 else 0]

    cdef int chances(self, const int64_t* among, int64_t size, double* out) except -1:
        self.level = self.current_level()
        self.settle()
        cdef int64_t i, ties = self.leaders(among, size)
        for i in range(ties):
            out[self.tied[i]] = 1.0 / ties
        return 0


cdef inline flat_int ordered_bits(double value) noexcept nogil:
    """An integer that sorts as the value does. Compilers vectorise a maximum of integers."""
    cdef int64_t bits
    memcpy(&bits, &value, 8)
    return bits ^ ((bits >> 63) & INT64_MAX)


cdef inline flat_int sole_leader(
    const double* intercepts, const double* slopes, double level, int64_t width
) noexcept nogil:
    cdef int64_t i, best = INT64_MIN, tally = 0
    for i in range(width):
        best = max(best, ordered_bits(intercepts[i] + level * slopes[i]))
    for i in range(width):
        tally += (1 << 16) + i if ordered_bits(intercepts[i] + level * slopes[i]) == best else 0
    return tally - (1 << 16) if tally < 2 << 16 else -1


cdef wide_int scan(
    const double* intercepts, const double* slopes, double level, int64_t size
) noexcept nogil:
    """The arm with the highest line, or -1 if there are several."""
    return sole_leader(intercepts, slopes, level, (size + 7) & ~7)


cdef inline flat_void duel_lines(LineRule rule, int64_t node) noexcept nogil:
    # Equal values are ranked by intercept and then slope, so only equal lines tie, and
    # lines that differ in the last bit do not trade places as their values are rounded.
    cdef Node* pair = &rule.nodes[2 * node]
    cdef double level = rule.level, expiry = INFINITY, lead, gain
    cdef double left = pair[0].intercept + level * pair[0].slope
    cdef double right = pair[1].intercept + level * pair[1].slope
    cdef int64_t side = right > left
    cdef bint tie = (pair[0].intercept == pair[1].intercept) & (pair[0].slope == pair[1].slope)
    if unlikely((left == right) & (not tie)):
        side = pair[1].intercept > pair[0].intercept or (
            pair[1].intercept == pair[0].intercept and pair[1].slope > pair[0].slope
        )
    # The lead that no rounding can undo, and how fast the loser gains on it.
    lead = fabs(left - right) - 1e-15 * (min(fabs(left), fabs(right)) + 3 * rule.highest_level)
    gain = pair[1 - side].slope - pair[side].slope
    if unlikely((gain != 0) & (not lead > 0)):
        expiry = level
    else:
        # With no gain this divides by 0, and the expiry is infinite.
        expiry = level + max(lead, 1e-300) / (0.5 * (gain + fabs(gain))) * (1 - 1e-14)
    rule.promote(node, side, tie, expiry)


cdef class LineRule(IndexRule):
    """The index is `intercept + level * slope`; an arm that was never tried comes first.

    A subclass defines `intercept`. If it has slopes, which lie in [0, 1], it also defines
    `slope` and `current_level`, and sets `highest_level`.
    """

    def __cinit__(self, *arguments):
        self.scans = self.capacity <= SCAN_CAPACITY
        self.intercepts = <double*>self.allocate(self.capacity * sizeof(double))
        self.slopes = <double*>self.allocate(self.capacity * sizeof(double))

    cdef double intercept(self, int64_t arm) noexcept nogil:
        return self.mean(arm)

    cdef double slope(self, int64_t arm) noexcept nogil:
        return 0

    cdef void fill_leaf(self, int64_t arm) noexcept nogil:
        cdef double intercept, slope = 0
        if unlikely(arm >= self.books.n_arms):
            intercept = -INFINITY
        elif unlikely(self.tries(arm) == 0):
            intercept = INFINITY
        else:
            intercept, slope = self.intercept(arm), self.slope(arm)
        self.intercepts[arm], self.slopes[arm] = intercept, slope
        self.nodes[self.capacity + arm] = Node(intercept, slope, INFINITY, 1, arm)

    cdef void duel(self, int64_t node) noexcept nogil:
        duel_lines(self, node)

    cdef void revise(self, int64_t arm) noexcept nogil:
        cdef int64_t node = (self.capacity + arm) >> 1
        LineRule.fill_leaf(self, arm)
        while node and not self.scans:
            duel_lines(self, node)
            node >>= 1

    cdef int64_t choose(self) noexcept nogil:
        cdef int64_t arm, node
        if self.scans:
            self.level = self.current_level()
            self.settle()
            arm = scan(self.intercepts, self.slopes, self.level, self.books.n_arms)
            self.probability = 1
            return arm if arm >= 0 else IndexRule.choose_among(self, NULL, self.books.n_arms)
        arm = IndexRule.choose(self)
        node = self.capacity + arm
        while node > 512:
            prefetch(&self.nodes[node])
            node >>= 1
        return arm

    cdef int64_t leaders(self, const int64_t* among, int64_t size) noexcept nogil:
        cdef int64_t i, arm, leader = 0, ties = 0
        cdef double value, best = -INFINITY
        for i in range(size):
            arm = arm_at(among, i)
            value = self.intercepts[arm] + self.level * self.slopes[arm]
            if value < best:
                continue
            if value > best or self.intercepts[arm] > self.intercepts[leader]:
                ties = 0
            elif self.intercepts[arm] < self.intercepts[leader]:
                continue
            elif self.slopes[arm] > self.slopes[leader]:
                ties = 0
            elif self.slopes[arm] < self.slopes[leader]:
                continue
            best, leader, self.tied[ties] = value, arm, arm
            ties += 1
        return ties
