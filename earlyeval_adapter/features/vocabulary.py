"""The things that an agent can do in a step."""

from __future__ import annotations

from typing import Literal, get_args

#: Most telling first: a step that does several is named after the earliest here.
Action = Literal[
    "submit",
    "test",
    "edit",  # change a file or record that exists
    "create",  # write a whole file, or add a record
    "script",  # run code through an interpreter
    "install",
    "run",  # any other program
    "git",
    "delete",
    "web",
    "wait",  # sleep, or poll something that is running
    "search",
    "read",
    "think",
    "other",
]
ACTIONS: tuple[Action, ...] = get_args(Action)
