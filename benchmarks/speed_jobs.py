"""What a job pays besides its steps: opening it, drawing before a start, and the server."""

from __future__ import annotations

import json
import os
import random
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.speed_hosts import HOSTS
from benchmarks.speed_live import read_runs, timed
from earlyeval_adapter import Monitor
from earlyeval_adapter.serve.remote import RemoteMonitor

_RUNS = 100


def table(corpus: Path, home: Path) -> Iterator[list[str]]:
    times = _sampled(home / "small", 1, 89) | _sampled(home / "large", 1, 20_000)
    times |= _sampled(home / "crowded", 500, 89) | {
        "a step through the server": _served(corpus, home)
    }
    yield ["Milliseconds", "Median", "p99"]
    for work, own in times.items():
        yield [work, *(f"{value:.2f}" for value in np.percentile(own, [50, 99]))]


def _sampled(home: Path, jobs: int, tasks: int) -> dict[str, list[float]]:
    """A job under `sampled`, after these earlier jobs on the same made-up tasks."""
    rng, times = random.Random(0), defaultdict(list)
    ease = {f"private-{number}": rng.random() for number in range(tasks)}
    for job in range(jobs + 1):
        times.clear()
        with timed(times["opening a job, to its first decision"]):
            monitor = Monitor(None, "sampled", home=home)
            sweep = monitor.sweep("nightly", config={"job": job}, tasks=[*ease])
            sweep.watch("first")
        for task, chance in [*ease.items()][: 2000 if job == jobs else None]:
            with timed(times["a decision before the start, recorded"]):
                watch = sweep.watch(task)
            if not watch.stopped:
                watch.grade(rng.random() < chance)
    return {f"{work} ({tasks:,} tasks, {jobs} earlier)": own for work, own in times.items()}


def _served(corpus: Path, home: Path) -> list[float]:
    """The whole round trip to `earlyeval serve`, on loopback."""
    host, token, times = HOSTS[0], os.urandom(16).hex(), list[float]()
    command = [sys.executable, "-m", "earlyeval_adapter", "serve", "--model", host.model]
    env = os.environ | {"EARLYEVAL_HOME": str(home), "EARLYEVAL_TOKEN": token}
    with subprocess.Popen(
        [*command, "--port=0", "--json"], env=env, stdout=subprocess.PIPE
    ) as server:
        try:
            assert server.stdout
            url = json.loads(server.stdout.readline())["url"]
            sweep = RemoteMonitor(url, token, sweep="served").sweep()
            for run in read_runs(corpus / host.sweep)[:_RUNS]:
                watch = sweep.watch(run.task, prompt=run.prompt)
                for step in run.steps:
                    with timed(times):
                        watch.feed(step)
                watch.grade(bool(run.resolved))
                assert "offline" not in watch.stamp(), "a server that is away would look fast"
        finally:
            server.terminate()
    return times
