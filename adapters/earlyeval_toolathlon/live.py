"""Starts and grades runs on the host: in `run_parallel.py`, and in an agent's own process."""

from __future__ import annotations

import asyncio
import json
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from earlyeval_adapter import Sweep, Watch, hosts
from earlyeval_adapter.client import Json
from earlyeval_adapter.runs.files import read_json
from earlyeval_toolathlon import read
from earlyeval_toolathlon.hook import SERVERS, SIDECAR, STOPPED, describe, identify, install

#: Toolathlon copies `configs/` into each container.
CLIENT = "configs/earlyeval"
PLACE = "To watch steps in containers, run `python -m earlyeval_toolathlon` once in Toolathlon"


def _open(folder: Path, about: Json, tasks: Sequence[str] = ()) -> Sweep:
    """The job of the task whose output is in `folder`."""
    dumps = read.sweep_folder(folder, about["task_dir"])
    return hosts.launched().sweep(
        host="toolathlon",
        benchmark="toolathlon",
        folder=dumps,
        part=dumps == folder,
        config={"agent": about["config"]},
        agent=about["agent"],
        tasks=tasks,
    )


def _collect(sweep: Sweep, folder: Path, about: Json) -> None:
    """Give the ledger whatever it lacks of the task in `folder`, which is over."""
    record = sweep.record(about["run"])
    if record and record.ended and (record.stopped or record.outcome is not None):
        return
    run = read.run_in(folder)
    if not (record and record.ended):  # we were not in its agent, or lost touch with it
        watch = sweep.watch(run.task, run=about["run"], prompt=run.prompt, judge=False)
        watch.catch_up(run.steps)
        totals = {key: getattr(run, key) for key in ("cost", "seconds", *read.TOKENS)}
        watch.end(completed=not run.stopped, **totals)
    if run.resolved is not None:
        sweep.grade(about["run"], run.resolved, error=run.error)


def _collect_if_graded(folder: Path, tasks: Sequence[str] = ()) -> None:
    """For a task whose end we did not see. A result older than its sidecar is an earlier run's."""
    sidecar, result = folder / SIDECAR, folder / read.RESULT
    with hosts.launched().guard("outcome"):
        if (
            sidecar.exists()
            and result.exists()
            and result.stat().st_mtime >= sidecar.stat().st_mtime
        ):
            about = read_json(sidecar)
            _collect(_open(folder, about, tasks), folder, about)


def notes_file(home: Path, launch: str) -> Path:
    """Lists the folders of a launch's lone tasks: those that no scheduler started."""
    return home / f"toolathlon-{launch}.txt"


def collect_noted(notes: Path) -> None:
    """A lone task is graded after its agent has gone. Look as the next starts, and at the end."""
    for line in notes.read_text().splitlines() if notes.exists() else ():
        _collect_if_graded(Path(line))


def open_for_agent(folder: Path, about: Json) -> Sweep:
    monitor, sweep = hosts.launched(), _open(folder, about)
    if "launch" not in about:
        collect_noted(notes := notes_file(monitor.home.path, monitor.launch))
        with notes.open("a") as file:
            print(folder, file=file)
        sweep.discard(about["run"])  # a task is run again only in place of its last run
    return sweep


def hook() -> None:
    from utils.roles.task_agent import TaskAgent

    install(TaskAgent, connect)


def connect(agent: Any) -> LocalRun | None:
    monitor = hosts.launched()
    with monitor.guard("start"):
        if monitor.watching:
            about = describe(agent, [monitor.launch])
            sweep = open_for_agent(Path(agent.task_config.task_root).absolute(), about)
            task, prompt = about["task_dir"].rpartition("/")[2], agent.task_config.task_str
            return LocalRun(sweep.watch(task, run=about["run"], prompt=prompt))
    return None


class LocalRun:
    """A watch, in the form of the run that a container has."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self.guard = watch.guard
        self.stopped = watch.stopped

    def feed(self, step: Json, *, last: bool) -> bool:
        return self._watch.feed(read.translate(step), last=last).stop

    def end(self, *, completed: bool, cost: float | None) -> Json:
        self._watch.end(completed=completed, cost=cost)
        return {**self._watch.stamp()}


def runs_claude_sdk(arguments: Sequence[str]) -> bool:
    """Whether `run_single_decoupled.sh` would choose the loop that has no `TaskAgent`."""
    chosen = arguments[8:10] if any(arguments[8:9]) else [os.getenv("TOOLATHLON_AGENT_FRAMEWORK")]
    return any("claude" in (word or "") for word in chosen)


def hook_scheduler() -> None:
    """The script is still at its imports. All of it is defined once it calls `asyncio.run`."""
    script, variables, scheduler = sys.modules["__main__"], dict(os.environ), _Scheduler()

    def run(run: Any, *args: Any, **kwargs: Any) -> Any:
        # This process runs no agent, and the agent loops that it starts must be hooked in turn.
        os.environ.update(variables)
        hosts.around(script, "filter_tasks_with_existing_results", scheduler.plan)
        hosts.around(script, "run_command_async", scheduler.run_task)
        return run(*args, **kwargs)

    if Path(getattr(script, "__file__", "")).name == "run_parallel.py":
        hosts.around(asyncio, "run", run)


class _Scheduler:
    """Draws each task as its slot comes up, which is before its container starts."""

    def __init__(self) -> None:
        self._tasks: list[str] = []
        self._warn = hosts.launched().policy.reads_steps

    def plan(self, leave_out_finished: Any, task_dirs: list[str], dumps: str) -> Any:
        self._tasks = [task_dir.rpartition("/")[2] for task_dir in task_dirs]
        for task_dir in task_dirs:  # tasks outlive a scheduler that is killed
            _collect_if_graded(Path(dumps, task_dir).absolute(), self._tasks)
        return leave_out_finished(task_dirs, dumps)

    async def run_task(self, run_command: Any, command: str, log_file: str, **options: Any) -> Any:
        monitor, folder, sweep = hosts.launched(), Path(log_file).absolute().parent, None
        with monitor.guard("start"):
            about, steps = self._describe(folder, shlex.split(command))
            sweep = _open(folder, about, self._tasks)
            sweep.discard(about["run"])  # Toolathlon has just archived any earlier run
            watch = sweep.watch(folder.name, run=about["run"], steps=steps)
            about["stamp"] = watch.stamp()
            folder.mkdir(parents=True, exist_ok=True)
            if watch.stopped:
                _write_skip(folder, about)
                return {"success": True, "returncode": 0, "log_file": log_file}
            _write(folder / SIDECAR, about | {"launch": monitor.launch, "folder": str(folder)})
        try:
            return await run_command(command, log_file, **options)
        finally:
            with monitor.guard("outcome"):
                if sweep:
                    _collect(sweep, folder, about)
                    _write(folder / SIDECAR, about)

    def _describe(self, folder: Path, command: list[str]) -> tuple[Json, bool]:
        """The sidecar that the task's agent would write, and whether we will see its steps."""
        from utils.data_structures.agent_config import AgentConfig

        script, *arguments = command[command.index("bash") + 1 :]
        task_dir, _, _, model, provider, max_steps, config_file = arguments[:7]
        if script.endswith("decoupled.sh"):
            steps = not runs_claude_sdk(arguments)
            loop = "PrettyDecoupledTaskAgent" if steps else "claude_agent_sdk"
        else:
            loop, steps = "TaskAgent", any(Path(CLIENT).glob(SERVERS))
            if self._warn and not steps:
                self._warn = False
                hosts.log.warning(PLACE)
        settings = read_json(Path(config_file))["agent"]
        settings["model"] |= {"short_name": model, "provider": provider}
        config, limits = AgentConfig.from_dict(settings), [int(max_steps), True, False]
        return identify(folder, task_dir, loop, config, limits), steps


def _write_skip(folder: Path, about: Json) -> None:
    """What an agent that was stopped before its first step would leave."""
    log = {"config": {"task_dir": about["task_dir"]}, "status": "interrupted", "messages": []}
    _write(folder / SIDECAR, about)
    _write(folder / read.LOG, log | {"key_stats": {"earlyeval": about["stamp"]}})
    _write(folder / read.RESULT, {"pass": None, "details": "Skipped by earlyeval"})
    # Last, so that a resumed sweep passes over only a complete record.
    _write(folder / read.STATUS, {"preprocess": "done", "running": STOPPED, "evaluation": None})


def _write(path: Path, value: Json) -> None:
    path.write_text(json.dumps(value))
