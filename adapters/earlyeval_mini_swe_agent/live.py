"""Skips instances in mini-swe-agent's batch runner, and stops agents through their own exit."""

from __future__ import annotations

import json
from contextvars import ContextVar, copy_context
from pathlib import Path
from typing import Any

from earlyeval_adapter import Sweep, Watch, hosts
from earlyeval_adapter.runs import chat
from earlyeval_adapter.runs.files import replacing
from earlyeval_mini_swe_agent import read

EXIT_STATUS = "EarlyStopped"

# Settings that differ between the runs or the machines of one agent.
_INCIDENTAL = {"output_path", "api_key", "api_base", "base_url", "extra_headers"}

#: Of the instance that this thread of the batch runner is working on.
_batch_watcher: ContextVar[_Watcher | None] = ContextVar("batch_watcher", default=None)


def hook() -> None:
    """The batch runner ignores `agent_class`, so the class that all agents extend is patched."""
    from minisweagent import __version__
    from minisweagent.agents.default import DefaultAgent

    if __version__.startswith(("0.", "1.")):
        raise hosts.SetupError(f"mini-swe-agent {__version__} cannot be watched; it must be 2.x")
    DefaultAgent._earlyeval = False
    hosts.around(DefaultAgent, "run", _run)
    hosts.around(DefaultAgent, "query", _query)
    hosts.around(DefaultAgent, "serialize", _serialize)


def _run(run: Any, agent: Any, /, *args: Any, **kwargs: Any) -> Any:
    agent._earlyeval = None
    try:
        return run(agent, *args, **kwargs)
    finally:
        if agent._earlyeval:
            agent._earlyeval.end(agent)


def _query(query: Any, agent: Any, /, *args: Any, **kwargs: Any) -> Any:
    from minisweagent.exceptions import InterruptAgentFlow

    if agent._earlyeval is None:  # only now are the prompt's messages there
        agent._earlyeval = _start(agent) or False
    if agent._earlyeval and agent._earlyeval.should_stop(agent):
        # Not LimitsExceeded, on which the interactive agent asks for higher limits.
        extra = {"exit_status": EXIT_STATUS, "submission": ""}
        raise InterruptAgentFlow({"role": "exit", "content": EXIT_STATUS, "extra": extra})
    return query(agent, *args, **kwargs)


def _serialize(serialize: Any, agent: Any, *extras: Any) -> Any:
    if agent._earlyeval:
        extras = (*extras, {"info": {"earlyeval": agent._earlyeval.watch.stamp()}})
    return serialize(agent, *extras)


class _Watcher:
    """Must not refer to its agent. A container is stopped only when its agent is freed."""

    def __init__(self, watch: Watch) -> None:
        self.watch = watch
        #: No agent started, or it crashed.
        self.lost = True
        self._read = 0

    def should_stop(self, agent: Any) -> bool:
        """Asked before each request, when the step before it is complete."""
        with self.watch.guard("step"):
            limits = agent.config
            last = 0 < limits.step_limit <= agent.n_calls or 0 < limits.cost_limit <= agent.cost
            self._feed(agent, last=last)
        return self.watch.stopped

    def end(self, agent: Any) -> None:
        self.lost = read.crashed(agent.messages[-1].get("extra") or {})
        with self.watch.guard("end"):
            self._feed(agent, last=True)
        self.watch.end(cost=agent.cost or None, error=self.lost)
        with self.watch.guard("save"):
            agent.save(agent.config.output_path)  # again, with the final record

    def _feed(self, agent: Any, *, last: bool) -> None:
        new, self._read = agent.messages[self._read :], len(agent.messages)
        for step in chat.mini_steps(new):
            self.watch.feed(step, last=last)


def _start(agent: Any) -> _Watcher | None:
    monitor, output = hosts.launched(), agent.config.output_path
    # Under Harbor, the trial is watched from outside.
    if not monitor.watching or (output and output.name == read.HARBORS_COPY):
        return None
    if getattr(agent.config, "mode", "yolo") != "yolo":
        hosts.log.warning("a person is confirming this agent's commands, so it is not watched")
        return None
    with monitor.guard("start"):
        prompt = chat.prompt_of(agent.messages)
        if watcher := _batch_watcher.get():
            watcher.watch.begin(prompt)
            return watcher
        # A batch runner that is not hooked is known only by its progress report.
        report = getattr(getattr(agent, "progress_manager", None), "_yaml_report_path", None)
        model = agent.model.serialize()["info"]["config"]["model"]
        folder = Path(report).parent if report else None
        sweep = _sweep(agent.config.model_dump(mode="json"), model, folder=folder)
        if instance := getattr(agent, "instance_id", None):
            sweep.discard(instance)  # the runner has just deleted any earlier trajectory
        return _Watcher(sweep.watch(instance, run=instance, prompt=prompt))
    return None


def _sweep(agent: Any, model: dict[str, Any], **job: Any) -> Sweep:
    job["config"] = _essential({"agent": agent, "model": model})
    job["agent"] = read.agent_name(model.get("model_name"))
    return hosts.launched().sweep(host="mini-swe-agent", graded=False, **job)


def _essential(config: Any) -> Any:
    if not isinstance(config, dict):
        return config
    return {key: _essential(value) for key, value in config.items() if key not in _INCIDENTAL}


def hook_batch() -> None:
    """Draws each instance as a worker takes it up, which is before its container starts."""
    from minisweagent.models import get_model_name
    from minisweagent.run.benchmarks import swebench

    options: dict[str, Any] = {}
    job: dict[str, Any] = {}

    def main(main: Any, /, **given: Any) -> Any:
        options.update(given)
        return main(**given)

    def plan(filter_instances: Any, /, *args: Any, **kwargs: Any) -> Any:
        instances = filter_instances(*args, **kwargs)
        job["tasks"] = tasks = [instance["instance_id"] for instance in instances]
        if options:
            subset, folder = options["subset"], Path(options["output"])
            job["benchmark"] = Path(swebench.DATASET_MAPPING.get(subset, subset)).name
            if options["redo_existing"] and read.predictions(folder).keys() <= {*tasks}:
                (folder / hosts.MARKER).unlink(missing_ok=True)  # all is redone: it is a new job
        return instances

    def process(
        run: Any, instance: Any, output_dir: Path, config: Any, progress_manager: Any
    ) -> None:
        task, folder, watcher = instance["instance_id"], Path(output_dir), None
        with hosts.launched().guard("start"):
            name = get_model_name(None, model := config.get("model", {}))
            sweep = _sweep(config.get("agent"), model | {"model_name": name}, folder=folder, **job)
            sweep.discard(task)  # an instance is run again only in place of its last run
            watcher = _Watcher(sweep.watch(task, run=task))
        if watcher and watcher.watch.stopped:
            progress_manager.on_instance_start(task)
            _save_skip(watcher.watch, folder, name)
            swebench.update_preds_file(folder / read.PREDICTIONS, task, name, "")
            progress_manager.on_instance_end(task, EXIT_STATUS)
            return
        context = copy_context()
        context.run(_batch_watcher.set, watcher)
        context.run(run, instance, output_dir, config, progress_manager)
        # The runner has submitted an empty patch, and a resumed batch will not try again.
        if watcher and watcher.lost:
            watcher.watch.grade(False, error=True)

    hosts.around(swebench.app.registered_commands[0], "callback", main)
    hosts.around(swebench, "filter_instances", plan)
    hosts.around(swebench, "process_instance", process)


def _save_skip(watch: Watch, folder: Path, model: str) -> None:
    info = {"exit_status": EXIT_STATUS, "submission": "", "earlyeval": watch.stamp()}
    trajectory = {"info": info | {"config": {"model": {"model_name": model}}}, "messages": []}
    with replacing(folder / watch.task / f"{watch.task}{read.SUFFIX}") as file:
        file.write(json.dumps(trajectory | {"instance_id": watch.task}, indent=2).encode())
