"""The sums that `evaluate_log` needs, in one pass over a log."""

cimport numpy as cnp
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t

from rlcore._common._arrays cimport doubles

cnp.import_array()


def weighted_sums(target, rewards, logged):
    """With w = target / logged and d = reward - the first reward:

    the sums of w, w^2, w d, w^2 d and w^2 d^2; the largest w; the least and the greatest
    reward; and whether every number was valid.
    """
    cdef int64_t i, size = len(rewards)
    cdef const double* wanted = doubles(target, size)
    cdef const double* reward = doubles(rewards, size)
    cdef const double* had = doubles(logged, size)
    cdef double w, wd, sum_w = 0, sum_ww = 0, sum_wd = 0, sum_wwd = 0, sum_wwdd = 0
    cdef double heaviest = 0, least = INFINITY, greatest = -INFINITY
    cdef double lowest_chance = 1, highest_chance = 0, lowest_target = 0
    with nogil:
        for i in range(size):
            w = wanted[i] / had[i]
            wd = w * (reward[i] - reward[0])
            sum_w += w
            sum_ww += w * w
            sum_wd += wd
            sum_wwd += w * wd
            sum_wwdd += wd * wd
            heaviest = max(heaviest, w)
            least, greatest = min(least, reward[i]), max(greatest, reward[i])
            lowest_chance, lowest_target = min(lowest_chance, had[i]), min(lowest_target, wanted[i])
            highest_chance = max(highest_chance, max(had[i], wanted[i]))
    # A NaN or an infinity anywhere reaches the sums of squares.
    valid = lowest_chance > 0 and lowest_target >= 0 and highest_chance <= 1
    valid = valid and fabs(sum_ww + sum_wwdd) < INFINITY
    return (sum_w, sum_ww, sum_wd, sum_wwd, sum_wwdd), heaviest, (least, greatest), valid
