"""Says why an episode was lost, and which stored failures had the same cause."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Sequence

from comap_jax.core import POLICY, Episode, Generate, Program, PromptBuilder, Tokens, metrics
from comap_jax.core.agent import with_note
from comap_jax.core.worked_examples import goal_words, words
from comap_jax.methods.role_agent.config import RoleAgentConfig
from comap_jax.methods.role_agent.curriculum import Failure, Finding

_TEMPERATURE = 0.5
_ENTRY_TOKENS, _CHOICE_TOKENS = 64, 24
_MOST_TYPES = 3  # A reply that names more is repeating the question.
_ROOM_TYPES = (
    "repeated exploring",
    "wrong place",
    "wrong receptacle",
    "quitting early",
    "unmet precondition",
    "repeating a failed action",
    "walking in circles",
    "mixing up entities",
    "using the wrong object",
    "exhausting the search",
    "malformed action",
)
_SHOP_TYPES = (
    "off-topic query",
    "repeated query",
    "wrong product",
    "wrong option",
    "option left unset",
    "buying early",
    "browsing too long",
    "navigation mistake",
    "over budget",
    "malformed action",
    "stopping early",
)
_ANALYSE = """

That attempt is over, and it failed. Give no command now. Review it in five lines:
Type: the main fault, one of: {types}
Explanation: what went wrong, in a sentence
Step: the number of the command after which the task could not be saved
Lesson: advice that would hold for other tasks too
Query: a few words with which to look up failures like this one"""
_CHOOSE = """Here are some earlier failures, in other tasks.
{entries}
Which have the same underlying cause as this one? Give only their numbers, or the word none."""
_FIELD = re.compile(r"^[\W\d]*(type|explanation|step|lesson|query)\W*:[\s*]*(.*\S)", re.I | re.M)


@dataclasses.dataclass(frozen=True)
class Analyst:
    """What diagnoses a lost episode and retrieves similar failures, by the model or by rule."""

    prompts: PromptBuilder
    settings: RoleAgentConfig

    @property
    def types(self) -> Sequence[str]:
        return _SHOP_TYPES if "webshop" in self.prompts.env.name else _ROOM_TYPES

    def room(self) -> int:
        """Returns the most tokens that its two questions and their answers add to a history."""
        chat, settings = self.prompts.chat, self.settings
        fixed = len(self._question() + chat.encode(_CHOOSE) + chat.to_user + chat.to_agent)
        entries = settings.candidates * (_ENTRY_TOKENS + len(chat.encode("\n")))
        return fixed + settings.analysis_tokens + entries + _CHOICE_TOKENS

    def by_model(self, stored: Sequence[Failure], episode: Episode) -> Program[Finding | None]:
        """Returns None if the analysis names no known type of failure, or lists them."""
        chat, settings = self.prompts.chat, self.settings
        *_, (history, reply, step) = self.prompts.replay(episode)
        history = self.prompts.extend(history, reply.tokens, step.observation)
        prompt = with_note(chat, history.tokens, self._question())
        written = yield Generate(POLICY, prompt, settings.analysis_tokens, _TEMPERATURE)
        if not (failure := self._read(episode.task_id, chat.decode(written.tokens))):
            return None
        candidates = nearest(stored, failure)[: settings.candidates]
        if not (candidates and settings.retrieved):
            return Finding(failure, [])

        prompt += written.tokens + chat.to_user + self._listing(candidates) + chat.to_agent
        answer = yield Generate(POLICY, prompt, _CHOICE_TOKENS, _TEMPERATURE)
        tasks = {str(n): other.task for n, other in enumerate(candidates, start=1)}
        said = itertools.takewhile(lambda word: word != "none", words(chat.decode(answer.tokens)))
        chosen = (tasks[n] for n in said if n in tasks)
        return Finding(failure, list(dict.fromkeys(chosen))[: settings.retrieved])

    def by_rule(self, stored: Sequence[Failure], episode: Episode) -> Finding:
        """The type follows from rejections and repeats, and the query is the goal."""
        rejected = metrics.rejections(episode, self.prompts.env)
        seen: collections.Counter[tuple[str, str]] = collections.Counter()
        faults: dict[str, list[int]] = {}
        for number, (step, invalid) in enumerate(zip(episode.steps, rejected, strict=True), 1):
            repeated = seen[step.action, step.observation] > 0
            seen[step.action, step.observation] += 1
            if not step.action:
                faults.setdefault("malformed action", []).append(number)
            elif invalid:
                kind = "repeating a failed action" if repeated else "unmet precondition"
                faults.setdefault(kind, []).append(number)
            elif repeated:
                faults.setdefault("walking in circles", []).append(number)
        usual: tuple[str, list[int]] = "exhausting the search", []
        kind, steps = max(faults.items(), key=lambda fault: len(fault[1]), default=usual)
        explanation = f"{len(steps)} of {len(episode.steps)} steps" if steps else "no faulty step"
        query = " ".join(goal_words(episode.initial_observation))
        failure = Failure(episode.task_id, kind, explanation, min(steps, default=None), "", query)
        alike = [other.task for other in nearest(stored, failure) if other.type == kind]
        return Finding(failure, alike[: self.settings.retrieved])

    def _question(self) -> Tokens:
        return self.prompts.chat.encode(_ANALYSE.format(types=", ".join(self.types)))

    def _listing(self, candidates: Sequence[Failure]) -> Tokens:
        encode, (before, after) = self.prompts.chat.encode, _CHOOSE.split("\n{entries}")
        tokens = encode(before)
        for n, other in enumerate(candidates, start=1):
            entry = encode(f"{n}. {other.type}: {other.explanation} {other.lesson}")
            tokens += encode("\n") + entry[:_ENTRY_TOKENS]
        return tokens + encode(after)

    def _read(self, task: str, text: str) -> Failure | None:
        fields = {name.lower(): value for name, value in reversed(_FIELD.findall(text))}
        said = " ".join(words(fields.get("type", "")))
        places = {kind: said.find(" ".join(words(kind))) for kind in self.types}
        named = sorted((kind for kind in places if places[kind] >= 0), key=places.__getitem__)
        if not 0 < len(named) <= _MOST_TYPES:
            return None
        step = re.search(r"[0-9]{1,6}", fields.get("step", ""))
        explanation, lesson, query = (fields.get(k, "") for k in ("explanation", "lesson", "query"))
        return Failure(task, named[0], explanation, int(step[0]) if step else None, lesson, query)


def nearest(stored: Sequence[Failure], failure: Failure) -> list[Failure]:
    """One failure of each other task: the same type first, then by shared words, then by age."""
    wanted = set(words(failure.query))

    def distance(other: Failure) -> tuple[bool, float]:
        theirs = set(words(other.query))
        return other.type != failure.type, -len(wanted & theirs) / max(len(wanted | theirs), 1)

    best: dict[str, Failure] = {}
    for other in sorted(reversed(stored), key=distance):
        best.setdefault(other.task, other)
    return [other for other in best.values() if other.task != failure.task]
