"""What is written about a demonstration: advice for its task, and a summary of each state."""

import bisect
import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from comap_jax.core import (
    Episode,
    FitConfig,
    Fraction,
    Generate,
    PositiveFloat,
    PositiveInt,
    Program,
    PromptBuilder,
    Step,
    Tokens,
    metrics,
)

KNOWLEDGE = "knowledge"
_WRITE_ADVICE = (
    "\n\nCompare the plays above, and write two or three sentences of advice for tasks of this "
    "kind: what to do, in which order, and what to avoid. Do not retell the plays."
)
_WRITE_SUMMARY = (
    "\n\nSum up the situation in one sentence: what the task is, what has been done, and what the "
    "last command showed. Give no command."
)


class WkmConfig(FitConfig):
    """The settings for writing, learning and retrieving task and state knowledge."""

    learning_rate: PositiveFloat = 1e-4  #: Peak learning rate, of both models
    writer: Literal["model", "rule"] = "model"  #: What writes the knowledge
    #: The agent's share in choosing a verb; else 0.4 in rooms, 0.7 in ScienceWorld, and 0.5
    gamma: Fraction | None = None
    neighbours: PositiveInt = 3000  #: Summaries retrieved at each step
    max_verbs: PositiveInt = 32  #: Most verbs that are weighed against the draft's
    max_advice_tokens: PositiveInt = 128  #: Most tokens of task knowledge
    max_summary_tokens: PositiveInt = 128  #: Most tokens of state knowledge


class Knowledge(NamedTuple):
    """What is written about one demonstration."""

    advice: str
    summaries: dict[int, str]
    """Of the state before each imitated step but the first, by the step's index."""


def verb(action: str) -> str:
    return re.split(r"[\s\[(]", action.strip())[0]


def summarised(demonstration: Episode) -> list[int]:
    return [t for t, step in enumerate(demonstration.steps) if t and not step.random]


def write_by_model(
    prompts: PromptBuilder, settings: WkmConfig, expert: Episode, attempt: Episode | None
) -> Program[Knowledge]:
    """The pretrained model compares the expert's play with the agent's, and sums up each state."""

    def ask(plays: Mapping[str, Sequence[Step]], question: str, limit: int) -> Program[str]:
        prompt = _review(prompts, expert.initial_observation, plays, question, limit)
        return prompts.chat.decode((yield Generate(KNOWLEDGE, prompt, limit)).tokens).strip()

    plays = {"An expert's play": [step for step in expert.steps if not step.random]}
    if attempt:
        plays[f"Your own play, which {'won' if attempt.success else 'lost'}"] = list(attempt.steps)
    advice, summaries = (yield from ask(plays, _WRITE_ADVICE, settings.max_advice_tokens)), {}
    for t in summarised(expert):
        so_far = {"The play so far": expert.steps[:t]}
        text = yield from ask(so_far, _WRITE_SUMMARY, settings.max_summary_tokens)
        summaries[t] = " ".join(text.split())
    return Knowledge(advice, summaries)


def write_by_rule(prompts: PromptBuilder, expert: Episode, attempt: Episode | None) -> Knowledge:
    """For a model from scratch, which can write nothing.

    The advice is the expert's verbs in order of first use, and again those that the agent left out.
    A summary is the verbs so far, and the latest observation.
    """

    def verbs(steps: Sequence[Step]) -> list[str]:
        return list(dict.fromkeys(verb(step.action) for step in steps if not step.random))

    plan, tried = verbs(expert.steps), verbs((attempt or expert).steps)
    missed = [word for word in plan if word not in tried]
    seen = [prompts.shown(text) for text in metrics.observations(expert)]
    summaries = {t: f"{' '.join(verbs(expert.steps[:t]))}\n{seen[t]}" for t in summarised(expert)}
    return Knowledge(f"{' '.join(plan)}\n{' '.join(missed)}".strip(), summaries)


def _review(
    prompts: PromptBuilder,
    initial_observation: str,
    plays: Mapping[str, Sequence[Step]],
    question: str,
    reply_length: int,
) -> Tokens:
    """A conversation about some plays. To fit the context, their longest steps lose their ends."""
    chat, encode = prompts.chat, prompts.chat.encode
    before = chat.begin + encode(prompts.env.instruction) + chat.after_system
    after, task = encode(question) + chat.to_agent, encode(prompts.shown(initial_observation))
    parts = []
    for title, steps in plays.items():
        parts.append(encode(f"\n\n{title}:"))
        parts += [
            encode(f"\n> {s.action}\n") + prompts.encode_observation(s.observation) for s in steps
        ]

    def length(cap: int) -> int:
        return len(task) + sum(min(len(part), cap) for part in parts)

    room = prompts.settings.context_length - len(before + after) - reply_length
    cap = bisect.bisect(range(1, room), room, key=length)
    return before + (task + sum((part[:cap] for part in parts), ()))[: max(room, 0)] + after
