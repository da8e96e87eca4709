"""What most agents do: draft an action, imagine what it leads to, and play an episode."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from comap_jax.data.chat import Chat
from comap_jax.data.episodes import Episode, Step
from comap_jax.data.tokens import Tokens
from comap_jax.data.transcript import History, Transcript, Utterance
from comap_jax.evaluation.metrics import delta_f1
from comap_jax.inference.requests import Act, Generate, Program, Reply

POLICY, WORLD_MODEL = "policy", "world_model"


def with_note(chat: Chat, history: Tokens, note: Tokens) -> Tokens:
    """Adds to the end of the latest observation, before the agent's turn begins."""
    return history[: -len(chat.to_agent)] + note + chat.to_agent


class Choice(NamedTuple):
    """The reply to execute, and the fields of its `Step` that say how it was chosen."""

    chosen: Utterance
    notes: Mapping[str, Any] = {}


class Sample(NamedTuple):
    said: Utterance
    reply: Reply

    @property
    def log_prob(self) -> float:
        """Of the whole reply, with the token that ends it."""
        return sum(self.reply.log_probs, self.reply.stop_log_prob or 0.0)


@dataclasses.dataclass(frozen=True)
class Actor:
    """Programs for the scheduler. The policy samples as given; the world model is greedy."""

    transcript: Transcript
    config: ConfigDict
    temperature: float
    top_p: float

    def decide_at_once(self, history: History) -> Program[Any]:
        """Executes the draft, with no lookahead."""
        return Choice((yield from self.draft(history)))

    def draft(self, history: History) -> Program[Utterance]:
        return self.reply(history.tokens)

    def reply(self, prompt: Tokens) -> Program[Utterance]:
        return (yield from self.sample(prompt)).said

    def sample(self, prompt: Tokens) -> Program[Sample]:
        """Samples an action, and once more if the reply holds none."""
        limit = self.config.prompt.max_action_tokens
        for _ in range(2 if self.temperature else 1):
            reply = yield Generate(POLICY, prompt, limit, self.temperature, self.top_p)
            if (said := self.transcript.parse(reply.tokens)).action:
                break
        return Sample(said._replace(end=reply.end), reply)

    def imagine(
        self, history: History, draft: Utterance, temperature: float = 0
    ) -> Program[Tokens]:
        """The world model sees the action, and writes the environment's next turn."""
        prompt = history.tokens + draft.tokens + self.transcript.chat.to_user
        limit = self.config.prompt.max_observation_tokens
        return (yield Generate(WORLD_MODEL, prompt, limit, temperature)).tokens

    def play(
        self, task: str, opening: str, max_steps: int, decide: Callable[[History], Program[Any]]
    ) -> Program[Episode]:
        """Plays a whole episode. Only the chosen reply and its real outcome enter the history."""
        history, steps, reward = self.transcript.start(opening), [], 0.0
        for _ in range(max_steps):
            decision = yield from decide(history)
            outcome = yield Act(decision.chosen.action)
            steps.append(self.record(decision, outcome.observation))
            reward += outcome.reward
            if outcome.done:
                break
            history = self.transcript.extend(history, decision.chosen.tokens, outcome.observation)
        return Episode(task, outcome.success, reward, opening, tuple(steps))

    def accuracy(self, current: str, imagined: str, real: str) -> float:
        """Delta-F1 of an imagined state against the whole real one, however long that is."""
        return delta_f1(self.transcript.shown(current), imagined, self.transcript.shown(real))

    def record(self, decision: Any, observation: str) -> Step:
        """`decision` is a `Choice`, unless a subclass decides in its own terms."""
        tokens, action, thought, end = decision.chosen
        return Step(action, observation, thought, tokens=tokens, end=end, **decision.notes)
