"""The state folder. The kill switch and the faults are plain files, to work when SQLite cannot."""

from __future__ import annotations

import json
import os
from pathlib import Path

from attrs import asdict, frozen
from platformdirs import user_state_path

from earlyeval_adapter.errors import SetupError
from earlyeval_adapter.runs.files import read_lines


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
        path = path or os.environ.get("EARLYEVAL_HOME") or user_state_path("earlyeval")
        # Absolute, because hosts change directory.
        self.path = Path(path).expanduser().absolute()
        self.ledger = self.path / "ledger.sqlite"
        self._switch = self.path / "disabled"
        self._faults = self.path / "faults.jsonl"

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
