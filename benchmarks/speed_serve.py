"""What a step costs a shard: the whole round trip to `earlyeval serve`, on loopback."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.speed_hosts import HOSTS
from benchmarks.speed_live import read_runs, timed
from earlyeval_adapter.serve.remote import RemoteMonitor

_RUNS = 100


def table(corpus: Path, home: Path) -> Iterator[list[str]]:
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
    yield ["Through `earlyeval serve`", "Milliseconds"]
    yield ["a step, median", f"{np.median(times):.2f}"]
    yield ["a step, p99", f"{np.percentile(times, 99):.2f}"]
