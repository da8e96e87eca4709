"""One decision: pick a horizon, imagine that far, and act. Also its labels and rewards."""

import dataclasses
import random
from typing import NamedTuple

import numpy as np
import scipy.special
from ml_collections import ConfigDict

from comap_jax.data.episodes import Episode
from comap_jax.data.tokens import Tokens
from comap_jax.data.transcript import History, Utterance
from comap_jax.envs.base import Outcome
from comap_jax.inference.requests import Act, Generate, Program
from comap_jax.methods.acting import POLICY, Actor, Choice, with_note
from comap_jax.methods.teaching import Writer
from comap_jax.workdir import Record

_CONTROL = "\nDo not act yet. How many steps ahead do you need to imagine? Answer with one digit."
_FORESIGHT = tuple(f"\nWhat you imagine seeing {k} steps from now:\n" for k in range(10))
PHRASES = (_CONTROL, *_FORESIGHT)
_MAX_VALUE = 16.0  # The head comes back as a sigmoid in float32, which is 1 soon after this.


class Plan(NamedTuple):
    horizon: int
    foresight: Tokens
    """The state imagined `horizon` steps ahead. At 0 it is empty: the prompt ends with it."""


class Move(NamedTuple):
    """One step of a training episode."""

    history: Tokens
    plan: Plan
    reply: Tokens
    """With its stop token, if one was sampled."""
    value: float
    reward: float


class Rollout(NamedTuple):
    moves: list[Move]
    last_value: float
    """Of the state after the last move: 0, unless the step limit ended the episode."""
    success: bool


@dataclasses.dataclass(frozen=True)
class Planner(Actor):
    @property
    def digits(self) -> Tokens:
        horizons = range(self.config.itp_r.max_horizon + 1)
        return tuple(self.transcript.chat.encode(str(k))[-1] for k in horizons)

    def control_prompt(self, history: Tokens) -> Tokens:
        chat = self.transcript.chat
        return with_note(chat, history, chat.encode(_CONTROL))

    def action_prompt(self, history: Tokens, plan: Plan) -> Tokens:
        chat = self.transcript.chat
        return with_note(chat, history, chat.encode(_FORESIGHT[plan.horizon]) + plan.foresight)

    def heads(self, history: History) -> Program[tuple[list[float], float]]:
        """Returns the probability of each horizon, and the state's value."""
        prompt, scores = self.control_prompt(history.tokens), []
        for digit in self.digits:
            reply = yield Generate(POLICY, prompt, 1, forced=(digit,))
            scores.append(reply.log_probs[0])
        value = np.clip(scipy.special.logit(reply.head), -_MAX_VALUE, _MAX_VALUE)
        return scipy.special.softmax(scores).tolist(), float(value)

    def look_ahead(self, history: History, horizon: int) -> Program[list[tuple[Utterance, Tokens]]]:
        """The greedy policy and the world model take turns, until either has nothing to say."""
        greedy, path = dataclasses.replace(self, temperature=0.0), []
        for _ in range(horizon):
            draft = yield from greedy.reply(self.action_prompt(history.tokens, Plan(0, ())))
            if not draft.action or not (state := (yield from self.imagine(history, draft))):
                break
            path.append((draft, state))
            history = self.transcript.append(history, draft.tokens, state)
        return path

    def act(self, history: History, horizon: int) -> Program[tuple[Choice, Plan]]:
        path = yield from self.look_ahead(history, horizon)
        plan = Plan(horizon, path[-1][1] if path else ())
        reply = yield from self.reply(self.action_prompt(history.tokens, plan))
        notes: Record = {"horizon": horizon}
        if path:
            (draft, first), decode = path[0], self.transcript.chat.decode
            notes.update(
                draft=draft.action, imagined=decode(first), foresight=decode(plan.foresight)
            )
        return Choice(reply, notes), plan

    def decide(self, history: History) -> Program[Choice]:
        """Under evaluation the likeliest horizon is taken."""
        probabilities, _ = yield from self.heads(history)
        choice, _ = yield from self.act(history, int(np.argmax(probabilities)))
        return choice

    def label(self, demonstration: Episode) -> Program[list[Plan]]:
        """For each imitated step, the k with the highest log pi(a* | s, k, o_k) - cost k."""
        settings, steps = self.config.itp_r, list(self.transcript.replay(demonstration))
        predicted, labels = [], []
        for history, reply, _ in steps:
            predicted.append((yield from self.imagine(history, reply)))
        for t, (history, reply, step) in enumerate(steps):
            if step.random:
                continue
            target, scores = Writer(self.transcript).reply_target(reply.tokens), {}
            for k in range(settings.max_horizon + 1):
                plan = Plan(k, predicted[min(t + k, len(steps)) - 1] if k else ())
                prompt = self.action_prompt(history.tokens, plan)
                scored = yield Generate(POLICY, prompt, len(target), forced=target)
                scores[plan] = sum(scored.log_probs) - settings.horizon_cost * k
            labels.append(max(scores, key=scores.__getitem__))
        return labels

    def explore(self, opening: str, max_steps: int, rng: random.Random) -> Program[Rollout]:
        """Plays a training episode, with horizons sampled."""
        history, seen, moves = self.transcript.start(opening), opening, []
        for _ in range(max_steps):
            probabilities, value = yield from self.heads(history)
            (horizon,) = rng.choices(range(len(probabilities)), probabilities)
            (reply, _), plan = yield from self.act(history, horizon)
            outcome = yield Act(reply.action)
            invalid = self.transcript.env.rejects(seen, reply.action, outcome.observation)
            earned = reward(self.config.itp_r, outcome, invalid, horizon)
            moves.append(
                Move(
                    history.tokens,
                    plan,
                    Writer(self.transcript).sampled_target(reply),
                    value,
                    earned,
                )
            )
            if outcome.done:
                return Rollout(moves, 0.0, outcome.success)
            seen = outcome.observation
            history = self.transcript.extend(history, reply.tokens, seen)
        _, value = yield from self.heads(history)
        return Rollout(moves, value, outcome.success)


def reward(settings: ConfigDict, outcome: Outcome, invalid: bool, horizon: int) -> float:
    earned = -settings.invalid_cost if invalid else outcome.reward
    bonus = settings.success_bonus * outcome.success
    return earned + bonus - settings.horizon_cost * horizon - settings.step_cost
