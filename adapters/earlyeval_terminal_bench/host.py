"""What the hooks for Harbor and for `tb` have in common."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from earlyeval_adapter import EarlyEvalError, Run, Sweep, Watch
from earlyeval_adapter.runs.files import UNREADABLE

TESTED = "harbor 0.26 and terminal-bench 0.2.18"

# Not every option that names a file: a log that the agent writes would differ at each resume.
_PROMPT_OPTION = re.compile("prompt|template|instruction|config")


class Stop(BaseException):
    """Leaves an agent's loop. Not an `Exception`, which the agent would catch and retry."""


@contextmanager
def starting() -> Iterator[None]:
    """End the host's command on a mistake in the set-up, with a message and not its traceback."""
    try:
        yield
    except EarlyEvalError as error:
        print(f"earlyeval: {error}", file=sys.stderr)
        raise SystemExit(2) from error


def benchmark(name: str, version: str | None, *, local: bool) -> str:
    """A folder's name, such as `tasks`, need not say which benchmark it holds. Its tasks will."""
    if local and "bench" not in name.lower():
        return ""
    return f"{name}@{version}" if version else name


def prompts(options: Mapping[str, object], terminus: Callable[[], object] | None) -> list[str]:
    """The text of the prompt files that an agent's options name, and of Terminus's template."""
    texts = []
    for name, value in sorted(options.items()):
        if _PROMPT_OPTION.search(name) and isinstance(value, str | Path):
            with suppress(OSError, ValueError, RuntimeError):  # it names no file
                texts.append(Path(value).expanduser().read_text(errors="replace"))
    if terminus:
        with suppress(Exception):  # the host will report it, when it makes the agent itself
            texts.append(vars(terminus())["_prompt_template"])
    return texts


def finish(watch: Watch, run: Run) -> None:
    """End a watch with what the host's result says of the run."""
    watch.end(
        error=run.error,
        cost=run.cost,
        seconds=run.seconds,
        input_tokens=run.input_tokens,
        cached_tokens=run.cached_tokens,
        output_tokens=run.output_tokens,
    )
    if run.resolved is not None:
        watch.grade(run.resolved, error=run.error)


def reconcile(sweep: Sweep, kept: Mapping[Path, bool], read: Callable[[Path], Run]) -> None:
    """Bring the ledger in line with a job that is started again.

    `kept` has the folder of each trial that the harness will not repeat, and whether it is stamped.
    """
    records = {record.run: record for record in sweep.records()}
    for name in records.keys() - {folder.name for folder in kept}:
        sweep.discard(name)
    for folder, stamped in kept.items():
        if record := records.get(folder.name):
            if record.stopped or record.error or record.outcome is not None:
                continue
        elif stamped:
            continue  # another job drew it, as when a prompt was edited before the resume
        # It ran unwatched, or the job was killed between the harness's write and ours.
        try:
            run = read(folder)
        except UNREADABLE:
            continue
        watch = sweep.watch(run.task, run=run.run, checksum=run.checksum, resume=True, judge=False)
        watch.catch_up(run.steps)
        finish(watch, run)
