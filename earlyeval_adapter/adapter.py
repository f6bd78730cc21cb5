"""What a host's adapter gives the core, and how adapters are found."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

from attrs import field, frozen

from earlyeval_adapter.schema import Run, Skipped


@frozen
class Source:
    """A file or folder that holds saved runs."""

    path: Path
    #: The folder or file that stands for the sweep, and gives it its name.
    sweep: Path
    #: Called with `path`, maybe in another process. Raising lists the source as skipped.
    read: Callable[..., Iterable[Run | Skipped]]
    #: It has a run a line, and `read` takes a `span` to give `read_lines`, so workers can share it.
    by_line: bool = False


@frozen(kw_only=True)
class Adapter:
    """The object behind an `earlyeval.adapters` entry point.

    Every launched interpreter loads it, so it must import no host. Code that needs the host is
    named as "module:function" and imported only when it is called.
    """

    name: str
    #: Asked about each folder and file, from the top down. A claimed folder is not entered.
    find: Callable[[Path], Source | None] = lambda path: None
    #: Host module -> `hook()`, called once under `earlyeval run` when that module has loaded.
    hooks: Mapping[str, str] = field(factory=dict)
    #: `reopen(folder, runs)` sets the host's files for these stopped runs aside.
    reopen: str | None = None
    #: `rows(folder, runs)` maps each run that is ready for `--grade` to its line of JSON.
    rows: str | None = None
    #: `around(command)` is a context manager that the launcher holds while the command runs.
    around: str | None = None


@cache
def adapters() -> dict[str, Adapter]:
    """The installed adapters, by name."""
    found = (point.load() for point in entry_points(group="earlyeval.adapters"))
    return {adapter.name: adapter for adapter in sorted(found, key=lambda adapter: adapter.name)}
