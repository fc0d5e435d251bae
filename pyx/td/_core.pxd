# One step of TD(λ) on the weights of one action: all the trace bookkeeping that prediction and
# control need. The step size is part of the trace, as it is in the forward view.
#
# Everything is inlined. A loop works on a local copy of the `Core`, which then lives in
# registers, and fixes `kind`, so that the other kinds fold away.
from libc.math cimport fabs, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from rlcore._common._platform cimport flat_double, flat_int, flat_void, unlikely
from rlcore.td._encoder cimport DENSE, TABLE, Kind, View, value_at
from rlcore.td._lazy cimport Cell, Lazy, is_due, set_trace, settle, spread, weight_of
from rlcore.td._schedule cimport AUTOMATIC, CONSTANT, step_size
from rlcore.td._state cimport REPLACING, TRUE_ONLINE, Core, History
from rlcore.td._tuning cimport dense_step, limit_step, measure_mixing, tune
from rlcore.td._vectors cimport dot


cdef struct Lesson:
    # What one step says about the estimate that it left from.
    double value, bootstrap, error
    double drift  # how far the step before moved that estimate; 0 at the start of a trace
    bint circular  # the state has not changed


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
        peak = max(peak, norm)
        if unlikely(large or history.steps < 1000):
            # Until the peak is known, a step sized for small features could meet large ones.
            peak = max(peak, squared_norm(kind, following))
        if unlikely(peak > 1e300):
            return False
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
    return 1e-14 * min(core.schedule.scale, 1.0)


cdef inline flat_int counts_visits(const Core* core, Kind kind) noexcept nogil:
    """Whether each cell has a step size of its own."""
    return core.schedule.rule == AUTOMATIC or (kind == TABLE and core.schedule.rule != CONSTANT)


cdef inline flat_void advance_lazy(
    Core* core, Kind kind, const View* x, int64_t action, const Lesson* lesson
) noexcept nogil:
    cdef double error = lesson.error, drift = lesson.drift
    cdef Lazy* lazy = &core.lazy
    cdef Cell* cell
    cdef int64_t k, index
    cdef double amount, counts, step = core.schedule.scale, overlap = 0, factor = 1 / lazy.scale
    cdef bint automatic = core.schedule.rule == AUTOMATIC
    cdef bint counted = counts_visits(core, kind)
    if not counted:
        step = step_size(&core.schedule, core.history.steps)
    if core.traced and core.trace == TRUE_ONLINE:
        for k in range(x.size):
            overlap += value_at(x, k) * lazy.cells[x.indices[k] * core.n_actions + action].trace
        factor -= overlap
    for k in range(x.size):
        if value_at(x, k) == 0:
            continue
        index = x.indices[k] * core.n_actions + action
        cell = lazy.cells + index
        # For the default step, a visit counts only as far as it brings something new.
        counts = core.circular_share if automatic and lesson.circular else 1
        if counted:
            step = step_size(&core.schedule, cell.visits)
        if core.offline:
            if core.spent[index] == 0:
                core.changed[core.n_changed] = index
                core.n_changed += 1
            if automatic:
                # Steps that are held back must not add up to more than the whole error.
                step *= 1 - core.spent[index]
                counts *= 1 - core.spent[index]
            core.spent[index] += max(step / core.schedule.scale, 1e-300) if automatic else 1
        amount = step * value_at(x, k)
        if not core.traced:
            cell.base += amount * error
        elif core.trace == REPLACING:
            if automatic:
                counts *= 1 - max(0.0, min(1.0, cell.trace / (amount * factor)))
            set_trace(lazy, index, amount * factor)
        else:
            set_trace(lazy, index, cell.trace + amount * factor)
        if core.corrected:
            cell.base -= amount * drift
        if counted:
            cell.visits += counts
    if core.traced:
        spread(lazy, error + drift if core.corrected else error, core.decay)


cdef inline flat_void prune_dense(const Core* core, double* traces) noexcept nogil:
    """Now and then, drop the negligible traces."""
    cdef int64_t k
    cdef double least
    if unlikely(core.history.steps & 127 == 127):
        least = negligible(core)
        for k in range(core.n_features * core.n_actions):
            traces[k] = traces[k] if fabs(traces[k]) > least else 0


cdef inline flat_void advance_dense(
    Core* core, const View* x, int64_t action, double error, double drift
) noexcept nogil:
    cdef int64_t k, row, n = x.size
    cdef const double* values = x.values
    cdef double* weights = core.weights + action * n
    cdef double* traces = core.traces + action * n
    cdef double trace, amount, step, decay = core.decay
    amount = step = dense_step(core)
    if not core.traced:
        for k in range(n):
            weights[k] += step * error * values[k]
        return
    drift = drift if core.corrected else 0
    error += drift
    if core.trace == TRUE_ONLINE:
        amount *= 1 - dot(traces, values, n)
        for k in range(n):
            trace = traces[k] + amount * values[k]
            weights[k] += error * trace - step * drift * values[k]
            traces[k] = decay * trace
    elif core.trace == REPLACING:
        for k in range(n):
            trace = traces[k]
            trace = amount * values[k] if values[k] != 0 else trace
            weights[k] += error * trace - step * drift * values[k]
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
    prune_dense(core, traces)


cdef inline flat_void advance(
    Core* core, Kind kind, const View* x, int64_t action, const Lesson* lesson
) noexcept nogil:
    """Learn from a step that has been admitted."""
    cdef History* history = &core.history
    history.episode_steps += 1
    if kind != TABLE and unlikely(history.episode_steps > history.longest_episode):
        history.longest_episode = history.episode_steps
        if core.schedule.rule == AUTOMATIC:
            limit_step(core, kind)
    if kind == DENSE:
        advance_dense(core, x, action, lesson.error, lesson.drift)
    else:
        advance_lazy(core, kind, x, action, lesson)
    if core.average:
        # With the drift, the values cancel along a trace and cannot feed back into the gain.
        history.gain += step_size(&core.gain_schedule, history.steps) * (
            lesson.error + lesson.drift if core.traced else lesson.error
        )
        if core.schedule.rule == AUTOMATIC:
            measure_mixing(core, kind, lesson.value, lesson.bootstrap)
    history.steps += 1


cdef inline flat_void tidy(Core* core, Kind kind) noexcept nogil:
    """Call this after each `advance`. It stands apart so that a loop can keep it out of the way."""
    if kind != DENSE and core.traced and unlikely(is_due(&core.lazy)):
        settle(&core.lazy, negligible(core))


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
    if history.episode_steps == 0:
        return
    cut_traces(core, kind)
    history.episode_steps = 0
    history.terminations += terminated
    history.truncations += not terminated
    if core.schedule.rule == AUTOMATIC:
        history.cut_rate = history.truncations / <double>history.steps
        if terminated:
            history.horizon = history.steps / (
                (1 - core.discount) * history.steps + core.discount * history.terminations
            )
        tune(core, kind)
    if core.offline:
        if kind == DENSE:
            memcpy(core.frozen, core.weights, core.n_features * core.n_actions * sizeof(double))
        for k in range(core.n_changed):
            index = core.changed[k]
            core.frozen[index], core.spent[index] = core.lazy.cells[index].base, 0
        core.n_changed = 0
