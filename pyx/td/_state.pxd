# All that a learner holds, as one struct that a loop can copy into its own variables.
from libc.stdint cimport int64_t

from rlcore.td._lazy cimport Lazy
from rlcore.td._schedule cimport Schedule


cdef enum Trace:
    ACCUMULATING
    REPLACING
    TRUE_ONLINE


cdef struct History:
    # What a learner has seen.
    int64_t steps, terminations, truncations, episode_steps, longest_episode
    double gain
    double bootstrap  # the estimate of the next state that the last step used
    double horizon  # how many steps ahead a reward matters
    double cut_rate  # truncations per step, as the last episode ended
    double largest_reward, initial_norm, error_limit
    double first_peak, peak, mass  # the first, the largest and the sum of the squared norms
    double pace  # the latest default step for dense features, in units of the schedule's scale
    # For the average: fading sums over blocks of steps, with values measured from `anchor`.
    int64_t block_steps
    double anchor, block_sum, squares, moves


cdef struct Core:
    int64_t n_features, n_actions
    double discount, lam, decay
    double reliance  # the share of an error that rests on other estimates, truncation aside
    double circular_share  # of an error that a step back to the same state does not itself repeat
    Trace trace
    bint average, traced, offline
    bint corrected  # for the drift of the estimates, as true online TD(λ) is
    Schedule schedule, gain_schedule
    History history
    # All but dense features: weight (feature, action) is cell feature * n_actions + action.
    Lazy lazy
    # Dense features: a row for each action.
    double* weights
    double* traces
    double* spare_traces  # zeros, which a `Backlog` borrows
    double* spare_state
    # Offline: the weights as the episode began, and the cells that have changed since.
    double* frozen
    double* spent  # above 0 for those cells: the sum of their default steps, in units of `scale`
    int64_t* changed
    int64_t n_changed
