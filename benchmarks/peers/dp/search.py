"""Search each peer's settings afresh, and record the best in settings.json.

    python -m benchmarks.peers.dp.search [WORKLOAD ...]

The screen ranks settings by CPU time, which other load hardly disturbs. A setting that misses
the accuracy is tightened until it meets it, and one that falls well behind that peer's best is
cut off. Then the finalists are timed on the clock, which needs an idle machine.
"""

import argparse
import json
import math
import os
import statistics
import tempfile
from functools import lru_cache, partial

from benchmarks.child import Child, CutOff, Failed
from benchmarks.peers.dp.solvers import PEERS
from benchmarks.peers.dp.trial import SETTINGS, Files, Trial, describe, recorded
from benchmarks.workloads import TOL, WORKLOADS

FINALISTS = 3
# Settings within this factor of a peer's best are too close for CPU time to rank.
CLOSE = 1.4
TIGHTEST = 1e-14


def threads(setting):
    """The most threads that a setting can keep busy: its own, or those of BLAS."""
    return os.cpu_count() if setting.get("parallel") or setting["form"] == "dense" else 1


def accurate_run(trial, setting, limit):
    """The setting at the loosest tolerance that is accurate, and its least possible time."""
    tol = TOL
    while tol >= TIGHTEST:
        tightened = setting | {"tol": tol}
        with Child(trial, "fork") as child:
            child.call("warm_up", tightened, limit=60)
            _, cpu = child.call("solve", tightened, limit=limit * threads(setting))
            error = child.call("error")
        if error <= TOL:
            return tightened, cpu / threads(setting)
        if not math.isfinite(error):
            break
        tol = float(f"{tol * min(0.5, max(0.8 * TOL / error, 1e-3)):.1g}")
    raise Failed(f"misses the accuracy, with an error of {error:.1e}")


def screen(peer, files, limit):
    """The peer's entry for the record. Each list of choices is tried with the best of the rest."""
    choices = PEERS[peer].choices(files.workload, files.arrays())
    if not all(choices):
        return {"none": "does not offer this criterion"}

    @lru_cache(1)
    def built(form):
        trial = Trial(peer, files)
        trial.prepare(form)
        trial.build()
        return trial

    finished, reasons = [], []

    def seconds(options):
        setting = dict(item for option in options for item in option.items())
        cap = min([limit, *(CLOSE * least for least, _ in finished)])
        try:
            setting, least = accurate_run(built(setting["form"]), setting, cap)
        except (CutOff, Failed) as reason:
            print(f"  {peer}, {describe(setting)}: {reason}", flush=True)
            reasons.append(reason)
            return math.inf
        print(f"  {peer}, {describe(setting)}: {least:.3f} s", flush=True)
        finished.append((least, setting))
        return least

    best = [options[0] for options in choices]
    least = seconds(best)
    for place, options in enumerate(choices):
        for option in options[1:]:
            other = [*best[:place], option, *best[place + 1 :]]
            if (taken := seconds(other)) < least:
                best, least = other, taken
    if finished:
        finished.sort(key=lambda entry: entry[0])
        close = [setting for taken, setting in finished if taken <= CLOSE * least]
        return {"settings": close[:FINALISTS]}
    if any(isinstance(reason, CutOff) for reason in reasons):
        return {"none": f"no setting reached the accuracy in {limit:g} s"}
    return {"none": str(reasons[0])}


def clock_time(peer, files, setting):
    with Child(Trial(peer, files)) as child:
        child.call("warm_up", setting)
        child.call("prepare", setting["form"])
        times = []
        while len(times) < 5 and sum(times) < 1:
            if not times or PEERS[peer].remembers:
                child.call("build")
            times.append(child.call("solve", setting)[0])
    seconds = statistics.median(times)
    print(f"  {peer}, {describe(setting)}: {seconds:.3f} s on the clock", flush=True)
    return seconds


def search(files, options):
    name = files.workload.name
    for peer in options.peer or PEERS:
        if options.stage == "confirm":
            entry = recorded()[name][peer]
        else:
            entry = screen(peer, files, options.limit)
        if options.stage != "screen" and len(entry.get("settings", [])) > 1:
            entry["settings"].sort(key=partial(clock_time, peer, files))
        record = recorded()
        record.setdefault(name, {})[peer] = entry
        SETTINGS.write_text(json.dumps(record, indent=1) + "\n")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    workloads = {workload.name: workload for workload in WORKLOADS}
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help="default: the new ones")
    parser.add_argument("--peer", action="append", choices=PEERS, help="default: all")
    parser.add_argument("--limit", type=float, default=10, help="seconds for one solve")
    parser.add_argument("--stage", choices=["screen", "confirm"], help="default: both")
    parser.add_argument("--cache", help="a folder that keeps the models between runs")
    options = parser.parse_args()
    if unknown := set(options.names) - set(workloads):
        parser.error(f"no workload {unknown.pop()!r}; there are {', '.join(workloads)}")

    with tempfile.TemporaryDirectory() as folder:
        for name in options.names or [name for name in workloads if name not in recorded()]:
            print(name, flush=True)
            files = Files(workloads[name], options.cache or folder)
            # Building may start OpenMP threads, after which the screen could not fork.
            with Child(files) as child:
                child.call("write")
            search(files, options)


if __name__ == "__main__":
    main()
