"""One `earlyeval run`: start the command, grade beside it, and sum up."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory

from attrs import frozen

from earlyeval_adapter.adapter import adapters
from earlyeval_adapter.launch import environment, process
from earlyeval_adapter.live.monitor import Monitor


@frozen(kw_only=True)
class Result:
    #: The command's exit code, negative for a signal.
    code: int
    #: A host could not be watched, and has said why.
    refused: bool


def launch(
    command: Sequence[str], monitor: Monitor, *, model: str, grade: str | None, stdout: int | None
) -> Result:
    original = dict(os.environ)
    with ExitStack() as stack:
        refusal = Path(stack.enter_context(TemporaryDirectory(prefix="earlyeval-"))) / "refused"
        stack.enter_context(_exported(environment.settings(monitor, model, grade)))
        for adapter in adapters().values():
            if adapter.around:
                stack.enter_context(resolve_name(adapter.around)(list(command)))
        env = environment.hooked(original, refusal)
        code, _ = process.run(command, env, stdout=stdout, abort=lambda: False)
        return Result(code=code, refused=refusal.exists())


@contextmanager
def _exported(variables: Mapping[str, str]) -> Iterator[None]:
    original = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(original)
