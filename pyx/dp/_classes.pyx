"""The classes of a policy's chain, and the order in which to eliminate its states."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t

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
