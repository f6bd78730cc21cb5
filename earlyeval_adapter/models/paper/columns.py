"""The paper's features: what is kept of each step, and how a model turns that into rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from earlyeval_adapter.features import behaviour, reference
from earlyeval_adapter.features.bounds import clip
from earlyeval_adapter.features.parse import parse
from earlyeval_adapter.features.terms import Terms
from earlyeval_adapter.features.text import DIMENSIONS, Growing, Projection
from earlyeval_adapter.models.base import Example
from earlyeval_adapter.schema import Step, task_key

Rows = NDArray[np.float32]

TEXTS = ("prompt", "all_actions", "last_action", "all_feedback", "last_feedback")
#: These say more about the scaffold than about the run. With them, a strong agent in an unseen
#: scaffold is taken for whichever weak one writes and calls tools as it does.
STYLE = [n for n in behaviour.NAMES if "thought" in n or "tools" in n or n == "prompt_chars"]
#: The authors' features hold the step number three times over, so nearly every tree draws it.
BEHAVIOUR = ["steps", "steps", *(name for name in behaviour.NAMES if name not in STYLE)]
_PLACES = {name: place for place, name in enumerate(behaviour.NAMES)}
_PROMPT_END = 4000
#: Vocabularies and SVDs are fitted on this many prefixes, or on the last steps of this many.
_PREFIX_SAMPLE = 3000
_STEP_SAMPLE = 20_000


@frozen(eq=False)
class Block:
    """Consecutive steps of a run. It depends on no model, so every fold of a replay shares it."""

    prompt: Terms
    behaviour: Rows
    actions: Terms
    feedback: Terms


class Encoder:
    def __init__(self, prompt: str) -> None:
        self._prompt = Terms.of([clip(prompt, _PROMPT_END)])
        self._behaviour = behaviour.Behaviour(prompt)

    def __call__(self, steps: Sequence[Step]) -> Block:
        parsed = [parse(step) for step in steps]
        rows = np.array([self._behaviour.update(step) for step in parsed], np.float32)
        return Block(
            self._prompt,
            rows.reshape(len(parsed), len(behaviour.NAMES)),
            Terms.of([step.action for step in parsed]),
            Terms.of([step.feedback for step in parsed]),
        )


@frozen(eq=False)
class Columns:
    """The part of a model that comes before its heads."""

    #: Out of `behaviour.NAMES`.
    counts: Sequence[str]
    #: One for each of `TEXTS`.
    projections: Mapping[str, Projection]
    references: Mapping[str, reference.Reference]

    @classmethod
    def fit(
        cls,
        examples: Sequence[Example[Block]],
        counts: Sequence[str],
        references: Mapping[str, reference.Reference],
    ) -> Columns:
        blocks: list[Block] = [example.block for example in examples]
        steps = [(e.block, step) for e in examples for step in range(e.steps)]
        shuffled = np.random.default_rng(0).permutation(len(steps))
        lasts = [steps[index] for index in shuffled[:_STEP_SAMPLE]]
        prefixes = lasts[:_PREFIX_SAMPLE]
        prompts = [block.prompt.total(0, 1) for block in blocks]
        projections = {
            # Every prefix is a document, so a prompt counts once for each step of its run.
            "prompt": Projection.fit(prompts, [example.steps for example in examples]),
            "all_actions": Projection.fit([b.actions.total(0, k + 1) for b, k in prefixes]),
            "last_action": Projection.fit([b.actions.total(k, k + 1) for b, k in lasts]),
            "all_feedback": Projection.fit([b.feedback.total(0, k + 1) for b, k in prefixes]),
            "last_feedback": Projection.fit([b.feedback.total(k, k + 1) for b, k in lasts]),
        }
        return cls(counts, projections, references)

    @property
    def names(self) -> list[str]:
        """A text's dimensions mean nothing one by one, so they share a name."""
        texts = [f"{text}_text" for text in TEXTS for _ in range(DIMENSIONS)]
        return [*self.counts, *texts, *(reference.NAMES if self.references else ())]


class Prefix:
    """The state of one run, as one model's columns see it."""

    def __init__(self, columns: Columns, task: str) -> None:
        self._projections = columns.projections
        self._counts = np.array([_PLACES[name] for name in columns.counts])
        self._prompt: NDArray[np.float64] | None = None
        self._actions = Growing(columns.projections["all_actions"])
        self._feedback = Growing(columns.projections["all_feedback"])
        gold = columns.references.get(task_key(task))
        self._overlap = reference.Overlap(gold) if columns.references else None

    def rows(self, block: Block) -> Rows:
        if self._prompt is None:
            self._prompt = self._projections["prompt"].each(block.prompt)
        steps = len(block.behaviour)
        parts: list[NDArray[Any]] = [
            block.behaviour[:, self._counts],
            self._prompt.repeat(steps, axis=0),
            self._actions.extend(block.actions),
            self._projections["last_action"].each(block.actions),
            self._feedback.extend(block.feedback),
            self._projections["last_feedback"].each(block.feedback),
        ]
        if self._overlap:
            overlap = self._overlap.update(block.actions, block.feedback)
            parts.append(np.reshape(overlap, (steps, len(reference.NAMES))))
        return np.concatenate(parts, axis=1, dtype=np.float32)
