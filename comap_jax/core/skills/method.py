"""The base of methods that keep their model frozen, and learn text from training tasks."""

import abc
import dataclasses
import random
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import msgspec

from comap_jax.core.agent import POLICY, Agent, Policy, run_episode
from comap_jax.core.backends import ServerBackend
from comap_jax.core.few_shot import FewShotMethod
from comap_jax.core.harness import Harness
from comap_jax.core.method import Sections
from comap_jax.core.skills.questions import Question, Unreadable, text_of
from comap_jax.data.episodes import Episode
from comap_jax.data.tasks import seed_of
from comap_jax.envs.base import Environment
from comap_jax.errors import UserError
from comap_jax.evaluation import metrics
from comap_jax.inference.requests import Costs, Generate, Program
from comap_jax.openai_client import checked_url, request_options
from comap_jax.schema import Config, PositiveInt, Runtime, Section, Text
from comap_jax.types import Record, RoleParams

START = "start"
UNREADABLE = "unreadable"
"""In a step's `info`: whether a reply that the agent wrote for itself could not be read."""
_ADVICE, _GAP = "Advice from other tasks:\n", "\n\n"
_OPTIONS, _KEY_VARIABLE = "skills.writer_options", "COMAP_WRITER_KEY"
_ALL_UNREADABLE = (
    "No reply of the writer could be read. Raise skills.reply_tokens if they were cut, or name a "
    "stronger skills.writer_model."
)


class SkillsConfig(Section):
    """How much is played, the token budgets, and the model that writes."""

    rounds: PositiveInt = 6  #: Batches of training tasks
    tasks: PositiveInt = 10  #: Tasks in a batch
    advice_tokens: PositiveInt = 1024  #: Most tokens of advice that the agent reads
    reading_tokens: PositiveInt = 6144  #: Most tokens that the writer is shown
    reply_tokens: PositiveInt = 1024  #: Most tokens of its reply
    writer_url: Runtime[Text | None] = None  #: A chat server that writes; else the player does
    writer_model: Text | None = None  #: The writer's model
    writer_options: Text | None = None  #: The writer's `model.options`

    def __post_init__(self) -> None:
        if bool(self.writer_url) != bool(self.writer_model):
            raise UserError("Set both skills.writer_url and skills.writer_model, or neither.")
        if self.writer_url:
            checked_url(self.writer_url)
        request_options(self.writer_options, _OPTIONS)


class SkillMethod(FewShotMethod):
    """`start` is ReAct. Each round then calls `learn`, which changes only `memory`."""

    sections: Sections = {"skills": SkillsConfig}
    questions: ClassVar[Sequence[str]] = ()
    """The text of each of its `Question`s, to make room for the longest."""

    def __init__(self, harness: Harness) -> None:
        super().__init__(harness)
        s, self._writer = self.config.skills, None
        self._params: RoleParams = {}
        if s.writer_url:
            own = {"url": s.writer_url, "name": s.writer_model, "options": s.writer_options}
            settings = msgspec.structs.replace(self.config.model, **own)
            self._writer = ServerBackend(settings, _OPTIONS, _KEY_VARIABLE)

    @classmethod
    def validate(cls, config: Config, env: Environment) -> None:
        if not env.tasks("train"):
            raise UserError(f"{config.method.name} learns on `train`, which has no tasks.")
        env.check("train")

    @classmethod
    def privileges(cls, config: Config) -> list[str]:
        writer = config.skills.writer_model
        return ["reward", f"{writer} as writer"] if writer else ["reward"]

    @classmethod
    def stages(cls, config: Config) -> list[str]:
        return [START, *(f"round_{n + 1}" for n in range(config.skills.rounds))]

    @classmethod
    def evaluated_splits(cls, config: Config, stage: str) -> list[str]:
        """The start is the baseline, so it plays all that the last stage does."""
        return super().evaluated_splits(config, cls.stages(config)[-1] if stage == START else stage)

    def has(self, ablation: str) -> bool:
        return ablation in (self.config.method.ablations or ())

    def size(self, *texts: str) -> int:
        return sum(len(self.harness.chat.encode(text)) for text in texts)

    def extra_context_tokens(self) -> int:
        s = self.config.skills
        advice = self.size(_ADVICE, _GAP) + s.advice_tokens + self.note_room()
        return max(advice, self.question_room(0 if s.writer_url else s.reading_tokens))

    def note_room(self) -> int:
        """Returns the most tokens that its agent adds after the latest observation."""
        return 0

    def question_room(self, shown: int) -> int:
        """Returns by how many tokens a question to the player can outgrow the context."""
        longest = max(len(Question(text, str).prompt(self.prompts, 0)) for text in self.questions)
        return longest + shown + self.config.skills.reply_tokens - self.config.prompt.context_length

    def train(self, stage: str, params: RoleParams) -> RoleParams:
        self._params = params
        if stage == START:
            self._start()
            return params
        before = dict(counts := self.memory["writer"])
        self.learn(self.stages(self.config).index(stage) - 1)
        if counts["unreadable"] - before["unreadable"] == counts["replies"] - before["replies"] > 0:
            self.harness.warn(_ALL_UNREADABLE)
        return params

    def _start(self) -> None:
        if self._writer:
            self._writer.greet(self.config.skills.reply_tokens)
        self.prompting(self._params)
        counts = "replies", "unreadable", "prompt_tokens", "generated_tokens"
        self.memory |= {"writer": dict.fromkeys(counts, 0), **self.first_memory()}

    @abc.abstractmethod
    def first_memory(self) -> Record:
        """Returns the memory with which its agent plays as ReAct does."""

    @abc.abstractmethod
    def learn(self, number: int) -> None:
        """Runs a stage after the start. The first has the number 0."""

    @abc.abstractmethod
    def chapters(self) -> Mapping[str, str]:
        """Returns its memory as plain texts, by title. No model may have written a title."""

    def advised(self, observation: str, advice: str = "", examples: int | None = None) -> Policy:
        """Returns the policy, with as much of the advice as fits before its task."""
        encode = self.harness.chat.encode
        notes = encode(advice)[: self.config.skills.advice_tokens]
        framed = notes and encode(_ADVICE) + notes + encode(_GAP)
        return self.few_shot_policy(observation, framed, examples)

    def batch(self, number: int, held_out: int = 0) -> list[str]:
        """Returns the next tasks of one shuffle of `train`, less its first `held_out`."""
        tasks, seed = self.harness.env.tasks("train"), seed_of(self.config.seed, "batches")
        order = random.Random(seed).sample(tasks, len(tasks))[held_out:]
        size = min(self.config.skills.tasks, len(order))
        return [order[(number * size + i) % len(order)] for i in range(size)]

    def play(
        self, phase: str, tasks: Sequence[str], make: Callable[[str, str], Agent], sample: int = 0
    ) -> list[Episode]:
        """Plays training tasks with `make(task, observation)`. Equal samples have equal seeds."""
        h, sampling = self.harness, self.config.rollout

        def program(task: str, observation: str) -> Program[Episode]:
            agent = make(task, observation)
            agent.policy = dataclasses.replace(
                agent.policy, temperature=sampling.temperature, top_p=sampling.top_p
            )
            return run_episode(agent, task, observation, h.max_steps)

        pairs = [(task, sample) for task in tasks]
        return h.rollout(phase, self._params, pairs, program, Episode) if tasks else []

    def log_batch(self, episodes: Sequence[Episode], **more: float) -> None:
        rate = metrics.mean(episode.success for episode in episodes) or 0.0
        self.harness.log({"phase": "experience", "success_rate": rate, **more})

    def ask(self, phase: str, questions: Sequence[Question], sample: int = 0) -> list[Any]:
        """Asks the writer, and returns each answer in order, or else its `Unreadable`."""
        if not questions:
            return []
        h, s, sampling = self.harness, self.config.skills, self.config.rollout
        if self._writer:
            h = dataclasses.replace(h, backend=self._writer, costs=Costs())
        prompts = dataclasses.replace(self.prompts, chat=h.chat)

        def program(question: Question) -> Program[str]:
            prompt = question.prompt(prompts, s.reading_tokens)
            reply = yield Generate(
                POLICY, prompt, s.reply_tokens, sampling.temperature, sampling.top_p
            )
            return text_of(h.chat, reply)

        texts = h.annotate(phase, self._params, questions, program, str, sample)
        answers, counts = list[Any](), self.memory["writer"]
        for question, text in zip(questions, texts, strict=True):
            try:
                answers.append(question.read(text))
            except Unreadable as error:
                answers.append(error)
                counts["unreadable"] += 1
        counts["replies"] += len(texts)
        counts["prompt_tokens"] += h.last_costs.prompt_tokens
        counts["generated_tokens"] += h.last_costs.generated_tokens
        return answers

    def episode_metrics(self, episodes: Sequence[Episode]) -> Record:
        counts, infos = self.memory["writer"], (step.info for e in episodes for step in e.steps)
        own = metrics.mean(info[UNREADABLE] for info in infos if UNREADABLE in info)
        return super().episode_metrics(episodes) | {
            **{f"writer_{name}": count for name, count in counts.items()},
            "unreadable_share": counts["unreadable"] / n if (n := counts["replies"]) else None,
            "unreadable_acting_share": own,
        }

    def document(self) -> str:
        """All that a model wrote is fenced, so that it stays text."""
        parts = [
            f"# {type(self).__name__}",
            "Of the writer's {replies} replies, {unreadable} were unreadable. It read "
            "{prompt_tokens} tokens and wrote {generated_tokens}.".format(**self.memory["writer"]),
        ]
        for title, text in self.chapters().items():
            fence = "`" + max(["``", *re.findall("`+", text)], key=len)
            parts += [f"## {title}", f"{fence}\n{text}\n{fence}"] if text else []
        return "\n\n".join(parts) + "\n"
