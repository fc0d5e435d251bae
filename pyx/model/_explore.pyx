"""A breadth-first search of the states that a user's functions can reach."""

cimport cython
cimport numpy as cnp
from cpython.float cimport PyFloat_AsDouble
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t

from rlcore._common._arrays cimport doubles, empty, ints
from rlcore._common._platform cimport unlikely
from rlcore._common._runtime cimport Watch
from rlcore.model._codebook cimport Codebook

import numpy as np

from rlcore._common import checks
from rlcore._common.memory import require_memory

cnp.import_array()

cdef enum:
    FIRST_CAPACITY = 1024
    BYTES_PER_OUTCOME = 72  # at the peak, when the outcomes are sorted
    LEAST_LIMIT = 1_000_000  # on what one call may yield

cdef object SINGLE = np.float32
cdef tuple NUMBERS = (np.integer, int, np.floating)


@cython.final
cdef class Explorer:
    """Calls `actions` and `outcomes` once for each state and pair, and keeps what they yield."""

    cdef readonly Codebook states, actions
    cdef readonly double rounding
    cdef object list_actions, list_outcomes, noun
    cdef double barred
    cdef int64_t max_states, max_yields, size, capacity, done
    cdef list columns
    cdef int32_t* origins
    cdef int32_t* choices
    cdef int32_t* targets
    cdef double* chances
    cdef double* rewards
    cdef Watch watch

    def __cinit__(self, actions, outcomes, bint minimize, int64_t max_states):
        self.states, self.actions = Codebook(), Codebook()
        self.list_actions, self.list_outcomes = actions, outcomes
        self.noun, self.barred = ("cost", INFINITY) if minimize else ("reward", -INFINITY)
        self.max_states, self.max_yields = max_states, max(max_states, <int64_t>LEAST_LIMIT)
        self.columns = [empty(0, kind) for kind in [cnp.NPY_INT32] * 3 + [cnp.NPY_FLOAT64] * 2]

    cdef int grow(self) except -1:
        require_memory(f"a model of over {self.size:,} outcomes", BYTES_PER_OUTCOME * self.size)
        cdef int64_t capacity = max(4 * self.capacity, <int64_t>FIRST_CAPACITY)
        for i, old in enumerate(self.columns):
            self.columns[i] = np.empty(capacity, old.dtype)
            self.columns[i][: self.size] = old
        self.capacity = capacity
        self.origins = ints(self.columns[0], capacity)
        self.choices = ints(self.columns[1], capacity)
        self.targets = ints(self.columns[2], capacity)
        self.chances = doubles(self.columns[3], capacity)
        self.rewards = doubles(self.columns[4], capacity)
        return 0

    cdef double as_number(self, value, name) except? -1:
        if isinstance(value, float) or type(value) is int:
            return PyFloat_AsDouble(value)
        if isinstance(value, SINGLE):
            self.rounding = 2.0 ** -24
        elif not isinstance(value, NUMBERS):
            return checks.real(f"the {name} of an outcome", value)
        return value

    cdef int32_t state_number(self, state) except -1:
        cdef int32_t number
        try:
            number = self.states.number(state)
        except TypeError as error:
            raise TypeError(
                f"a state must be hashable, like a number, a string or a tuple, not {state!r}"
            ) from error
        if unlikely(number >= self.max_states):
            raise ValueError(
                f"the model has more than max_states={self.max_states:,} states, and the latest "
                f"is {state!r}; bound the states that outcomes yields, or raise max_states"
            )
        return number

    cdef int check_count(self, int64_t count, name) except -1:
        if unlikely(count > self.max_yields):
            raise ValueError(
                f"one call of {name} yielded more than {self.max_yields:,} items; "
                "make it end, or raise max_states"
            )
        if self.watch.interrupted(1000, self.done):
            self.watch.tick(self.done)
        return 0

    cdef int visit_pair(self, state, action) except -1:
        cdef int32_t choice, target
        cdef int64_t count = 0, start = self.size
        cdef double p, r
        try:
            choice = self.actions.number(action)
        except TypeError as error:
            raise TypeError(
                f"an action must be hashable, like a number, a string or a tuple, not {action!r}"
            ) from error
        for outcome in yielded(self.list_outcomes(state, action), "outcomes"):
            try:
                chance, next_state, reward = outcome
            except (TypeError, ValueError):
                raise TypeError(
                    f"outcomes must yield (probability, next_state, {self.noun}), not {outcome!r}"
                ) from None
            p = <double>chance if type(chance) is float else self.as_number(chance, "probability")
            count += 1
            if count & 63 == 0:
                self.check_count(count, "outcomes")
            if p == 0:
                continue
            if unlikely(not 0 < p < 2):
                raise ValueError(f"outcomes yielded {outcome!r}; a probability is from 0 to 1")
            r = <double>reward if type(reward) is float else self.as_number(reward, self.noun)
            # A barred action is never taken, so where it would lead need not be a state.
            target = self.done if r == self.barred else self.state_number(next_state)
            if unlikely(self.size == self.capacity):
                self.grow()
            self.origins[self.size], self.choices[self.size] = self.done, choice
            self.targets[self.size] = target
            self.chances[self.size], self.rewards[self.size] = p, r
            self.size += 1
        if self.size == start:
            raise ValueError(
                "outcomes yielded nothing that can happen; leave the action out of actions(state)"
            )
        return 0

    cdef int visit(self, state) except -1:
        cdef int64_t count = 0
        cdef bint in_pair = False
        try:
            for action in yielded(self.list_actions(state), "actions"):
                count += 1
                self.check_count(count, "actions")
                in_pair = True
                self.visit_pair(state, action)
                in_pair = False
        except Exception as error:
            error.add_note(f"in state {state!r}" + (f", action {action!r}" if in_pair else ""))
            raise
        return self.check_count(0, "actions")

    def run(self, starts, bint progress):
        """Explore from the starts. Returns the columns of `Outcomes`, and how many starts."""
        cdef int64_t n_starts = 0
        self.watch = Watch("exploring", None, progress, "state")
        with self.watch:
            for count, state in enumerate(starts):
                self.state_number(state)
                self.check_count(count, "start_states")
            n_starts = len(self.states.labels)
            while self.done < len(self.states.labels):
                self.visit(self.states.labels[self.done])
                self.done += 1
        columns, self.columns = self.columns, None
        return [column[: self.size] for column in columns], n_starts


cdef inline object yielded(result, name):
    """What a user's function returned, if it can be a series of items."""
    if unlikely(result is None or isinstance(result, str)):
        raise TypeError(f"{name} must return a list or yield its items, not return {result!r}")
    return result
