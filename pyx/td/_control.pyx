"""An agent, one call at a time."""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, isfinite
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from rlcore._common._arrays cimport bools, doubles, empty, ints, longs, zeros
from rlcore._common._platform cimport wide_double, wide_int
from rlcore._common._random cimport restore_stream, seed_stream, stream_state
from rlcore._common._runtime cimport Watch
from rlcore.td._actions cimport (
    GREEDY, SAMPLED, Actor, Choices, Target, action_at, learn_step, listed_choices, pick, pick_best,
    score,
)
from rlcore.td._core cimport end_episode
from rlcore.td._encoder cimport (
    DENSE, SPARSE, TABLE, Batch, Encoder, Kind, View, plain_index, read_state, value_at
)
from rlcore.td._learner cimport Learner, as_flag, as_number
from rlcore.td._schedule cimport AUTOMATIC
from rlcore.td._state cimport Core
from rlcore.td._tuning cimport tune

from rlcore._common import checks

cnp.import_array()


cdef uint64_t fingerprint(const View* x) noexcept:
    cdef uint64_t word, mixed = x.size
    cdef double value
    cdef int64_t k
    for k in range(x.size):
        value = value_at(x, k) + 0.0
        memcpy(&word, &value, 8)
        word += k if x.indices == NULL else x.indices[k]
        mixed = (mixed ^ word) * 0x9E3779B97F4A7C15ULL
        mixed ^= mixed >> 29
    return mixed


cdef wide_double score_any(
    const Core* core, Kind kind, const View* x, const Choices* choices, const Actor* actor
) noexcept nogil:
    if kind == TABLE:
        return score(core, TABLE, x, choices, actor.sign, actor.scores)
    if kind == DENSE:
        return score(core, DENSE, x, choices, actor.sign, actor.scores)
    return score(core, SPARSE, x, choices, actor.sign, actor.scores)


cdef wide_int learn_any(
    Core* core, Actor* actor, Kind kind, const View* x, int64_t action, double reward,
    const View* following, const Choices* choices, int64_t* place,
) noexcept nogil:
    if kind == TABLE:
        return learn_step(core, actor, TABLE, x, action, reward, following, choices, place)
    if kind == DENSE:
        return learn_step(core, actor, DENSE, x, action, reward, following, choices, place)
    return learn_step(core, actor, SPARSE, x, action, reward, following, choices, place)


cdef int64_t place_of(const Choices* choices, int64_t action) noexcept:
    cdef int64_t k
    for k in range(choices.n):
        if action_at(choices, k) == action:
            return k
    return -1


cdef class Controller(Learner):
    """The compiled half of the agents."""

    def _setup_actor(self, Target target, rng):
        cdef int64_t n = self.core.n_actions
        self.reader()
        self.actor_room = zeros(2 * n, cnp.NPY_FLOAT64), empty(n, cnp.NPY_INT32)
        self.actor.scores = doubles(self.actor_room[0], 2 * n)
        self.actor.next_scores = self.actor.scores + n
        self.listed = ints(self.actor_room[1], n)
        self.actor.target, self.actor.sign = target, 1
        self._seed(rng)
        # A policy that changes makes old returns stale, and Q(λ) also cuts its traces short.
        if n > 1:
            self.core.reliance = max(self.core.reliance, 0.5 if target == GREEDY else 0.2)
        if target == GREEDY:
            self.core.circular_share = max(1 - self.core.discount, 0.01)
        if self.core.schedule.rule == AUTOMATIC:
            tune(&self.core, self.coder.kind)

    def _seed(self, rng):
        seed_stream(&self.actor.stream, rng)
        seed_stream(&self.tie_stream, stream_state(&self.actor.stream))
        self.planned = -1

    def _set_sign(self, bint minimize):
        self.actor.sign = -1 if minimize else 1

    def _set_menu(self, tuple menu):
        """Remember each state's actions: checked `first_pair` and `actions`, or None for all."""
        first_pair, actions = menu or (None, None)
        self.first_pair = longs(first_pair, 0 if menu is None else len(first_pair))
        self.pair_actions = ints(actions, 0 if actions is None else len(actions))
        self._menu = menu

    @property
    def n_actions(self):
        """The number of actions."""
        return self.core.n_actions

    @property
    def minimize(self):
        """Whether the agent treats what it is paid as a cost."""
        return self.actor.sign < 0

    @property
    def epsilon(self):
        """The chance that `act` draws uniformly from the available actions. It may be set."""
        return self.actor.epsilon

    @epsilon.setter
    def epsilon(self, value):
        cdef double epsilon = checks.real("epsilon", value, 0, 1)
        self.wait()
        self.actor.epsilon = epsilon

    cdef object open_mask(self, str name, object mask):
        if mask is None:
            return None
        cdef bint plain = (
            cnp.PyArray_CheckExact(mask)
            and cnp.PyArray_TYPE(<cnp.ndarray>mask) == cnp.NPY_BOOL
            and cnp.PyArray_NDIM(<cnp.ndarray>mask) == 1
            and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>mask)
        )
        if not plain:
            mask = checks.flags(name, mask, 1)
        if len(mask) != self.core.n_actions:
            raise ValueError(
                f"{name} must be a mask of {self.core.n_actions} entries, not of {len(mask)}"
            )
        return mask

    cdef Choices choices_of(self, const View* x, const uint8_t* mask) noexcept nogil:
        cdef int64_t action, n = 0
        if mask != NULL:
            for action in range(self.core.n_actions):
                self.listed[n] = <int32_t>action
                n += mask[action] != 0
            return Choices(self.listed, n)
        if self.first_pair != NULL:
            return listed_choices(self.first_pair, self.pair_actions, x.indices[0])
        return Choices(NULL, self.core.n_actions)

    cdef int64_t as_action(self, str name, object value) except -1:
        cdef int64_t action = plain_index(value)
        if 0 <= action < self.core.n_actions:
            return action
        return checks.integer(name, value, 0, self.core.n_actions - 1)

    def act(self, state, available=None):
        """An ε-greedy action. Exact ties are broken at random.

        Parameters
        ----------
        state
            In the form that the features take.
        available : mask, optional
            Which actions may be taken. By default all, or those of the model that `train` used.

        Returns
        -------
        int

        Examples
        --------
        >>> from rlcore import td
        >>> td.QLearning(td.Tabular(1), 3, discount=0.9).act(0, available=[False, True, False])
        1
        """
        cdef Batch batch
        cdef View x
        _state = self.reader().open_one(&batch, "state", state)
        mask = self.open_mask("available", available)
        self.wait()
        read_state(&x, &self.coder, self.coder.kind, &batch, 0, &self.scratch)
        cdef Choices choices = self.choices_of(&x, bools(mask, self.core.n_actions))
        if choices.n == 0:
            raise ValueError(f"no action is available in state {state!r}")
        cdef int64_t planned = self.planned
        self.planned = -1
        if planned >= 0 and self.core.history.episode_steps > 0:
            if fingerprint(&x) == self.planned_state and place_of(&choices, planned) >= 0:
                return planned
        cdef double best = score_any(&self.core, self.coder.kind, &x, &choices, &self.actor)
        return action_at(&choices, pick(&self.actor, &choices, self.actor.scores, best))

    def update(
        self, state, action, reward, next_state, terminated=False, truncated=False, *,
        next_action=None, next_available=None,
    ):
        """Learn from one step.

        Parameters
        ----------
        state, reward, next_state, terminated, truncated
            As in `TDLambda.update`.
        action : int
            The action that was taken.
        next_action : int, optional
            The action that will be taken next. Only `Sarsa` uses it. Without it Sarsa draws one
            now, and the next ``act(next_state)`` returns that.
        next_available : mask, optional
            Which actions may be taken in ``next_state``. The default is as in `act`.

        Returns
        -------
        float
            The TD error.

        Examples
        --------
        >>> from rlcore import td
        >>> agent = td.QLearning(td.Tabular(2), 2, discount=0.5, initial_weights=[[0, 0], [2, 6]])
        >>> agent.update(0, 1, 1.0, 1)
        4.0
        """
        cdef Encoder encoder = self.reader()
        cdef Kind kind = self.coder.kind
        cdef Batch batch, next_batch
        cdef int64_t k, taken = self.as_action("action", action), chosen = -1, place = -1
        cdef double paid = as_number("reward", reward)
        cdef bint ended = as_flag("terminated", terminated), cut = as_flag("truncated", truncated)
        _state = encoder.open_one(&batch, "state", state)
        mask = None
        if not ended:
            _next_state = encoder.open_one(&next_batch, "next_state", next_state)
            mask = self.open_mask("next_available", next_available)
            if next_action is not None:
                chosen = self.as_action("next_action", next_action)
        elif self.core.average:
            self.refuse_ending()

        self.wait()
        cdef View x, following
        cdef Choices choices = Choices(NULL, 0)
        read_state(&x, &self.coder, kind, &batch, 0, &self.scratch)
        following = x
        if not ended:
            read_state(&following, &self.coder, kind, &next_batch, 0, &self.next_scratch)
            choices = self.choices_of(&following, bools(mask, self.core.n_actions))
            if choices.n == 0:
                raise ValueError(
                    f"no action is available in next_state {next_state!r}, yet it is not terminated"
                )
            if chosen >= 0:
                place = place_of(&choices, chosen)
                if place < 0:
                    raise ValueError(f"next_action is {chosen}, which is not available")
        for k in range(self.core.n_actions):
            self.actor.scores[k] = NAN
        if not learn_any(
            &self.core, &self.actor, kind, &x, taken, paid, &following, &choices, &place
        ):
            self.refuse_step(self.actor.error)
        self.planned = -1
        if ended or cut:
            end_episode(&self.core, kind, ended)
        elif self.actor.target == SAMPLED and chosen < 0:
            self.planned, self.planned_state = action_at(&choices, place), fingerprint(&following)
        return self.actor.error

    def _steps_taken(self):
        """As `steps`, for a caller who holds the agent."""
        return self.core.history.steps

    def q_values(self, states):
        """The value of each action in one state, or a row of them for each state of a batch.

        An action that a model made unavailable has -inf, or +inf as a cost.

        Examples
        --------
        >>> from rlcore import td
        >>> td.Sarsa(td.Tabular(2), 2, discount=0.9, initial_weights=[[1, 2], [3, 4]]).q_values(1)
        array([3., 4.])
        """
        cdef Batch batch
        cdef int64_t t, n, width = self.core.n_actions
        _opened = self.open_states(&batch, &n, states)
        values = self.estimate_states(&batch, 1 if n < 0 else n, states)
        cdef double* rows = <double*>cnp.PyArray_DATA(values)
        self.wait()
        if self.first_pair != NULL:
            for t in range(1 if n < 0 else n):
                self.bar_unavailable(batch.indices[t], rows + t * width)
        return values if n < 0 else values.reshape(n, width)

    cdef void bar_unavailable(self, int64_t state, double* row) noexcept:
        """Give the worst value to each action that is not on the state's list."""
        cdef Choices choices = listed_choices(self.first_pair, self.pair_actions, state)
        cdef int64_t k, width = self.core.n_actions
        if 0 < choices.n < width:
            memcpy(self.actor.scores, row, width * sizeof(double))
            for k in range(width):
                row[k] = -self.actor.sign * INFINITY
            for k in range(choices.n):
                row[action_at(&choices, k)] = self.actor.scores[action_at(&choices, k)]

    def greedy(self, states, available=None):
        """The best action in one state, or in each of a batch. Exact ties are broken at random.

        Parameters
        ----------
        states
            One state or a batch.
        available : mask, optional
            Of the actions: one for all states, or a row for each. The default is as in `act`.

        Returns
        -------
        int or ndarray
            -1 where no action is available, as in a terminal state of a model.

        Examples
        --------
        >>> from rlcore import td
        >>> agent = td.Sarsa(td.Tabular(2), 2, discount=0.9, initial_weights=[[1, 2], [4, 3]])
        >>> agent.greedy([0, 1])
        array([1, 0])
        """
        cdef Batch batch
        cdef int64_t t, n, width = self.core.n_actions, mask_stride = 0
        _opened = self.open_states(&batch, &n, states)
        cdef int64_t count = 1 if n < 0 else n
        cdef int64_t cost = 2 * width * (1 + batch.width + self.coder.tilings)
        if available is not None and checks.numeric("available", available).ndim == 2:
            masks, mask_stride = checks.flags("available", available), width
            checks.shape("available", masks, (count, width))
        else:
            masks = self.open_mask("available", available)
        cdef uint8_t* mask = bools(masks, count * width if mask_stride else width)
        result = empty(count, cnp.NPY_INT64)
        cdef int64_t* out = longs(result, count)
        cdef bint finite = True
        cdef Watch watch
        if count * cost < 200_000:
            self.wait()
            for t in range(count):
                finite &= self.choose(&batch, t, mask + t * mask_stride, out + t)
        else:
            watch = Watch("choosing", count, False)
            with self, watch, nogil:
                for t in range(count):
                    finite &= self.choose(&batch, t, mask + t * mask_stride, out + t)
                    if watch.interrupted(cost, t):
                        break
        if not finite:
            self.refuse_vectors(states)
        return out[0] if n < 0 else result

    cdef bint choose(
        self, const Batch* batch, int64_t t, const uint8_t* mask, int64_t* action
    ) noexcept nogil:
        """Find the best action in row `t`, and say whether its value is finite."""
        cdef View x
        read_state(&x, &self.coder, self.coder.kind, batch, t, &self.scratch)
        cdef Choices choices = self.choices_of(&x, mask)
        action[0] = -1
        if choices.n == 0:
            return True
        cdef double best = score_any(&self.core, self.coder.kind, &x, &choices, &self.actor)
        action[0] = action_at(
            &choices, pick_best(&self.tie_stream, &choices, self.actor.scores, best)
        )
        return isfinite(best)

    def _actor_snapshot(self):
        cdef int64_t k
        scores = [self.actor.next_scores[k] for k in range(self.core.n_actions)]
        return {
            "stream": stream_state(&self.actor.stream),
            "tie_stream": stream_state(&self.tie_stream),
            "next_scores": np.array(scores),
            "best_next_score": self.actor.best_next_score,
            "planned": self.planned,
            "planned_state": self.planned_state,
        }

    def _resume_actor(self, snapshot):
        cdef int64_t n = self.core.n_actions
        restore_stream(&self.actor.stream, snapshot["stream"])
        restore_stream(&self.tie_stream, snapshot["tie_stream"])
        scores = checks.floats("next_scores", snapshot["next_scores"], finite=False)
        checks.shape("next_scores", scores, (n,))
        memcpy(self.actor.next_scores, doubles(scores, n), n * sizeof(double))
        self.actor.best_next_score = checks.real("best_next_score", snapshot["best_next_score"])
        self.planned = checks.integer("planned", snapshot["planned"], -1, n - 1)
        self.planned_state = snapshot["planned_state"]
