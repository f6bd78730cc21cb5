"""The older `tb` harness under `earlyeval run`.

The stock agents are wrapped as they start. `tb` records the agent's class in its lock file, and
could not resume a run with a subclass under the same name.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from earlyeval_adapter.errors import SetupError
from earlyeval_adapter.live.monitor import launched
from earlyeval_adapter.live.patch import around, require
from earlyeval_adapter.live.sweep import Sweep
from earlyeval_adapter.live.watch import Watch
from earlyeval_adapter.runs.files import read_json
from earlyeval_terminal_bench import saved
from earlyeval_terminal_bench.host import HOST, TESTED, Stop, starting
from earlyeval_terminal_bench.resume import reconcile


def hook() -> None:
    from terminal_bench.harness.harness import Harness

    def run(method: Any, harness: Any) -> Any:
        with starting():
            if launched().watching:
                _attach(harness)
        return method(harness)

    around(Harness, "run", run)


def _attach(harness: Any) -> None:
    from terminal_bench.agents.terminus_1 import Terminus
    from terminal_bench.agents.terminus_2 import Terminus2

    private = ("_agent_class", "_run_agent", "_execute_single_trial", "_run_path")
    require(harness, *private, tested=TESTED)
    agent, folder = harness._agent_class, harness._run_path
    if not issubclass(agent, Terminus | Terminus2):
        raise SetupError(f"under tb only Terminus can be watched, and this is {agent.name()}")
    require(agent, "_run_agent_loop", "_handle_llm_interaction", tested=TESTED)
    limits = [harness._global_timeout_multiplier, harness._global_agent_timeout_sec]
    sweep = launched().sweep(
        host=HOST,
        folder=folder,
        config={"agent": agent.name(), "options": harness._agent_kwargs, "limits": limits},
        agent=", ".join(filter(None, [agent.name(), harness._model_name])),
    )
    with sweep.guard("resume"):
        again = {task.name for task in harness._dataset}  # tb repeats every attempt at these
        kept = {
            result.parent: bool(read_json(result).get("is_resolved"))
            for result in folder.glob("*/*/results.json")
            if result.parents[1].name not in again
        }
        reconcile(sweep, kept, saved._read_tb)

    def run_agent(method: Any, session: Any, trial_handler: Any, agent: Any) -> Any:
        with sweep.guard("start"):
            _Gate(agent, trial_handler, sweep)
        return method(session=session, trial_handler=trial_handler, agent=agent)

    def execute_trial(method: Any, *args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        with sweep.guard("end"):
            if sweep.record(result.trial_name) or result.agent_started_at:
                sweep.grade(result.trial_name, bool(result.is_resolved))
            else:  # tb counts a sandbox that never came up, but that says nothing of the agent
                sweep.watch(result.task_id, run=result.trial_name).end()
        return result

    around(harness, "_run_agent", run_agent)
    around(harness, "_execute_single_trial", execute_trial)


class _Gate:
    """Judges each episode from the files that training reads, before the next one's request."""

    def __init__(self, agent: Any, handler: Any, sweep: Sweep) -> None:
        self._agent = agent
        self._handler = handler
        self._sweep = sweep
        self._episode: Path | None = None
        around(agent, "_run_agent_loop", self._loop)
        around(agent, "_handle_llm_interaction", self._before_request)

    def _loop(self, method: Any, prompt: str, *args: Any) -> None:
        handler = self._handler
        self._watch: Watch = self._sweep.watch(
            handler.task_id, run=handler.trial_name, prompt=prompt
        )
        try:
            method(prompt, *args)
        except Stop:
            pass  # returning normally keeps the token counts, and sets no failure mode
        finally:
            with self._watch.guard("end"):
                self._feed("", last=True)
                self._watch.end()
                stamp = handler.trial_paths.agent_logging_dir.parent / saved.TB_STAMP
                stamp.write_text(json.dumps(self._watch.stamp()))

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
        if self._episode and (step := saved.episode_step(self._episode, output)):
            self._watch.feed(step, last=last)
