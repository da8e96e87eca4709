"""How both of WKM's models learn the written knowledge."""

import collections
import functools
import re
from collections.abc import Sequence

from comap_jax.core import (
    POLICY,
    Agent,
    Config,
    Environment,
    Episode,
    Example,
    ExampleBuilder,
    History,
    NllLoss,
    Record,
    Response,
    RoleParams,
    Sections,
    StepExamples,
    Tokens,
    UserError,
    metrics,
)
from comap_jax.envs.toolbench.calls import FINISH
from comap_jax.methods.sft import Sft
from comap_jax.methods.wkm.agent import (
    ADVICE,
    ASK_ADVICE,
    ASK_SUMMARY,
    Advised,
    KnowledgeAgent,
    question,
    split_at_verb,
)
from comap_jax.methods.wkm.retrieval import Index
from comap_jax.methods.wkm.writing import (
    KNOWLEDGE,
    Knowledge,
    WkmConfig,
    verb,
    write_by_model,
    write_by_rule,
)

_GAMMAS = {"alfworld": 0.4, "household": 0.4, "scienceworld": 0.7}
_OTHER_GAMMA = 0.5


class Wkm(Sft):
    """A knowledge model writes advice, which the agent reads, and summaries, which it does not.

    What the expert did next in states with similar summaries helps to pick the verb. The warm
    start is `sft`'s, and gives the agent whose attempts the advice is drawn from.
    """

    sections: Sections = {"wkm": WkmConfig}
    phrases = (ADVICE, ASK_ADVICE, ASK_SUMMARY)

    @classmethod
    def validate(cls, config: Config, env: Environment) -> None:
        if config.model.from_scratch and config.wkm.writer == "model":
            raise UserError("A model from scratch cannot write knowledge: set wkm.writer to rule.")

    @classmethod
    def stages(cls, config: Config) -> list[str]:
        return ["warm_start", "knowledge"]

    @classmethod
    def roles(cls, config: Config) -> tuple[str, ...]:
        return POLICY, KNOWLEDGE

    @classmethod
    def privileges(cls, config: Config) -> list[str]:
        return ["reward"]

    def reserve(self) -> int:
        """The advice, and then a summary, or a reply with another verb after its thought."""
        settings, reply = self.config.wkm, self.config.prompt.max_action_tokens
        phrases = sum(len(self.harness.chat.encode(phrase)) for phrase in self.phrases)
        branch = max(settings.max_summary_tokens, 2 * reply) + 1
        return phrases + settings.max_advice_tokens + branch

    def knowledge(self, params: RoleParams) -> RoleParams:
        """The knowledge is written. Both models learn it, starting from the untrained weights."""
        h, settings, untrained = self.harness, self.config.wkm, params[KNOWLEDGE]
        written = self.write(params)
        actions, texts = zip(*map(self.both_examples, h.imitable, written), strict=True)
        policy = h.fit("policy", untrained, actions, NllLoss(), settings)
        model = h.fit("knowledge_model", untrained, texts, NllLoss(), settings)
        self.remember(h.imitable, written)
        return {POLICY: policy, KNOWLEDGE: model}

    def write(self, params: RoleParams) -> list[Knowledge]:
        """The agent attempts each demonstrated task, and then each demonstration is written up."""
        h, settings = self.harness, self.config.wkm
        demonstrated = {episode.task_id for episode in h.imitable}
        tasks = [(task, 0) for task in h.env.tasks("train") if task in demonstrated]
        policy = {POLICY: params[POLICY]}
        attempt = {e.task_id: e for e in self.collect("attempts", policy, tasks)}.get
        if settings.writer == "rule":
            return [write_by_rule(self.prompts, e, attempt(e.task_id)) for e in h.imitable]
        return h.annotate(
            "writing",
            {KNOWLEDGE: params[KNOWLEDGE]},
            h.imitable,
            lambda e: write_by_model(self.prompts, settings, e, attempt(e.task_id)),
            Knowledge,
        )

    def both_examples(
        self, episode: Episode, knowledge: Knowledge
    ) -> tuple[list[StepExamples], list[StepExamples]]:
        """The agent's (the expert's actions, given the advice), and the knowledge model's."""
        advice = self.prompts.chat.encode(knowledge.advice)[: self.config.wkm.max_advice_tokens]
        advised = Advised(**vars(self.prompts), advice=advice)

        def answering(history: History, text: str, answer: Tokens) -> StepExamples:
            target = self.examples.response_target(Response(answer, ""))
            return [Example("imitation", question(self.prompts, history, text), (), target)]

        texts = [answering(self.prompts.start(episode.initial_observation), ASK_ADVICE, advice)]
        for t, (history, _, _) in enumerate(advised.replay(episode)):
            if t in knowledge.summaries:
                texts.append(answering(history, ASK_SUMMARY, self._cut(knowledge.summaries[t])))
        return ExampleBuilder(advised).actions(episode), texts

    def remember(self, demonstrations: Sequence[Episode], written: Sequence[Knowledge]) -> None:
        """Keeps the index's entries, and the tokens that each verb most often begins with."""
        prompts, entries = self.prompts, []

        def verb_of(action: str) -> str:
            return verb(prompts.env.command(action))

        for episode, knowledge in zip(demonstrations, written, strict=True):
            verbs = [verb_of(step.action) for step in episode.steps]
            for t, summary in knowledge.summaries.items():
                entries.append([prompts.chat.decode(self._cut(summary)), verbs[t - 1], verbs[t]])
        actions = (s.action for e in demonstrations for s in e.steps if not s.random)
        spellings = collections.Counter(
            (verb_of(action), split_at_verb(prompts, prompts.encode_action(action))[1])
            for action in actions
        )
        stems: dict[str, list[int]] = {}
        for (word, stem), _ in spellings.most_common():
            if word:
                stems.setdefault(word, list(stem))
        self.memory = {"entries": entries, "stems": stems}

    @functools.cached_property
    def index(self) -> Index:
        return Index(self.memory["entries"])

    @property
    def gamma(self) -> float:
        env, given = self.config.env, self.config.wkm.gamma
        return _GAMMAS.get(env.game or env.name, _OTHER_GAMMA) if given is None else given

    def candidates(self, initial_observation: str) -> dict[str, Tokens]:
        """The demonstrations' verbs that a task can have, with their first tokens.

        In ToolBench a verb is a function, and a task has only those that it lists.
        """
        stems = {word: tuple(stem) for word, stem in self.memory["stems"].items()}
        if self.harness.env.name != "toolbench":
            return stems
        listed = {FINISH, *re.findall(r"\w+", initial_observation)}
        return {word: stem for word, stem in stems.items() if word in listed}

    def agent(self, initial_observation: str) -> Agent:
        if not self.memory:
            return super().agent(initial_observation)
        policy, verbs = self.policy(self.config.eval), self.candidates(initial_observation)
        return KnowledgeAgent(
            policy, settings=self.config.wkm, index=self.index, gamma=self.gamma, verbs=verbs
        )

    def episode_metrics(self, episodes: Sequence[Episode]) -> Record:
        mixed = [step for e in episodes for step in e.steps[1:] if "knowledge" in step.info]
        overruled = metrics.mean(step.draft is not None for step in mixed)
        return {**super().episode_metrics(episodes), "overruled_rate": overruled}

    def _cut(self, summary: str) -> Tokens:
        return self.prompts.chat.encode(summary)[: self.config.wkm.max_summary_tokens]
