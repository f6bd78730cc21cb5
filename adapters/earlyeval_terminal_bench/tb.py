"""The older `tb` harness under `earlyeval run`.

The stock agents are wrapped as they start. `tb` records the agent's class in its lock file, and
could not resume a run with a subclass under the same name.
"""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path
from typing import Any

from earlyeval_adapter import Monitor, Sweep, Watch
from earlyeval_adapter.hosts import around, launched, require
from earlyeval_terminal_bench import adapter, host
from earlyeval_terminal_bench.host import TESTED, Stop
from earlyeval_terminal_bench.saved import TB_STAMP, episode_step, label, tb_run, tb_trial

_PRIVATE = ("_agent_class", "_dataset", "_run_path", "_run_trial", "_run_agent")


def hook() -> None:
    from terminal_bench.harness.harness import Harness

    def run(method: Any, harness: Any) -> Any:
        with host.starting():
            if launched().watching:
                _attach(harness, launched())
        return method(harness)

    around(Harness, "run", run)


def _attach(harness: Any, monitor: Monitor) -> None:
    from terminal_bench.agents.terminus_1 import Terminus
    from terminal_bench.agents.terminus_2 import Terminus2
    from terminal_bench.harness.models import TrialResults

    require(harness, *_PRIVATE, tested=TESTED)
    is_terminus = issubclass(harness._agent_class, Terminus | Terminus2)
    if followed := is_terminus and monitor.policy.reads_steps:
        require(harness._agent_class, "_run_agent_loop", "_handle_llm_interaction", tested=TESTED)
    sweep = _open(harness, monitor, is_terminus=is_terminus)
    watches: dict[str, Watch] = {}

    def run_trial(method: Any, handler: Any) -> Any:
        name, task, prompt = handler.trial_name, handler.task_id, handler.instruction
        watch = watches[name] = sweep.watch(task, run=name, prompt=prompt, steps=followed)
        about = partial(TrialResults, trial_name=name, task_id=task, instruction=prompt)
        result = about(failure_mode="unknown_agent_error")  # tb's record of a trial that raised
        try:
            result = about(is_resolved=False) if watch.stopped else method(handler)
            return result
        finally:
            with watches.pop(name).guard("end"):
                stamp = handler.trial_paths.results_path.parent / TB_STAMP
                stamp.write_text(json.dumps(watch.stamp()))
                host.finish(watch, tb_run(result.model_dump(mode="json"), name))

    def run_agent(method: Any, session: Any, trial_handler: Any, agent: Any) -> Any:
        with sweep.guard("start"):
            _Gate(agent, watches[trial_handler.trial_name])
        return method(session=session, trial_handler=trial_handler, agent=agent)

    around(harness, "_run_trial", run_trial)
    if followed:
        around(harness, "_run_agent", run_agent)


def _open(harness: Any, monitor: Monitor, *, is_terminus: bool) -> Sweep:
    agent, options, folder = harness._agent_class.name(), harness._agent_kwargs, harness._run_path
    again = {task.name for task in harness._dataset}  # tb repeats every attempt at these
    results = folder.glob("*/*/results.json")
    kept = [result.parent for result in results if result.parents[1].name not in again]
    make = partial(harness._create_agent_for_task, "")
    dataset = harness._dataset.config
    name = dataset.path.resolve().name if dataset.path else dataset.name
    sweep = monitor.sweep(
        host=adapter.name,
        folder=folder,
        config={
            "agent": agent,
            "options": options,
            "limits": [harness._global_timeout_multiplier, harness._global_agent_timeout_sec],
            "prompts": host.prompts(options, make if is_terminus else None),
        },
        agent=label(agent, harness._model_name),
        benchmark=host.benchmark(name, dataset.version, local=bool(dataset.path)),
        tasks=[trial.parent.name for trial in kept] + sorted(again) * harness._n_attempts,
    )
    with sweep.guard("resume"):
        host.reconcile(sweep, {trial: (trial / TB_STAMP).exists() for trial in kept}, tb_trial)
    return sweep


class _Gate:
    """Judges each Terminus episode from the files that training reads, before the next request."""

    def __init__(self, agent: Any, watch: Watch) -> None:
        self._agent = agent
        self._watch = watch
        self._episode: Path | None = None
        around(agent, "_run_agent_loop", self._loop)
        around(agent, "_handle_llm_interaction", self._before_request)

    def _loop(self, method: Any, prompt: str, *args: Any) -> None:
        self._watch.begin(prompt)
        try:
            method(prompt, *args)
        except Stop:
            pass  # returning normally keeps the token counts, and sets no failure mode
        finally:
            with self._watch.guard("step"):
                self._feed("", last=True)

    def _before_request(self, method: Any, chat: Any, prompt: str, paths: Any, *args: Any) -> Any:
        with self._watch.guard("step"):
            # Terminus 2 says twice that it is done, and must not be stopped in between.
            self._feed(prompt, last=getattr(self._agent, "_pending_completion", False))
            _, prompt_file, _ = paths
            self._episode = prompt_file.parent
            if self._watch.stopped:
                prompt_file.write_text(prompt)  # the only record of the last step's output
        if self._watch.stopped:
            raise Stop
        return method(chat, prompt, paths, *args)

    def _feed(self, output: str, *, last: bool) -> None:
        if self._episode and (step := episode_step(self._episode, output)):
            self._watch.feed(step, last=last)
