"""An episode as a model reads it. Acting and training both take their tokens from here."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from comap_jax import replies
from comap_jax.data.chat import Chat
from comap_jax.data.episodes import Episode, Step
from comap_jax.data.tokens import Tokens
from comap_jax.envs.base import Environment
from comap_jax.errors import UserError
from comap_jax.schema import PromptConfig

_THOUGHT, _ACTION = "Thought:", "Action:"
_parse = functools.lru_cache(maxsize=4096)(replies.parse)  # Agents repeat a few commands.


def system_prompt(env: Environment, settings: PromptConfig) -> str:
    if settings.thoughts:
        form = f'"{_ACTION}" and one command. A short line starting "{_THOUGHT}" may come first'
    else:
        form = "one command and nothing else"
    return f"{env.instruction}\n" * settings.instruction + f"Reply with {form}."


def stock_phrases(env: Environment, settings: PromptConfig) -> list[str]:
    """What every history repeats. A tokenizer built from scratch makes one token of each."""
    labels = (_THOUGHT, _ACTION) if settings.thoughts else ()
    return [system_prompt(env, settings), *labels, *env.stock_pieces]


def as_shown(env: Environment, settings: PromptConfig, observation: str) -> str:
    """An observation as prompts show it, and so as a new tokenizer must learn it."""
    return env.condense(observation) if settings.condense else observation


def truncate_text(text: str, tokens: int) -> str:
    """Drops what lies far beyond so many tokens: encoding a megabyte would take a second."""
    return text[: 4096 + 128 * tokens]


class Response(NamedTuple):
    """One reply of an agent: its tokens, and the command and thought that they spell."""

    tokens: Tokens
    action: str
    thought: str | None = None
    end: Tokens | None = None
    """If it was sampled: the token that stopped it, or none if the limit cut it."""
    log_probs: tuple[float, ...] = ()
    """If it was sampled here: those of `tokens`, and then of `end`."""


class History(NamedTuple):
    """The trunk of an episode: its tokens up to the point where the agent speaks next."""

    tokens: Tokens
    turns: tuple[int, ...]
    """Where the opening ends, and then each turn."""
    restarts: int = 0
    """How often old turns were dropped."""


@dataclasses.dataclass(frozen=True)
class PromptBuilder:
    """Builds histories. `reserve` tokens of the context stay free for a method's branches."""

    chat: Chat
    env: Environment
    settings: PromptConfig
    reserve: int

    def shown(self, observation: str) -> str:
        return as_shown(self.env, self.settings, observation)

    def encode_observation(self, observation: str) -> Tokens:
        limit = self.settings.max_observation_tokens
        return self.chat.encode(truncate_text(self.shown(observation), limit))[:limit]

    def start(self, observation: str) -> History:
        chat, settings = self.chat, self.settings
        opening = chat.encode(truncate_text(self.shown(observation), settings.context_length))
        tokens = self._head + opening
        reply = max(settings.max_action_tokens, settings.max_reflection_tokens)
        turn = reply + settings.max_observation_tokens + len(chat.to_user + chat.to_agent)
        turn = 0 if settings.markov else turn
        room = settings.context_length - turn - self.reserve - len(chat.to_agent)
        if settings.cut and room > len(self._head):
            tokens = tokens[:room]
        tokens += chat.to_agent
        if (needed := len(tokens) + turn + self.reserve) > settings.context_length:
            raise UserError(
                f"prompt.context_length is {settings.context_length}, but a task of {len(tokens)} "
                f"tokens, one turn and one lookahead need {needed}."
            )
        return History(tokens, (len(tokens),))

    def extend(self, history: History, reply: Tokens, observation: str) -> History:
        return self.append(history, reply, self.encode_observation(observation))

    def append(self, history: History, reply: Tokens, state: Tokens) -> History:
        """Adds a turn. A full history keeps its task and the newer half of its turns."""
        if self.settings.markov:
            room = self.settings.context_length - self.reserve - len(self.chat.to_agent)
            tokens = (self._head + state)[:room] + self.chat.to_agent
            return History(tokens, (len(tokens),))
        tokens = history.tokens + reply + self.chat.to_user + state + self.chat.to_agent
        turns, limit = (*history.turns, len(tokens)), self.settings.context_length - self.reserve
        if len(tokens) <= limit:
            return History(tokens, turns, history.restarts)
        opening = turns[0]
        cut = next((t for t in turns[:-1] if len(tokens) - t <= (limit - opening) // 2), turns[-2])
        kept = tuple(t - cut + opening for t in turns if t >= cut)
        return History(tokens[:opening] + tokens[cut:], kept, history.restarts + 1)

    def encode_action(self, action: str, thought: str | None = None) -> Response:
        """Writes the reply that gives `action`. A thought is cut to leave room for the action."""
        encode, limit = self.chat.encode, self.settings.max_action_tokens
        tokens = self.spell(action)[: limit - 1 if self.settings.cut else None]
        if len(tokens) >= limit:
            raise UserError(
                f"prompt.max_action_tokens is {limit}, but {action!r} needs {len(tokens) + 1}."
            )
        if not (thought and self.settings.thoughts):
            return Response(tokens, action)
        tokens = encode("\n") + tokens
        room = max(limit - len(tokens) - 1, 0)
        return Response(encode(f"{_THOUGHT} {thought}")[:room] + tokens, action, thought)

    def parse(self, tokens: Tokens, reasoned: bool = False) -> Response:
        """Reads a sampled reply. Its action is empty if it gives none.

        `reasoned` says that its prompt asked for a thought, whatever `prompt.thoughts` is.
        """
        said = _parse(self.chat.decode(tokens), reasoned or self.settings.thoughts)
        return Response(tokens, self.env.command(said.action), said.thought or None)

    def action_slice(self, tokens: Tokens) -> slice:
        """Returns where in a reply the action's own tokens are."""
        text = self.chat.decode(tokens)
        start, stop = _parse(text, self.settings.thoughts).span
        if (start, stop) == (0, len(text)):
            return slice(0, len(tokens))
        return self.chat.locate(tokens, start, stop)

    def without_thought(self, reply: Response) -> Response:
        """Returns the reply's action alone, cut if it is longer than a reflection may be."""
        tokens = self.spell(reply.action)[: self.settings.max_reflection_tokens]
        return Response(tokens, reply.action)

    def last_response(self, history: History) -> Response | None:
        """Returns the agent's latest turn, or None at the start of an episode."""
        if len(history.turns) < 2:
            return None
        turn = history.tokens[history.turns[-2] :]
        return self.parse(turn[: turn.index(self.chat.to_user[0])])

    def replay(self, episode: Episode) -> Iterator[tuple[History, Response, Step]]:
        """Yields each step with the history before it and the reply that the agent gave."""
        history = self.start(episode.initial_observation)
        for step in episode.steps:
            yield history, (reply := self.reply_of(step)), step
            history = self.extend(history, reply.tokens, step.observation)

    def reply_of(self, step: Step) -> Response:
        """Returns the reply that the agent gave at a step, as it was sampled if that is known."""
        limit = self.settings.max_action_tokens
        if step.tokens is not None:
            return Response(step.tokens, step.action, step.thought, step.end)
        if self.settings.cut or len(spelt := self.spell(step.action)) < limit:
            return self.encode_action(step.action, step.thought)
        return Response(spelt[:limit], step.action, end=())  # The limit had cut the agent's own.

    def messages(self, prompt: Tokens) -> list[dict[str, str]]:
        """Returns the turns of a prompt that ends where the other side speaks."""
        chat, start = self.chat, len(self._head)
        turns = [{"role": "system", "content": system_prompt(self.env, self.settings)}]
        sides = itertools.cycle([("user", chat.to_agent), ("assistant", chat.to_user)])
        while start < len(prompt):
            role, handover = next(sides)
            end = prompt.index(handover[0], start)
            turns.append({"role": role, "content": chat.decode(prompt[start:end])})
            start = end + len(handover)
        return turns

    @property
    def _head(self) -> Tokens:
        """All that comes before the first observation."""
        system = self.chat.encode(system_prompt(self.env, self.settings))
        return self.chat.begin + system + self.chat.after_system

    def spell(self, action: str) -> Tokens:
        """A command that would be read as Markdown, such as `__init__`, is written as code."""
        label = f"{_ACTION} " if self.settings.thoughts else ""
        forms = label + action, f"{label}`{action}`"
        return self.chat.encode(next((f for f in forms if _spells(f, action)), forms[0]))


def _spells(reply: str, action: str) -> bool:
    return _parse(reply).action == action
