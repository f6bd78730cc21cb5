"""OpenHands events, in their JSON form, as steps. Live runs and saved logs both come this way."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from attrs import Factory, define

from earlyeval_adapter.runs.chat import call_of, join, text_of
from earlyeval_adapter.schema import Call, Step, first_failure

Event = Mapping[str, Any]
#: The token and cost fields of a `Step`.
Usage = dict[str, Any]

_SDK_RESULTS = {"ObservationEvent", "AgentErrorEvent", "UserRejectObservation"}


@define
class Draft:
    """A model response whose results are still arriving."""

    response: str | None
    thoughts: list[str] = Factory(list)
    calls: list[Call] = Factory(list)
    #: The host's ids of the calls that have no result yet.
    waiting: list[Any] = Factory(list)
    observations: list[str] = Factory(list)
    exit_codes: list[int | None] = Factory(list)
    error: bool = False
    usage: Usage = Factory(dict)

    def result(self, call: Any, text: str, exit_code: int | None, error: bool) -> None:
        self.waiting.remove(call)
        self.observations.append(text)
        self.exit_codes.append(None if exit_code == -1 else exit_code)  # -1: still running
        self.error |= error


class Steps:
    """Turns the events of one run into steps, each as soon as it is known to be complete.

    A plain message stays open: only what follows tells whether it was the run's last step.
    """

    def __init__(self, usage: Mapping[str, Usage] | None = None) -> None:
        self.prompt = ""
        self.draft: Draft | None = None
        #: By response id.
        self.usage = dict(usage or {})
        self.seen: set[Any] = set()

    def add(self, event: Event) -> list[Step]:
        """The steps that this event completes. A repeated event completes none."""
        if (key := event.get("id")) not in (None, -1):
            if key in self.seen:
                return []
            self.seen.add(key)
        return list(self._translate(event))

    def close(self) -> list[Step]:
        """The open step, as far as it got."""
        draft, self.draft = self.draft, None
        if draft is None:
            return []
        step = Step(
            thought=join(draft.thoughts),
            calls=draft.calls,
            observation=join(draft.observations),
            exit_code=first_failure(draft.exit_codes),
            error=draft.error,
            **self.usage.get(draft.response or "", {}) | draft.usage,
        )
        return [step]

    def read(self, events: Iterable[Event]) -> tuple[Step, ...]:
        return (*(step for event in events for step in self.add(event)), *self.close())

    def _translate(self, event: Event) -> Iterator[Step]:
        raise NotImplementedError


class SdkSteps(Steps):
    #: The latest response called the finish tool.
    finished = False
    _any_valid = False

    def _translate(self, event: Event) -> Iterator[Step]:
        kind = event["kind"]
        if kind == "MessageEvent":
            yield from self._message(event)
        elif kind == "ActionEvent":
            yield from self._action(event)
        elif kind in _SDK_RESULTS and self.draft and event["tool_call_id"] in self.draft.waiting:
            seen = event.get("observation") or {}
            texts = (seen.get("content"), seen.get("output"), event.get("error"))
            text = text_of(next(filter(None, texts), event.get("rejection_reason")))
            failed = kind != "ObservationEvent" or bool(seen.get("is_error"))
            self.draft.result(event["tool_call_id"], text, seen.get("exit_code"), failed)
            self.finished |= seen.get("kind") == "FinishObservation"
            # An invalid call is refused at once, before the response's later calls are announced.
            if self._any_valid and not self.draft.waiting:
                yield from self.close()

    def _message(self, event: Event) -> Iterator[Step]:
        message = event["llm_message"]
        if event["source"] == "agent":
            yield from self.close()
            thoughts = [text_of(message.get(key)) for key in ("reasoning_content", "content")]
            self.draft, self.finished = Draft(event.get("llm_response_id"), thoughts), False
        elif not (self.draft and self.draft.waiting):  # a user may speak while a tool runs
            yield from self.close()
            self.prompt = self.prompt or text_of(message["content"])

    def _action(self, event: Event) -> Iterator[Step]:
        response = event.get("llm_response_id")
        if not (self.draft and self.draft.calls and self.draft.response == response):
            yield from self.close()
            self._any_valid = self.finished = False
        self.draft = draft = self.draft or Draft(response)
        call = event["tool_call"]
        given = call_of(event["tool_name"], call.get("function", call)["arguments"])
        draft.thoughts += [text_of(event.get(key)) for key in ("reasoning_content", "thought")]
        draft.calls.append(bare(given))
        draft.waiting.append(event["tool_call_id"])
        self._any_valid |= event.get("action") is not None


def bare(call: Call) -> Call:
    """Without the notes that OpenHands asks of every call, which would hide a repeated one."""
    notes = ("security_risk", "summary")
    return Call(call.tool, {k: v for k, v in call.arguments.items() if k not in notes})


def tokens(prompt: int | None, cached: int | None, output: int | None) -> Usage:
    """Providers that count nothing report zeros, and some leave the cached part out."""
    if prompt and cached and cached > prompt:
        prompt += cached
    return {
        "input_tokens": prompt or None,
        "cached_tokens": (cached or 0) if prompt else None,
        "output_tokens": output or None,
    }


def response_usage(response: Event) -> Usage:
    """From a chat completion."""
    usage = response.get("usage") or {}
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    return tokens(usage.get("prompt_tokens"), cached, usage.get("completion_tokens"))


def metrics_usage(*metrics: Event) -> dict[str, Usage]:
    """By response id: titles and condensers are booked among the agent's own requests."""
    found = {}
    for each in metrics:
        used, costs = each.get("token_usages") or (), each.get("costs") or ()
        for index, row in enumerate(used):
            counts = map(row.get, ("prompt_tokens", "cache_read_tokens", "completion_tokens"))
            # Costs name no response, and a free request has none.
            cost = costs[index]["cost"] if len(costs) == len(used) else None
            found[row.get("response_id")] = tokens(*counts) | {"cost": cost}
    return {response: usage for response, usage in found.items() if response}
