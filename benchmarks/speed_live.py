"""What a live run pays: each adapter's translation and `Watch.feed`, with a real ledger."""

from __future__ import annotations

import json
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from time import perf_counter

import numpy as np
from attrs import evolve

from benchmarks import straightforward
from benchmarks.speed_hosts import HOSTS, Host
from earlyeval_adapter import Call, Monitor, Run, Step, Sweep
from earlyeval_adapter.runs.read import read_sweeps
from earlyeval_terminal_bench.installed import BYTES_PER_SECOND
from earlyeval_terminal_bench.steps import log_of

#: Milliseconds, by what was timed.
Times = dict[str, list[float]]

_LONGEST = 10
_HUGE = 10_000_000
_CROWD = 10_000


@contextmanager
def timed(times: list[float]) -> Iterator[None]:
    start = perf_counter()
    yield
    times.append(1000 * (perf_counter() - start))


@cache
def read_runs(*folders: Path) -> list[Run]:
    runs = [run for sweep in read_sweeps(folders, lambda run: run) for _, run in sweep.runs]
    random.Random(0).shuffle(runs)
    return runs


def _play(host: Host, sweep: Sweep, run: Run, times: Times) -> list[float]:
    """Adds to `times`, and gives those of this run's steps."""
    events = [host.events(step, number) for number, step in enumerate(run.steps)]
    translate, own = host.translator(), list[float]()
    with timed(times["start"]):
        watch = sweep.watch(run.task, prompt=run.prompt, checksum=run.checksum)
    verdict = None
    for number, arrived in enumerate(events, 1):
        with timed(own):
            [step] = translate(arrived)
            decision = watch.feed(step, last=number == len(events))
        assert decision.success is not None, "a step that is not scored would flatter the figures"
        if decision.verdict != verdict:
            verdict = decision.verdict
            times["flag"].append(own[-1])
    with timed(times["end"]):
        watch.grade(bool(run.resolved))
    times["step"] += own
    return own


def _measure(host: Host, corpus: Path, home: Path, baseline: straightforward.Model) -> Times:
    # Shadow flags as any policy does, and then goes on scoring, so every step counts.
    monitor = Monitor(host.model, "shadow", home=home)
    sweep, other = monitor.sweep(host.name), monitor.sweep(f"{host.name}, odd runs")
    runs = read_runs(corpus / host.sweep)
    times: Times = defaultdict(list)
    for run in runs:
        _play(host, sweep, run, times)

    def last(run: Run, steps: Sequence[Step], count: int) -> list[float]:
        return _play(host, other, evolve(run, steps=tuple(steps)), defaultdict(list))[-count:]

    # No real run has 2,000 steps, and few have 100, so steps of other runs go before.
    filler = [step for run in runs for step in run.steps][:2000]
    for run in sorted(runs, key=lambda run: len(run.steps))[-_LONGEST:]:
        steps = [*filler, *run.steps[:100]]
        times["100"] += last(run, steps[-100:], 5)
        times["2000"] += last(run, steps[-2000:], 5)
        for beyond in range(5):
            with timed(times["baseline"]):
                straightforward.decide(baseline, run.prompt, steps[-100:][: 100 - beyond])

    text = "".join(islice(cycle("\n".join(step.observation for step in filler)), _HUGE))
    small = Step(calls=[Call("bash", {"command": "ls"})])
    argument = evolve(small, calls=[Call("bash", {"command": text})])
    for name, step in (("observation", evolve(small, observation=text)), ("argument", argument)):
        times[name] = last(runs[0], [small, *[step] * 5], 5)
    return times


def _crowded(host: Host, corpus: Path, home: Path) -> Times:
    """As `_measure` begins, in a sweep that already has many graded runs."""
    runs = read_runs(corpus / host.sweep)
    sweep = Monitor(host.model, "shadow", home=home, job="one").sweep("crowded")
    for run in islice(cycle(runs), _CROWD):
        sweep.watch(run.task).grade(bool(run.resolved))
    times: Times = defaultdict(list)
    monitor = Monitor(host.model, "shadow", home=home, job="one")
    with timed(times["open"]):
        sweep = monitor.sweep("crowded")
        sweep.watch(runs[0].task)
    for run in runs:
        _play(host, sweep, run, times)
    return times


def table(corpus: Path, home: Path, baseline: straightforward.Model) -> Iterator[list[str]]:
    measured = [_measure(host, corpus, home, baseline) for host in HOSTS]

    def row(work: str, cell: Callable[[Times], str]) -> list[str]:
        return [work, *map(cell, measured)]

    def ms(key: str, percentile: int = 50) -> Callable[[Times], str]:
        return lambda times: f"{np.percentile(times[key] or np.nan, percentile):.2f}"

    def ratio(times: Times) -> str:
        return f"{np.median(times['baseline']) / np.median(times['100']):.0f}"

    yield ["Milliseconds", *(host.name for host in HOSTS)]
    yield row("steps timed (of them, flags)", lambda t: f"{len(t['step']):,} ({len(t['flag'])})")
    yield row("a step, median", ms("step"))
    yield row("a step, p99", ms("step", 99))
    yield row("a step that raises a flag", ms("flag"))
    yield row("step 100", ms("100"))
    yield row("step 100, the straightforward way", ms("baseline"))
    yield row("times as fast", ratio)
    yield row("step 2,000", ms("2000"))
    yield row("a 10 MB observation", ms("observation"))
    yield row("a 10 MB argument", ms("argument"))
    yield row("starting a run", ms("start"))
    yield row("ending and grading a run", ms("end"))


def crowded_table(corpus: Path, home: Path) -> Iterator[list[str]]:
    times = _crowded(HOSTS[0], corpus, home)
    works = {
        "open": "a new process opens the sweep",
        "start": "starting a run",
        "step": "a step",
        "flag": "a step that raises a flag",
        "end": "ending and grading a run",
    }
    yield [f"In a sweep of {_CROWD:,} runs", "Milliseconds"]
    yield from ([work, f"{np.median(times[key]):.2f}"] for key, work in works.items())


def following_table(corpus: Path) -> Iterator[list[str]]:
    """An agent in Harbor's sandbox writes its whole log again at each step, and so it is read."""
    host = next(host for host in HOSTS if host.name == "Terminal-Bench")
    steps = [step for run in read_runs(corpus / host.sweep) for step in run.steps]
    yield ["Reading an installed agent's log", "Milliseconds", "Seconds apart", "Share of a core"]
    for count in (100, 2000):
        entries = [entry for step in steps[:count] for entry in host.events(step, 0)]
        data, times = json.dumps({"steps": entries}).encode(), list[float]()
        for _ in range(9):
            with timed(times):
                log_of(json.loads(data))
        took, pause = np.median(times), len(data) / BYTES_PER_SECOND
        yield [f"at step {count:,}", f"{took:.1f}", f"{pause:.1f}", f"{took / 1000 / pause:.1%}"]
