"""EvolvingBrain (arXiv 2610.20786), with text alone."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence

from comap_jax.core import (
    Agent,
    Decision,
    Episode,
    History,
    NonNegativeInt,
    PositiveInt,
    Program,
    Section,
    Sections,
    Tokens,
)
from comap_jax.core.skills import (
    FLAT,
    SKILL_FORM,
    UNREADABLE,
    LibraryMethod,
    Question,
    Skill,
    Unreadable,
    fields,
    goal_of,
    read_skills,
    text_of,
)

_TRAP_PARTS = "mechanism", "cause", "repair"
_TRAPS = """Write each thing that blocked this episode as a trap, or say none. Use a known trap's \
name only if mechanism, cause and repair all match, or to revise one that was met again.
Trap: <name>
When: <where it applies>
- Mechanism: <what happens>
- Cause: <why>
- Repair: <what to do>"""
_SKILLS = f"""Write what advanced this task: a plan for tasks of its kind, and an action for each \
part that others could use. Give a known skill under its own name, to reuse or update it.
Plan: {SKILL_FORM}
Action: {SKILL_FORM}"""
_DOMAIN = f"""Write what these skills show about the game as a whole, or say none.
Domain: {SKILL_FORM}"""
_NOTES, _ADVICE = "\n\nYour notes:\n", "\n\nAdvice:\n"
_UPDATE = """

Give no command yet. Update your notes. Then say which advice you need: none, keep or new.
Progress: <so far>
Blockers: <if any>
Useless: <what not to try again>
Retry: <when it would be worth it>
Need: <one word>"""
_MERGE = "\n\nGive no command yet. Merge this into brief advice for your next steps."


class EvolvingBrainConfig(Section):
    """The limits on repairing an episode, and on the agent's notes."""

    replays: NonNegativeInt = 3  #: Most replays of a task with its traps
    note_tokens: PositiveInt = 192  #: Most tokens of a step's notes, or merged advice


class EvolvingBrain(LibraryMethod):
    """Blockers become traps until a replay is clean. Clean wins become the other skills."""

    sections: Sections = {"evolving_brain": EvolvingBrainConfig}
    ablations = FLAT, "no_traps", "always_retrieve"
    questions = *LibraryMethod.questions, _TRAPS, _SKILLS, _DOMAIN

    def note_room(self) -> int:
        fixed = self.size(_NOTES, _ADVICE, _UPDATE, _MERGE)
        return fixed + 3 * self.config.evolving_brain.note_tokens

    def agent(self, initial_observation: str) -> Agent:
        if self.has(FLAT) or not self.library.records:
            return super().agent(initial_observation)
        policy, goal = self.advised(initial_observation), goal_of(initial_observation)
        return GatedAgent(policy, method=self, goal=goal)

    def learn(self, number: int) -> None:
        if self.has(FLAT):
            return super().learn(number)
        library, traps = self.library, collections.defaultdict[str, list[str]](list)

        def warned(task: str, observation: str) -> Agent:
            latest = (library[id] for id in reversed(traps[task]))
            return Agent(self.advised(observation, self.spelled(latest)))

        episodes, clean = self.experience(number), []
        for left in reversed(range(self.config.evolving_brain.replays + 1)):
            found = self.ask("traps", [self._traps(e, traps[e.task_id]) for e in episodes], left)
            blocked = []
            for episode, ids in zip(episodes, found, strict=True):
                if ids == [] and episode.success:
                    clean.append(episode)
                elif ids and not isinstance(ids, Unreadable):
                    traps[episode.task_id] += ids
                    blocked.append(episode.task_id)
            episodes = self.play("replays", blocked if left else [], warned, left)

        written = self.ask("skills", [self._skills(e, traps) for e in clean])
        new = {id for ids in (*written, *traps.values()) if isinstance(ids, list) for id in ids}
        self.ask("domain", [self._domain(sorted(new))] if new else [])

    def retrieve(self, query: str, plan: Skill | None) -> list[Skill]:
        """Looks among the current plan's neighbours first, and then everywhere."""
        library, count = self.library, self.config.skills.retrieved
        kinds = ["plan", "action", "domain", *["trap"] * (not self.has("no_traps"))]
        near = [s for s in library.neighbours([plan] if plan else []) if s.kind in kinds]
        return library.nearest(query, near)[:count] + library.retrieve(query, count, *kinds)

    def _traps(self, episode: Episode, met: Sequence[str]) -> Question:
        def read(reply: str) -> list[str]:
            for trap in (traps := read_skills(reply, "trap")):
                if not {step.partition(":")[0].lower() for step in trap.steps} >= {*_TRAP_PARTS}:
                    raise Unreadable("A trap needs a mechanism, a cause and a repair.")
            return self.library.put(traps, [episode.task_id])

        known = [
            *(self.library[id] for id in met),
            *self.recall(episode.initial_observation, "trap"),
        ]
        return Question(_TRAPS, read, {"Known traps": self.spelled(known)}, [episode])

    def _skills(self, episode: Episode, traps: Mapping[str, list[str]]) -> Question:
        def read(reply: str) -> list[str]:
            skills = read_skills(reply, "plan", "action")
            parts = [*(s.id for s in skills if s.kind == "action"), *traps[episode.task_id]]
            skills = [s._replace(links=parts) if s.kind == "plan" else s for s in skills]
            return self.library.put(skills, [episode.task_id])

        known = self.spelled(self.recall(episode.initial_observation, "plan", "action"))
        return Question(_SKILLS, read, {"Known skills": known}, [episode])

    def _domain(self, ids: Sequence[str]) -> Question:
        library, new = self.library, [self.library[id] for id in ids]

        def read(reply: str) -> None:
            skills = [skill._replace(links=ids) for skill in read_skills(reply, "domain")]
            library.put(skills, (task for skill in new for task in skill.sources))

        known = {"Known, to reuse by name": self.spelled(library.of("domain"))}
        return Question(_DOMAIN, read, {"The skills": "\n\n".join(map(str, new)), **known})


@dataclasses.dataclass(kw_only=True)
class GatedAgent(Agent):
    """At each step it updates its notes, and takes no advice, the previous advice or new advice."""

    method: EvolvingBrain
    goal: str
    notes: Tokens = ()
    advice: Tokens = ()
    plan: Skill | None = None

    def act(self, history: History) -> Program[Decision]:
        method, policy, chat = self.method, self.policy, self.prompts.chat
        limit = method.config.evolving_brain.note_tokens
        reply = yield policy.request(self._prompt(history, self.advice, _UPDATE), limit)
        need = dict(fields(text_of(chat, reply))).get("need", "").strip("`. ").lower()
        if is_read := need in ("none", "keep", "new"):
            self.notes = reply.tokens[:limit]  # A server that reasons is given more room.
        need = "new" if method.has("always_retrieve") else need if is_read else "keep"
        if need == "new":
            skills = method.retrieve(f"{self.goal}\n{chat.decode(self.notes)}", self.plan)
            self.plan = next((skill for skill in skills if skill.kind == "plan"), self.plan)
            self.advice = chat.encode(method.spelled(skills))
            if self.advice:
                reply = yield policy.request(self._prompt(history, self.advice, _MERGE), limit)
                self.advice = reply.tokens[:limit] if text_of(chat, reply) else self.advice
        shown = () if need == "none" else self.advice
        chosen = yield from policy.respond(self._prompt(history, shown))
        info = {UNREADABLE: not is_read, "need": need}
        return Decision(chosen, info=info | ({"knowledge": chat.decode(shown)} if shown else {}))

    def _prompt(self, history: History, advice: Tokens, question: str = "") -> Tokens:
        encode = self.prompts.chat.encode
        notes = self.notes and encode(_NOTES) + self.notes
        advice = advice and encode(_ADVICE) + advice
        return self.policy.prompt(history, notes + advice + encode(question))
