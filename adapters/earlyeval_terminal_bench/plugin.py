"""Watching a Harbor job, as `--plugin earlyeval` or under `earlyeval run`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from earlyeval_adapter import Monitor, Run, Step, Sweep, hosts
from earlyeval_adapter.hosts import InputError, SetupError, around, require
from earlyeval_adapter.runs.files import read_json
from earlyeval_terminal_bench import adapter, host, saved
from earlyeval_terminal_bench.host import TESTED, Stop
from earlyeval_terminal_bench.installed import log_follower
from earlyeval_terminal_bench.steps import log_of

# What makes one agent another. How many run at once, and where, does not.
_IDENTITY = {
    "agent",
    "agent_timeout_multiplier",
    "extra_instruction_paths",
    "extra_instructions",
    "timeout_multiplier",
}
_NOT_IDENTITY = {"agent": {"n_concurrent", "concurrency_group", "include_logs", "exclude_logs"}}
_OF_JOB = ("_trial_configs", "_trial_queue", "_evals_key_for_result", "_write_job_result")
_OF_TRIAL = ("_prepare", "_run", "_sync_agent_output", "_stop_agent_environment", "_finalize")
# Summarising comes first in a step of Terminus and makes three requests, but can be switched off.
_GATES = ("_check_proactive_summarization", "_handle_llm_interaction")
_TOKEN_LISTS = {"metrics": {"prompt_token_ids", "completion_token_ids", "logprobs"}}
_ROLLOUTS = {"agent_result": {"rollout_details"}}

#: Feeds a trial's steps to it as they are made, and carries out a stop.
_Follower = Callable[["WatchedTrial"], object]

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
        with host.starting():
            self._monitor = Monitor(model, policy, settings=settings, sweep=sweep)
            if _launcher:
                # Whichever won a disagreement, runs might stop that the user meant only to shadow.
                source, name = Path(_launcher.model_source).stem, _launcher.policy.name
                own = (model and Path(model).stem, policy and Path(policy).stem, settings, sweep)
                theirs = (source, name, _launcher.settings, _launcher.name)
                if any(a not in (None, b) for a, b in zip(own, theirs, strict=True)):
                    raise SetupError("the --pk options differ from `earlyeval run`'s; drop one")

    async def on_job_start(self, job: Any) -> None:
        if not _launcher:
            around(job, "run", partial(_run, self._monitor, job))

    async def on_job_end(self, job_result: Any) -> None:
        """Say which score to use. Nothing else waits for this: Harbor skips it after a crash."""
        if not _launcher:
            with self._monitor.guard("summary"):
                for line in hosts.summary(self._monitor):
                    hosts.log.warning(line)


def hook() -> None:
    from harbor.job import Job

    global _launcher
    monitor = _launcher = hosts.launched()

    async def run(method: Any, job: Any) -> Any:
        return await _run(monitor, job, partial(method, job))

    around(Job, "run", run)


async def _run(monitor: Monitor, job: Any, run: Any) -> Any:
    if not monitor.watching:
        return await run()
    with host.starting():
        sweeps = _attach(job, monitor)
    result = await run()
    with monitor.guard("metrics"):
        _add_metrics(job, result, sweeps)
    return result


def _attach(job: Any, monitor: Monitor) -> dict[str, Sweep]:
    """Returns the sweep of each trial, by name."""
    from harbor.agents.factory import AgentFactory
    from harbor.trial.hooks import TrialEvent
    from harbor.trial.trial import Trial

    require(job, *_OF_JOB, tested=TESTED)
    require(job._trial_queue, "_setup_hooks", tested=TESTED)
    require(Trial, *_OF_TRIAL, tested=TESTED)
    # As in Harbor's own results, each agent has a score on each dataset.
    groups = defaultdict(list)
    for config in job._trial_configs:
        if not (config.install_only or config.is_regrade):  # these run no agent
            groups[repr(_identity(config)), config.task.source].append(config)
    sweeps: dict[str, Sweep] = {}
    followers: dict[Sweep, _Follower | None] = {}
    for configs in groups.values():
        first = configs[0]
        agent = AgentFactory.get_agent_class_from_config(first.agent)
        # By name, since importing Terminus takes seconds that other agents need not pay.
        terminus = any(kind.__name__ == "Terminus2" for kind in agent.__mro__)
        sweep = _open(monitor, job, configs, terminus=terminus)
        sweeps |= {config.trial_name: sweep for config in configs}
        if not monitor.policy.reads_steps or first.user_agent:  # a simulated user drives it
            continue
        if terminus:
            require(agent, "_run_agent_loop", *_GATES, tested=TESTED)
        streamed = first.environment.stream
        followers[sweep] = _Terminus if terminus else log_follower(agent, streamed=streamed)

    # Harbor's public events carry no trial. This is called once for each attempt at one.
    def setup_hooks(method: Any, trial: Any) -> None:
        async def start(event: Any) -> None:
            if sweep := sweeps.get(event.trial_name):
                with sweep.guard("start"):
                    WatchedTrial(trial, sweep, followers.get(sweep))

        method(trial)
        trial.add_hook(TrialEvent.START, start)

    around(job._trial_queue, "_setup_hooks", setup_hooks)
    return sweeps


def _identity(config: Any) -> Any:
    # Without defaults, which a new release of Harbor adds to.
    only = {"include": _IDENTITY, "exclude": _NOT_IDENTITY, "exclude_defaults": True}
    return config.model_dump(mode="json", **only)


def _open(monitor: Monitor, job: Any, configs: list[Any], *, terminus: bool) -> Sweep:
    from harbor.agents.factory import AgentFactory

    first = configs[0]
    agent, dataset = first.agent, first.task.source or ""
    version = next((d.version for d in job.config.datasets if d.name == dataset), None)
    files = {f"instruction {n}": path for n, path in enumerate(first.extra_instruction_paths)}
    make = partial(AgentFactory.create_agent_from_config, agent, logs_dir=job.job_dir)
    config = _identity(first)
    config["prompts"] = host.prompts(agent.kwargs | files, make if terminus else None)
    if any(other.task.source != first.task.source for other in job._trial_configs):
        config["dataset"] = dataset
    local = not (first.task.is_git_task() or first.task.is_package_task())
    sweep = monitor.sweep(
        host=adapter.name,
        folder=job.job_dir,
        config=config,
        agent=saved.label(agent.name or agent.import_path, agent.model_name),
        graded=not first.verifier.disable,
        benchmark=host.benchmark(dataset, version, local=local),
        tasks=[saved.task_of(config.task.get_task_id().get_name()) for config in configs],
    )
    with sweep.guard("resume"):
        kept = {}
        for folder in (job.job_dir / config.trial_name for config in configs):
            with suppress(InputError):  # with no result, Harbor runs it again under a new name
                kept[folder] = bool(saved.harbor_stamp(read_json(folder / "result.json")))
        host.reconcile(sweep, kept, saved.harbor_trial)
    return sweep


def _add_metrics(job: Any, result: Any, sweeps: dict[str, Sweep]) -> None:
    """Harbor's mean counts a skip as a failure, so ours goes beside it.

    Afterwards, because Harbor does not tell a metric which agent it is scoring.
    """
    trials = {sweeps.get(trial.trial_name): trial for trial in result.trial_results}
    for sweep, trial in trials.items():
        score = hosts.score(sweep) if sweep else None
        if score and score.headline is not None and score.basis != "full":
            evals = result.stats.evals[job._evals_key_for_result(trial)[0]]
            evals.metrics.append({"earlyeval_score": score.headline / 100})
            job._write_job_result(exclude_trial_results=True)


class WatchedTrial:
    """The stages of a multi-step task are one run, as they earn one reward."""

    def __init__(self, trial: Any, sweep: Sweep, follow: _Follower | None) -> None:
        from harbor.trial.hooks import TrialEvent

        self.trial = trial
        self._begun = False
        run = self._result()
        sweep.discard(run.run)  # a retry has the name of the attempt that it deleted
        self.watch = sweep.watch(
            run.task,
            run=run.run,
            prompt=trial.task.instruction,
            checksum=run.checksum,
            steps=follow is not None,
        )
        around(trial, "_finalize", self._stamp)
        trial.add_hook(TrialEvent.END, self._end)
        if self.watch.stopped:
            trial._prepare = trial._stop_agent_environment = _nothing
            trial._run = self._skip
        elif follow:
            follow(self)

    def feed(self, prompt: str, steps: Sequence[Step], *, last: bool) -> None:
        """`last`: the agent is finishing by itself, so a stop would only cost its outcome."""
        if not self._begun:
            self._begun = True
            self.watch.begin(prompt)  # as the agent's log has it, which is what training read
        for step in steps:
            self.watch.feed(step, last=last)

    async def _skip(self) -> None:
        """Harbor retries a trial that raised, and leaves one with no reward out of its mean."""
        from harbor.models.verifier.result import VerifierResult

        if not self.trial.config.verifier.disable:
            self.trial.result.verifier_result = VerifierResult(rewards={"reward": 0})

    async def _stamp(self, method: Any) -> None:
        """Just before the result is written. Harbor adds no tokens to a context already in use."""
        from harbor.models.agent.context import AgentContext

        with self.watch.guard("stamp"):
            result = self.trial.result
            parts = [stage for stage in result.step_results or () if stage.agent_result]
            for part in parts or [result]:
                context = part.agent_result = part.agent_result or AgentContext()
                context.metadata = {**(context.metadata or {}), saved.STAMP: self.watch.stamp()}
        await method()

    async def _end(self, event: Any) -> None:
        with self.watch.guard("end"):  # Harbor ends the whole job on an exception here
            host.finish(self.watch, self._result())

    def _result(self) -> Run:
        result = self.trial.result
        return saved.harbor_run(
            result.model_dump(mode="json", exclude=_ROLLOUTS), result.trial_name
        )


async def _nothing() -> None:
    pass


class _Terminus:
    """Judged before each model request, and stopped by leaving its loop, so it returns normally."""

    def __init__(self, watched: WatchedTrial) -> None:
        self._watched = watched
        self._agent = watched.trial.agent
        self._entries: list[Any] = []
        self._read = 0
        around(self._agent, "_run_agent_loop", self._loop)
        for name in _GATES:
            around(self._agent, name, self._before_request)

    async def _loop(self, method: Any, *args: Any, **kwargs: Any) -> None:
        try:
            await method(*args, **kwargs)
        except Stop:
            self._agent._n_episodes -= 1  # it had counted the episode that we refused
        finally:
            self._catch_up(ended=True)

    async def _before_request(self, method: Any, *args: Any, **kwargs: Any) -> Any:
        self._catch_up(ended=False)
        if self._watched.watch.stopped:
            raise Stop
        return await method(*args, **kwargs)

    def _catch_up(self, *, ended: bool) -> None:
        """From memory, because the file is not written after a reply that cannot be parsed."""
        with self._watched.watch.guard("step"):
            if self._entries is not self._agent._trajectory_steps:  # a new stage, or a summary
                self._entries, self._read = self._agent._trajectory_steps, 0
            new = [entry.model_dump(exclude=_TOKEN_LISTS) for entry in self._entries[self._read :]]
            self._read += len(new)
            log = log_of({"steps": new})
            # Terminus says twice that it is done, and must not be stopped in between.
            self._watched.feed(log.prompt, log.steps, last=ended or self._agent._pending_completion)
