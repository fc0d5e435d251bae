"""Put a list of outcomes, in any order, into one sorted row for each pair."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from rlcore._common._arrays cimport doubles, empty, ints, longs, zeros
from rlcore._common._platform cimport prefetch, unlikely
from rlcore._common._runtime cimport Watch

cnp.import_array()

cdef enum:
    SHORT = 12  # a list that insertion sorts fastest
    LOOK_AHEAD = 16

cdef struct Item:
    uint64_t key  # the action in the high half, and the next state in the low
    double reward, chance

cdef struct Output:
    int64_t n_pairs, n_entries
    int64_t* states
    int64_t* actions
    int64_t* offsets
    int32_t* columns
    double* chances
    double* rewards


cdef inline bint before(const Item* a, const Item* b) noexcept nogil:
    """A full order, so that the order of the input cannot change even the rounding."""
    if unlikely(a.key == b.key):
        return a.reward < b.reward or (a.reward == b.reward and a.chance < b.chance)
    return a.key < b.key


cdef void sort(Item* items, int64_t n, Item* spare) noexcept nogil:
    """Merge sort, which stays within bounds even among NaNs. `spare` has room for n / 2."""
    cdef int64_t i, j, half = n >> 1
    cdef Item item
    cdef bint right_first
    if n <= SHORT:
        for i in range(1, n):
            item, j = items[i], i
            while j > 0 and before(&item, items + j - 1):
                items[j] = items[j - 1]
                j -= 1
            items[j] = item
        return
    sort(items, half, spare)
    sort(items + half, n - half, spare)
    if not before(items + half, items + half - 1):
        return
    memcpy(spare, items, half * sizeof(Item))
    i, j = 0, half
    while i < half and j < n:
        right_first = before(items + j, spare + i)
        items[i + j - half] = (items + j if right_first else spare + i)[0]
        j += right_first
        i += 1 - right_first
    memcpy(items + i + j - half, spare + i, (half - i) * sizeof(Item))


cdef void emit(Output* output, int64_t state, const Item* items, int64_t n) noexcept nogil:
    """Append one state's sorted outcomes, adding up those that are alike."""
    cdef Output out = output[0]
    cdef int64_t i
    for i in range(n):
        if i == 0 or items[i].key >> 32 != items[i - 1].key >> 32:
            out.states[out.n_pairs], out.actions[out.n_pairs] = state, items[i].key >> 32
            out.offsets[out.n_pairs] = out.n_entries
            out.n_pairs += 1
        elif (
            items[i].key == items[i - 1].key
            and items[i].reward == items[i - 1].reward
            and items[i - 1].chance >= 0  # a sum must not hide a negative probability
            and items[i].chance >= 0
        ):
            out.chances[out.n_entries - 1] += items[i].chance
            continue
        out.columns[out.n_entries] = <int32_t>items[i].key
        out.chances[out.n_entries], out.rewards[out.n_entries] = items[i].chance, items[i].reward
        out.n_entries += 1
    output[0] = out


cdef object by_state(outcomes, int64_t* ends, int64_t n_states, Watch watch):
    """A counting sort. Returns the items, and leaves in `ends` where each state's stop."""
    cdef int64_t i, n = len(outcomes.states), total = 0
    cdef const int32_t* states = ints(outcomes.states, n)
    cdef const int32_t* actions = ints(outcomes.actions, n)
    cdef const int32_t* next_states = ints(outcomes.next_states, n)
    cdef const double* chances = doubles(outcomes.probabilities, n)
    cdef const double* rewards = doubles(outcomes.rewards, n)
    array = empty(n * sizeof(Item), cnp.NPY_UINT8)
    cdef Item* items = <Item*>cnp.PyArray_DATA(array)
    cdef Item* item
    with watch, nogil:
        for i in range(n):
            ends[states[i]] += 1
        for i in range(n_states):
            ends[i], total = total, total + ends[i]
        for i in range(n):
            if i + LOOK_AHEAD < n:
                prefetch(items + ends[states[i + LOOK_AHEAD]])
            item = items + ends[states[i]]
            ends[states[i]] += 1
            item.key = <uint64_t>actions[i] << 32 | <uint64_t>next_states[i]
            item.reward, item.chance = rewards[i], chances[i]
            if watch.interrupted(10, 0):
                break
    return array


def group(outcomes, int64_t n_states):
    """Sort `Outcomes`, whose numbers the caller has checked.

    Returns each pair's state and action, and the rows: probabilities, columns, offsets and
    rewards. Outcomes with the same next state and the same reward become one.
    """
    cdef Watch watch = Watch("building", progress=False)
    cdef int64_t state, start = 0, longest = 0, n = len(outcomes.states)
    end_array = zeros(n_states, cnp.NPY_INT64)
    cdef int64_t* ends = longs(end_array, n_states)
    item_array = by_state(outcomes, ends, n_states, watch)
    cdef Item* items = <Item*>cnp.PyArray_DATA(item_array)
    for state in range(n_states):
        longest, start = max(longest, ends[state] - start), ends[state]
    spare_array = empty(longest // 2 * sizeof(Item), cnp.NPY_UINT8)
    cdef Item* spare = <Item*>cnp.PyArray_DATA(spare_array)

    states, actions = empty(n, cnp.NPY_INT64), empty(n, cnp.NPY_INT64)
    chances, rewards = empty(n, cnp.NPY_FLOAT64), empty(n, cnp.NPY_FLOAT64)
    columns, offsets = empty(n, cnp.NPY_INT32), empty(n + 1, cnp.NPY_INT64)
    cdef Output out = Output(
        0,
        0,
        longs(states, n),
        longs(actions, n),
        longs(offsets, n + 1),
        ints(columns, n),
        doubles(chances, n),
        doubles(rewards, n),
    )
    start = 0
    with watch, nogil:
        for state in range(n_states):
            sort(items + start, ends[state] - start, spare)
            emit(&out, state, items + start, ends[state] - start)
            if watch.interrupted(20 * (ends[state] - start), 0):
                break
            start = ends[state]
    out.offsets[out.n_pairs] = out.n_entries
    offsets.resize(out.n_pairs + 1, refcheck=False)
    for array in (chances, columns, rewards):
        array.resize(out.n_entries, refcheck=False)
    return states[: out.n_pairs], actions[: out.n_pairs], (chances, columns, offsets, rewards)
