"""Thompson sampling that draws only the arms which can win, with exactly the usual odds.

Take a threshold that the best draw nearly always exceeds. A *hot* arm often exceeds it, and is
simply drawn. For a *cold* arm, the tangent to its log density at the threshold gives an
exponential envelope over its tail. The arm proposes a point from that envelope with probability
equal to the envelope's mass, and keeps it by rejection, so it exceeds the threshold with exactly
its own density. A Poisson process over a sum tree finds the few arms that propose. If no draw
exceeds the threshold, every cold arm is drawn on the condition that it lies below.

The choice is exact for any threshold; a good one only makes it fast.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, M_PI, exp, expm1, fabs, log1p, sqrt
from libc.stdint cimport int64_t, uint64_t

from rlcore._common._arrays cimport doubles, empty, zeros
from rlcore._common._kl cimport kl
from rlcore._common._platform cimport lowest_bit, unlikely
from rlcore._common._random cimport below, uniform
from rlcore.bandits._draws cimport beta, exponential, normal
from rlcore.bandits._quadrature cimport Posterior, best_draw_chances, log_peak
from rlcore.bandits._rule cimport Rule, arm_at
from rlcore.bandits._sumtree cimport SumTree, locate, plant, resum_all, set_weight, total

cnp.import_array()

cdef enum:  # the places in `memory`
    THRESHOLD
    LOWEST  # the lowest best draw since the threshold was set
    WORK  # the draws made since then, plus 1; 0 before there is a threshold

cdef double HOT = 0.25  # a proposal costs about four draws


cdef class SamplingRule(Rule):
    cdef SumTree rates
    cdef uint64_t* hot  # a bit for each arm
    cdef uint64_t* hot_words  # a bit for each word of `hot` that is not 0
    cdef bint gaussian

    def __cinit__(self, *arguments):
        plant(&self.rates, self)
        self.hot = <uint64_t*>self.allocate(self.capacity // 8 + 8)
        self.hot_words = <uint64_t*>self.allocate(self.capacity // 512 + 8)

    cdef Posterior posterior(self, int64_t arm) noexcept nogil:
        return Posterior(1, 1)

    cdef double envelope_mass(self, int64_t arm, double threshold) noexcept nogil:
        """The mass of the envelope over an arm's tail; anything above HOT if that is large."""
        return 1

    cdef double propose(self, int64_t arm, double threshold) noexcept nogil:
        """A point from the envelope, or -inf if it is rejected."""
        return -INFINITY

    cdef inline double draw(self, int64_t arm) noexcept nogil:
        cdef Posterior posterior = self.posterior(arm)
        if self.gaussian:
            return posterior.a + posterior.b * normal(&self.books.stream)
        return beta(&self.books.stream, posterior.a, posterior.b)

    cdef inline bint is_hot(self, int64_t arm) noexcept nogil:
        return (self.hot[arm >> 6] >> (arm & 63)) & 1

    cdef double classify(self, int64_t arm) noexcept nogil:
        """Mark an arm as hot or cold, and return its rate in the Poisson process."""
        cdef double mass = 0
        if arm < self.books.n_arms and self.books.memory[WORK] > 0:
            mass = self.envelope_mass(arm, self.books.memory[THRESHOLD])
        if self.is_hot(arm) == (mass <= HOT):
            self.hot[arm >> 6] ^= <uint64_t>1 << (arm & 63)
            self.hot_words[arm >> 12] &= ~(<uint64_t>1 << ((arm >> 6) & 63))
            self.hot_words[arm >> 12] |= <uint64_t>(self.hot[arm >> 6] != 0) << ((arm >> 6) & 63)
        if mass <= HOT:
            return -log1p(-mass) if mass > 1e-17 else mass
        return 0

    cdef void rebuild(self) noexcept nogil:
        cdef int64_t arm
        for arm in range(self.capacity):
            self.rates.weights[arm] = self.classify(arm)
        resum_all(&self.rates, self.capacity)

    cdef void revise(self, int64_t arm) noexcept nogil:
        set_weight(&self.rates, arm, self.classify(arm))

    cdef void move_threshold(self, double threshold) noexcept nogil:
        self.books.memory[THRESHOLD], self.books.memory[LOWEST] = threshold, 1e300
        self.books.memory[WORK], self.dirty = 1, True

    cdef int64_t draw_the_rest(self, int64_t winner, double best) noexcept nogil:
        """Finish a choice in which no draw exceeds the threshold, and lower the threshold."""
        cdef int64_t arm, n_arms = self.books.n_arms
        cdef double x, work = self.books.memory[WORK]
        cdef double limit = self.books.memory[THRESHOLD] if work > 0 else INFINITY
        cdef double tops[8]
        for arm in range(8):
            tops[arm] = -INFINITY
        for arm in range(n_arms):
            if not self.is_hot(arm):
                x = self.draw(arm)
                while x > limit:
                    x = self.draw(arm)
                tops[arm & 7] = max(tops[arm & 7], x)
                if x > best:
                    winner, best = arm, x
        if n_arms >= 512 and work < n_arms:
            # The threshold was far too high. Go below several good draws, not just the best.
            for arm in range(8):
                best = min(best, tops[arm]) if tops[arm] > -INFINITY else best
        self.move_threshold(best)
        return winner

    cdef int64_t choose(self) noexcept nogil:
        cdef int64_t group, i, arm, winner = 0, previous = -1, work = 0
        cdef double x, best = -INFINITY, threshold = self.books.memory[THRESHOLD], position
        cdef uint64_t word, words
        self.settle()
        for group in range((self.books.n_arms + 4095) >> 12):
            words = self.hot_words[group]
            while words:
                i = 64 * group + lowest_bit(words)
                word, words = self.hot[i], words & (words - 1)
                while word:
                    arm = 64 * i + lowest_bit(word)
                    word &= word - 1
                    x = self.draw(arm)
                    winner, best = (arm if x > best else winner), max(x, best)
                    work += 1
        position = exponential(&self.books.stream)
        while position < total(&self.rates):
            arm = locate(&self.rates, position)
            position += exponential(&self.books.stream)
            if arm > previous:
                x, previous = self.propose(arm, threshold), arm
                winner, best = (arm if x > best else winner), max(x, best)
                work += 4
        if unlikely(not best >= threshold):
            return self.draw_the_rest(winner, best)
        self.books.memory[LOWEST] = min(self.books.memory[LOWEST], best)
        self.books.memory[WORK] += work
        if unlikely(self.books.memory[WORK] > 32 * self.books.n_arms + 500):
            self.move_threshold(self.books.memory[LOWEST])
        return winner

    cdef int64_t choose_among(self, const int64_t* among, int64_t size) noexcept nogil:
        cdef int64_t i, winner = 0
        cdef double x, best = -INFINITY
        for i in range(size):
            x = self.draw(arm_at(among, i))
            winner, best = (i if x > best else winner), max(x, best)
        return arm_at(among, winner)

    cdef int chances(self, const int64_t* among, int64_t size, double* out) except -1:
        cdef int64_t i
        cdef double centre = -INFINITY
        block = empty(3 * size, cnp.NPY_FLOAT64)
        cdef double* found = doubles(block, 3 * size)
        cdef Posterior* posteriors = <Posterior*>(found + size)
        for i in range(size):
            posteriors[i] = self.posterior(arm_at(among, i))
            centre = max(centre, posteriors[i].a)
        for i in range(size if self.gaussian else 0):
            posteriors[i].a -= centre
        best_draw_chances(posteriors, size, self.gaussian, found)
        for i in range(size):
            out[arm_at(among, i)] = found[i]
        return 0

    cdef double chance(self, int64_t arm, const int64_t* among, int64_t size) except -1:
        block = zeros(self.books.n_arms, cnp.NPY_FLOAT64)
        cdef double* found = doubles(block, self.books.n_arms)
        self.chances(among, size, found)
        return max(found[arm], 1e-12)  # it was chosen, so it is not 0


cdef class BetaRule(SamplingRule):
    cdef Posterior prior

    def __cinit__(self, n_arms, prior):
        self.prior.a, self.prior.b = prior

    cdef Posterior posterior(self, int64_t arm) noexcept nogil:
        cdef double successes = self.arms[arm].total
        return Posterior(
            self.prior.a + successes, self.prior.b + (self.arms[arm].count - successes)
        )

    cdef double envelope_mass(self, int64_t arm, double threshold) noexcept nogil:
        cdef Posterior p = BetaRule.posterior(self, arm)
        cdef double mean = p.a / (p.a + p.b), decay, height
        if not mean < threshold < 1:
            return 1
        # The envelope falls by e^decay on the way to 1. Above the mean, decay > -1.
        decay = (p.b - 1) - (p.a - 1) * (1 - threshold) / threshold
        height = log_peak(p.a, p.b) - (p.a + p.b) * kl(mean, threshold)
        if height < -690:
            return 0
        return exp(height) / threshold * (-expm1(-decay) / decay if fabs(decay) > 1e-17 else 1)

    cdef double propose(self, int64_t arm, double threshold) noexcept nogil:
        cdef Posterior p = BetaRule.posterior(self, arm)
        cdef double odds = (1 - threshold) / threshold, decay = (p.b - 1) - (p.a - 1) * odds
        cdef double way = uniform(&self.books.stream), shortfall
        if fabs(decay) > 1e-17:
            way = min(-log1p(way * expm1(-decay)) / decay, 1 - 1e-16)
        shortfall = (p.a - 1) * (way * odds - log1p(way * odds)) - (p.b - 1) * (way + log1p(-way))
        if exponential(&self.books.stream) < shortfall:
            return -INFINITY
        return threshold + way * (1 - threshold)


cdef class NormalRule(SamplingRule):
    """The prior is flat, so untried arms come first."""

    cdef double sd
    cdef SumTree untried

    def __cinit__(self, n_arms, double sd):
        self.sd, self.gaussian, self.sees_pending = sd, True, True
        plant(&self.untried, self)

    cdef Posterior posterior(self, int64_t arm) noexcept nogil:
        cdef int64_t count = self.arms[arm].count or self.arms[arm].pending or 1
        return Posterior(self.mean(arm), self.sd / sqrt(count))

    cdef double envelope_mass(self, int64_t arm, double threshold) noexcept nogil:
        cdef Posterior p = NormalRule.posterior(self, arm)
        cdef double z = (threshold - p.a) / p.b
        if z < 0.5:
            return 1
        return exp(-0.5 * z * z) / (z * sqrt(2 * M_PI)) if z < 37 else 0

    cdef double propose(self, int64_t arm, double threshold) noexcept nogil:
        cdef Posterior p = NormalRule.posterior(self, arm)
        cdef double beyond = exponential(&self.books.stream) * p.b / (threshold - p.a)
        if 2 * exponential(&self.books.stream) < beyond * beyond:
            return -INFINITY
        return threshold + beyond * p.b

    cdef inline bint is_untried(self, int64_t arm) noexcept nogil:
        return arm < self.books.n_arms and self.tries(arm) == 0

    cdef int64_t count_untried(self, const int64_t* among, int64_t size) noexcept nogil:
        cdef int64_t i, count = 0
        self.settle()
        for i in range(size if total(&self.untried) > 0 else 0):
            count += self.is_untried(arm_at(among, i))
        return count

    cdef void rebuild(self) noexcept nogil:
        cdef int64_t arm
        SamplingRule.rebuild(self)
        for arm in range(self.capacity):
            self.untried.weights[arm] = self.is_untried(arm)
        resum_all(&self.untried, self.capacity)

    cdef void revise(self, int64_t arm) noexcept nogil:
        SamplingRule.revise(self, arm)
        set_weight(&self.untried, arm, self.is_untried(arm))

    cdef int64_t choose(self) noexcept nogil:
        self.settle()
        if unlikely(total(&self.untried) > 0):
            return locate(&self.untried, below(&self.books.stream, <int64_t>total(&self.untried)))
        return SamplingRule.choose(self)

    cdef int64_t choose_among(self, const int64_t* among, int64_t size) noexcept nogil:
        cdef int64_t i = -1, rank, count = self.count_untried(among, size)
        if count == 0:
            return SamplingRule.choose_among(self, among, size)
        rank = below(&self.books.stream, count)
        while rank >= 0:
            i += 1
            rank -= self.is_untried(arm_at(among, i))
        return arm_at(among, i)

    cdef int chances(self, const int64_t* among, int64_t size, double* out) except -1:
        cdef int64_t i, count = self.count_untried(among, size)
        if count == 0:
            return SamplingRule.chances(self, among, size, out)
        for i in range(size):
            out[arm_at(among, i)] = self.is_untried(arm_at(among, i)) / <double>count
        return 0
