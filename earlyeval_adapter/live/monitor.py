"""The entry to live use: loads model and policy once, loudly, before any run starts."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.ledger.home import Home
from earlyeval_adapter.ledger.job import start_job
from earlyeval_adapter.records import SweepRecord
from earlyeval_adapter.ledger.store import Ledger
from earlyeval_adapter.live.guard import guard
from earlyeval_adapter.live.sweep import Sweep
from earlyeval_adapter.models.file import Model, load_model
from earlyeval_adapter.policy.load import load_policy
from earlyeval_adapter.policy.policy import Policy
from earlyeval_adapter.text import digest


class Monitor:
    """A model, a policy and the ledger. Arguments left out come from `EARLYEVAL_*` variables."""

    def __init__(
        self,
        model: str | Path | Model | None = None,
        policy: str | Path | Policy | None = None,
        *,
        settings: Iterable[str] | None = None,
        sweep: str | None = None,
        task: str | None = None,
        home: str | Path | None = None,
    ) -> None:
        env = os.environ.get
        if settings is None:
            settings = env("EARLYEVAL_SET", "").split()
        self.policy = load_policy(policy or env("EARLYEVAL_POLICY") or "shadow", settings)
        self.name = sweep or env("EARLYEVAL_SWEEP")
        #: The task of runs whose host does not say.
        self.task = task or env("EARLYEVAL_TASK")
        self.launch = env("EARLYEVAL_LAUNCH") or uuid.uuid4().hex
        #: The launcher has a grader, so outcomes will come whatever the host.
        self.graded = bool(env("EARLYEVAL_GRADE"))
        self.home = Home(home)
        self.ledger = Ledger(self.home.ledger)
        #: None under a policy with no heads, when nothing is watched.
        self.model: Model | None = None
        self.opened: dict[tuple[str, str], Sweep] = {}
        if not self.policy.heads:
            return
        if not (model := model or env("EARLYEVAL_MODEL")):
            raise InputError("no model was given. `earlyeval models` lists the bundled ones")
        self.model = model if isinstance(model, Model) else load_model(model)
        self.ledger.check_writable()

    @property
    def watching(self) -> bool:
        """False under `off`, when an adapter must leave its host as it is."""
        return self.model is not None

    def sweep(
        self,
        name: str | None = None,
        *,
        config: Mapping[str, object] | None = None,
        folder: str | Path | None = None,
        host: str = "",
        agent: str = "",
        graded: bool = True,
    ) -> Sweep:
        """Open a sweep, or continue it.

        A sweep is its name, or else its `folder`, or else this launch, together with `config`:
        JSON values that define the agent, of which only a digest is kept. `agent` is its label in
        reports. `graded` says that outcomes will be given as runs end.
        """
        name = name or self.name
        path = Path(folder).absolute() if folder and self.watching else None
        job = start_job(path) if path else ""
        identity = ["name", name] if name else ["job", job or self.launch]
        try:
            id = digest([identity, host, config or {}])[:12]
        except (TypeError, ValueError) as error:
            raise InputError(f"a sweep's config must hold only JSON values: {error}") from error
        if sweep := self.opened.get((id, job)):
            return sweep
        name = name or (path.name if path else f"sweep-{id[:6]}")
        new = self._new_sweep(SweepRecord(id=id, name=name, host=host, agent=agent), job, path)
        # No lock, which a fork could inherit while another thread holds it.
        if (sweep := self.opened.setdefault((id, job), new)) is new:
            sweep.open(graded=graded)
        return sweep

    def _new_sweep(self, about: SweepRecord, job: str, folder: Path | None) -> Sweep:
        return Sweep(self, about, job, folder)

    def guard(self, where: str) -> AbstractContextManager[None]:
        """Wrap adapter code in this, so that its faults cannot harm the host."""
        return guard(self.home, where, launch=self.launch)


@cache
def launched() -> Monitor:
    """The monitor that `earlyeval run` asked for, shared by every hook in this process."""
    if os.environ.get("EARLYEVAL_SERVER"):
        from earlyeval_adapter.serve.remote import RemoteMonitor

        return RemoteMonitor()
    return Monitor()
