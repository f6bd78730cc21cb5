"""Watching a Harbor job, as `--plugin earlyeval` or under `earlyeval run`."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from earlyeval_adapter.errors import InputError, SetupError
from earlyeval_adapter.live.guard import log
from earlyeval_adapter.live.monitor import Monitor, launched
from earlyeval_adapter.live.patch import around, require
from earlyeval_adapter.live.sweep import Sweep
from earlyeval_adapter.models.file import load_model
from earlyeval_adapter.policy.load import load_policy
from earlyeval_adapter.runs.files import read_json
from earlyeval_adapter.text import plain
from earlyeval_terminal_bench import installed, terminus
from earlyeval_terminal_bench.host import HOST, TESTED, starting
from earlyeval_terminal_bench.resume import reconcile
from earlyeval_terminal_bench.saved import _read_harbor, harbor_run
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

#: The monitor of `earlyeval run`, which then watches every job in this process.
_launcher: Monitor | None = None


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
        settings = None if set is None else set.split()
        self._monitor: Monitor | None = None
        with starting():
            if _launcher is None:
                self._monitor = Monitor(model, policy, settings=settings, sweep=sweep)
            elif model or policy or settings or sweep:
                _check_agrees(_launcher, model, policy, settings, sweep)

    async def on_job_start(self, job: Any) -> None:
        if self._monitor:
            with starting():
                _attach(job, self._monitor)

    async def on_job_end(self, job_result: Any) -> None:
        """Say which score to use. Nothing else waits for this: Harbor skips it after a crash."""
        from earlyeval_adapter.report.sweep import read_report
        from earlyeval_adapter.report.words import launch_lines

        if monitor := self._monitor:
            for sweep in monitor.opened.values():
                with sweep.guard("summary"):
                    if record := monitor.ledger.sweep(sweep.id):
                        for line in launch_lines(read_report(monitor.home, record), monitor.launch):
                            log.warning(plain(line))


def hook() -> None:
    from harbor.job import Job

    global _launcher
    _launcher = launched()

    async def run(method: Any, job: Any) -> Any:
        with starting():
            _attach(job, launched())
        return await method(job)

    around(Job, "run", run)


def _check_agrees(
    launcher: Monitor,
    model: str | None,
    policy: str | None,
    settings: list[str] | None,
    sweep: str | None,
) -> None:
    """Whichever won a disagreement, runs might be stopped that the user meant only to shadow."""
    if (
        load_policy(policy or launcher.policy, settings or ()).id != launcher.policy.id
        or (model and launcher.model and load_model(model).id != launcher.model.id)
        or (sweep and sweep != launcher.name)
    ):
        raise SetupError("the plugin's --pk options differ from those of `earlyeval run`; drop one")


def _attach(job: Any, monitor: Monitor) -> None:
    from harbor.trial.trial import Trial

    if not monitor.watching:
        return
    require(job, "_trial_configs", "_trial_queue", tested=TESTED)
    require(job._trial_queue, "_setup_hooks", tested=TESTED)
    require(Trial, "_sync_agent_output", tested=TESTED)
    plans = {
        config.trial_name: (_way_to_watch(config), _sweep(monitor, job, config))
        for config in job._trial_configs
        if not (config.install_only or config.is_regrade)  # these run no agent
    }
    for sweep in {sweep for _, sweep in plans.values()}:
        with sweep.guard("resume"):
            folders = (job.job_dir / name for name, (_, its) in plans.items() if its is sweep)
            reconcile(sweep, _marks(folders), _read_harbor)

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
        host=HOST,
        folder=job.job_dir,
        # Without defaults, which a new release of Harbor adds to.
        config=config.model_dump(
            mode="json", include=_IDENTITY, exclude=_NOT_IDENTITY, exclude_defaults=True
        ),
        agent=", ".join(filter(None, [agent.name or agent.import_path, agent.model_name])),
        graded=not config.verifier.disable,
    )


def _marks(folders: Iterable[Path]) -> dict[Path, bool | None]:
    """Of the trials that have a result. Harbor runs the others again, under new names."""
    marks = {}
    for folder in folders:
        with suppress(InputError):
            marks[folder] = harbor_run(
                read_json(folder / "result.json") | {"agent_result": None}, ""
            ).resolved
    return marks
