# Textbook TD(λ) with a constant step on dense vectors, in one pass over the features per step.
#
# A step's change to the weights is held back, and made during the next pass. A short pass would
# then mostly wait for the error before it, so short vectors are `LAGGED`, and hold back two
# changes. With d = discount * x' - x, and the last step's trace z,
#
#     error = reward + w·d + (the last error) * z·d,
#
# and the processor can overlap neighbouring passes.
from libc.math cimport fabs
from libc.stdint cimport int64_t

from rlcore._common._platform cimport Apart, flat_double, flat_int, flat_void, prefetch, unlikely
from rlcore._common._sizes cimport largest_size
from rlcore.td._core cimport prune_dense
from rlcore.td._schedule cimport CONSTANT
from rlcore.td._state cimport ACCUMULATING, Core, History
from rlcore.td._steps cimport Steps, ends_episode
from rlcore.td._vectors cimport add_sixteen

cdef enum:
    LEAST_STRETCH = 16  # fewer steps do not repay opening and clearing a backlog
    MOST_LAGGED = 96  # features
    LOOK_AHEAD = 256  # numbers


cdef enum Form:
    LAGGED
    PLAIN
    CHAINED  # each state is the next state before it, in the same memory, and is read only once


cdef struct Backlog:
    # The true weights are the core's + older_error * older + newer_error * newer.
    double* older
    double* newer
    double older_error, newer_error


cdef struct Pass:
    Form form  # callers fix this and `traced`, so that the other cases fold away
    bint traced
    int64_t n
    double step, discount, decay, per_step, per_decay


cdef inline flat_void visit(
    const Pass* plan, double* weight, double* older, double newer, double* x, double following,
    double error, double* settled, double* pending,
) noexcept nogil:
    """One feature's share of a pass. Where the form is `CHAINED`, `x` is step * the state.

    Each input is used once. GCC would otherwise load it twice, and loads bound the speed.
    """
    cdef double change, added, kept = plan.decay * newer if plan.traced else newer
    if plan.form == CHAINED:
        added = x[0]
        x[0] = plan.step * following
        change = plan.discount * x[0] - added
    else:
        added = plan.step * x[0]
        change = (plan.discount * plan.step) * following - added
    weight[0] += error * (older[0] if plan.form == LAGGED else kept)
    settled[0] += weight[0] * change
    if plan.form == LAGGED:
        pending[0] += kept * change
    older[0] = kept + added if plan.traced else added


cdef inline flat_double weighed(
    const Pass* plan, double settled, double share, double pending
) noexcept nogil:
    settled *= plan.per_step
    return settled + share * pending if plan.form == LAGGED else settled


cdef inline flat_double sweep(
    const Pass* plan, const Backlog* backlog, Apart weights, Apart older, Apart newer, Apart x,
    const double* following, double reward,
) noexcept nogil:
    """Make the oldest change, write the step's trace over `older`, and return its error."""
    cdef double[16] settled_parts, pending_parts
    cdef double settled = 0, pending = 0, error = backlog.older_error
    cdef double share = backlog.newer_error * (plan.per_decay * plan.per_step)
    cdef int64_t block, k, i, blocks = plan.n >> 4
    if plan.form != LAGGED:
        error = backlog.newer_error * plan.per_decay
    if plan.n & 15:
        for i in range(16 * blocks, plan.n):
            visit(
                plan, weights + i, older + i, newer[i], x + i, following[i], error,
                &settled, &pending,
            )
        reward += weighed(plan, settled, share, pending)
    if blocks == 0:
        return reward
    for k in range(16):
        settled_parts[k] = pending_parts[k] = 0
    for block in range(blocks):
        for k in range(LOOK_AHEAD, LOOK_AHEAD + 16, 8):
            prefetch(following + 16 * block + k)
            if plan.form == PLAIN:
                prefetch(x + 16 * block + k)
        for k in range(16):
            i = 16 * block + k
            visit(
                plan, weights + i, older + i, newer[i], x + i, following[i], error,
                settled_parts + k, pending_parts + k,
            )
    return reward + weighed(plan, add_sixteen(settled_parts), share, add_sixteen(pending_parts))


cdef inline flat_void clear_backlog(const Backlog* backlog, Core* core) noexcept nogil:
    """Bring the core up to date. A step that was refused may have left NaN in `older`."""
    cdef int64_t k, n = core.n_features
    if backlog.older_error != 0:
        for k in range(n):
            core.weights[k] += backlog.older_error * backlog.older[k]
    for k in range(n):
        core.weights[k] += backlog.newer_error * backlog.newer[k]
    for k in range(n):
        core.traces[k] = core.decay * backlog.newer[k]
    for k in range(n):
        core.spare_traces[k] = 0


cdef inline flat_int overlap_as(
    Core* core, const Steps* steps, int64_t start, int64_t stop, Form form, bint traced
) noexcept nogil:
    cdef History* history = &core.history
    cdef int64_t k, t = start, n = core.n_features
    cdef double error, step = core.schedule.scale, limit = history.error_limit
    cdef Pass plan = Pass(
        form, traced, n, step, core.discount, core.decay, 1 / step, 1 / core.decay if traced else 1
    )
    cdef Backlog backlog = Backlog(core.spare_traces, core.traces, 0, 0)
    cdef double* weights = core.weights
    cdef double* carried = core.spare_state
    cdef double* x = <double*>steps.states.values + start * n
    cdef const double* following = steps.next_states.values + start * n
    cdef const double* rewards = steps.rewards
    # The core's traces have had their decay, and a pass gives it to them again.
    for k in range(n):
        core.traces[k] *= plan.per_decay
    for k in range(n if form == CHAINED else 0):
        carried[k] = step * x[k]
    while t < stop and not unlikely(ends_episode(steps, t)):
        error = sweep(
            &plan, &backlog, weights, backlog.older, backlog.newer,
            carried if form == CHAINED else x, following, rewards[t],
        )
        backlog.older_error = 0
        if form != LAGGED:
            backlog.newer_error = 0
        if unlikely(not fabs(error) <= limit):
            break
        backlog = Backlog(backlog.newer, backlog.older, backlog.newer_error, error)
        if traced:
            prune_dense(core, backlog.newer)
        history.steps += 1
        t, x, following = t + 1, x + n, following + n
    clear_backlog(&backlog, core)
    history.largest_reward = max(history.largest_reward, largest_size(rewards + start, t - start))
    history.episode_steps += t - start
    history.longest_episode = max(history.longest_episode, history.episode_steps)
    return t


cdef inline flat_int overlap(
    Core* core, const Steps* steps, int64_t start, int64_t stop, bint traced
) noexcept nogil:
    """Learn from steps until one ends an episode, or has an error that `admit` must judge."""
    if core.n_features <= MOST_LAGGED:
        return overlap_as(core, steps, start, stop, LAGGED, traced)
    if steps.next_states.values == steps.states.values + core.n_features:
        return overlap_as(core, steps, start, stop, CHAINED, traced)
    return overlap_as(core, steps, start, stop, PLAIN, traced)


cdef inline flat_int can_overlap(const Core* core, const Steps* steps) noexcept nogil:
    """A pass multiplies by the step and the decay and then divides, so neither may be extreme."""
    return (
        not (core.average or core.offline)
        and core.schedule.rule == CONSTANT
        and 1e-30 < core.schedule.scale < 1e30
        and (not core.traced or (core.trace == ACCUMULATING and core.decay > 1e-30))
        and steps.states.values != NULL
        and steps.next_states.values != NULL
    )


cdef inline flat_int next_stretch(
    const Core* core, const Steps* steps, int64_t t, int64_t stop
) noexcept nogil:
    """The first step from `t` on that starts a stretch worth overlapping, or else `stop`."""
    cdef int64_t start = t
    if stop - t < LEAST_STRETCH or not can_overlap(core, steps):
        return stop
    while t < stop:
        t += 1
        if ends_episode(steps, t - 1):
            start = t
        elif t - start == LEAST_STRETCH:
            return start
    return stop
