"""Each solver behind the same few methods.

choices(workload, arrays)    lists of options, likely winners first; a setting takes one from
                             each, and its "form" names the way in which the model is given
prepare(arrays, form)        the arrays as that library wants them; not timed
build(inputs, workload)      its model
solve(model, workload, **setting)   its result
values(model, result, workload)     the gains or values (of the first step), as rewards
"""

import itertools
from functools import cache

import numpy as np
import scipy.sparse as sp

from rlcore.reference import dp as reference

NO_CAP = 10**9


def available_pairs(arrays):
    """The states, actions, CSR rows and rewards of the available pairs."""
    states, actions = np.nonzero(np.isfinite(arrays.rewards))
    matrix = sp.csr_matrix(arrays.transitions)
    if len(states) < arrays.rewards.size:
        matrix = matrix[states * arrays.rewards.shape[1] + actions]
    return states, actions, matrix, arrays.rewards[states, actions]


def group_starts(states):
    return np.flatnonzero(np.diff(states, prepend=-1, append=-1))


class Solver:
    # True where a second solve would start from the first one's answer.
    remembers = False


class Rlcore(Solver):
    def prepare(self, arrays, form):
        transitions, rewards = arrays
        if not sp.issparse(transitions):
            transitions = transitions.reshape(*rewards.shape, -1)
        return transitions, rewards

    def build(self, inputs, workload):
        from rlcore import MDP

        return MDP(inputs[0], rewards=inputs[1], layout="state_action")

    def solve(self, model, workload, tol, **setting):
        return workload.solve(model, **setting)

    def values(self, model, result, workload):
        if workload.criterion == "average":
            return result.gains
        return result.values[0] if workload.criterion == "finite" else result.values


class QuantEcon(Solver):
    def choices(self, workload, arrays):
        methods = {
            "finite": [{}],
            "discounted": [
                {"method": "mpi", "k": 20},
                {"method": "pi"},
                *({"method": "mpi", "k": k} for k in (5, 3, 10, 30, 50, 100, 300, 1000, 1)),
                {"method": "vi"},
            ],
        }.get(workload.criterion, [])
        forms = ["sparse"]
        if 8 * arrays.transitions.size > np.prod(arrays.transitions.shape):
            forms.insert(0, "dense")
        return [[{"form": form, **method} for form in forms for method in methods]]

    def prepare(self, arrays, form):
        transitions, rewards = arrays
        if form == "dense":
            transitions = transitions.toarray() if sp.issparse(transitions) else transitions
            return {"R": rewards, "Q": transitions.reshape(*rewards.shape, -1)}
        states, actions, matrix, rewards = available_pairs(arrays)
        return {"R": rewards, "Q": matrix, "s_indices": states, "a_indices": actions}

    def build(self, inputs, workload):
        from quantecon.markov import DiscreteDP

        return DiscreteDP(beta=workload.discount, **inputs)

    def solve(self, model, workload, tol, **setting):
        from quantecon.markov import backward_induction

        if workload.criterion == "finite":
            return backward_induction(model, workload.horizon)[0][0]
        return model.solve(epsilon=tol, max_iter=NO_CAP, **setting).v

    def values(self, model, result, workload):
        return result


class MdpSolver(Solver):
    remembers = True

    def choices(self, workload, arrays):
        if workload.criterion not in ("discounted", "average"):
            return [[]]
        algorithms = [{"algorithm": "mpi", "parIterLim": k} for k in (100, 10, 3, 1000)]
        algorithms += [{"algorithm": "pi"}, {"algorithm": "vi"}]
        updates = [{"update": "standard", "parallel": flag} for flag in (False, True)]
        if workload.criterion == "discounted":
            updates += [{"update": "gs"}, {"update": "sor", "SORrelaxation": 1.1}]
        return [[{"form": "lists", **update} for update in updates], algorithms]

    def prepare(self, arrays, form):
        def split(items, starts):
            return [items[start:end] for start, end in itertools.pairwise(starts.tolist())]

        states, _, matrix, rewards = available_pairs(arrays)
        groups = group_starts(states)
        lists = {
            "rewards": split(rewards.tolist(), groups),
            "tranMatProbs": split(split(matrix.data.tolist(), matrix.indptr), groups),
            "tranMatColumns": split(split(matrix.indices.tolist(), matrix.indptr), groups),
        }
        return lists, arrays

    def build(self, inputs, workload):
        import mdpsolver

        model = mdpsolver.model()
        # The average criterion ignores the discount, but one below 1 is required.
        model.mdp(discount=workload.discount if workload.discount < 1 else 0.5, **inputs[0])
        return model, inputs[1]

    def solve(self, model, workload, tol, **setting):
        model[0].solve(criterion=workload.criterion, tolerance=tol, makeFinalCheck=False, **setting)

    def values(self, model, result, workload):
        values = np.array(model[0].getValueVector())
        if workload.criterion == "discounted":
            return values
        # It reports no gain. This is the best estimate that its bias gives.
        change = reference.sweep(model[1], values, 1.0)[0] - values
        return np.full(len(values), (change.min() + change.max()) / 2)


class Storm(Solver):
    """Storm's sound methods need costs of one sign, so it is given `top - rewards`.

    A discount is either Storm's own ("native"), or a chance of stopping ("stop").
    """

    METHODS = (
        {"method": "VALUE_ITERATION"},
        {"method": "TOPOLOGICAL"},
        {"method": "OPTIMISTIC_VALUE_ITERATION"},
        {"method": "SOUND_VALUE_ITERATION"},
        {"method": "INTERVAL_ITERATION"},
        *({"method": "POLICY_ITERATION", "linear": name} for name in ("GMMXX", "EIGEN", "NATIVE")),
    )

    def choices(self, workload, arrays):
        if workload.criterion == "finite":
            return [[]]
        if workload.criterion == "average":
            return [[{"form": "native", "aperiodic": factor} for factor in (0.01, 0.125, 0.5)]]
        forms = ["stop", "native"] if workload.criterion == "discounted" else ["native"]
        return [list(self.METHODS), [{"form": form} for form in forms]]

    def prepare(self, arrays, form):
        return available_pairs(arrays), form

    def build(self, inputs, workload):
        import stormpy
        from stormpy import models

        (states, _, matrix, rewards), form = inputs
        top = max(rewards.max(), 0.0)
        if workload.criterion == "total" and top > 0:
            raise ValueError("a total reward cannot be shifted; it must have no positive reward")
        costs, n_states = top - rewards, matrix.shape[1]
        if form == "stop":
            stop = np.full((len(states), 1), 1 - workload.discount)
            matrix = sp.bmat([[workload.discount * matrix, stop], [None, [[1.0]]]], "csr")
            states, costs = np.append(states, n_states), np.append(costs, 0.0)

        labels = models.StateLabeling(matrix.shape[1])
        for label, marked in (("init", [0]), ("end", self._ends(states, matrix, costs))):
            labels.add_label(label)
            labels.set_states(label, stormpy.datastructures.BitVector(matrix.shape[1], marked))
        costs = models.SparseRewardModel[float](optional_state_action_reward_vector=costs.tolist())
        parts = models.SparseModelComponents[float](
            self._matrix(states, matrix), labels, {"": costs}
        )
        if workload.criterion == "average":
            goal, offset = "LRA", top
        elif workload.criterion == "total":
            goal, offset = 'F "end"', 0.0
        else:
            goal = 'F "end"' if form == "stop" else f"Cdiscount={workload.discount}"
            offset = top / (1 - workload.discount)
        formula = stormpy.logic.parse_property(f"Rmin=? [{goal}]")
        return models.SparseMdp[float](parts), formula, offset, n_states

    @staticmethod
    def _ends(states, matrix, costs):
        """The states that can stay where they are at no cost."""
        stays = matrix[np.arange(len(states)), states].A1 == 1
        return states[stays & (costs == 0)].tolist()

    @staticmethod
    def _matrix(states, matrix):
        from stormpy.datastructures import SparseMatrixBuilder

        entries = matrix.sorted_indices().tocoo()
        builder = SparseMatrixBuilder[float](
            *matrix.shape, matrix.nnz, has_custom_row_grouping=True, row_groups=matrix.shape[1]
        )
        columns = entries.row, entries.col, entries.data, group_starts(states)[:-1]
        builder.add_next_values(*(column.tolist() for column in columns))
        return builder.build()

    @staticmethod
    @cache
    def _average_environment(tol, aperiodic):
        """These options exist only on Storm's command line, which a process may give once."""
        from stormpy import developer

        developer.set_from_exploded_string(
            f"--lra:absolute --lra:precision {tol} --lra:aperiodicfactor {aperiodic}".split()
        )
        return developer.EnvironmentBuilder.build_environment()

    @staticmethod
    def _environment(tol, method, linear=None):
        import stormpy
        from stormpy import environments

        environment = stormpy.Environment()
        solver = environment.solver()
        solver.min_max().method = getattr(environments.MinMaxMethod, method)
        if linear:
            solver.set_linear_equation_solver_type(getattr(environments.EquationSolverType, linear))
        for part in solver.min_max(), solver.native():
            part.precision = stormpy.Rational(tol)
            part.relative_termination_criterion = False
            part.maximal_number_of_iterations = NO_CAP
        return environment

    def solve(self, model, workload, **setting):
        import stormpy

        make = self._average_environment if workload.criterion == "average" else self._environment
        return stormpy.model_checking(model[0], model[1], environment=make(**setting))

    def values(self, model, result, workload):
        *_, offset, n_states = model
        return offset - np.array(result.get_finite_value_vector()[:n_states])


PEERS = {"QuantEcon": QuantEcon(), "mdpsolver": MdpSolver(), "Storm": Storm()}
SOLVERS = {"rlcore": Rlcore(), **PEERS}
