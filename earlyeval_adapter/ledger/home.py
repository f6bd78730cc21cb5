"""The state folder. The kill switch and the faults are plain files, to work when SQLite cannot."""

from __future__ import annotations

import json
from pathlib import Path

from attrs import asdict, frozen
from platformdirs import user_state_path

from earlyeval_adapter.errors import SetupError
from earlyeval_adapter.runs.files import read_lines
from earlyeval_adapter.settings import variable

#: File systems on which processes share memory through a file, as a write-ahead log needs.
_LOCAL = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "tmpfs", "overlay"}
_MOUNTS = Path("/proc/mounts")


@frozen(kw_only=True)
class Fault:
    """An exception of ours inside a host. Its message is not kept: it could quote the run."""

    where: str
    error: str
    launch: str = ""
    sweep: str = ""
    run: str = ""

    @property
    def kind(self) -> str:
        return f"{self.where}: {self.error}"


class Home:
    def __init__(self, path: str | Path | None = None) -> None:
        path = path or variable("home") or user_state_path("earlyeval")
        # Absolute, because hosts change directory.
        self.path = Path(path).expanduser().absolute()
        self.ledger = self.path / "ledger.sqlite"
        #: Changes that wait for the ledger, a file each.
        self.pending = self.path / "pending"
        self._switch = self.path / "disabled"
        self._faults = self.path / "faults.jsonl"

    @property
    def on_local_disk(self) -> bool:
        """False if in doubt: on a cluster, the home folder is often on NFS."""
        path = self.path.resolve()
        rows = _MOUNTS.read_text(errors="replace").splitlines() if _MOUNTS.exists() else []
        kinds = {Path(row[1].replace(r"\040", " ")): row[2] for row in map(str.split, rows)}
        return next((kinds[p] in _LOCAL for p in (path, *path.parents) if p in kinds), False)

    @property
    def disabled(self) -> bool:
        return self._switch.exists()

    def set_disabled(self, disabled: bool) -> None:
        try:
            if disabled:
                self.path.mkdir(parents=True, exist_ok=True)
                self._switch.touch()
            else:
                self._switch.unlink(missing_ok=True)
        except OSError as error:
            raise SetupError(f"{self._switch}: {error.strerror}") from error

    def count(self, fault: Fault) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        with self._faults.open("a") as file:
            # A line of its own, even if a full disk cut the last one off.
            file.write(f"\n{json.dumps(asdict(fault))}\n")

    def faults(self) -> list[Fault]:
        if not self._faults.exists():
            return []
        try:
            lines = list(read_lines(self._faults, lambda row: Fault(**row)))
        except OSError as error:
            raise SetupError(f"{self._faults}: {error.strerror}") from error
        return [fault for fault in lines if isinstance(fault, Fault)]
