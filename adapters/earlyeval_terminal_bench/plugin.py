"""Watching a Harbor job, as `--plugin earlyeval` or under `earlyeval run`."""

from __future__ import annotations

from contextlib import suppress
from typing import Any
from weakref import WeakSet

from earlyeval_adapter.errors import InputError, SetupError
from earlyeval_adapter.live.monitor import Monitor, launched
from earlyeval_adapter.live.sweep import Sweep
from earlyeval_adapter.runs.files import read_json
from earlyeval_terminal_bench import installed, terminus
from earlyeval_terminal_bench.patching import around, require, starting
from earlyeval_terminal_bench.trials import outcome_of
from earlyeval_terminal_bench.watched import WatchedTrial

# What makes one agent another. How many run at once, and where, does not.
_IDENTITY = {
    "agent",
    "agent_timeout_multiplier",
    "extra_instruction_paths",
    "extra_instructions",
    "timeout_multiplier",
}
_NOT_IDENTITY = {"agent": {"n_concurrent", "concurrency_group", "include_logs", "exclude_logs"}}

_attached: WeakSet[Any] = WeakSet()


class EarlyEvalPlugin:
    """Takes the options of `earlyeval run`, each as `--pk name=value`."""

    def __init__(
        self,
        model: str | None = None,
        policy: str | None = None,
        set: str | None = None,
        sweep: str | None = None,
    ) -> None:
        # Harbor reads each value as JSON if it can, so a name like 2027 arrives as a number.
        model, policy, set, sweep = (
            None if value is None else str(value) for value in (model, policy, set, sweep)
        )
        with starting():
            self._monitor = Monitor(
                model, policy, settings=set.split() if set else None, sweep=sweep
            )

    async def on_job_start(self, job: Any) -> None:
        with starting():
            _attach(job, self._monitor)

    async def on_job_end(self, job_result: Any) -> None:
        """Nothing waits for this, since Harbor skips it when a job crashes."""


def hook() -> None:
    from harbor.job import Job

    async def run(method: Any, job: Any) -> Any:
        if job not in _attached:  # the plugin comes first, and its options win
            with starting():
                _attach(job, launched())
        return await method(job)

    around(Job, "run", run)


def _attach(job: Any, monitor: Monitor) -> None:
    from harbor.trial.trial import Trial

    watched = job in _attached
    _attached.add(job)
    if watched or not monitor.watching:
        return
    require(job, "_trial_configs", "_trial_queue")
    require(job._trial_queue, "_setup_hooks")
    require(Trial, "_sync_agent_output")
    plans = {
        config.trial_name: (_way_to_watch(config), _sweep(monitor, job, config))
        for config in job._trial_configs
        if not (config.install_only or config.is_regrade)  # these run no agent
    }
    for sweep in {sweep for _, sweep in plans.values()}:
        with sweep.guard("resume"):
            _reconcile(sweep, job)

    # Harbor's public events carry no agent. This is called once for each attempt at a trial.
    def setup_hooks(method: Any, trial: Any) -> None:
        method(trial)
        if plan := plans.get(trial.config.trial_name):
            watch_agent, sweep = plan
            with sweep.guard("start"):
                watch_agent(WatchedTrial(trial, sweep))

    around(job._trial_queue, "_setup_hooks", setup_hooks)


def _way_to_watch(config: Any) -> Any:
    from harbor.agents.factory import AgentFactory
    from harbor.agents.terminus_2 import Terminus2

    if config.user_agent is not None:
        raise SetupError("a job with a simulated user cannot be watched")
    agent = AgentFactory.get_agent_class_from_config(config.agent)
    if issubclass(agent, Terminus2):
        return terminus.watcher(agent)
    return installed.watcher(agent, streamed=config.environment.stream)


def _sweep(monitor: Monitor, job: Any, config: Any) -> Sweep:
    agent = config.agent
    return monitor.sweep(
        host="terminal-bench",
        folder=job.job_dir,
        # Without defaults, which a new release of Harbor adds to.
        config=config.model_dump(
            mode="json", include=_IDENTITY, exclude=_NOT_IDENTITY, exclude_defaults=True
        ),
        agent=", ".join(filter(None, [agent.name or agent.import_path, agent.model_name])),
        graded=not config.verifier.disable,
    )


def _reconcile(sweep: Sweep, job: Any) -> None:
    """Bring the ledger in line with the trials that Harbor kept from an earlier start."""
    for record in sweep.records():
        result = None
        with suppress(InputError):
            result = read_json(job.job_dir / record.run / "result.json")
        if result is None:
            sweep.discard(record.run)  # Harbor runs it again, under a new name
        elif (
            record.outcome is record.partial is None and (passed := outcome_of(result)) is not None
        ):
            sweep.grade(record.run, passed)  # killed between Harbor's write and ours
