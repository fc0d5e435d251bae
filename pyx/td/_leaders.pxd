# Each state's best action, kept up to date, for a table without traces. A step then changes one
# value, and seldom needs to look at the other actions.
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t

from rlcore._common._platform cimport flat_int, flat_void, unlikely
from rlcore._common._random cimport below, uniform
from rlcore.td._actions cimport Actor, Choices, action_at, pick_best, score
from rlcore.td._encoder cimport TABLE, View
from rlcore.td._state cimport Core


cdef struct Leader:
    double best, rival  # no other action scores above `rival`
    int32_t place  # among the state's choices, where there is no tie
    int32_t ties  # how many actions score `best`; 0 if the record is out of date


cdef inline flat_void refresh(
    Leader* leader, const Core* core, Actor* actor, const View* x, const Choices* choices
) noexcept nogil:
    cdef double value, best, rival = -INFINITY
    cdef int32_t k, ties = 0, place = 0
    if not unlikely(leader.ties == 0):
        return
    best = score(core, TABLE, x, choices, actor.sign, actor.scores)
    for k in range(choices.n):
        value = actor.scores[action_at(choices, k)]
        ties += value == best
        place = k if value == best else place
        rival = max(rival, -INFINITY if value == best else value)
    leader.best, leader.rival, leader.place, leader.ties = best, rival, place, ties


cdef inline flat_int pick_leader(
    const Leader* leader, const Core* core, Actor* actor, const View* x, const Choices* choices
) noexcept nogil:
    """As `pick`, with the same draws."""
    if unlikely(uniform(&actor.stream) < actor.epsilon):
        return below(&actor.stream, choices.n)
    if unlikely(leader.ties > 1):
        score(core, TABLE, x, choices, actor.sign, actor.scores)
        return pick_best(&actor.stream, choices, actor.scores, leader.best)
    return leader.place


cdef inline flat_void revise(Leader* leader, double old, double new) noexcept nogil:
    """Note that the score of one action has changed."""
    if old != leader.best and new < leader.best:
        leader.rival = max(leader.rival, new)
    elif old == leader.best and leader.ties == 1 and new > leader.rival:
        leader.best = new
    elif new != old:
        leader.ties = 0
