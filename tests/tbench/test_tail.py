"""Following a log that its agent rewrites. No host is needed."""

import asyncio
import json
from pathlib import PurePosixPath
from types import SimpleNamespace

from earlyeval_terminal_bench.installed import Tail


def test_a_longer_log_is_read_less_often_and_an_unchanged_one_not_at_all(tmp_path):
    trial = SimpleNamespace(
        agent=SimpleNamespace(environment_logs_dir=PurePosixPath("/logs/agent")),
        agent_environment=SimpleNamespace(is_path_mounted=lambda *_: True),
        paths=SimpleNamespace(agent_dir=tmp_path),
    )
    tail, rates = Tail(trial, "log", streamed=False), []
    for steps in (100, 2000):
        log = json.dumps({"steps": [{"source": "agent", "message": "x" * 2000}] * steps})
        (tmp_path / "log").write_text(log)
        assert len(asyncio.run(tail.read()).steps) == steps
        rates.append(round(len(log) / tail.pause))
        assert asyncio.run(tail.read()) is None
    assert rates[1] <= rates[0]
