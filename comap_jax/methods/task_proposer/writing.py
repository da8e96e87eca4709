"""The policy as a proposer: it is told of a weakness, and writes a task."""

import dataclasses
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from comap_jax.core import (
    Environment,
    Episode,
    Example,
    ExampleBuilder,
    History,
    Policy,
    Program,
    Response,
    StepExamples,
)
from comap_jax.methods.grpo import standardised
from comap_jax.methods.task_proposer.rewards import REFUSED

REQUEST = "Give no command now. Write the opening of a new task, and nothing else. It is for: "
_DUPLICATE = "it is not new"
PLAYED = 2
"""Of one tag's tasks. With no limit, those that are easy to write would crowd out the rest."""


class Tag(NamedTuple):
    """A weakness, named by rule. It stands for the paper's skill."""

    kind: str
    """The type of task."""
    failure: str = ""

    @classmethod
    def of(cls, env: Environment, task: str, episode: Episode | None = None) -> "Tag":
        lost = episode if episode and episode.steps and not episode.success else None
        return cls(env.type_of_task(task) or "any task", env.diagnose(lost) if lost else "")


class Proposal(NamedTuple):
    """What was written for a tag: a task, or else the reason for its refusal."""

    tag: Tag
    reply: Response
    task: str = ""
    kind: str = ""
    refusal: str = ""


@dataclasses.dataclass(frozen=True)
class Proposer:
    """A task may be as long as an observation."""

    policy: Policy
    examples: ExampleBuilder

    def lesson(self, tag: Tag, task: str) -> Example:
        """Returns the example that teaches an existing task as the answer to `tag`."""
        prompts = self.policy.prompts
        text = prompts.chat.encode(prompts.env.describe(task))
        target = Response(text[: prompts.settings.max_observation_tokens], "")
        return self.examples.imitation(self._request(tag), target)._replace(term="state")

    def propose(self, tag: Tag) -> Program[Proposal]:
        prompts = self.policy.prompts
        limit = prompts.settings.max_observation_tokens
        reply = yield self.policy.request(self._request(tag).tokens, limit, tempered=True)
        written = Proposal(tag, self.policy.read(reply))
        try:
            task = prompts.env.admit(prompts.chat.decode(reply.tokens))
        except ValueError as reason:
            return written._replace(refusal=str(reason))
        return written._replace(task=task, kind=Tag.of(prompts.env, task).kind)

    def reinforced(
        self, group: Sequence[Proposal], scores: Mapping[str, float], weight: float
    ) -> list[StepExamples]:
        """Returns the examples of one tag's proposals, but for valid ones that were not played."""
        judged = [p for p in group if p.refusal or p.task in scores]
        advantages = standardised([REFUSED if p.refusal else scores[p.task] for p in judged])
        return [
            [
                self.examples.imitation(self._request(p.tag), p.reply)._replace(
                    term="action", teacher_prompt=(), value=weight * a, tags=p.reply.log_probs
                )
            ]
            for p, a in zip(judged, advantages, strict=True)
            if a
        ]

    def _request(self, tag: Tag) -> History:
        return self.policy.prompts.start(REQUEST + "; ".join(filter(None, tag)))


def refuse_duplicates(proposals: Sequence[Proposal], known: Container[str]) -> list[Proposal]:
    """Refuses the tasks that are `known`, and all but the first of any other."""
    first = {p.task: i for i, p in reversed(list(enumerate(proposals)))}
    return [
        p._replace(refusal=_DUPLICATE) if p.task and (p.task in known or first[p.task] < i) else p
        for i, p in enumerate(proposals)
    ]


def shares(proposals: Sequence[Proposal]) -> dict[str, float]:
    """Proposers collapse, either to nonsense or to a few tasks."""
    valid = [p for p in proposals if p.task]
    return {
        "valid_share": len(valid) / len(proposals),
        "distinct_share": sum(not p.refusal for p in valid) / max(len(valid), 1),
    }


def shortlist(group: Sequence[Proposal]) -> list[str]:
    """Returns the tasks to play of one tag's: those whose kind begins most like the wanted one."""
    valid = [p for p in group if not p.refusal]
    valid.sort(key=lambda p: list(map(str.__ne__, p.kind.split(), p.tag.kind.split())))
    return [p.task for p in valid[:PLAYED]]


def best_of(groups: Sequence[Sequence[Proposal]], scores: Mapping[str, float]) -> dict[str, Tag]:
    """Returns the highest-scoring task of each group, tagged with the kind that it really is."""
    played = ([p for p in group if not p.refusal and p.task in scores] for group in groups)
    best = (max(group, key=lambda p: scores[p.task]) for group in played if group)
    return {p.task: p.tag._replace(kind=p.kind) for p in best}
