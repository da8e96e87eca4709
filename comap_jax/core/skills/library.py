"""The flat library: a skill from each won episode, retrieved by cosine. Others build on it."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

from comap_jax.core.agent import Agent
from comap_jax.core.harness import Harness
from comap_jax.core.method import Sections
from comap_jax.core.skills import embedding
from comap_jax.core.skills.method import SkillMethod, SkillsConfig
from comap_jax.core.skills.questions import Question
from comap_jax.core.skills.store import Library, Skill, read_skills
from comap_jax.core.skills.summaries import goal_of
from comap_jax.data.episodes import Episode
from comap_jax.errors import UserError
from comap_jax.schema import Config, HubIdOrFolder, PositiveInt
from comap_jax.types import Record

FLAT = "flat"
SKILL_FORM = "<name>\nWhen: <where it applies>\n- <step>\n- <step>"
_WRITE = f"""Write down how this task was won, as one skill for all tasks of its kind. To improve \
a known skill, use its name. If there is nothing new, say none.
Skill: {SKILL_FORM}"""
_KEY = "skills.embedder"


class LibraryConfig(SkillsConfig):
    """Also how skills are retrieved."""

    embedder: HubIdOrFolder = "Xenova/all-MiniLM-L6-v2"  #: As `proplay.embedder`
    retrieved: PositiveInt = 3  #: Nearest skills, before links are followed


class LibraryMethod(SkillMethod):
    """Its memory is a `Library`. A subclass leaves its `flat` ablation to this class."""

    sections: Sections = {"skills": LibraryConfig}
    questions: ClassVar[Sequence[str]] = (_WRITE,)

    def __init__(self, harness: Harness) -> None:
        super().__init__(harness)
        self._load(None)

    @classmethod
    def extras(cls, config: Config) -> list[str]:
        return [] if config.skills.embedder == embedding.WORDS else ["proplay"]

    @property
    def library(self) -> Library:
        """It has the embedder that the run began with, at the hub's commit of that time."""
        fingerprint, revision = self.memory["embedder"]
        if revision not in (None, self._embedder.revision):
            self._load(revision)
        if fingerprint != self._embedder.fingerprint:
            raise UserError(f"This run began with another {_KEY}.")
        return Library(self.memory["skills"], self._embed)

    def first_memory(self) -> Record:
        return {"skills": {}, "embedder": [self._embedder.fingerprint, self._embedder.revision]}

    def spelled(self, skills: Iterable[Skill], library: Library | None = None) -> str:
        """Returns those of the skills that fit in `skills.advice_tokens`."""
        room = self.config.skills.advice_tokens
        return (library or self.library).spell(skills, lambda text: self.size(text) <= room)

    def recall(self, observation: str, *kinds: str) -> list[Skill]:
        """Retrieves skills for the task that a first observation states."""
        return self.library.retrieve(goal_of(observation), self.config.skills.retrieved, *kinds)

    def agent(self, initial_observation: str) -> Agent:
        advice = self.spelled(self.recall(initial_observation))
        return Agent(self.advised(initial_observation, advice))

    def experience(self, number: int) -> list[Episode]:
        """Plays a round's batch with the agent as it is."""
        episodes = self.play("episodes", self.batch(number), lambda _, seen: self.agent(seen))
        self.log_batch(episodes)
        return episodes

    def learn(self, number: int) -> None:
        self.distil([episode for episode in self.experience(number) if episode.success])

    def distil(self, won: Sequence[Episode]) -> list[str]:
        """Has a skill written from each episode, and returns the ids."""

        def question(episode: Episode) -> Question:
            def read(reply: str) -> list[str]:
                return self.library.put(read_skills(reply, "skill"), [episode.task_id])

            known = self.spelled(self.recall(episode.initial_observation, "skill"))
            return Question(_WRITE, read, {"Known skills": known}, [episode])

        answers = self.ask("skills", list(map(question, won)))
        return [id for ids in answers if isinstance(ids, list) for id in ids]

    def episode_metrics(self, episodes: Sequence[Episode]) -> Record:
        return super().episode_metrics(episodes) | {"skills": len(self.memory["skills"])}

    def chapters(self) -> Mapping[str, str]:
        def entry(skill: Skill) -> str:
            lists = {"Links": skill.links, "From": skill.sources}
            return str(skill) + "".join(f"\n{k}: {'; '.join(v)}" for k, v in lists.items() if v)

        kinds = sorted({skill.kind for skill in self.library.of()})
        return {f"Kind: {kind}": "\n\n".join(map(entry, self.library.of(kind))) for kind in kinds}

    def _load(self, revision: str | None) -> None:
        self._embedder = embedding.load(self.config.skills.embedder, revision, _KEY)
        self._embed = functools.lru_cache(maxsize=2**14)(self._embedder)
