"""EXP3 and Tsallis-INF, which draw an arm in proportion to a weight made from its loss."""

from libc.math cimport INFINITY, ceil, exp, fabs, frexp, ldexp, log, sqrt
from libc.stdint cimport int64_t

from rlcore._common._platform cimport unlikely, wide_double
from rlcore._common._random cimport uniform
from rlcore.bandits._rule cimport Rule, arm_at
from rlcore.bandits._sumtree cimport SumTree, locate, plant, resum_all, set_weight, total


cdef class WeightedRule(Rule):
    cdef SumTree tree
    cdef double* shares

    def __cinit__(self, *arguments):
        self.weighted = True
        plant(&self.tree, self)
        self.shares = <double*>self.allocate(self.capacity * sizeof(double))

    cdef void prepare(self) noexcept nogil:
        """Make the tree hold this round's weights."""

    cdef double weigh(self, const int64_t* among, int64_t size) noexcept nogil:
        """Put the listed arms' weights in `shares`, and return their sum."""
        cdef int64_t i
        cdef double weight = 0
        self.prepare()
        for i in range(size):
            self.shares[i] = self.tree.weights[arm_at(among, i)]
            weight += self.shares[i]
        return weight

    cdef double least_loss(self, const int64_t* among, int64_t size) noexcept nogil:
        cdef int64_t i
        cdef double least = INFINITY
        for i in range(size):
            least = min(least, self.arms[arm_at(among, i)].loss)
        return least

    cdef int64_t choose(self) noexcept nogil:
        cdef int64_t arm = -1
        self.prepare()
        while arm < 0:
            arm = locate(&self.tree, uniform(&self.books.stream) * total(&self.tree))
        self.probability = min(self.tree.weights[arm] / total(&self.tree), 1.0)
        return arm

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
    """The weight is exp(-rate (loss - base)). `memory[0]` is the base, which keeps it in range."""

    cdef double horizon, rate
    cdef int64_t rate_ends  # the number of rewards at which the rate next falls

    def __cinit__(self, n_arms, horizon):
        self.horizon = horizon or 0

    cdef void resized(self) noexcept:
        self.dirty = True

    cdef inline double weight(self, int64_t arm, double base) noexcept nogil:
        cdef double exponent = self.rate * (base - self.arms[arm].loss)
        return exp(min(exponent, 600.0)) if exponent > -700 else 0

    cdef void rebuild(self) noexcept nogil:
        cdef int64_t arm, n_arms = max(self.books.n_arms, 2)
        cdef int power
        cdef double rounds = 0.5 * self.horizon
        self.rate_ends = 1LL << 62
        if self.horizon == 0:
            # The round is raised to three binary digits, so the rate seldom changes.
            rounds = frexp(max(self.books.rewards + 1, n_arms), &power)
            rounds = ldexp(ceil(8 * rounds) / 8, power)
            self.rate_ends = <int64_t>rounds
        self.rate = sqrt(log(n_arms) / (rounds * n_arms))
        for arm in range(self.books.n_arms):
            self.tree.weights[arm] = self.weight(arm, self.books.memory[0])
        for arm in range(self.books.n_arms, self.capacity):
            self.tree.weights[arm] = 0
        resum_all(&self.tree, self.capacity)

    cdef void revise(self, int64_t arm) noexcept nogil:
        set_weight(&self.tree, arm, self.weight(arm, self.books.memory[0]))

    cdef void prepare(self) noexcept nogil:
        self.dirty |= self.books.rewards >= self.rate_ends
        self.settle()
        if unlikely(not 1e-50 < total(&self.tree) < 1e50):
            self.books.memory[0] = self.least_loss(NULL, self.books.n_arms)
            self.rebuild()

    cdef double weigh(self, const int64_t* among, int64_t size) noexcept nogil:
        cdef double base, weight = WeightedRule.weigh(self, among, size)
        cdef int64_t i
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


cdef wide_double inverse_squares(
    const double* losses, double least, double gap, double* weights, int64_t size, double* cubes
) noexcept nogil:
    """Set each weight to 1 / (loss - least + gap)^2. Returns their sum; `size` is 8 k."""
    cdef double squared[8]
    cdef double cubed[8]
    cdef double root
    cdef int64_t block, i
    for i in range(8):
        squared[i] = cubed[i] = 0
    for block in range(size >> 3):
        for i in range(8):
            root = 1 / (losses[8 * block + i] - least + gap)
            weights[8 * block + i] = root * root
            squared[i] += root * root
            cubed[i] += root * root * root
    cubes[0] = sum_of_eight(cubed)
    return sum_of_eight(squared)


cdef inline double sum_of_eight(const double* x) noexcept nogil:
    return ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]))


cdef class TsallisRule(WeightedRule):
    """The probability is t / (loss - x)^2, for the x below every loss that makes them sum to 1.

    `memory[0]` is the last (least loss - x) / sqrt(t), which lies from 1 to sqrt(arms).
    """

    cdef double* losses
    cdef double least
    cdef bint solved, knows_least

    def __cinit__(self, n_arms):
        self.losses = <double*>self.allocate(self.capacity * sizeof(double))

    cdef void rebuild(self) noexcept nogil:
        cdef int64_t arm
        for arm in range(self.capacity):
            self.revise(arm)
        resum_all(&self.tree, self.capacity)
        self.knows_least = False

    cdef void revise(self, int64_t arm) noexcept nogil:
        cdef double loss = self.arms[arm].loss if arm < self.books.n_arms else INFINITY
        if loss != self.losses[arm] and min(loss, self.losses[arm]) <= self.least:
            self.knows_least = False
        self.losses[arm], self.solved = loss, False
        if unlikely(arm >= self.books.n_arms):
            set_weight(&self.tree, arm, 0)

    cdef void prepare(self) noexcept nogil:
        self.settle()
        if self.solved:
            return
        if not self.knows_least:
            self.least, self.knows_least = self.least_loss(NULL, self.books.n_arms), True
        cdef double rounds = self.books.rewards + 1, scale = sqrt(rounds), squares, cubes
        cdef double gap = min(max(self.books.memory[0], 1.0), sqrt(self.books.n_arms))
        cdef int64_t size = (self.books.n_arms + 7) & ~7
        # Newton's method on squares^(-1/2), which is concave and nearly linear in the gap.
        while True:
            squares = inverse_squares(
                self.losses, self.least, gap * scale, self.tree.weights, size, &cubes
            )
            if fabs(squares * rounds - 1) < 1e-9:
                break
            gap = max(gap + (sqrt(squares) - 1 / scale) * squares / cubes, 1.0)
        self.books.memory[0], self.solved = gap, True
        resum_all(&self.tree, size)

    cdef double newcomer_loss(self) noexcept:
        """That which gives the new arm an even share."""
        if self.books.n_arms == 0:
            return 0
        self.prepare()
        cdef double above = sqrt(self.books.n_arms) - self.books.memory[0]
        return self.least + max(above, 0.0) * sqrt(self.books.rewards + 1)
