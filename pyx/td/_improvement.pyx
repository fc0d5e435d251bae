"""The greedy step of LSPI."""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t

from rlcore._common._arrays cimport bools, doubles, longs
from rlcore._common._sizes cimport largest_size

cnp.import_array()

# A policy changes only for a gain above this share of the largest value: less may be rounding.
cdef double TIE = 1e-9


def improve_policy(policy not None, scores not None, tried):
    """Move each row's action to its best tried one, in place. Returns the largest gain taken."""
    cdef int64_t t, action, best, n = len(policy), width = scores.shape[1]
    cdef int64_t* actions = longs(policy, n)
    cdef const double* row = doubles(scores, n * width)
    cdef const uint8_t* allowed = bools(tried, n * width)
    cdef double gain, most = 0, tie
    with nogil:
        tie = TIE * largest_size(row, n * width)
        for t in range(n):
            best = actions[t]
            for action in range(width):
                if allowed == NULL or allowed[t * width + action]:
                    best = action if row[action] > row[best] else best
            gain = row[best] - row[actions[t]]
            if gain > tie:
                actions[t], most = best, max(most, gain)
            row += width
    return most
