"""One vocabulary for what a tool call does, so that a model carries across scaffolds."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal

from earlyeval_adapter.features.bounds import clip
from earlyeval_adapter.features.shell import script_actions, shell_actions
from earlyeval_adapter.features.vocabulary import Action
from earlyeval_adapter.schema import Call

#: What a tool's name says. The last three leave it to the arguments.
_Kind = Action | Literal["shell", "editor", "interpreter"]

_WHOLE_NAMES: dict[str, _Kind] = {
    "finish": "submit",
    "submit": "submit",
    "run": "shell",
    "process": "wait",
    "write_stdin": "shell",
}
_ENDINGS: dict[str, _Kind] = {
    "claim_done": "submit",
    "task_complete": "submit",
    "attempt_completion": "submit",
    "bash_output": "wait",
    "background_output": "wait",
    "task_output": "wait",
    "based_edit_tool": "editor",
    "run_command": "shell",
}
#: The first row with a word of the name wins. Verbs cover the MCP tools that nobody has listed.
_WORDS: tuple[tuple[_Kind, str], ...] = (
    ("wait", "wait sleep poll"),
    ("think", "think thinking plan todo todos tracker"),
    ("web", "web browser browse fetch"),
    ("editor", "editor"),
    ("run", "kill"),
    ("interpreter", "python ipython"),
    ("shell", "bash shell terminal exec"),
    ("search", "search grep glob find list ls tree"),
    ("read", "read get view retrieve describe"),
    ("delete", "delete remove"),
    ("edit", "edit replace update patch set insert append apply format rename move merge"),
    ("create", "write create add send upload submit push enroll"),
    ("git", "git"),
    ("read", "query info details open download extract"),
    ("create", "post"),
    ("run", "run execute"),
)
_EDITOR_COMMANDS: dict[str, Action] = {"view": "read", "create": "create"}


def actions_of(call: Call) -> set[Action]:
    """What the call does. A shell command can do several things."""
    kind = _kind(call.tool[-200:])
    if kind == "shell":
        return shell_actions(_command(call.arguments))
    if kind == "interpreter":
        return script_actions(_text(call.arguments.get("code")))
    if kind == "editor":
        return {_EDITOR_COMMANDS.get(_text(call.arguments.get("command")), "edit")}
    return {kind}


@lru_cache(maxsize=2048)
def _kind(tool: str) -> _Kind:
    # In `mcp__server__tool`, the server's name says nothing of the action.
    bare = tool.rpartition("__")[2]
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", bare)]
    name = "_".join(words)
    kinds = (
        *(kind for whole, kind in _WHOLE_NAMES.items() if name == whole),
        *(kind for ending, kind in _ENDINGS.items() if name.endswith(ending)),
        *(kind for kind, row in _WORDS if not set(words).isdisjoint(row.split())),
    )
    return kinds[0] if kinds else "other"


def _command(arguments: Mapping[str, Any]) -> str:
    for key in ("command", "keystrokes", "cmd", "chars", "raw"):
        if command := arguments.get(key):
            if not isinstance(command, list):
                return _text(command)
            words = [_text(word) for word in command[:32]]
            wrapped = len(words) == 3 and words[1] in ("-c", "-lc") and words[0].endswith("sh")
            return words[2] if wrapped else clip(" ".join(words))
    return ""


def _text(value: Any) -> str:
    return clip(value) if isinstance(value, str) else ""
