"""SkillAdam (arXiv 2609.08944)."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Literal

from comap_jax.core import (
    Config,
    Environment,
    Episode,
    PositiveFloat,
    PositiveInt,
    Record,
    Section,
    Sections,
    UserError,
)
from comap_jax.core.skills import EDIT_FORM, EditingMethod, Question, Trial, Unreadable, fields

_BETA = 0.9
_FIRST_LINES = 20
_DRAFT = f"""The document will advise an agent in other tasks of this game. Write its first \
lines, from what the won episodes did and the lost ones did not. {EDIT_FORM}"""
_EDIT = f"""The agent read the document, and then played these episodes. Edit it where a failure \
recurs, in words that hold for other tasks too. Do not repeat a rejected fix. {EDIT_FORM}"""
_LOG = """Update the log of problems. Give one line for each problem that is new or has changed, \
or else the one word none. Its status is open or resolved. Leave the last part empty unless the \
latest edits were aimed at it.
Problem: label | status | description | the fix that was tried"""


class SkillAdamConfig(Section):
    """The gate, the edit budget and the early stop."""

    gate: Literal["same_batch", "held_out", "none"] = "same_batch"  #: Tasks that judge an edit
    ties: bool = False  #: Accept an edit that scores the same
    edits: PositiveInt = 4  #: Edits in a round, at no variance
    max_variance: PositiveFloat = 0.05  #: Variance at which one is left
    patience: PositiveInt = 3  #: Rejections in a row that end learning


def next_variance(variance: float, differences: Sequence[float]) -> float:
    """The moving average of the sample variance, with no bias correction."""
    latest = statistics.variance(differences) if len(differences) > 1 else 0.0
    return _BETA * variance + (1 - _BETA) * latest


def edit_budget(variance: float, settings: SkillAdamConfig) -> int:
    return max(1, round(settings.edits * (1 - min(variance / settings.max_variance, 1))))


def passes(trial: Trial, ties: bool) -> bool:
    """Success or reward must rise, unless `ties`, and neither may drop."""
    gains = [round(math.fsum(each), 9) for each in (trial.successes, trial.rewards)]
    return min(gains) >= 0 and (ties or max(gains) > 0)


class SkillAdam(EditingMethod):
    """One document is edited in steps that shrink with their variance, with a log as momentum."""

    sections: Sections = {"skill_adam": SkillAdamConfig}
    ablations = "no_problem_log", "fixed_budget"
    questions = _DRAFT, _EDIT, _LOG

    @classmethod
    def validate(cls, config: Config, env: Environment) -> None:
        super().validate(config, env)
        if config.skill_adam.gate == "held_out" and len(env.tasks("train")) <= config.skills.tasks:
            raise UserError("skill_adam.gate=held_out needs more training tasks than skills.tasks.")

    @classmethod
    def stages(cls, config: Config) -> list[str]:
        start, *rounds = super().stages(config)
        return [start, "first_document", *rounds]

    def first_memory(self) -> Record:
        return {"lines": [], "variance": 0.0, "problems": {}, "accepted": []}

    def learn(self, number: int) -> None:
        s, memory, lines = self.config.skill_adam, self.memory, self.memory["lines"]
        if any(memory["accepted"]) and not any(memory["accepted"][-s.patience :]):
            return
        held_out = self.batch(0) if s.gate == "held_out" else []
        shown = self.play_with("episodes", lines, self.batch(number, len(held_out)))
        if not number:
            first = self.edit(_DRAFT, lines, _FIRST_LINES, {}, shown)
            memory["lines"] = first.lines if first else lines
            self.log_batch(shown)
            return

        budget = s.edits if self.has("fixed_budget") else edit_budget(memory["variance"], s)
        against = shown if s.gate == "same_batch" else self.play_with("held_out", lines, held_out)
        trial = self.edit(_EDIT, lines, budget, {"Problems": self._problems()}, shown, against)
        accepted, gain = False, 0.0
        if trial:
            memory["variance"] = next_variance(memory["variance"], trial.successes)
            if accepted := s.gate == "none" or passes(trial, s.ties):
                memory["lines"], gain = trial.lines, trial.gain
        memory["accepted"].append(accepted)
        measured = {} if s.gate == "none" else {"own_gain": gain}
        self.log_batch(shown, budget=budget, accepted=int(accepted), **measured)
        if not self.has("no_problem_log"):
            self._update_log(shown, trial.edits if trial else [], accepted)

    def chapters(self) -> Mapping[str, str]:
        return {"Skill": "\n".join(self.memory["lines"]), "Problems": self._problems()}

    def _update_log(self, shown: Sequence[Episode], edits: Sequence[str], accepted: bool) -> None:
        """The writer says which problem a fix was for. Its verdict is always the gate's."""
        problems, verdict = self.memory["problems"], "accepted" if accepted else "rejected"

        def read(reply: str) -> None:
            found = fields(reply)
            rows = [f"{text}|||".split("|")[:4] for label, text in found if label == "problem"]
            if any(row[1].strip().lower() not in ("open", "resolved") for row in rows):
                raise Unreadable("A problem had no status.")
            if not rows and ("none", "") not in found:
                raise Unreadable("It held no problem.")
            for label, status, description, fix in (map(str.strip, row) for row in rows):
                problem = problems.setdefault(label.lower(), {"fixes": []})
                problem.update(status=status.lower(), description=description)
                problem["fixes"] += [f"{fix} ({verdict})"] if fix and edits else []

        material = {"Problems": self._problems(), f"The latest edits, {verdict}": "\n".join(edits)}
        self.ask("problems", [Question(_LOG, read, material, shown)])

    def _problems(self) -> str:
        return "\n".join(
            f"{label} | {p['status']} | {p['description']} | {'; '.join(p['fixes'])}"
            for label, p in sorted(self.memory["problems"].items())
        )
