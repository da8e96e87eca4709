"""WKM's agent: it reads advice, and mixes its own verb with the one that retrieval suggests."""

import dataclasses
from collections.abc import Mapping

from comap_jax.core import (
    POLICY,
    Agent,
    Decision,
    Generate,
    History,
    Program,
    PromptBuilder,
    Response,
    Tokens,
)
from comap_jax.core.agent import with_note
from comap_jax.methods.wkm.retrieval import Index, mix
from comap_jax.methods.wkm.writing import KNOWLEDGE, WkmConfig, verb

ADVICE = "\nAdvice: "
ASK_ADVICE = "\nDo not act. Give advice for this task."
ASK_SUMMARY = "\nDo not act. Sum up the situation."


@dataclasses.dataclass(frozen=True)
class Advised(PromptBuilder):
    """Histories whose task is followed by advice. It stays when old turns are dropped."""

    advice: Tokens

    def start(self, observation: str) -> History:
        note = self.chat.encode(ADVICE) + self.advice
        tokens = with_note(self.chat, super().start(observation).tokens, note)
        return History(tokens, (len(tokens),))


@dataclasses.dataclass(kw_only=True)
class KnowledgeAgent(Agent):
    """An agent that reads task knowledge, and weighs verbs by retrieved state knowledge."""

    settings: WkmConfig
    index: Index
    gamma: float
    verbs: Mapping[str, Tokens]
    """The demonstrations' verbs that this task can have, with their first tokens."""
    advice: Tokens = ()

    def start(self, initial_observation: str) -> Program[History]:
        prompt = question(self.prompts, self.prompts.start(initial_observation), ASK_ADVICE)
        self.advice = (yield Generate(KNOWLEDGE, prompt, self.settings.max_advice_tokens)).tokens
        return Advised(**vars(self.prompts), advice=self.advice).start(initial_observation)

    def act(self, history: History) -> Program[Decision]:
        """The policy drafts. If the mix picks another verb, it keeps its thought and writes on."""
        settings, prompts = self.settings, self.prompts
        previous = prompts.last_response(history)
        if not (previous and self.verbs):
            info = {} if previous else {"knowledge": prompts.chat.decode(self.advice)}
            return Decision((yield from self.policy.sample(history)), info=info)
        prompt = question(prompts, history, ASK_SUMMARY)
        reply = yield Generate(KNOWLEDGE, prompt, settings.max_summary_tokens)
        info = {"knowledge": prompts.chat.decode(reply.tokens)}
        p_know = self.index.next_verbs(
            info["knowledge"], verb(previous.action), settings.neighbours
        )

        draft = yield from self.policy.sample(history)
        likeliest = sorted(self.verbs, key=lambda word: -p_know.get(word, 0))[: settings.max_verbs]
        stems = {word: self.verbs[word] for word in likeliest}
        said = draft if draft.action else prompts.encode_action(likeliest[0])
        thought, stem = split_at_verb(prompts, said)
        stems.setdefault(verb(said.action), stem)
        prompt, log_probs = history.tokens + thought, {}
        for word, stem in stems.items():
            scored = yield Generate(POLICY, prompt, len(stem), forced=stem)
            log_probs[word] = sum(scored.log_probs)

        if (word := mix(log_probs, p_know, self.gamma)) == verb(draft.action):
            return Decision(draft, info=info)
        room = prompts.settings.max_action_tokens - len(thought)
        rest = yield self.policy.request(prompt, room, forced=stems[word])
        return Decision(prompts.parse(thought + rest.tokens), draft, info=info)


def question(prompts: PromptBuilder, history: History, text: str) -> Tokens:
    return with_note(prompts.chat, history.tokens, prompts.chat.encode(text))


def split_at_verb(prompts: PromptBuilder, response: Response) -> tuple[Tokens, Tokens]:
    """Returns what comes before a response's verb, and the fewest tokens that then spell it."""
    decode, tokens = prompts.chat.decode, response.tokens
    start = prompts.action_slice(tokens).start
    while start and decode(tokens[start - 1 : start]).isspace():  # Other verbs include it.
        start -= 1
    rest = tokens[start:]
    word, stems = verb(decode(rest)), (rest[:n] for n in range(1, len(rest)))
    return tokens[:start], next((s for s in stems if word in decode(s)), rest)
