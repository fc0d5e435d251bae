"""The classes of a policy's chain: the order in which to eliminate states, and where to anchor."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

from rlcore._common._arrays cimport bools, empty, ints, longs, zeros
from rlcore.dp._chain cimport Chain
from rlcore.dp._graph cimport label_components
from rlcore.model._rows cimport Model

cnp.import_array()


def classify(Chain chain not None):
    """Each state's class, numbered downstream first, and which classes go on for ever."""
    cdef int64_t state, entry, n = chain.n
    chain.pack()
    cdef const Model* model = &chain.packed
    labels = empty(n, cnp.NPY_INT32)
    cdef int32_t* label = ints(labels, n)
    cdef int64_t count = label_components(model, NULL, label, chain.watch)
    closed = empty(count, cnp.NPY_BOOL)
    closed.fill(True)
    cdef uint8_t* endless = bools(closed, count)
    for state in range(n):
        if chain.pairs[state] < 0:
            endless[label[state]] = False
        if count > 1 and endless[label[state]]:
            for entry in range(model.first_entry[state], model.first_entry[state + 1]):
                if label[model.columns[entry]] != label[state] and model.probabilities[entry] > 0:
                    endless[label[state]] = False
    return labels, closed


cdef inline int64_t next_state(const Model* model, int64_t state, uint64_t* noise) noexcept nogil:
    """A draw from the state's row. A fixed sequence serves, so that runs repeat."""
    noise[0] = noise[0] * <uint64_t>6364136223846793005 + <uint64_t>1442695040888963407
    cdef double left = (noise[0] >> 11) * 2.0 ** -53
    cdef int64_t entry
    for entry in range(model.first_entry[state], model.first_entry[state + 1]):
        left -= model.probabilities[entry]
        if left < 0:
            return model.columns[entry]
    return state


def busy_states(Chain chain not None, labels not None, closed not None):
    """For each endless class, in order of its first state, the one that a walk visits most.

    Values are measured from an anchor, and lose their digits if the chain rarely returns to it.
    """
    cdef int64_t start, step, state, best, length, count = 0, n = chain.n
    cdef const int32_t* label = ints(labels, n)
    cdef const uint8_t* endless = bools(closed, len(closed))
    result, counts = empty(len(closed), cnp.NPY_INT64), zeros(2 * n, cnp.NPY_INT32)
    cdef int64_t* busiest = longs(result, len(closed))
    cdef int32_t* visits = ints(counts, 2 * n)
    cdef int32_t* sizes = visits + n
    cdef uint64_t noise = 0
    chain.pack()
    with nogil:
        for state in range(n):
            sizes[label[state]] += endless[label[state]]
        for start in range(n):
            length, sizes[label[start]] = sizes[label[start]], 0
            if length == 0:
                continue
            best = state = start
            length = min(length + 16, 2**30) if length > 1 else 0
            for step in range(length):
                state = next_state(&chain.packed, state, &noise)
                visits[state] += 2 * step >= length
                best = state if visits[state] > visits[best] else best
            busiest[count] = best
            count += 1
    return result[:count]


def elimination_order(Chain chain not None, labels not None, anchors):
    """The states that are neither terminal nor anchors, class by class."""
    cdef int64_t state, size = 0, n = chain.n
    cdef const int32_t* label = ints(labels, n)
    counts, order = zeros(n + 1, cnp.NPY_INT64), empty(n, cnp.NPY_INT64)
    left_out = zeros(n, cnp.NPY_BOOL)
    if anchors is not None:
        left_out[anchors] = True
    cdef uint8_t* skip = bools(left_out, n)
    cdef int64_t* first = longs(counts, n + 1)
    cdef int64_t* out = longs(order, n)
    for state in range(n):
        skip[state] |= chain.pairs[state] < 0
        first[label[state] + 1] += not skip[state]
    for state in range(n):
        first[state + 1] += first[state]
    size = first[n]
    for state in range(n):
        if not skip[state]:
            out[first[label[state]]] = state
            first[label[state]] += 1
    return order[:size]
