"""The graph of a model: strong components, end components and searches backward.

An edge is an entry of positive probability, however small. `keep` and `allowed` are masks of
the pairs that count. Nothing here is recursive.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t
from libc.string cimport memset

from rlcore._common._arrays cimport bools, empty, ints, longs, zeros
from rlcore._common._runtime cimport Watch
from rlcore.model._rows cimport Model, Rows, column_of

cnp.import_array()


cdef struct Frame:
    int64_t pair, entry
    int32_t state, lowest


cdef int64_t label_components(
    const Model* model, const uint8_t* keep, int32_t* labels, Watch watch
) except -1:
    """Number the strong components so that no edge leads to a higher one (Tarjan, 1972)."""
    cdef int64_t n = model.n_states
    memory, integers = empty(n * sizeof(Frame), cnp.NPY_UINT8), zeros(2 * n, cnp.NPY_INT32)
    cdef Frame* frames = <Frame*>cnp.PyArray_DATA(memory)
    # 0 before a state is met, its place in `pending` while it is there, and then INT32_MAX.
    cdef int32_t* places = ints(integers, 2 * n)
    cdef int32_t* pending = places + n
    cdef int64_t root, depth, state, pair, entry, target, count = 0, n_pending = 0
    cdef int32_t lowest
    with nogil:
        for root in range(n):
            target, depth = -1 if places[root] else root, -1
            while target >= 0 or depth >= 0:
                if target >= 0:
                    if watch.interrupted(10 * model.longest_row, -1):
                        break
                    pending[n_pending] = target
                    n_pending, depth, pair = n_pending + 1, depth + 1, model.first_pair[target]
                    places[target] = n_pending
                    frames[depth] = Frame(pair, model.first_entry[pair], target, n_pending)
                state, lowest, target = frames[depth].state, frames[depth].lowest, -1
                pair, entry = frames[depth].pair, frames[depth].entry
                while target < 0 and pair < model.first_pair[state + 1]:
                    if keep != NULL and not keep[pair]:
                        entry = model.first_entry[pair + 1]
                    while entry < model.first_entry[pair + 1]:
                        if model.probabilities[entry] > 0:
                            if places[column_of(model, pair, entry)] == 0:
                                target = column_of(model, pair, entry)
                                break
                            lowest = min(lowest, places[column_of(model, pair, entry)])
                        entry += 1
                    pair += target < 0
                if target >= 0:
                    frames[depth] = Frame(pair, entry, state, lowest)
                    continue
                depth -= 1
                if lowest < places[state]:
                    frames[depth].lowest = min(frames[depth].lowest, lowest)
                    continue
                while n_pending >= lowest:
                    n_pending -= 1
                    labels[pending[n_pending]], places[pending[n_pending]] = count, INT32_MAX
                count += 1
            if watch.stopped:
                break
    watch.tick(-1)
    return count


def strong_components(Rows rows not None, keep, Watch watch not None):
    """How many there are, and each state's; no edge leads to a higher number."""
    labels = empty(rows.model.n_states, cnp.NPY_INT32)
    cdef int32_t* out = ints(labels, rows.model.n_states)
    cdef const uint8_t* kept = bools(keep, rows.model.n_pairs)
    return label_components(&rows.model, kept, out, watch), labels


cdef inline bint leaves(
    const Model* model, int64_t pair, const int32_t* labels, int64_t home
) noexcept nogil:
    """Whether the pair can reach a label other than `home`; without labels, another state."""
    cdef int64_t entry, column
    for entry in range(model.first_entry[pair], model.first_entry[pair + 1]):
        column = column_of(model, pair, entry)
        if (column if labels == NULL else labels[column]) != home:
            if model.probabilities[entry] > 0:
                return True
    return False


def leaving_pairs(Rows rows not None, labels):
    """Which pairs can lead to a state with another label, or without labels, to another state."""
    cdef const Model* model = &rows.model
    cdef const int32_t* own = ints(labels, model.n_states)
    result = empty(model.n_pairs, cnp.NPY_BOOL)
    cdef uint8_t* out = bools(result, model.n_pairs)
    cdef int64_t state, pair
    with nogil:
        for state in range(model.n_states):
            for pair in range(model.first_pair[state], model.first_pair[state + 1]):
                out[pair] = leaves(model, pair, own, state if own == NULL else own[state])
    return result


def states_with(Rows rows not None, pairs not None):
    """Which states have a pair in this mask."""
    cdef const Model* model = &rows.model
    cdef const uint8_t* marked = bools(pairs, model.n_pairs)
    result = empty(model.n_states, cnp.NPY_BOOL)
    cdef uint8_t* out = bools(result, model.n_states)
    cdef int64_t state, pair
    for state in range(model.n_states):
        pair = model.first_pair[state]
        while pair < model.first_pair[state + 1] and not marked[pair]:
            pair += 1
        out[state] = pair < model.first_pair[state + 1]
    return result


def has_sink(Rows rows not None):
    """Whether some state is terminal, or cannot be left."""
    cdef const Model* model = &rows.model
    cdef int64_t state, pair
    for state in range(model.n_states):
        pair = model.first_pair[state]
        while pair < model.first_pair[state + 1] and not leaves(model, pair, NULL, state):
            pair += 1
        if pair == model.first_pair[state + 1]:
            return True
    return False


def depth(Rows rows not None):
    """The most steps that any of a few states needs to reach many others, or all that it can.

    It is 3 to 6 where transitions are scattered, and dozens on a lattice.
    """
    cdef const Model* model = &rows.model
    cdef int64_t n = model.n_states, enough = min(n // 2, 2000), deepest = 0
    seen, memory = zeros(n, cnp.NPY_INT32), empty(enough + 1, cnp.NPY_INT64)
    cdef int32_t* marks = ints(seen, n)
    cdef int64_t* queue = longs(memory, enough + 1)
    cdef int64_t trial, head, tail, level_end, steps, pair, entry, column
    for trial in range(1, 4):
        queue[0], head, tail, level_end, steps = trial * 2654435761 % n, 0, 1, 0, 0
        marks[queue[0]] = trial
        while head < tail <= enough:
            if head == level_end:
                level_end, steps = tail, steps + 1
            for pair in range(model.first_pair[queue[head]], model.first_pair[queue[head] + 1]):
                for entry in range(model.first_entry[pair], model.first_entry[pair + 1]):
                    column = column_of(model, pair, entry)
                    if marks[column] != trial and model.probabilities[entry] > 0 and tail <= enough:
                        marks[column], queue[tail] = trial, column
                        tail += 1
            head += 1
        deepest = max(deepest, steps)
    return deepest


@cython.final
cdef class Predecessors:
    """For each state, the pairs among `keep` that can lead to it from another state."""

    cdef Rows rows
    cdef Watch watch
    cdef object arrays
    cdef int64_t* first
    cdef int64_t* pairs
    cdef int32_t* owners

    def __cinit__(self, Rows rows not None, keep, Watch watch not None):
        cdef const Model* model = &rows.model
        cdef const uint8_t* kept = bools(keep, model.n_pairs)
        cdef int64_t state, pair, entry, column, turn, n = model.n_states
        first, owners = zeros(n + 2, cnp.NPY_INT64), empty(model.n_pairs, cnp.NPY_INT32)
        self.rows, self.watch = rows, watch
        self.first, self.owners = longs(first, n + 2), ints(owners, model.n_pairs)
        # The first turn counts, and the second fills in.
        for turn in range(2):
            with nogil:
                for state in range(n):
                    for pair in range(model.first_pair[state], model.first_pair[state + 1]):
                        self.owners[pair] = state
                        if kept != NULL and not kept[pair]:
                            continue
                        for entry in range(model.first_entry[pair], model.first_entry[pair + 1]):
                            column = column_of(model, pair, entry)
                            if column != state and model.probabilities[entry] > 0:
                                if turn == 1:
                                    self.pairs[self.first[column + 1]] = pair
                                self.first[column + 2 - turn] += 1
                    if watch.interrupted(10 * model.longest_row, -1):
                        break
            watch.tick(-1)
            if turn == 0:
                for state in range(n):
                    self.first[state + 2] += self.first[state + 1]
                pairs = empty(self.first[n + 1], cnp.NPY_INT64)
                self.pairs = longs(pairs, self.first[n + 1])
        self.arrays = first, owners, pairs

    def search(self, sources not None, allowed=None):
        """Breadth first, backward from the states `sources`, which must be distinct.

        Returns the states reached, in order, and for each state a pair that can lead one step
        nearer: -1 at the sources, and -2 at the states not reached.
        """
        cdef int64_t i, pair, head = 0, tail = len(sources), n = self.rows.model.n_states
        cdef const int64_t* starts = longs(sources, tail)
        cdef const uint8_t* usable = bools(allowed, self.rows.model.n_pairs)
        order, ways = empty(n, cnp.NPY_INT64), empty(n, cnp.NPY_INT64)
        cdef int64_t* queue = longs(order, n)
        cdef int64_t* way = longs(ways, n)
        with nogil:
            for i in range(n):
                way[i] = -2
            for i in range(tail):
                queue[i], way[starts[i]] = starts[i], -1
            while head < tail < n and not self.watch.interrupted(100, -1):
                for i in range(self.first[queue[head]], self.first[queue[head] + 1]):
                    pair = self.pairs[i]
                    if way[self.owners[pair]] == -2 and (usable == NULL or usable[pair]):
                        way[self.owners[pair]], queue[tail] = pair, self.owners[pair]
                        tail += 1
                head += 1
        self.watch.tick(-1)
        return order[:tail], ways

    def prune(self, moving not None, spared):
        """Clear from `moving` each pair that can lead to a state which has none left in it.

        `moving` must hold only pairs that can leave their state. States in the mask `spared`
        need none.
        """
        cdef const Model* model = &self.rows.model
        cdef int64_t i, state, pair, head = 0, tail = 0, n = model.n_states
        cdef uint8_t* live = bools(moving, model.n_pairs)
        cdef const uint8_t* safe = bools(spared, n)
        memory = empty(2 * n, cnp.NPY_INT32)
        cdef int32_t* counts = ints(memory, 2 * n)
        cdef int32_t* queue = counts + n
        with nogil:
            memset(counts, 0, n * sizeof(int32_t))
            for state in range(n):
                counts[state] = safe != NULL and safe[state]
                for pair in range(model.first_pair[state], model.first_pair[state + 1]):
                    counts[state] += live[pair]
                if counts[state] == 0:
                    queue[tail] = state
                    tail += 1
            while head < tail and not self.watch.interrupted(100, -1):
                for i in range(self.first[queue[head]], self.first[queue[head] + 1]):
                    pair = self.pairs[i]
                    if live[pair]:
                        live[pair], state = False, self.owners[pair]
                        counts[state] -= 1
                        if counts[state] == 0:
                            queue[tail] = state
                            tail += 1
                head += 1
        self.watch.tick(-1)
