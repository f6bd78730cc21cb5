"""The protocol's requests, and what each does. Every one is safe to repeat."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from attrs import define, field, frozen
from attrs.validators import ge, instance_of, min_len, optional

from earlyeval_adapter.live.monitor import Monitor
from earlyeval_adapter.live.sweep import Sweep
from earlyeval_adapter.live.watch import Watch
from earlyeval_adapter.runs.common import step_from_json
from earlyeval_adapter.runs.files import UNREADABLE, reason
from earlyeval_adapter.schema import Step
from earlyeval_adapter.serve.client import Json, Refused

#: Beyond this, the oldest unended run is forgotten. If its client comes back, it sends it again.
MAX_OPEN_RUNS = 10_000

_TEXT, _FLAG = instance_of(str), instance_of(bool)
_NAME: list[Any] = [_TEXT, min_len(1)]


@frozen(kw_only=True)
class _NamedSweep:
    name: str = field(validator=_NAME)
    config: Json = field(factory=dict, validator=instance_of(dict))
    host: str = field(default="", validator=_TEXT)
    agent: str = field(default="", validator=_TEXT)
    graded: bool = field(default=True, validator=_FLAG)


@frozen(kw_only=True)
class _Request:
    sweep: Json = field(validator=instance_of(dict))
    run: str = field(validator=_NAME)


@frozen(kw_only=True)
class _Start(_Request):
    task: str = field(validator=_TEXT)
    prompt: str = field(default="", validator=_TEXT)
    checksum: str | None = field(default=None, validator=optional(_TEXT))
    fresh: bool = field(default=False, validator=_FLAG)


@frozen(kw_only=True)
class _Step(_Request):
    number: int = field(validator=[instance_of(int), ge(1)])
    step: Json = field(validator=instance_of(dict))
    judge: bool = field(default=True, validator=_FLAG)


@frozen(kw_only=True)
class _End(_Request):
    completed: bool = field(default=False, validator=_FLAG)


@frozen(kw_only=True)
class _Grade(_Request):
    resolved: bool = field(validator=_FLAG)


@define
class _Open:
    watch: Watch
    steps: int = 0


def handlers(monitor: Monitor) -> dict[str, Callable[[Json], Json]]:
    """The whole protocol. Clients that give the same name and configuration share a sweep."""

    def find(given: Json) -> Sweep:
        with _checking():
            named = _NamedSweep(**given)
        return monitor.sweep(
            named.name, config=named.config, host=named.host, agent=named.agent, graded=named.graded
        )

    service = Service(find)
    about = {"policy": monitor.policy.id, "model": monitor.model.id if monitor.model else ""}
    return {
        "about": lambda _: about,
        "start": service.start,
        "step": service.step,
        "end": service.end,
        "grade": service.grade,
        "discard": service.discard,
    }


class Service:
    """Each public method takes a request's body and returns its reply, or raises `Refused`."""

    def __init__(
        self, find: Callable[[Json], Sweep], translate: Callable[[Json], Step] = step_from_json
    ) -> None:
        """`find` reads a request's `sweep`, and `translate` its `step`."""
        self._find = find
        self._translate = translate
        self._open: OrderedDict[tuple[Sweep, str], _Open] = OrderedDict()
        # A repeat can overtake the request that it repeats, so one run's requests take turns.
        self._locks = [threading.Lock() for _ in range(64)]

    def start(self, body: Json) -> Json:
        with self._about(_Start, body) as (request, sweep):
            key = (sweep, request.run)
            if request.fresh:
                self._open.pop(key, None)
                sweep.discard(request.run)
            if not (run := self._open.get(key)):
                watch = sweep.watch(
                    request.task, run=request.run, prompt=request.prompt, checksum=request.checksum
                )
                run = self._open[key] = _Open(watch)
                if len(self._open) > MAX_OPEN_RUNS:
                    self._open.popitem(last=False)
            return {"steps": run.steps, "stop": run.watch.stopped}

    def step(self, body: Json) -> Json:
        with self._about(_Step, body) as (request, sweep):
            run = self._started(sweep, request.run)
            if request.number > run.steps + 1:
                raise Refused(409, f"step {run.steps + 1} is missing")
            if request.number > run.steps:
                with _checking():
                    step = self._translate(request.step)
                run.steps += 1
                run.watch.feed(step, last=not request.judge)
            return {"stop": run.watch.stopped}

    def end(self, body: Json) -> Json:
        with self._about(_End, body) as (request, sweep):
            watch = self._started(sweep, request.run).watch
            watch.end(completed=request.completed)
            self._open.pop((sweep, request.run), None)
            return {"stamp": watch.stamp()}

    def grade(self, body: Json) -> Json:
        with self._about(_Grade, body) as (request, sweep):
            if sweep.monitor.model and not sweep.record(request.run):
                raise Refused(409, "this run has not been started")
            sweep.grade(request.run, request.resolved)
            return {}

    def discard(self, body: Json) -> Json:
        with self._about(_Request, body) as (request, sweep):
            self._open.pop((sweep, request.run), None)
            sweep.discard(request.run)
            return {}

    @contextmanager
    def _about(self, kind: type[_Request], body: Json) -> Iterator[tuple[Any, Sweep]]:
        with _checking():
            request = kind(**body)
        with self._locks[hash(request.run) % len(self._locks)]:
            yield request, self._find(request.sweep)

    def _started(self, sweep: Sweep, run: str) -> _Open:
        if found := self._open.get((sweep, run)):
            return found
        raise Refused(409, "this run has not been started")


@contextmanager
def _checking() -> Iterator[None]:
    try:
        yield
    except TypeError as error:  # names the key that is missing, unknown or of the wrong type
        raise Refused(400, str(error.args[0]).rpartition("__init__() ")[2][:200]) from error
    except UNREADABLE as error:
        raise Refused(400, reason(error)[:200]) from error
