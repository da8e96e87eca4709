"""How both models learn the written knowledge, and how the agent then acts on it."""

import collections
import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence

from ml_collections import ConfigDict

from comap_jax.data.episodes import Episode
from comap_jax.data.tokens import Tokens
from comap_jax.data.transcript import History, Transcript, Utterance
from comap_jax.data.trees import Example, Lesson
from comap_jax.envs.toolbench.calls import FINISH
from comap_jax.evaluation import metrics
from comap_jax.inference.requests import Generate, Program
from comap_jax.methods.acting import POLICY, Actor, Choice, with_note
from comap_jax.methods.sft import Sft
from comap_jax.methods.teaching import Likelihood, Writer, annotate
from comap_jax.methods.wkm.retrieval import Index, mix
from comap_jax.methods.wkm.writing import KNOWLEDGE, Knowledge, verb, write_by_model, write_by_rule
from comap_jax.training.checkpoints import State
from comap_jax.workdir import Record

_GAMMAS = {"alfworld": 0.4, "household": 0.4, "scienceworld": 0.7}
_OTHER_GAMMA = 0.5

_ADVICE = "\nAdvice: "
_ASK_ADVICE = "\nDo not act. Give advice for this task."
_ASK_SUMMARY = "\nDo not act. Sum up the situation."


@dataclasses.dataclass(frozen=True)
class Advised(Transcript):
    """Histories whose task is followed by advice. It stays when old turns are dropped."""

    advice: Tokens

    def start(self, observation: str) -> History:
        note = self.chat.encode(_ADVICE) + self.advice
        tokens = with_note(self.chat, super().start(observation).tokens, note)
        return History(tokens, (len(tokens),))


class Wkm(Sft):
    """The warm start is `sft`'s. It gives the agent whose attempts the advice is drawn from."""

    phrases = (_ADVICE, _ASK_ADVICE, _ASK_SUMMARY)

    @classmethod
    def stages(cls, config: ConfigDict) -> list[str]:
        return ["warm_start", "knowledge"]

    @classmethod
    def roles(cls, config: ConfigDict) -> tuple[str, ...]:
        return POLICY, KNOWLEDGE

    def reserve(self) -> int:
        """The advice, and then a summary, or a reply with another verb after its thought."""
        settings, reply = self.config.wkm, self.config.prompt.max_action_tokens
        phrases = sum(len(self.harness.chat.encode(phrase)) for phrase in self.phrases)
        branch = max(settings.max_summary_tokens, 2 * reply) + 1
        return phrases + settings.max_advice_tokens + branch

    def knowledge(self, state: State) -> State:
        """The knowledge is written. Both models learn it, starting from the untrained weights."""
        h, settings, untrained = self.harness, self.config.wkm, state[KNOWLEDGE]
        written = self.write(state)
        actions, texts = zip(*map(self.lessons, h.imitable, written), strict=True)
        policy, _ = h.fit("policy", untrained, actions, Likelihood(), settings)
        model, _ = h.fit("knowledge_model", untrained, texts, Likelihood(), settings)
        self.remember(h.imitable, written)
        return {POLICY: policy, KNOWLEDGE: model}

    def write(self, state: State) -> list[Knowledge]:
        """The agent attempts each demonstrated task, and then each demonstration is written up."""
        h, settings = self.harness, self.config.wkm
        demonstrated = {episode.task_id for episode in h.imitable}
        tasks = [(task, 0) for task in h.env.tasks("train") if task in demonstrated]
        attempt = {e.task_id: e for e in self.attempts("attempts", state[POLICY], tasks)}.get
        if settings.writer == "rule":
            return [write_by_rule(self.transcript, e, attempt(e.task_id)) for e in h.imitable]
        return annotate(
            h,
            "writing",
            {KNOWLEDGE: state[KNOWLEDGE]},
            lambda e: write_by_model(self.transcript, settings, e, attempt(e.task_id)),
            Knowledge,
            h.imitable,
        )

    def lessons(self, episode: Episode, knowledge: Knowledge) -> tuple[list[Lesson], list[Lesson]]:
        """The agent's (the expert's actions, given the advice), and the knowledge model's."""
        advice = self.transcript.chat.encode(knowledge.advice)[: self.config.wkm.max_advice_tokens]
        write = Writer(self.advised(advice))

        def lesson(history: History, question: str, answer: Tokens) -> Lesson:
            prompt = self._question(history, question)
            return [Example("imitation", prompt, (), write.reply_target(answer))]

        texts = [lesson(self.transcript.start(episode.initial_observation), _ASK_ADVICE, advice)]
        for t, (history, _, _) in enumerate(write.transcript.replay(episode)):
            if t in knowledge.summaries:
                texts.append(lesson(history, _ASK_SUMMARY, self._cut(knowledge.summaries[t])))
        return write.from_episode(episode, actions=True, states=False), texts

    def remember(self, demonstrations: Sequence[Episode], written: Sequence[Knowledge]) -> None:
        """Keeps the index's entries, and the tokens that each verb most often begins with."""
        transcript, entries = self.transcript, []

        def verb_of(action: str) -> str:
            return verb(transcript.env.command(action))

        for episode, knowledge in zip(demonstrations, written, strict=True):
            verbs = [verb_of(step.action) for step in episode.steps]
            for t, summary in knowledge.summaries.items():
                entries.append([transcript.chat.decode(self._cut(summary)), verbs[t - 1], verbs[t]])
        actions = (s.action for e in demonstrations for s in e.steps if not s.random)
        spellings = collections.Counter(
            (verb_of(action), self._split(transcript.say(action))[1]) for action in actions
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

    def candidates(self, opening: str) -> dict[str, Tokens]:
        """The demonstrations' verbs that a task can have, with their first tokens.

        In ToolBench a verb is a function, and a task has only those that it lists.
        """
        stems = {word: tuple(stem) for word, stem in self.memory["stems"].items()}
        if self.harness.env.name != "toolbench":
            return stems
        listed = {FINISH, *re.findall(r"\w+", opening)}
        return {word: stem for word, stem in stems.items() if word in listed}

    def advised(self, advice: Tokens) -> Advised:
        return Advised(**vars(self.transcript), advice=advice)

    def episode(self, task: str, opening: str) -> Program[Episode]:
        if not self.memory:
            return (yield from super().episode(task, opening))
        prompt = self._question(self.transcript.start(opening), _ASK_ADVICE)
        advice = (yield Generate(KNOWLEDGE, prompt, self.config.wkm.max_advice_tokens)).tokens
        actor = dataclasses.replace(self.actor(self.config.eval), transcript=self.advised(advice))
        known = self.candidates(opening)
        verbs: list[str] = []

        def decide(history: History) -> Program[Choice]:
            if verbs and known:
                choice = yield from self.decide(actor, history, verbs[-1], known)
            else:
                draft = yield from actor.draft(history)
                notes = {} if verbs else {"knowledge": self.transcript.chat.decode(advice)}
                choice = Choice(draft, notes)
            verbs.append(verb(choice.chosen.action))
            return choice

        return (yield from actor.play(task, opening, self.harness.max_steps, decide))

    def decide(
        self, actor: Actor, history: History, previous: str, known: Mapping[str, Tokens]
    ) -> Program[Choice]:
        """The agent drafts. If the mix picks another verb, it keeps its thought and writes on."""
        settings, transcript = self.config.wkm, self.transcript
        prompt = self._question(history, _ASK_SUMMARY)
        reply = yield Generate(KNOWLEDGE, prompt, settings.max_summary_tokens)
        summary = transcript.chat.decode(reply.tokens)
        p_know = self.index.next_verbs(summary, previous, settings.neighbours)

        draft = yield from actor.draft(history)
        likeliest = sorted(known, key=lambda word: -p_know.get(word, 0))[: settings.max_verbs]
        stems = {word: known[word] for word in likeliest}
        said = draft if draft.action else transcript.say(likeliest[0])
        thought, stem = self._split(said)
        stems.setdefault(verb(said.action), stem)
        prompt, log_probs = history.tokens + thought, {}
        for word, stem in stems.items():
            scored = yield Generate(POLICY, prompt, len(stem), forced=stem)
            log_probs[word] = sum(scored.log_probs)

        if (word := mix(log_probs, p_know, self.gamma)) == verb(draft.action):
            return Choice(draft, {"knowledge": summary})
        room, sampling = self.config.prompt.max_action_tokens - len(thought), self.config.eval
        rest = yield Generate(
            POLICY, prompt, room, sampling.temperature, sampling.top_p, forced=stems[word]
        )
        notes = {"knowledge": summary, "draft": draft.action}
        return Choice(transcript.parse(thought + rest.tokens), notes)

    def task_figures(self, episodes: Sequence[Episode]) -> Record:
        mixed = [step for e in episodes for step in e.steps[1:] if step.knowledge is not None]
        overruled = metrics.mean(step.draft is not None for step in mixed)
        return {**super().task_figures(episodes), "overruled_rate": overruled}

    def _question(self, history: History, question: str) -> Tokens:
        chat = self.transcript.chat
        return with_note(chat, history.tokens, chat.encode(question))

    def _cut(self, summary: str) -> Tokens:
        return self.transcript.chat.encode(summary)[: self.config.wkm.max_summary_tokens]

    def _split(self, reply: Utterance) -> tuple[Tokens, Tokens]:
        """Returns what comes before a reply's verb, and the fewest tokens that then spell it."""
        decode, tokens = self.transcript.chat.decode, reply.tokens
        start = self.transcript.action_slice(tokens).start
        while start and decode(tokens[start - 1 : start]).isspace():  # Other verbs include it.
            start -= 1
        rest = tokens[start:]
        word, stems = verb(decode(rest)), (rest[:n] for n in range(1, len(rest)))
        return tokens[:start], next((s for s in stems if word in decode(s)), rest)
