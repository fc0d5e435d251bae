# One step of TD(λ) on the weights of one action: all the trace bookkeeping that prediction and
# control need. The step size is part of the trace, as it is in the forward view.
#
# Everything is inlined. A loop works on a local copy of the `Core`, which then lives in
# registers, and fixes `kind`, so that the other kinds fold away.
from libc.math cimport fabs, sqrt
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memset

from rlcore._common._platform cimport flat_double, flat_int, flat_void, unlikely
from rlcore.td._encoder cimport DENSE, TABLE, Kind, View, value_at
from rlcore.td._lazy cimport Cell, Lazy, set_trace, settle, spread, weight_of
from rlcore.td._schedule cimport AUTOMATIC, CONSTANT, Schedule, step_size
from rlcore.td._vectors cimport dot


cdef enum Trace:
    ACCUMULATING
    REPLACING
    TRUE_ONLINE


cdef struct History:
    # What a learner has seen.
    int64_t steps, terminations, episode_steps, longest_episode
    double gain
    double bootstrap  # the estimate of the next state that the last step used
    double horizon  # how many steps ahead a reward matters
    double largest_reward, initial_norm, error_limit
    double first_peak, peak, mass  # the first, the largest and the sum of the squared norms


cdef struct Core:
    int64_t n_features, n_actions
    double discount, lam, decay
    Trace trace
    bint average, traced, offline
    Schedule schedule, gain_schedule
    History history
    # All but dense features: weight (feature, action) is cell feature * n_actions + action.
    Lazy lazy
    # Dense features: a row for each action.
    double* weights
    double* traces
    # Offline: the weights as the episode began, and the cells that have changed since.
    double* frozen
    uint8_t* is_changed
    int64_t* changed
    int64_t n_changed


cdef inline flat_double cell_weight(const Core* core, int64_t index) noexcept nogil:
    if core.offline:
        return core.frozen[index]
    if core.traced:
        return weight_of(&core.lazy, core.lazy.cells + index)
    return core.lazy.cells[index].base


cdef inline flat_double estimate(
    const Core* core, Kind kind, const View* x, int64_t action
) noexcept nogil:
    cdef double total = 0
    cdef int64_t k
    if kind == TABLE:
        return cell_weight(core, x.indices[0] * core.n_actions + action)
    if kind == DENSE:
        return dot(
            (core.frozen if core.offline else core.weights) + action * x.size, x.values, x.size
        )
    for k in range(x.size):
        total += value_at(x, k) * cell_weight(core, x.indices[k] * core.n_actions + action)
    return total


cdef inline flat_void tune(Core* core, Kind kind) noexcept nogil:
    """Set the default step size from the history. docs/td.md gives the reasons."""
    cdef History* history = &core.history
    # The share of an error that rests on other estimates. A changing policy adds to it.
    cdef double reliance = max(1 - core.lam, 0.1 if core.n_actions > 1 else 0.0)
    core.schedule.linear = 0 if kind == DENSE else 0.5 / (1 + reliance * (history.horizon - 1))
    core.schedule.root = 1 / (1 + reliance * (min(history.horizon, 100.0) - 1) * 0.3)
    core.schedule.least = history.longest_episode if core.offline else 1
    core.schedule.scale = 1 / history.peak if history.peak > 0 else 1


cdef inline flat_double squared_norm(Kind kind, const View* x) noexcept nogil:
    return x.size if x.values == NULL else dot(x.values, x.values, x.size)


cdef inline flat_int admit(
    Core* core, Kind kind, const View* x, const View* following, double reward, double error
) noexcept nogil:
    """Whether the data can explain this error. If not, or if it is NaN, nothing changes."""
    cdef History* history = &core.history
    cdef double norm = 0, peak = history.peak, first_peak = history.first_peak, limit
    cdef double largest = max(history.largest_reward, fabs(reward))
    cdef bint automatic = core.schedule.rule == AUTOMATIC
    cdef bint large = not fabs(error) <= history.error_limit
    if kind != TABLE and (automatic or unlikely(large)):
        norm = squared_norm(kind, x)
        peak = max(peak, norm, squared_norm(kind, following))
        first_peak = first_peak if first_peak > 0 else peak
    if unlikely(large):
        limit = largest * min(history.steps + 1.0, 1 / (1 - core.discount))
        if automatic and peak > 0:
            limit *= sqrt(peak / first_peak)
        if history.initial_norm > 0:
            limit += history.initial_norm * sqrt(peak)
        limit = min(1e6 * limit, 1e300)
        if not fabs(error) <= limit:
            return False
        history.error_limit = limit
    history.largest_reward = largest
    if kind != TABLE:
        history.mass += norm
        if unlikely(peak > history.peak):
            history.peak, history.first_peak = peak, first_peak
            if automatic:
                tune(core, kind)
    return True


cdef inline flat_double negligible(const Core* core) noexcept nogil:
    """A trace below this is lost in rounding. Dropping it also avoids subnormal numbers."""
    return 1e-18 * min(core.schedule.scale, 1.0)


cdef inline flat_double share(const Core* core, double overlap) noexcept nogil:
    """How much of a step enters the trace, given the product of the trace and the features."""
    if core.trace == TRUE_ONLINE:
        return 1 - overlap
    # The default step shrinks as the trace fills up, so that no error is applied twice over.
    return max(0.0, min(1.0, 1 - overlap))


cdef inline flat_int needs_overlap(const Core* core) noexcept nogil:
    if core.trace == ACCUMULATING:
        return core.schedule.rule == AUTOMATIC
    return core.trace == TRUE_ONLINE


cdef inline flat_void advance_lazy(
    Core* core, Kind kind, const View* x, int64_t action, double error, double drift
) noexcept nogil:
    cdef Lazy* lazy = &core.lazy
    cdef Cell* cell
    cdef int64_t k, index
    cdef double amount, step = core.schedule.scale, overlap = 0, factor = 1 / lazy.scale
    cdef bint automatic = core.schedule.rule == AUTOMATIC
    cdef bint counted = automatic or (kind == TABLE and core.schedule.rule != CONSTANT)
    if not counted:
        step = step_size(&core.schedule, core.history.steps)
    if core.traced and needs_overlap(core):
        for k in range(x.size):
            overlap += value_at(x, k) * lazy.cells[x.indices[k] * core.n_actions + action].trace
        factor *= share(core, overlap * lazy.scale)
    for k in range(x.size):
        if value_at(x, k) == 0:
            continue
        index = x.indices[k] * core.n_actions + action
        cell = lazy.cells + index
        if counted:
            step = step_size(&core.schedule, cell.visits)
            cell.visits += 1
        amount = step * value_at(x, k)
        if core.offline and not core.is_changed[index]:
            core.is_changed[index], core.changed[core.n_changed] = True, index
            core.n_changed += 1
        if not core.traced:
            cell.base += amount * error
        elif core.trace == REPLACING:
            if automatic:
                # A visit counts only as far as it renews the trace.
                cell.visits -= max(0.0, min(1.0, cell.trace / (amount * factor)))
            set_trace(lazy, index, amount * factor)
        else:
            set_trace(lazy, index, cell.trace + amount * factor)
            if core.trace == TRUE_ONLINE:
                cell.base -= amount * drift
    if core.traced:
        if core.trace == TRUE_ONLINE:
            error += drift
        spread(lazy, error, core.decay, negligible(core))


cdef inline flat_void advance_dense(
    Core* core, const View* x, int64_t action, double error, double drift
) noexcept nogil:
    cdef int64_t k, row, n = x.size
    cdef const double* values = x.values
    cdef double* weights = core.weights + action * n
    cdef double* traces = core.traces + action * n
    cdef double trace, amount, step, decay = core.decay, visits = core.history.steps
    if core.schedule.rule == AUTOMATIC:
        visits = core.history.mass * core.schedule.scale / (n * core.n_actions)
    amount = step = step_size(&core.schedule, visits)
    if not core.traced:
        for k in range(n):
            weights[k] += step * error * values[k]
        return
    if needs_overlap(core):
        amount *= share(core, dot(traces, values, n))
    if core.trace == TRUE_ONLINE:
        error += drift
        for k in range(n):
            trace = traces[k] + amount * values[k]
            weights[k] += error * trace - step * drift * values[k]
            traces[k] = decay * trace
    elif core.trace == REPLACING:
        for k in range(n):
            trace = traces[k]
            trace = amount * values[k] if values[k] != 0 else trace
            weights[k] += error * trace
            traces[k] = decay * trace
    else:
        for k in range(n):
            trace = traces[k] + amount * values[k]
            weights[k] += error * trace
            traces[k] = decay * trace
    weights, traces = core.weights, core.traces
    for row in range(core.n_actions):
        if row != action:
            for k in range(row * n, row * n + n):
                weights[k] += error * traces[k]
                traces[k] *= decay
    if unlikely(core.history.steps & 127 == 127):
        trace = negligible(core)
        for k in range(n * core.n_actions):
            traces[k] = traces[k] if fabs(traces[k]) > trace else 0


cdef inline flat_void advance(
    Core* core, Kind kind, const View* x, int64_t action, double error, double drift
) noexcept nogil:
    """Learn from an admitted error. `drift` is how far the last step moved this estimate."""
    cdef History* history = &core.history
    history.episode_steps += 1
    if core.offline and history.episode_steps > history.longest_episode:
        core.schedule.least = history.longest_episode = history.episode_steps
    if kind == DENSE:
        advance_dense(core, x, action, error, drift)
    else:
        advance_lazy(core, kind, x, action, error, drift)
    if core.average:
        history.gain += step_size(&core.gain_schedule, history.steps) * error
    history.steps += 1


cdef inline flat_void cut_traces(Core* core, Kind kind) noexcept nogil:
    if not core.traced:
        return
    if kind == DENSE:
        memset(core.traces, 0, core.n_features * core.n_actions * sizeof(double))
    else:
        core.lazy.scale = 0
        settle(&core.lazy, 0)


cdef inline flat_void end_episode(Core* core, Kind kind, bint terminated) noexcept nogil:
    cdef History* history = &core.history
    cdef int64_t k, index
    cut_traces(core, kind)
    history.episode_steps = 0
    if terminated:
        history.terminations += 1
        if core.schedule.rule == AUTOMATIC:
            history.horizon = history.steps / (
                (1 - core.discount) * history.steps + core.discount * history.terminations
            )
            tune(core, kind)
    if core.offline:
        if kind == DENSE:
            memcpy(core.frozen, core.weights, core.n_features * core.n_actions * sizeof(double))
        for k in range(core.n_changed):
            index = core.changed[k]
            core.frozen[index], core.is_changed[index] = core.lazy.cells[index].base, False
        core.n_changed = 0
