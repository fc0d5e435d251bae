"""An agent with a table, acting and learning in a model."""

cimport numpy as cnp
from libc.stdint cimport int64_t

from rlcore._common._arrays cimport doubles, empty, longs
from rlcore._common._platform cimport flat_int, unlikely
from rlcore._common._random cimport Stream, seed_stream
from rlcore._common._runtime cimport Watch
from rlcore.model._simulator cimport Outcome, Simulator, World, draw_outcome, draw_start
from rlcore.td._actions cimport (
    GREEDY, SAMPLED, Actor, Choices, action_at, learn_step, listed_choices, pick, score
)
from rlcore.td._control cimport Controller
from rlcore.td._core cimport Core, end_episode
from rlcore.td._encoder cimport TABLE, View
from rlcore.td._learner cimport steps_per_poll

cnp.import_array()

# How many episodes are recorded between two allocations.
cdef int64_t RECORDS = 1 << 16


cdef struct Run:
    Stream stream
    int64_t steps, episode_limit
    int64_t state, place  # the next action's place among the state's choices, or -1 if not drawn
    int64_t episode_length, n_records
    double episode_return, total
    double* returns
    int64_t* lengths


cdef inline flat_int play(
    Core* core, Actor* actor, const World* shared, Run* run, int64_t stop
) noexcept nogil:
    """Go on until step `stop`, or until the records are full. Says whether all were admitted."""
    cdef World world = shared[0]
    cdef const int64_t* first_pair = world.model.first_pair
    cdef Outcome outcome
    cdef int64_t action, state = 0, next_state = 0
    cdef View x = View(&state, NULL, 1), following = View(&next_state, NULL, 1)
    cdef Choices choices
    cdef double best
    while run.steps < stop:
        if unlikely(run.episode_length == 0):
            run.state, run.place = draw_start(&world, &run.stream), -1
        state = run.state
        choices = listed_choices(first_pair, world.model.actions, state)
        if run.place < 0:
            best = score(core, TABLE, &x, &choices, actor.sign, actor.scores)
            run.place = pick(actor, &choices, actor.scores, best)
        action = action_at(&choices, run.place)
        outcome = draw_outcome(&world, first_pair[state] + run.place, &run.stream)
        run.state, run.place, next_state = outcome.next_state, -1, outcome.next_state
        choices = listed_choices(first_pair, world.model.actions, next_state)
        if outcome.ended:
            choices.n = 0
        if unlikely(not learn_step(
            core, actor, TABLE, &x, action, outcome.reward, &following, &choices, &run.place
        )):
            return False
        run.steps += 1
        run.episode_length += 1
        run.episode_return += outcome.reward
        if unlikely(outcome.ended or run.episode_length == run.episode_limit):
            end_episode(core, TABLE, outcome.ended)
            run.returns[run.n_records] = run.episode_return
            run.lengths[run.n_records] = run.episode_length
            run.total += run.episode_return
            run.episode_return, run.episode_length = 0, 0
            run.n_records += 1
            if run.n_records == RECORDS:
                break
        elif not core.traced and actor.target != SAMPLED and next_state != state:
            # Without a trace, the step has left the next state's scores as they were.
            run.place = pick(actor, &choices, actor.next_scores, actor.best_next_score)
    return True


cdef bint play_any(
    Core* shared_core, Actor* shared_actor, const World* world, Run* shared_run, int64_t stop
) noexcept nogil:
    cdef Core core = shared_core[0]
    cdef Actor actor = shared_actor[0]
    cdef Run run = shared_run[0]
    cdef bint admitted
    core.offline = False
    # Each call is compiled for the settings that its branch implies.
    if not core.traced and actor.target == GREEDY:
        core.traced, actor.target = False, GREEDY
        admitted = play(&core, &actor, world, &run, stop)
    else:
        admitted = play(&core, &actor, world, &run, stop)
    shared_core[0], shared_actor[0], shared_run[0] = core, actor, run
    return admitted


def run_episodes(
    Controller agent not None, Simulator simulator not None, int64_t n_steps,
    int64_t episode_limit, rng, bint progress,
):
    """Train an agent whose table fits the model, and which the caller holds.

    Returns the episodes' returns and lengths, each as a list of arrays, and all that was paid.
    """
    cdef Run run = Run(Stream(0, 0, 0, 0), 0, episode_limit, 0, -1, 0, 0, 0, 0, NULL, NULL)
    cdef int64_t size = min(n_steps, RECORDS)
    cdef int64_t stride = steps_per_poll(50.0 + 4 * agent.core.n_actions)
    cdef bint admitted = True
    cdef Watch watch = Watch("training", n_steps, progress)
    seed_stream(&run.stream, rng)
    returns, lengths = [], []
    agent.planned = -1
    end_episode(&agent.core, TABLE, False)
    with watch:
        while admitted and not watch.stopped and (run.steps < n_steps or not returns):
            paid, taken = empty(size, cnp.NPY_FLOAT64), empty(size, cnp.NPY_INT64)
            run.returns, run.lengths = doubles(paid, size), longs(taken, size)
            run.n_records = 0
            with nogil:
                while admitted and run.steps < n_steps and run.n_records < RECORDS:
                    admitted = play_any(
                        &agent.core, &agent.actor, &simulator.world, &run,
                        min(run.steps + stride, n_steps),
                    )
                    if watch.interrupted(200_000, run.steps):
                        break
            returns.append(paid[:run.n_records])
            lengths.append(taken[:run.n_records])
        end_episode(&agent.core, TABLE, False)
    if not admitted:
        agent.refuse_step(agent.actor.error)
    return returns, lengths, run.total + run.episode_return
