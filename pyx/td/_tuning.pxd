# The default step size: about 2H / (2H + n), over the largest squared norm of the features.
#
# The slowest part of an error shrinks by 1/H of each step, where H is the horizon times the share
# of the error that rests on other estimates. So that part falls as 1/n², and noise as 1/√n.
# A term in √n keeps the step falling where the horizon is unknown, or far too long to matter.
from libc.math cimport log, sqrt

from rlcore._common._platform cimport flat_double, flat_void, unlikely
from rlcore.td._encoder cimport DENSE, TABLE, Kind
from rlcore.td._schedule cimport AUTOMATIC, step_size
from rlcore.td._state cimport Core, History


cdef inline flat_void limit_step(Core* core, Kind kind) noexcept nogil:
    """A feature that states share takes a step from every error while the trace lasts."""
    core.schedule.least = core.history.longest_episode
    if not (kind == DENSE and core.offline):
        core.schedule.least = min(core.schedule.least, 1 / (1 - core.decay))


cdef inline flat_void tune(Core* core, Kind kind) noexcept nogil:
    """Set the default step size from the history."""
    cdef History* history = &core.history
    cdef double reliance = min(core.reliance + history.cut_rate, 1.0)
    core.schedule.linear = 0.5 / (1 + reliance * (history.horizon - 1))
    core.schedule.root = 1 / (1 + 0.3 * reliance * (min(history.horizon, 1000.0) - 1))
    if kind != TABLE:
        limit_step(core, kind)
    core.schedule.scale = 1 / history.peak if history.peak > 0 else 1


cdef inline flat_void measure_mixing(
    Core* core, Kind kind, double value, double bootstrap
) noexcept nogil:
    """Under the average, the horizon is how long the values along the stream take to change.

    That is their variance over half their mean squared move. It understates the slowest part,
    so it is stretched by a factor that grows without end.
    """
    cdef History* history = &core.history
    if history.block_steps == 0:
        history.anchor, history.block_sum = value, 0
    history.block_steps += 1
    history.block_sum += value - history.anchor
    history.squares += (value - history.anchor) * (value - history.anchor)
    history.moves += (bootstrap - value) * (bootstrap - value)
    # Blocks are short, because over a long one the level of all the values wanders.
    if unlikely(history.block_steps > 64 + min(16 * history.horizon, history.steps / 8.0)):
        history.squares -= history.block_sum * history.block_sum / history.block_steps
        if 0 < history.squares < 1e12 * history.moves:
            history.horizon = max(2 * history.squares / history.moves, 1.0) * log(history.steps) / 4
            tune(core, kind)
        history.block_steps = 0
        history.squares *= 0.9
        history.moves *= 0.9


cdef inline flat_double dense_step(Core* core) noexcept nogil:
    cdef History* history = &core.history
    cdef double visits
    if core.schedule.rule != AUTOMATIC:
        return step_size(&core.schedule, history.steps)
    # The roots cost more than a short vector does, and the step changes slowly.
    if history.steps < 1000 or history.steps & 31 == 0:
        visits = history.mass * core.schedule.scale / (core.n_features * core.n_actions)
        # Some directions are learned far more slowly than the mean, so the step falls more slowly.
        visits /= sqrt(sqrt(1 + visits * core.schedule.linear))
        history.pace = step_size(&core.schedule, visits) / core.schedule.scale
    return history.pace * core.schedule.scale
