"""Rules that draw an arm in proportion to a weight made from its loss, and EXP3."""

from libc.math cimport INFINITY, ceil, exp, fabs, frexp, ldexp, log, sqrt
from libc.stdint cimport int64_t

from rlcore._common._platform cimport unlikely
from rlcore._common._random cimport uniform
from rlcore.bandits._rule cimport Rule, arm_at
from rlcore.bandits._sumtree cimport plant, resum_all, set_weight, total


cdef class WeightedRule(Rule):
    def __cinit__(self, *arguments):
        self.weighted = True
        plant(&self.tree, self)
        self.shares = <double*>self.allocate(self.capacity * sizeof(double))

    cdef double weigh(self, const int64_t* among, int64_t size) noexcept nogil:
        """Put the listed arms' weights in `shares`, and return their sum."""
        return 0

    cdef double least_loss(self, const int64_t* among, int64_t size) noexcept nogil:
        cdef int64_t i
        cdef double least = INFINITY
        for i in range(size):
            least = min(least, self.arms[arm_at(among, i)].loss)
        return least

    cdef int64_t choose_among(self, const int64_t* among, int64_t size) noexcept nogil:
        cdef double weight = self.weigh(among, size)
        cdef double position = uniform(&self.books.stream) * weight, running = self.shares[0]
        cdef int64_t i = 0
        while running <= position and i < size - 1:
            i += 1
            running += self.shares[i]
        self.probability = self.shares[i] / weight
        return arm_at(among, i)

    cdef int chances(self, const int64_t* among, int64_t size, double* out) except -1:
        cdef double weight = self.weigh(among, size)
        cdef int64_t i
        for i in range(size):
            out[arm_at(among, i)] = self.shares[i] / weight
        return 0


cdef class EXP3Rule(WeightedRule):
    """The weight is exp(-rate (loss - base)).

    `memory[0]` is the base, which keeps the weights in range. `memory[1]` is the number of arms
    for which the rate is tuned.
    """

    cdef double horizon, rate
    cdef int64_t rate_ends  # the number of rewards at which the rate next falls

    def __cinit__(self, n_arms, horizon):
        self.horizon, self.books.memory[1] = horizon or 0, n_arms

    cdef void resized(self) noexcept nogil:
        # A new rate changes every weight, so a small change in the arms keeps the old one.
        if 16 * fabs(self.books.memory[1] - self.books.n_arms) > self.books.n_arms:
            self.books.memory[1], self.dirty = self.books.n_arms, True

    cdef inline double weight(self, int64_t arm, double base) noexcept nogil:
        cdef double exponent = self.rate * (base - self.arms[arm].loss)
        return exp(min(exponent, 600.0)) if exponent > -700 and arm < self.books.n_arms else 0

    cdef void rebuild(self) noexcept nogil:
        self.resized()
        cdef int64_t arm
        cdef int power
        cdef double rounds = 0.5 * self.horizon, n_arms = max(self.books.memory[1], 2.0)
        self.rate_ends = 1LL << 62
        if self.horizon == 0:
            # The round is raised to three binary digits, so the rate seldom changes.
            rounds = frexp(max(self.books.rewards + 1.0, n_arms), &power)
            rounds = ldexp(ceil(8 * rounds) / 8, power)
            self.rate_ends = <int64_t>rounds
        self.rate = sqrt(log(n_arms) / (rounds * n_arms))
        for arm in range(self.capacity):
            self.tree.weights[arm] = self.weight(arm, self.books.memory[0])
        resum_all(&self.tree, self.capacity)

    cdef void revise(self, int64_t arm) noexcept nogil:
        set_weight(&self.tree, arm, self.weight(arm, self.books.memory[0]))

    cdef inline void prepare(self) noexcept nogil:
        if unlikely(self.books.rewards >= self.rate_ends):
            self.dirty = True
        self.settle()
        if unlikely(not 1e-50 < total(&self.tree) < 1e50):
            self.books.memory[0] = self.least_loss(NULL, self.books.n_arms)
            self.rebuild()

    cdef int64_t choose(self) noexcept nogil:
        self.prepare()
        cdef int64_t arm = self.draw()
        self.probability = self.tree.weights[arm] / total(&self.tree)
        return arm

    cdef double weigh(self, const int64_t* among, int64_t size) noexcept nogil:
        cdef double base, weight = 0
        cdef int64_t i
        self.prepare()
        for i in range(size):
            self.shares[i] = self.tree.weights[arm_at(among, i)]
            weight += self.shares[i]
        if weight < 1e-200:  # these arms lie so far behind that their weights have underflowed
            base, weight = self.least_loss(among, size), 0
            for i in range(size):
                self.shares[i] = self.weight(arm_at(among, i), base)
                weight += self.shares[i]
        return weight

    cdef double newcomer_loss(self) noexcept:
        """That of the mean weight, so that the new arm gets an even share."""
        if self.books.n_arms == 0:
            return 0
        self.prepare()
        cdef double shift = log(total(&self.tree) / self.books.n_arms) / self.rate
        return max(self.books.memory[0] - shift, 0.0)
