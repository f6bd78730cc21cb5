"""The entry to live use. It checks policy, model and ledger once, loudly, before any run starts."""

from __future__ import annotations

import shlex
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path

from attrs import evolve

from earlyeval_adapter.adapter import adapters
from earlyeval_adapter.errors import InputError, SetupError
from earlyeval_adapter.ledger.home import Home
from earlyeval_adapter.ledger.jobs import Opening
from earlyeval_adapter.ledger.marker import mark
from earlyeval_adapter.ledger.store import Ledger
from earlyeval_adapter.live.guard import Guard
from earlyeval_adapter.live.local import LocalSweep, Shared
from earlyeval_adapter.live.remote import Connection, ServedSweep
from earlyeval_adapter.live.sweep import Sweep
from earlyeval_adapter.models.file import Model, load_model
from earlyeval_adapter.policy.load import load_policy
from earlyeval_adapter.policy.policy import Policy
from earlyeval_adapter.protocols import SweepSession
from earlyeval_adapter.records import SweepRecord
from earlyeval_adapter.settings import setting, variable
from earlyeval_adapter.text import digest


class Monitor:
    """A policy, a model and the ledger, or else a server that has them.

    Arguments left out come from `EARLYEVAL_*` variables, or from the project's settings. Under
    `earlyeval run`, the options that it was given outrank the arguments.
    """

    #: Whether any monitor of this process has opened a sweep.
    in_use = False

    def __init__(
        self,
        model: str | Path | Model | None = None,
        policy: str | Path | Policy | None = None,
        *,
        settings: Iterable[str] | None = None,
        sweep: str | None = None,
        task: str | None = None,
        home: str | Path | None = None,
        baseline: str | None = None,
        job: str | None = None,
        server: str | None = None,
        token: str | None = None,
    ) -> None:
        given = variable("given").split()
        if "policy" in given:
            policy = settings = None
        if "settings" in given:
            settings = None
        if "model" in given:
            model = None
        if server is None and ("server" in given or not (model or policy)):
            server = variable("server")
        self.name = setting("sweep") if "sweep" in given else sweep or setting("sweep")
        #: The task of runs whose host does not say.
        self.task = task or variable("task")
        #: Shards that give the same one share a job.
        self.job = job or variable("job")
        self.launch = variable("launch") or uuid.uuid4().hex
        try:
            self.settings = shlex.split(variable("set")) if settings is None else [*settings]
        except ValueError as error:
            raise InputError(f"EARLYEVAL_SET: {error}") from error
        self.home = Home(home)
        self.ledger = Ledger(self.home)
        #: The pinned model, and its file or bundled name. None lets each job find its history.
        self.model: Model | None = None
        self.model_source = self.baseline = ""
        self._opened: dict[tuple[str, str, bool], Sweep] = {}
        self._shared: dict[tuple[str, str], Shared] = {}
        self.connection = Connection(server, token or variable("token").strip()) if server else None
        self._began = time.time()
        self._renames = "sweep" in given
        if self.connection:
            self.policy = Policy(name="server")
            if not self.name:
                raise InputError(
                    f"{server}: shards are joined by name, so give each the same --sweep"
                )
            return
        self.policy = load_policy(policy or setting("policy") or "shadow", self.settings)
        if not self.watching:
            return
        if isinstance(model := model or setting("model"), Model):
            self.model = model
        elif model:
            self.model = load_model(model)
            self.model_source = str(Path(model).absolute() if Path(model).is_file() else model)
        self.ledger.check_writable()
        if baseline := baseline or variable("baseline"):
            if not self.policy.spend:
                raise InputError(f"--baseline needs a policy that samples, not {self.policy.name}")
            self.baseline = self.ledger.find_sweep(baseline).id

    @property
    def watching(self) -> bool:
        """False under `off`, when an adapter must leave its host as it is."""
        return bool(self.policy.heads)

    @property
    def model_id(self) -> str:
        return self.model.id if self.model else ""

    def check(self) -> dict[str, str]:
        """The ids of the policy and of any pinned model. Raises if a server cannot be used."""
        own = {"policy": self.policy.id, "model": self.model_id}
        return self.connection.ask("about", {}) if self.connection else own

    def sweep(
        self,
        name: str | None = None,
        *,
        config: Mapping[str, object] | None = None,
        folder: str | Path | None = None,
        host: str = "",
        agent: str = "",
        graded: bool = True,
        benchmark: str = "",
        tasks: Sequence[str] = (),
        part: bool = False,
    ) -> Sweep:
        """Open a job, or continue it. Jobs of one `name` are a series.

        `config` is JSON that defines the agent, of which only a digest is kept, and `agent` is its
        label in reports. `folder` holds the job's output, or with `part` perhaps only some of it.
        `graded` says that outcomes will be given as runs end. `benchmark` keeps apart the histories
        of benchmarks that share task ids, and `tasks` has the task of each planned run.
        """
        name = self.name if self._renames else name or self.name
        path = Path(folder).absolute() if folder and self.watching else None
        shard = mark(path) if path else ""
        if path and not (name or part or self.connection):
            with suppress(SetupError):  # a resume need not repeat the name of its series
                for past in self.ledger.sweeps_in(path):
                    if past.key == job_key(["name", past.name], host, config):
                        name = past.name
        identity = ["job", "parts" if shard and part else shard or self.launch]
        if name or self.job:
            identity = ["name", name, *filter(None, [self.job])]
        job = SweepRecord(
            id="",
            name=name,
            key=job_key(identity, host, config),
            host=host,
            agent=agent,
            benchmark=benchmark,
        )
        opening = Opening(
            job=job,
            launch=self.launch,
            folder=str(path or ""),
            shard=shard,
            whole=bool(shard) and not part,
            named=bool(self.job),
        )
        # No lock, which a fork could inherit while another thread holds it.
        key = (job.key, shard, bool(tasks))  # a script may know the plan where a hook did not
        return self._opened.get(key) or self._opened.setdefault(
            key, self.open(opening, tasks=tasks, graded=graded)
        )

    def open(self, opening: Opening, *, tasks: Sequence[str], graded: bool) -> Sweep:
        """For the server, whose clients say where their jobs run."""
        Monitor.in_use = True
        session = self._session(opening, [*map(str, tasks)], graded) if self.watching else None
        folder = Path(opening.folder) if opening.folder else None
        return Sweep(session, Guard(self.home, self.launch), folder=folder, task=self.task)

    def jobs(self) -> list[SweepRecord]:
        """Those in this ledger that this launch ran or resumed, from any of its processes."""
        if self.connection:
            return []
        return self.ledger.sweeps(
            "json_extract(record, '$.resumed_by') = ?"
            " OR json_extract(record, '$.opened') > ? AND EXISTS (SELECT 1 FROM runs"
            " WHERE sweep = sweeps.id AND json_extract(runs.record, '$.launch') = ?)",
            self.launch,
            self._began - 60,  # in case the clock was set back
            self.launch,
        )

    def guard(self, where: str) -> AbstractContextManager[None]:
        """Wrap adapter code in this, so that its faults cannot harm the host."""
        return Guard(self.home, self.launch)(where)

    def _session(self, opening: Opening, tasks: list[str], graded: bool) -> SweepSession:
        job = opening.job
        if self.connection:
            # The key stands for the configuration, which can hold secrets and so stays here.
            named = {"name": job.name, "config": {"digest": job.key}, "graded": graded}
            named |= {"host": job.host, "agent": job.agent, "benchmark": job.benchmark}
            named |= {"shard": opening.shard, "launch": self.launch, "job": self.job}
            return ServedSweep(self.connection, named, tasks)
        grader, adapter = variable("grade"), adapters().get(job.host)
        if grader and not (adapter and adapter.rows and opening.whole):
            raise SetupError(
                "--grade cannot be used: this host leaves no rows to grade in an output folder. "
                "Give outcomes with `grade` or `earlyeval label`"
            )
        job = evolve(
            job,
            policy=self.policy.values(),
            model=self.model_id,
            model_source=self.model_source,
            baseline=self.baseline,
            planned=len(tasks),
            opened=time.time(),
        )
        opening, graded = evolve(opening, job=job), graded or bool(grader)
        shared = self._shared.setdefault((job.key, opening.member), Shared())
        return LocalSweep(
            self.ledger, self.policy, self.model, opening, tasks=tasks, graded=graded, shared=shared
        )


def job_key(identity: list[str], host: str, config: Mapping[str, object] | None) -> str:
    try:
        return digest([identity, host, config or {}])[:12]
    except (TypeError, ValueError) as error:
        raise InputError(f"a sweep's config must hold only JSON values: {error}") from error


@cache
def launched() -> Monitor:
    """The monitor that `earlyeval run` asked for, shared by every hook in this process."""
    return Monitor()
