"""Reading a policy, and the one-action model that it leaves."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlcore._common import checks
from rlcore._common.checks import Flags, Floats, Integers
from rlcore._common.memory import require_memory
from rlcore.model._codebook import is_missing
from rlcore.model._pack import pack, sum_tolerance
from rlcore.model._pairs import NoAction, chosen_pairs, mixed_rewards
from rlcore.model.contents import MAX_COUNT, Contents
from rlcore.model.labels import Labels, is_keyed, is_pandas, preview
from rlcore.model.matrices import Block, Matrix, rounding_of


class Policy(NamedTuple):
    """A checked policy: the pair that each state takes, or else the chance of each pair."""

    pairs: Integers | None = None
    weights: Floats | None = None
    rounding: float = 0.0


def _action_numbers(model: Contents, states: Integers, labels: Any) -> Integers:
    """The numbers of action labels, given for these states; -1 for any other state."""
    wanted: Flags = ~model.terminal()[states]
    if is_pandas(labels, "Series"):
        labels = labels[wanted := wanted & labels.notna().to_numpy()]
        labels = labels.to_numpy(np.int64) if labels.dtype.kind == "i" else labels.tolist()
    else:
        wanted &= np.array([not is_missing(label) for label in labels], np.bool_)
        labels = [label for label, keep in zip(labels, wanted.tolist(), strict=True) if keep]
    actions = np.full(len(model.states), -1)
    actions[states[wanted]] = model.actions.numbers("policy", labels)
    return actions


def _deterministic(model: Contents, actions: Integers) -> Policy:
    try:
        return Policy(pairs=chosen_pairs(model.rows, actions))
    except NoAction as error:
        state = error.args[0]
    place = model.states.name(state)
    if actions[state] < 0:
        raise ValueError(f"policy has no action for {place}, which is not terminal")
    action = model.actions.name(actions[state])
    raise ValueError(f"policy takes {action} in {place}, where it is not available")


def _randomised(model: Contents, table: NDArray[Any]) -> Policy:
    checks.shape("policy", table, (len(model.states), len(model.actions)))
    live = ~model.terminal()[: len(table)]
    chances = np.where(live[:, None], table, 0).astype(np.float64, order="C", copy=False)

    def refuse(bad: Flags, reason: str) -> None:
        state, action = divmod(int(bad.argmax()), table.shape[1])
        raise ValueError(
            f"policy gives probability {table[state, action]} to {model.actions.name(action)} "
            f"in {model.states.name(state)}{reason}"
        )

    if not 0 <= chances.min() <= chances.max() < 2:
        refuse(~((chances >= 0) & (chances < 2)), "; a probability must be from 0 to 1")
    totals, rounding = np.einsum("sa->s", chances), rounding_of(table.dtype)
    if (off := live & (abs(totals - 1) > sum_tolerance(table.shape[1], rounding))).any():
        state = int(off.argmax())
        raise ValueError(
            f"policy: the probabilities of {model.states.name(state)} "
            f"sum to {totals[state]:.10g}, not 1"
        )
    chances /= np.where(live, totals, 1)[:, None]
    if model.rows.n_pairs == chances.size:
        return Policy(weights=chances.ravel(), rounding=rounding)
    pairs = model.pairs()
    weights = chances[pairs]
    if np.count_nonzero(weights) < np.count_nonzero(chances):
        chances[pairs] = 0
        refuse(chances > 0, ", where it is not available")
    return Policy(weights=weights, rounding=rounding)


def _empty_table(model: Contents, dtype: Any = np.float64) -> NDArray[Any]:
    require_memory("a randomised policy", 8 * len(model.states) * len(model.actions))
    return np.zeros((len(model.states), len(model.actions)), dtype)


def _from_frame(model: Contents, frame: Any) -> Policy:
    given = checks.numeric("policy", frame, 2)
    table = _empty_table(model, given.dtype)
    states = model.states.keys("policy", frame.index)
    table[np.ix_(states, model.actions.keys("policy", frame.columns))] = given
    return _randomised(model, table)


def _from_keyed(model: Contents, policy: Any) -> Policy:
    states, choices = model.states.split("policy", policy)
    if not (isinstance(choices, list) and any(isinstance(item, Mapping) for item in choices)):
        return _deterministic(model, _action_numbers(model, states, choices))
    table, terminal = _empty_table(model), model.terminal()
    for state, choice in zip(states, choices, strict=True):
        if not terminal[state]:
            mixture = choice if isinstance(choice, Mapping) else {choice: 1.0}
            actions, chances = model.actions.split("policy", mixture)
            table[state, actions] = checks.numeric("policy", chances, 1)
    return _randomised(model, table)


def _holds_labels(policy: Any, actions: Labels) -> bool:
    """Whether a sequence plainly holds action labels. Numbers are always action numbers."""
    if actions.are_numbers or not isinstance(policy, list | tuple | np.ndarray):
        return False
    if isinstance(policy, np.ndarray) and (policy.ndim != 1 or policy.dtype.kind in "biuf"):
        return False
    return any(not isinstance(item, int | float | np.number) and item in actions for item in policy)


def _refuse_ambiguous(model: Contents, choices: list[Any]) -> None:
    """Where actions are labelled by numbers, someone who types a list may mean either."""
    actions = model.actions
    live = {choice for choice, ended in zip(choices, model.terminal(), strict=False) if not ended}
    if all(choice in actions for choice in live) and (
        actions.numbers("policy", live).tolist() != list(live)
    ):
        raise ValueError(
            f"policy holds {preview(sorted(live))}, which could be action labels or action "
            "numbers; pass a dict from states to labels, or a NumPy array of numbers"
        )


def read_policy(model: Contents, policy: Any) -> Policy:
    """Check a policy in any of the forms that `MDP.under` takes."""
    n_states = len(model.states)
    if is_keyed(policy):
        return _from_keyed(model, policy)
    if is_pandas(policy, "DataFrame"):
        return _from_frame(model, policy)
    if _holds_labels(policy, model.actions):
        if len(policy) != n_states:
            raise ValueError(f"policy must have {n_states} actions, not {len(policy)}")
        return _deterministic(model, _action_numbers(model, np.arange(n_states), policy))
    array = checks.numeric("policy", policy)
    if array.shape == (n_states,):
        if not (model.actions.are_numbers or isinstance(policy, np.ndarray)):
            _refuse_ambiguous(model, array.tolist())
        return _deterministic(model, checks.indices("policy", array, len(model.actions), low=-1))
    if array.shape != (table_shape := (n_states, len(model.actions))):
        raise ValueError(
            f"policy must have shape {(n_states,)} for actions or {table_shape} for "
            f"probabilities, not {array.shape}"
        )
    return _randomised(model, array)


def _joined_rows(model: Contents, weights: Floats, first_pair: Integers) -> Block:
    """Each state's rows end to end, so that every entry keeps its reward and landing."""
    rows = model.rows
    lengths = np.diff(rows.first_entry)
    columns = rows.columns
    if columns is None:
        columns = np.tile(np.arange(rows.n_states, dtype=np.int32), rows.n_pairs)
    values = rows.probabilities * np.repeat(weights, lengths)
    return Block(values, columns, rows.first_entry[first_pair], model.entry_rewards, model.landings)


def _summed_rows(model: Contents, weights: Floats, first_pair: Integers) -> Block:
    from scipy.sparse import csr_array

    rows = model.rows
    narrow = np.int32 if rows.n_pairs <= MAX_COUNT else np.int64
    mixer = csr_array(
        (weights.copy(), np.arange(rows.n_pairs, dtype=narrow), first_pair.astype(narrow)),
        shape=(len(first_pair) - 1, rows.n_pairs),
    )
    mixer.eliminate_zeros()
    if rows.columns is None:
        return Block(mixer @ rows.probabilities.reshape(rows.n_pairs, rows.n_states))
    mixed = mixer @ model.to_scipy()
    return Block(mixed.data[: mixed.nnz], mixed.indices[: mixed.nnz], mixed.indptr)


def under(model: Contents, policy: Policy) -> Contents:
    """The model in which each state's only action is to follow the policy."""
    rows, live = model.rows, ~model.terminal()
    first_pair = np.zeros(rows.n_states + 1, np.int64)
    np.cumsum(live, out=first_pair[1:])
    if policy.pairs is not None:
        matrix, source = model.matrix(), policy.pairs[policy.pairs >= 0]
        rewards = rows.rewards[source]
    else:
        assert policy.weights is not None
        plain = model.entry_rewards is None and model.landings is None
        groups = np.append(rows.first_pair[:-1][live], rows.n_pairs)
        block = (_summed_rows if plain else _joined_rows)(model, policy.weights, groups)
        matrix, source = Matrix([block], len(groups) - 1, rows.n_states, policy.rounding), None
        rewards = mixed_rewards(rows, policy.weights, policy.rounding)[live]
    pairs = (first_pair, None, source, rewards)
    if source is None and model.entry_rewards is not None:
        # Entries can cancel across actions, which only their own mean shows.
        pairs = (first_pair, None, None, None)
    chain, entry_rewards, landings = pack(matrix, pairs, model.minimize, True)
    one_action = Labels("action", range(1))
    return model._replace(
        rows=chain, actions=one_action, entry_rewards=entry_rewards, landings=landings
    )
