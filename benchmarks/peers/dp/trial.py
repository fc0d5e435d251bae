"""One solver at work on one workload, in steps that can be timed from another process."""

import json
import multiprocessing
import pickle
import resource
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.peers.dp.solvers import SOLVERS
from benchmarks.workloads import TOL
from rlcore import problems
from rlcore.reference import dp as reference

SETTINGS = Path(__file__).with_name("settings.json")

# Loaded once, so that a child starts quickly and no import counts as time or memory.
multiprocessing.set_forkserver_preload(["quantecon", "mdpsolver", "stormpy", "pytest"])


def recorded():
    """For each workload and peer: its best "settings", fastest first, or why it has "none"."""
    return json.loads(SETTINGS.read_text())


def describe(setting):
    return ", ".join(f"{key}={value}" for key, value in setting.items())


def true_values(workload, arrays):
    """The gain or the values (of the first step), proved in NumPy to a tenth of the tolerance."""
    if workload.criterion == "finite":
        return reference.backward_induction(arrays, workload.horizon, workload.discount)[0][0]
    if workload.criterion == "discounted":
        return reference.modified_policy_iteration(arrays, workload.discount, TOL / 10)[0]
    if workload.criterion == "total":
        return reference.shortest_path(arrays, TOL / 10)[0]
    return reference.unichain_policy_iteration(arrays, TOL / 10)[0]


class Files:
    """A workload's arrays and true answer, written once and read by each solver's process."""

    def __init__(self, workload, folder):
        self.workload = workload
        self._arrays = Path(folder, f"{workload.name}.pickle")
        self._truth = Path(folder, f"{workload.name}.npy")

    def write(self):
        if not self._truth.exists():
            arrays = reference.arrays(self.workload.make())
            with self._arrays.open("wb") as file:
                pickle.dump(arrays, file, protocol=5)
            np.save(self._truth, true_values(self.workload, arrays))

    def remove(self):
        self._arrays.unlink()
        self._truth.unlink()

    def arrays(self):
        with self._arrays.open("rb") as file:
            return pickle.load(file)

    def error(self, values):
        return float(np.abs(values - np.load(self._truth)).max())


def _peak_bytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


class Trial:
    """Call `prepare`, `build`, `solve` and `error`, in that order."""

    def __init__(self, name, files):
        self.solver, self.files, self.workload = SOLVERS[name], files, files.workload

    def warm_up(self, setting):
        """Solve a tiny model, so that nothing is imported or compiled on the clock."""
        tiny = self.workload._replace(discount=0.5) if self.workload.discount < 1 else self.workload
        inputs = self.solver.prepare(reference.arrays(problems.grid(2)), setting["form"])
        self._solve(self.solver.build(inputs, tiny), tiny, setting)

    def prepare(self, form):
        self.baseline = _peak_bytes()
        self.inputs = self.solver.prepare(self.files.arrays(), form)

    def build(self):
        """Returns the seconds that it took."""
        self.model = self.result = None
        started = time.perf_counter()
        self.model = self.solver.build(self.inputs, self.workload)
        return time.perf_counter() - started

    def solve(self, setting):
        """Returns the seconds that it took, on the clock and in CPU time."""
        self.result = None
        wall, cpu = time.perf_counter(), time.process_time()
        self.result = self._solve(self.model, self.workload, setting)
        return time.perf_counter() - wall, time.process_time() - cpu

    def _solve(self, model, workload, setting):
        options = {"tol": TOL} | {key: value for key, value in setting.items() if key != "form"}
        return self.solver.solve(model, workload, **options)

    def error(self):
        return self.files.error(self.solver.values(self.model, self.result, self.workload))

    def peak_megabytes(self):
        """The most memory in use since `prepare` began: the input, the model and the solve."""
        return (_peak_bytes() - self.baseline) / 1e6
