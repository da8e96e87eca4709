"""The editing loop: the writer changes numbered lines, and both versions play the same tasks."""

import re
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from comap_jax.core.agent import Agent
from comap_jax.core.skills.method import SkillMethod
from comap_jax.core.skills.questions import Question, Unreadable, fields
from comap_jax.data.episodes import Episode

EDIT_FORM = """Give one edit a line, in these forms, or else the one word none:
add: <new line>
replace <number>: <new line>
delete <number>"""
_EDIT = re.compile(r"add|(replace|delete) (?:line )?([0-9]{1,6})")
_TRIES = 3


class Trial(NamedTuple):
    """An edited document and, if it was played, how it did against the old one."""

    lines: list[str]
    edits: list[str]
    episodes: Sequence[Episode] = ()
    successes: Sequence[float] = ()
    rewards: Sequence[float] = ()
    """Both are by task: the new document's, less the old one's."""

    @property
    def gain(self) -> float:
        return statistics.fmean(self.successes or [0])


def apply_edits(lines: Sequence[str], reply: str, budget: int) -> Trial:
    """Applies all of a reply's edits, or none. Their numbers are those of `lines`, from 1."""
    found, new, edits = fields(reply), dict(enumerate(lines, start=1)), []
    untouched, added = set(new), []
    for label, text in found:
        if not (edit := _EDIT.fullmatch(label)):
            continue
        if not (text or edit[1] == "delete"):
            raise Unreadable(f"`{label}` needs a colon and the new line.")
        if not edit[1]:
            added.append(text)
        elif (number := int(edit[2])) in untouched:
            untouched.remove(number)
            new[number] = text if edit[1] == "replace" else ""
        else:
            raise Unreadable(f"Line {number} does not exist, or is edited twice.")
        edits.append(f"{label}: {text or lines[number - 1]}")
    if not edits and ("none", "") not in found:
        raise Unreadable("It held no edit in the form asked for, or was too long.")
    if len(edits) > budget:
        raise Unreadable(f"It held {len(edits)} edits, and the most is {budget}.")
    return Trial([*filter(None, new.values()), *added], edits)


class EditingMethod(SkillMethod):
    """Its agent is made from one document, `memory["lines"]`."""

    def agent_of(self, lines: Sequence[str], observation: str) -> Agent:
        """Returns the agent that a document makes. By default it reads the lines as advice."""
        return Agent(self.advised(observation, "\n".join(lines)))

    def agent(self, initial_observation: str) -> Agent:
        return self.agent_of(self.memory["lines"], initial_observation)

    def check(self, lines: Sequence[str]) -> None:
        """Raises `Unreadable` for a document that cannot be played."""
        if self.size("\n".join(lines)) > self.config.skills.advice_tokens:
            raise Unreadable("The document would be too long. Shorten or delete lines.")

    def play_with(self, phase: str, lines: Sequence[str], tasks: Sequence[str]) -> list[Episode]:
        return self.play(phase, tasks, lambda _, observation: self.agent_of(lines, observation))

    def edit(
        self,
        question: str,
        lines: Sequence[str],
        budget: int,
        material: Mapping[str, str],
        shown: Sequence[Episode],
        against: Sequence[Episode] = (),
    ) -> Trial | None:
        """Asks for edits until they apply, three times at most, and plays the new document.

        Args:
            question: Ends with `EDIT_FORM`.
            lines: The document.
            budget: The most edits.
            material: What else the writer reads, by title.
            shown: The episodes that it reads.
            against: Episodes of the old document, whose tasks and seeds the new one gets.
        """

        def read(reply: str) -> Trial:
            self.check((trial := apply_edits(lines, reply, budget)).lines)
            return trial

        numbered = "\n".join(f"{n}. {line}" for n, line in enumerate(lines, start=1))
        material = {"The document": numbered or "(empty)", **material, "Most edits": str(budget)}
        for attempt in range(_TRIES):
            (trial,) = self.ask("edits", [Question(question, read, material, shown)], attempt)
            if isinstance(trial, Trial):
                break
            material = {**material, "Why your last reply was refused": str(trial)}
        else:
            return None
        old = {episode.task_id: episode for episode in against}
        new = self.play_with("trials", trial.lines, list(old)) if trial.edits else against
        successes = [float(e.success - old[e.task_id].success) for e in new]
        rewards = [e.reward - old[e.task_id].reward for e in new]
        return trial._replace(episodes=new, successes=successes, rewards=rewards)
