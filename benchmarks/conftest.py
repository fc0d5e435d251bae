"""The `race` fixture, and the table of speed-ups that ends a run."""

import statistics
from collections import defaultdict
from time import perf_counter

import pytest

OURS = "rlcore"
ROUND_SECONDS = 0.002
JOB_SECONDS = 0.5

results = defaultdict(dict)


@pytest.fixture
def race(benchmark):
    """Time one contender at one job. The table sets "rlcore" against the fastest other.

    `steps` divides the time, for a figure per step. `target` is the ratio that rlcore aims
    for. `setup`, if given, runs untimed before each call and returns the call's arguments.
    Other keywords are shown beside the contender. Returns what `call` returned.
    """

    def run(job, contender, call, *, steps=1, target=None, setup=None, **notes):
        arguments = setup() if setup else ()
        started = perf_counter()
        call(*arguments)
        once = max(perf_counter() - started, 1e-7)
        iterations = 1 if setup else max(1, int(ROUND_SECONDS / once))
        rounds = 1 if once > 10 * JOB_SECONDS else int(JOB_SECONDS / (once * iterations))
        benchmark.group = job
        benchmark.extra_info.update(contender=contender, steps=steps, **notes)
        answer = benchmark.pedantic(
            call,
            setup=(lambda: (setup(), {})) if setup else None,
            rounds=min(max(rounds, 1 if once > 10 * JOB_SECONDS else 3), 25),
            iterations=iterations,
        )
        if benchmark.stats:
            seconds = statistics.median(benchmark.stats.stats.data) / steps
            results[job][contender] = (seconds, target, benchmark.extra_info)
        return answer

    return run


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 1e-9:.3g} ns"


def table_row(job, entries):
    ours, target, _ = entries[OURS]
    rivals = {name: entry[0] for name, entry in entries.items() if name != OURS}
    if not rivals:
        return job, duration(ours), "", "", "", ""
    rival = min(rivals, key=rivals.get)
    ratio = rivals[rival] / ours
    verdict = "" if target is None else f"{target:g}× {'met' if ratio >= target else 'MISSED'}"
    return job, duration(ours), rival, duration(rivals[rival]), f"{ratio:,.2f}×", verdict


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    rows = [table_row(job, entries) for job, entries in results.items() if OURS in entries]
    if not rows:
        return
    for job, entries in results.items():
        for contender, (_, _, info) in entries.items():
            if notes := [f"{k} {v}" for k, v in info.items() if k not in ("contender", "steps")]:
                terminalreporter.write_line(f"{job}, {contender}: {'; '.join(notes)}")
    rows.insert(0, ("job", OURS, "fastest other", "its time", "speed-up", "target"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    terminalreporter.section("speed-ups (median times)")
    for row in rows:
        terminalreporter.write_line("  ".join(map(str.ljust, row, widths)).rstrip())
