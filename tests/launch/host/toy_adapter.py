"""The adapter for toy_host, found by entry point as a third party's would be."""

import json
import os
from contextlib import contextmanager

from earlyeval_adapter import Adapter, Step
from earlyeval_adapter.hosts import SetupError, launched

adapter = Adapter(
    name="toy",
    hooks={"toy_host": "toy_adapter:hook"},
    rows="toy_adapter:rows",
    reopen="toy_adapter:reopen",
    around="toy_adapter:around",
)


def hook():
    import toy_host

    if os.environ.get("TOY_TOO_OLD"):
        raise SetupError("toy_host is too old")
    toy_host.hooked = [*getattr(toy_host, "hooked", []), os.environ["TOY_AROUND"]]
    run = toy_host.Agent.run

    def watched(agent):
        sweep = launched().sweep(
            host="toy", folder=agent.folder, config={"prompt": agent.prompt}, graded=False
        )
        with sweep.watch(agent.task, run=agent.task) as watch:
            agent.step = lambda n: not watch.feed(Step(thought=agent.prompt), last=n == 6).stop
            return 0 if watch.stopped else run(agent)

    toy_host.Agent.run = watched


def rows(folder, runs):
    lines = (folder / "output.jsonl").read_text().splitlines(keepends=True)
    named = {json.loads(line)["instance_id"]: line for line in lines if line.endswith("\n")}
    return {name: named[name] for name in runs if name in named}


def reopen(folder, runs):
    lines = (folder / "output.jsonl").read_text().splitlines(keepends=True)
    kept = (line for line in lines if json.loads(line)["instance_id"] not in runs)
    (folder / "output.jsonl").write_text("".join(kept))


@contextmanager
def around(command):
    os.environ["TOY_AROUND"] = os.environ["EARLYEVAL_LAUNCH"]
    yield
