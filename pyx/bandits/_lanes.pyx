"""The loop of `simulate`. Each thread has a lane, which plays its runs one after another."""

cimport cython
cimport numpy as cnp
from cython.parallel cimport prange
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libc.string cimport memcpy, memset

from rlcore._common._arrays cimport doubles, longs
from rlcore._common._platform cimport seconds, unlikely
from rlcore._common._random cimport Stream, seed_stream
from rlcore._common._runtime cimport Watch
from rlcore.bandits._draws cimport beta, normal
from rlcore.bandits._rule cimport POLL_STEPS, Rule

import numpy as np

from rlcore._common import checks

cnp.import_array()

cpdef enum Kind:
    BERNOULLI, GAUSSIAN, BETA, TABLE, ADVERSARY

# The lanes meet this often, so that Ctrl-C is seen even if only one has work left.
cdef double SLICE_SECONDS = 0.03


cdef struct Letter:  # a reward on its way
    int64_t arm
    double reward, probability


cdef inline uint64_t branch(uint64_t key, uint64_t number) noexcept nogil:
    """The key of a numbered part of what `key` stands for: output `number` of SplitMix64."""
    cdef uint64_t z = key + (number + 1) * 0x9E3779B97F4A7C15ULL
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return z ^ (z >> 31)


cdef inline Stream stream_of(uint64_t key) noexcept nogil:
    return Stream(branch(key, 0), branch(key, 1), branch(key, 2), branch(key, 3))


@cython.final
cdef class Lane:
    """Plays the runs `runs` of a job, and fills one row of each result for each of them."""

    cdef char padding[128]
    cdef object job, results, select, update, opponent
    cdef Rule rule, start
    cdef bint own_policy, scaled
    cdef Kind kind
    cdef uint64_t root, key
    cdef int64_t n_arms, n_times, horizon, delay, stride
    cdef int64_t run, end, step, checkpoint, slot, done
    cdef double offset, scale, lost, earned
    cdef const double* first
    cdef const double* second
    cdef const double* gaps
    cdef const int64_t* times
    cdef double* regret_row
    cdef double* earned_row
    cdef int64_t* pulls_row
    cdef int64_t* pulls
    cdef Letter* letters

    def __cinit__(self, job, runs, regret, earned, pulls):
        self.job, self.results = job, (regret, earned, pulls)
        self.run, self.end, self.root = runs.start, runs.stop, job.key
        self.kind, self.n_arms, self.n_times = job.world.kind, job.n_arms, len(job.times)
        self.times = longs(job.times, self.n_times)
        self.horizon = self.times[self.n_times - 1]
        self.delay = min(job.delay, self.horizon)
        self.offset, self.scale = job.scaling
        self.scaled = job.scaling != (0, 1)
        self.first = doubles(
            job.world.first, self.n_arms * (self.horizon if self.kind == TABLE else 1)
        )
        self.second = doubles(job.world.second, self.n_arms)
        self.gaps = doubles(job.world.gaps, self.n_arms)
        self.regret_row = doubles(regret, len(runs) * self.n_times)
        self.earned_row = doubles(earned, len(runs) * self.n_times)
        self.pulls_row = longs(pulls, len(runs) * self.n_arms)
        self.own_policy = not isinstance(job.policy, Rule)
        self.start = Rule(0) if self.own_policy else job.policy
        self.rule = self.start.reordered(None)
        self.pulls = <int64_t*>self.rule.allocate(self.n_arms * sizeof(int64_t))
        self.letters = <Letter*>self.rule.allocate((self.delay + 1) * sizeof(Letter))
        self.stride = 1 if self.calls_python() else POLL_STEPS

    cdef inline bint calls_python(self) noexcept nogil:
        return self.own_policy or self.kind == ADVERSARY

    cdef int begin_in_python(self, uint64_t key) except -1 with gil:
        if self.own_policy:
            self.select, self.update = self.job.player(branch(key, 0))
        if self.kind == ADVERSARY:
            self.opponent = self.job.opponent(branch(key, 1))
        return 0

    cdef int64_t select_in_python(self) except -1 with gil:
        arm = self.select()
        if (type(arm) is int or isinstance(arm, cnp.integer)) and 0 <= arm < self.n_arms:
            return arm
        return checks.integer("the arm from policy.select()", arm, 0, self.n_arms - 1)

    cdef int update_in_python(self, int64_t arm, double reward) except -1 with gil:
        self.update(arm, reward)
        return 0

    cdef double reward_in_python(self, int64_t arm) except? -1 with gil:
        return self.opponent.play(arm)

    cdef double regret_in_python(self) except? -1 with gil:
        return self.opponent.best_total() - self.earned

    cdef int begin(self) except -1 nogil:
        cdef uint64_t key = branch(self.root, self.run)
        self.rule.copy(self.start)
        self.rule.books.stream, self.key = stream_of(branch(key, 0)), branch(key, 1)
        self.checkpoint = self.slot = 0
        self.lost = self.earned = 0
        memset(self.pulls, 0, self.n_arms * sizeof(int64_t))
        return self.begin_in_python(key) if self.calls_python() else 0

    cdef inline double pull(self, int64_t arm) except? -1 nogil:
        """An arm's nth reward in a run comes from a key of its own, whatever was played."""
        cdef uint64_t key = branch(branch(self.key, arm), self.pulls[arm])
        cdef Stream stream
        self.pulls[arm] += 1
        if self.kind == BERNOULLI:
            return <int64_t>(key >> 11) * (1.0 / 9007199254740992.0) < self.first[arm]
        if self.kind == TABLE:
            return self.first[self.step * self.n_arms + arm]
        if self.kind == ADVERSARY:
            return self.reward_in_python(arm)
        stream = stream_of(key)
        if self.kind == GAUSSIAN:
            return self.first[arm] + self.second[arm] * normal(&stream)
        return beta(&stream, self.first[arm], self.second[arm])

    cdef int play(self, int64_t until) except -1 nogil:
        cdef Letter letter
        while self.step < until:
            if unlikely(self.own_policy):
                letter.arm = self.select_in_python()
            else:
                letter.arm = self.rule.choose()
                self.rule.hold(letter.arm, 1)
            letter.reward, letter.probability = self.pull(letter.arm), self.rule.probability
            self.earned += letter.reward
            self.lost += self.gaps[letter.arm]
            self.step += 1
            if self.delay:
                self.letters[self.slot] = letter
                self.slot = self.slot + 1 if self.slot < self.delay else 0
                if self.step <= self.delay:
                    continue
                letter = self.letters[self.slot]
            if unlikely(self.own_policy):
                self.update_in_python(letter.arm, letter.reward)
                continue
            if unlikely(self.scaled):
                letter.reward = (letter.reward - self.offset) / self.scale
            self.rule.update(letter.arm, letter.reward, letter.probability)
        return 0

    cdef int record(self) except -1 nogil:
        self.regret_row[0] = self.regret_in_python() if self.kind == ADVERSARY else self.lost
        self.earned_row[0] = self.earned
        self.regret_row += 1
        self.earned_row += 1
        self.checkpoint += 1
        if self.step == self.horizon:
            memcpy(self.pulls_row, self.pulls, self.n_arms * sizeof(int64_t))
            self.pulls_row += self.n_arms
            self.run, self.step = self.run + 1, 0
        return 0

    cdef int advance(self, double deadline) except -1 nogil:
        """Play until the deadline. Where it falls changes no result."""
        cdef int64_t steps, budget = self.stride
        while self.run < self.end:
            if self.step == 0:
                self.begin()
            steps = min(budget, self.times[self.checkpoint] - self.step)
            self.play(self.step + steps)
            self.done += steps
            budget -= steps
            if self.step == self.times[self.checkpoint]:
                self.record()
            if budget == 0:
                if seconds() > deadline:
                    break
                budget = self.stride
        return 0


cdef void advance_compiled(Lane lane, double deadline) noexcept nogil:
    """Only Python code can raise, and this lane calls none."""
    lane.advance(deadline)


def drive(list lanes, Watch watch not None):
    """Play all the lanes to their ends, one thread to each."""
    cdef Lane lane
    cdef int i, count = len(lanes)
    cdef double deadline
    cdef uintptr_t[::1] addresses = np.array([id(lane) for lane in lanes], np.uintp)
    while any([lane.run < lane.end for lane in lanes]):
        deadline = seconds() + SLICE_SECONDS
        lane = lanes[0]
        if count == 1 and lane.calls_python():
            lane.advance(deadline)
        else:
            for i in prange(count, nogil=True, num_threads=count, schedule="static"):
                advance_compiled(<Lane><void*>addresses[i], deadline)
        watch.tick(sum([lane.done for lane in lanes]))


def add_within(totals, rewards, double low, double high):
    """Add `rewards` to `totals`, and say whether they all lie from `low` to `high`."""
    cdef int64_t i, size = len(totals)
    cdef double* total = doubles(totals, size)
    cdef const double* reward = doubles(rewards, size)
    cdef bint inside = True
    for i in range(size):
        total[i] += reward[i]
        inside &= (low <= reward[i]) & (reward[i] <= high)
    return inside


def seed_key(rng):
    """The key from which a whole simulation branches."""
    cdef Stream stream
    seed_stream(&stream, rng)
    return stream.a
