"""Watches mini-swe-agent's own agent classes, and stops them through their own exit flow."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from earlyeval_adapter.errors import SetupError
from earlyeval_adapter.live.guard import log
from earlyeval_adapter.live.monitor import Monitor, launched
from earlyeval_adapter.live.patch import around
from earlyeval_adapter.live.watch import Watch
from earlyeval_adapter.runs.chat import prompt_of
from earlyeval_adapter.runs.mini import steps_of
from earlyeval_mini_swe_agent.read import HARBORS_COPY

EXIT_STATUS = "EarlyStopped"

# Settings that differ between the runs or the machines of one agent.
_INCIDENTAL = {"output_path", "api_key", "api_base", "base_url", "extra_headers"}


def hook() -> None:
    """The batch runner ignores `agent_class`, so the class that all agents extend is patched."""
    from minisweagent import __version__
    from minisweagent.agents.default import DefaultAgent

    if __version__.startswith(("0.", "1.")):
        raise SetupError(f"mini-swe-agent {__version__} cannot be watched; it must be 2.x")
    if hasattr(DefaultAgent, "_earlyeval"):
        return
    DefaultAgent._earlyeval = False
    around(DefaultAgent, "run", _run)
    around(DefaultAgent, "query", _query)
    around(DefaultAgent, "serialize", _serialize)


def _run(run: Any, agent: Any, /, *args: Any, **kwargs: Any) -> Any:
    agent._earlyeval = None
    try:
        return run(agent, *args, **kwargs)
    finally:
        if agent._earlyeval:
            agent._earlyeval.end()


def _query(query: Any, agent: Any, /, *args: Any, **kwargs: Any) -> Any:
    from minisweagent.exceptions import InterruptAgentFlow

    if agent._earlyeval is None:  # only now are the prompt's messages there
        agent._earlyeval = _start(agent) or False
    if agent._earlyeval and agent._earlyeval.should_stop():
        # Not LimitsExceeded, on which the interactive agent asks for higher limits.
        extra = {"exit_status": EXIT_STATUS, "submission": ""}
        raise InterruptAgentFlow({"role": "exit", "content": EXIT_STATUS, "extra": extra})
    return query(agent, *args, **kwargs)


def _serialize(serialize: Any, agent: Any, *extras: Any) -> Any:
    if agent._earlyeval:
        extras = (*extras, {"info": {"earlyeval": agent._earlyeval.stamp()}})
    return serialize(agent, *extras)


class _Watcher:
    def __init__(self, agent: Any, watch: Watch, task: str | None) -> None:
        self._agent = agent
        self._task = task
        self._watch = watch
        self._read = 0

    def should_stop(self) -> bool:
        """Asked before each request, when the step before it is complete."""
        agent, limits = self._agent, self._agent.config
        with self._watch.guard("step"):
            last = 0 < limits.step_limit <= agent.n_calls or 0 < limits.cost_limit <= agent.cost
            self._feed(last=last)
        return self._watch.stopped

    def end(self) -> None:
        with self._watch.guard("end"):
            self._feed(last=True)
        self._watch.end()
        with self._watch.guard("save"):
            self._agent.save(self._agent.config.output_path)  # again, with the final record

    def stamp(self) -> dict[str, Any]:
        return self._watch.stamp() | {"task": self._task}

    def _feed(self, *, last: bool) -> None:
        new, self._read = self._agent.messages[self._read :], len(self._agent.messages)
        for step in steps_of(new):
            self._watch.feed(step, last=last)


def _start(agent: Any) -> _Watcher | None:
    monitor, output = launched(), agent.config.output_path
    # Under Harbor, the trial is watched from outside.
    if not monitor.watching or (output and output.name == HARBORS_COPY):
        return None
    if getattr(agent.config, "mode", "yolo") != "yolo":
        log.warning("a person is confirming this agent's commands, so it is not watched")
        return None
    with monitor.guard("start"):
        return _watcher(monitor, agent)
    return None


def _watcher(monitor: Monitor, agent: Any) -> _Watcher:
    instance = getattr(agent, "instance_id", None)
    model = agent.model.serialize()["info"]["config"]["model"]
    sweep = monitor.sweep(
        host="mini-swe-agent",
        folder=_batch_folder(agent),
        config=_essential({"agent": agent.config.model_dump(mode="json"), "model": model}),
        agent=f"mini-swe-agent {model.get('model_name', '')}".strip(),
        graded=False,
    )
    if instance:
        sweep.discard(instance)  # the batch runner has just deleted any earlier trajectory
    task = instance or monitor.task
    return _Watcher(agent, sweep.watch(task, run=instance, prompt=prompt_of(agent.messages)), task)


def _batch_folder(agent: Any) -> Path | None:
    """The batch runner's output folder, which its agents know only by its progress report."""
    report = getattr(getattr(agent, "progress_manager", None), "_yaml_report_path", None)
    return Path(report).parent if report else None


def _essential(config: Any) -> Any:
    if not isinstance(config, dict):
        return config
    return {key: _essential(value) for key, value in config.items() if key not in _INCIDENTAL}
