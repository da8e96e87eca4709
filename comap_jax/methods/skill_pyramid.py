"""SkillPyramid (arXiv 2606.03692). Its functional skills are the flat library's."""

import dataclasses
from collections.abc import Sequence

from comap_jax.core import Agent, Decision, History, Program, Record
from comap_jax.core.skills import (
    FLAT,
    SKILL_FORM,
    UNREADABLE,
    LibraryMethod,
    Question,
    Unreadable,
    goal_of,
    read_skills,
    text_of,
)

_DOWN = f"""Find steps that these skills share. Write each run of them as an atomic skill, and \
rewrite its users under their own names, with [[its name]] as a step. If they share nothing, say \
none.
Atomic: {SKILL_FORM}
Skill: {SKILL_FORM}"""
_UP = f"""If these skills follow one pattern, write its outline, free of any particular task. \
Else say none.
Abstract: {SKILL_FORM}"""
_COMPOSE = f"""Compose one skill for this task. Take an abstract skill as its outline, and use \
atomic ones as steps by writing [[their name]].
Skill: {SKILL_FORM}"""
_COMPOSED = "knowledge"


class SkillPyramid(LibraryMethod):
    """Shared steps move down into atomic skills, and shared patterns up into abstract ones."""

    ablations = FLAT, "no_atomic", "no_abstract", "no_growth"
    questions = *LibraryMethod.questions, _DOWN, _UP, _COMPOSE

    def extra_context_tokens(self) -> int:
        composing = self.question_room(2 * self.config.skills.advice_tokens)
        return max(super().extra_context_tokens(), composing)

    def agent(self, initial_observation: str) -> Agent:
        plain = super().agent(initial_observation)
        has_layers = self.library.of("atomic", "abstract")
        return ComposingAgent(plain.policy, method=self) if has_layers else plain

    def learn(self, number: int) -> None:
        if self.has(FLAT):
            return super().learn(number)
        new, uncomposed = [], []
        for episode in (e for e in self.experience(number) if e.success):
            if not (text := episode.steps[0].info.get(_COMPOSED)):
                uncomposed.append(episode)
            elif not self.has("no_growth"):
                try:
                    new += self.library.put(read_skills(text, "skill"), [episode.task_id])
                except Unreadable:  # With another of this batch, it would make a cycle.
                    uncomposed.append(episode)
        groups = self._groups(new + self.distil(uncomposed))
        if not self.has("no_atomic"):
            self.ask("atomic", [self._layer(_DOWN, group, "atomic", "skill") for group in groups])
        if not self.has("no_abstract"):
            self.ask("abstract", [self._layer(_UP, group, "abstract") for group in groups])

    def _groups(self, new: Sequence[str]) -> list[list[str]]:
        """Puts each new skill that is in no group yet with those nearest to it."""
        library, groups = self.library, list[list[str]]()
        for id in new:
            others = (skill for skill in library.of("skill") if skill.id != id)
            near = library.nearest(f"{library[id].name}. {library[id].when}", others)
            if near and not any(id in group for group in groups):
                groups.append([id, *(skill.id for skill in near[: self.config.skills.retrieved])])
        return groups

    def _layer(self, text: str, group: Sequence[str], *kinds: str) -> Question:
        library = self.library
        members = [library[id] for id in group]

        def read(reply: str) -> None:
            skills = read_skills(reply, *kinds)
            if any(skill.kind == "skill" and skill.id not in group for skill in skills):
                raise Unreadable("It rewrote a skill that it was not shown.")
            skills = [s._replace(links=group) if s.kind == "abstract" else s for s in skills]
            library.put(skills, (task for member in members for task in member.sources))

        known = library.nearest(members[0].name, library.of(kinds[0]))
        material = {"The skills": "\n\n".join(map(str, members))}
        return Question(text, read, material | {"Known, to reuse by name": self.spelled(known)})


@dataclasses.dataclass(kw_only=True)
class ComposingAgent(Agent):
    """It composes a skill before its first step. If that fails, it keeps the retrieved ones."""

    method: SkillPyramid

    def start(self, initial_observation: str) -> Program[History]:
        method, policy, settings = self.method, self.policy, self.method.config.skills
        layers = (method.recall(initial_observation, k) for k in ("abstract", "atomic", "skill"))
        parts = method.spelled(skill for layer in layers for skill in layer)
        material = {"Skills": parts, "The task": goal_of(initial_observation)}
        prompt = Question(_COMPOSE, str, material).prompt(self.prompts, 2 * settings.advice_tokens)
        reply = yield policy.request(prompt, settings.reply_tokens)
        self._info: Record = {UNREADABLE: False}
        try:
            skills = read_skills(text_of(self.prompts.chat, reply), "skill")[:1]
            trial = dataclasses.replace(method.library, records=dict(method.library.records))
            trial.put(skills)  # The library itself stays as it is.
            if advice := method.spelled(skills, trial):
                prefix = method.advised(initial_observation, advice).few_shot_prefix
                self.policy = dataclasses.replace(policy, few_shot_prefix=prefix)
                self._info[_COMPOSED] = str(skills[0])
        except Unreadable:
            self._info[UNREADABLE] = True
        return self.prompts.start(initial_observation)

    def act(self, history: History) -> Program[Decision]:
        info, self._info = self._info, {}
        return Decision((yield from self.policy.sample(history)), info=info)
