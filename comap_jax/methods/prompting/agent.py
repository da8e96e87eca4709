"""A frozen policy, with a briefing before its task."""

import dataclasses

from comap_jax.config import trains
from comap_jax.data.tokens import Tokens
from comap_jax.data.transcript import History, Utterance, system_prompt
from comap_jax.inference.requests import Generate, Program
from comap_jax.methods.acting import POLICY, WORLD_MODEL, Actor, with_note

PREDICT = (
    "That command is not carried out yet. Take the part of the game for one turn: write the text "
    "that it would answer, and nothing else."
)


@dataclasses.dataclass(frozen=True)
class Agent(Actor):
    """Histories are those of every other method. The briefing is put in as the policy reads one."""

    briefing: Tokens = ()
    """Worked examples and notes, at the start of the first user's turn."""

    def prompt(self, history: History) -> Tokens:
        transcript, chat = self.transcript, self.transcript.chat
        system = chat.encode(system_prompt(transcript.env, transcript.settings.thoughts))
        start = len(chat.begin + system + chat.after_system)
        return history.tokens[:start] + self.briefing + history.tokens[start:]

    def asking(self, history: History, question: Tokens) -> Tokens:
        """Returns the prompt with `question` after the latest observation, in the same turn."""
        return with_note(self.transcript.chat, self.prompt(history), question)

    def draft(self, history: History) -> Program[Utterance]:
        return self.reply(self.prompt(history))

    def imagine(
        self, history: History, draft: Utterance, temperature: float = 0, top_p: float = 1
    ) -> Program[Tokens]:
        """A trained world model writes the environment's turn. Else the policy is asked for it."""
        chat, limit = self.transcript.chat, self.config.prompt.max_observation_tokens
        if trains(self.config):
            role, prompt = WORLD_MODEL, history.tokens + draft.tokens + chat.to_user
        else:
            turn = chat.to_user + chat.encode(PREDICT) + chat.to_agent
            role, prompt = POLICY, self.prompt(history) + draft.tokens + turn
        return (yield Generate(role, prompt, limit, temperature, top_p)).tokens
