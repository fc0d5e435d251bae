# Textbook TD(λ) with a constant step on dense vectors, in one pass over the features per step.
#
# A step's change to the weights is held back, and made during the pass of a later step. Long
# vectors hold back one change. A short pass would then mostly wait for the error before it, so
# short vectors are `lagged`, and hold back two. With d = discount * x' - x, and the last
# step's trace z,
#
#     error = reward + w·d + (the last error) * z·d,
#
# and the processor can overlap neighbouring passes.
from libc.stdint cimport int64_t

from rlcore._common._platform cimport flat_double, flat_int, flat_void, prefetch
from rlcore.td._schedule cimport CONSTANT
from rlcore.td._state cimport ACCUMULATING, Core
from rlcore.td._vectors cimport Apart, add_sixteen

cdef enum:
    MOST_LAGGED = 96  # features
    LOOK_AHEAD = 256  # numbers


cdef struct Backlog:
    # The true weights are the core's + older_error * older + newer_error * newer.
    double* older
    double* newer
    double older_error, newer_error


cdef struct Pass:
    bint lagged, traced  # callers fix these, so that the other cases fold away
    int64_t n
    double step, discounted_step, per_step, decay, per_decay, per_both


cdef inline flat_int can_overlap(const Core* core) noexcept nogil:
    """A pass multiplies by the step and the decay and then divides, so neither may be extreme."""
    return (
        not (core.average or core.offline)
        and core.schedule.rule == CONSTANT
        and 1e-30 < core.schedule.scale < 1e30
        and (not core.traced or (core.trace == ACCUMULATING and core.decay > 1e-30))
    )


cdef inline flat_void open_backlog(
    Backlog* backlog, Pass* plan, Core* core, bint lagged, bint traced
) noexcept nogil:
    cdef int64_t k
    cdef double step = core.schedule.scale, per_decay = 1 / core.decay if traced else 1
    plan[0] = Pass(
        lagged, traced, core.n_features, step, step * core.discount, 1 / step, core.decay,
        per_decay, per_decay / step,
    )
    backlog[0] = Backlog(core.spare_traces, core.traces, 0, 0)
    # The core's traces have had their decay, and a pass gives it to them again.
    for k in range(core.n_features):
        core.traces[k] *= per_decay


cdef inline flat_void visit(
    const Pass* plan, double* weight, double* older, double newer, double x, double following,
    double error, double* settled, double* pending,
) noexcept nogil:
    """One feature's share of a pass.

    Each input is used once. GCC would otherwise load it twice, and loads bound the speed.
    """
    cdef double added = plan.step * x, kept = plan.decay * newer if plan.traced else newer
    cdef double change = plan.discounted_step * following - added
    weight[0] += error * (older[0] if plan.lagged else kept)
    settled[0] += weight[0] * change
    if plan.lagged:
        pending[0] += kept * change
    older[0] = kept + added if plan.traced else added


cdef inline flat_double weighed(
    const Pass* plan, double settled, double share, double pending
) noexcept nogil:
    return plan.per_step * settled + share * pending if plan.lagged else plan.per_step * settled


cdef inline flat_double sweep(
    const Pass* plan, Apart weights, Apart older, Apart newer, const double* x,
    const double* following, double older_error, double newer_error, double reward,
) noexcept nogil:
    cdef double[16] settled_parts, pending_parts
    cdef double settled = 0, pending = 0
    cdef int64_t block, k, i, blocks = plan.n >> 4
    cdef double error = older_error if plan.lagged else newer_error * plan.per_decay
    cdef double share = newer_error * plan.per_both
    if plan.n & 15:
        for i in range(16 * blocks, plan.n):
            visit(
                plan, weights + i, older + i, newer[i], x[i], following[i], error,
                &settled, &pending,
            )
        reward += weighed(plan, settled, share, pending)
    if blocks == 0:
        return reward
    for k in range(16):
        settled_parts[k] = pending_parts[k] = 0
    for block in range(blocks):
        prefetch(following + 16 * block + LOOK_AHEAD)
        prefetch(following + 16 * block + LOOK_AHEAD + 8)
        if not plan.lagged and following != x + plan.n:
            prefetch(x + 16 * block + LOOK_AHEAD)
            prefetch(x + 16 * block + LOOK_AHEAD + 8)
        for k in range(16):
            i = 16 * block + k
            visit(
                plan, weights + i, older + i, newer[i], x[i], following[i], error,
                settled_parts + k, pending_parts + k,
            )
    return reward + weighed(plan, add_sixteen(settled_parts), share, add_sixteen(pending_parts))


cdef inline flat_double try_step(
    Backlog* backlog, const Pass* plan, double* weights, const double* x, const double* following,
    double reward,
) noexcept nogil:
    """The step's error. Its trace replaces `older`, and counts once accepted."""
    cdef double error = sweep(
        plan, weights, backlog.older, backlog.newer, x, following,
        backlog.older_error, backlog.newer_error, reward,
    )
    backlog.older_error = 0
    if not plan.lagged:
        backlog.newer_error = 0
    return error


cdef inline flat_void accept_step(Backlog* backlog, double error) noexcept nogil:
    backlog[0] = Backlog(backlog.newer, backlog.older, backlog.newer_error, error)


cdef inline flat_void clear_backlog(const Backlog* backlog, Core* core) noexcept nogil:
    """Bring the core up to date. A step that was not accepted may have left NaN in `older`."""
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
