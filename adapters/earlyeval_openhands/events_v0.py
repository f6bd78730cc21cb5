"""The events of OpenHands V0 (`openhands-ai` up to 1.6) as steps."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from earlyeval_adapter.runs.chat import call_of, text_of
from earlyeval_adapter.schema import Call, Step
from earlyeval_openhands.events import Draft, Event, Steps, bare, response_usage

#: Opens the text of the event that holds our record of a run.
MARK = "earlyeval: "

_NOT_RESPONSES = {"system", "recall", "null", "change_agent_state", "condensation", "initialize"}
_UNANSWERED = {"finish", "reject"}


class V0Steps(Steps):
    #: What we noted in the run's events, if we watched it.
    note: dict[str, Any] | None = None
    _calls_due = 0
    _spent = 0.0
    _refusals: tuple[str, ...] = ()

    def _translate(self, event: Event) -> Iterator[Step]:
        if "observation" in event:
            yield from self._observation(event)
        elif event["action"] in _NOT_RESPONSES:
            return
        elif event.get("source") == "agent":
            yield from self._action(event)
        elif event["action"] == "message":
            self.prompt = self.prompt or event["args"]["content"]
            if not (self.draft and self.draft.waiting):
                yield from self.close()

    def _action(self, event: Event) -> Iterator[Step]:
        meta = event.get("tool_call_metadata") or {}
        response = meta.get("model_response") or {}
        if not (self.draft and self._calls_due and self.draft.response == response.get("id")):
            yield from self.close()
            self._calls_due = meta.get("total_calls_in_response", 1)
        self.draft = draft = self.draft or self._open(event, response)
        self._calls_due -= 1
        if event["action"] == "message":
            return
        draft.calls.append(bare(_call(event, meta, response)))
        if event["action"] in _UNANSWERED:
            yield from self.close()
        else:
            draft.waiting.append(event.get("id"))

    def _open(self, event: Event, response: Event) -> Draft:
        said = _message(response) or event["args"]
        thoughts = [text_of(said.get(key)) for key in ("reasoning_content", "thought")]
        if response or event["action"] == "message":  # otherwise the content of a written file
            thoughts.append(text_of(said.get("content")))
        draft = Draft(response.get("id"), thoughts)
        draft.usage = response_usage(response) if response.get("usage") else {}
        if spent := (event.get("llm_metrics") or {}).get("accumulated_cost"):
            draft.usage["cost"], self._spent = max(spent - self._spent, 0), spent
        draft.observations, draft.error = list(self._refusals), bool(self._refusals)
        self._refusals = ()
        return draft

    def _observation(self, event: Event) -> Iterator[Step]:
        kind, text, draft = event["observation"], text_of(event.get("content")), self.draft
        if kind == "think" and text.startswith(MARK):
            self.note = json.loads(text.removeprefix(MARK))
            return
        waiting = draft.waiting if draft and kind != "agent_state_changed" else []
        cause = event.get("cause")
        if cause in (None, -1) and waiting:  # early releases pair by position
            cause = waiting[0]
        if draft and cause in waiting:
            extras = event.get("extras") or {}
            code = (extras.get("metadata") or extras).get("exit_code")
            draft.result(cause, text, code, kind in ("error", "user_rejected"))
            if not (draft.waiting or self._calls_due):
                yield from self.close()
        elif kind == "error":
            # A response that V0 could not parse leaves only this. It goes to the next step,
            # because the one before has been judged already.
            self._refusals += (text,)


def _message(response: Event) -> Event:
    message: Event = response["choices"][0]["message"] if response.get("choices") else {}
    return message


def _call(event: Event, meta: Event, response: Event) -> Call:
    """As the model wrote it, where the log has that, or else as V0 understood it."""
    for call in _message(response).get("tool_calls") or ():
        if call["id"] == meta["tool_call_id"]:
            return call_of(call["function"]["name"], call["function"]["arguments"])
    arguments = {key: value for key, value in event["args"].items() if value and key != "thought"}
    return Call(event["action"], arguments)
