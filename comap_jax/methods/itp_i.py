"""Imagine-then-Plan, prompted (arXiv 2601.08955)."""

import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

from comap_jax.core import (
    POLICY,
    Agent,
    Decision,
    Episode,
    Generate,
    History,
    ImaginingMethod,
    PositiveInt,
    Program,
    Record,
    Response,
    Section,
    Sections,
    Tokens,
    metrics,
)
from comap_jax.core.agent import DRAFTS, PromptedWorldModel

_HORIZON = (
    "\n\nGive no command now. How many steps would you like to see ahead before you act? "
    "Answer with one number from 0 to {}."
)
_FORESEE = (
    "\n\nGive no command now. Foresee the next steps, {} in all: for each, the likely command and "
    "the game's answer."
)
_FORECAST = "\n\nA forecast, none of which has happened yet:\n"
_ACT = (
    "\n\nSay in a line or two how the task stands and what you conclude. Then write "
    '"Action:" and the one command to carry out now.'
)
_ANSWER_TOKENS = 8


class ItpIConfig(Section):
    """The limits on a forecast's steps and tokens, and on the reply that follows it."""

    max_horizon: PositiveInt = 5  #: Most steps of a forecast
    forecast_tokens: PositiveInt = 256  #: Most tokens of a forecast
    reply_tokens: PositiveInt = 256  #: Most tokens of the reflection and the action after it


class Forecast(NamedTuple):
    """The imagined steps that the policy reads before it acts, with their first draft, if any."""

    tokens: Tokens = ()
    draft: Response | None = None
    imagined: Tokens | None = None
    """The first imagined state, or the whole forecast if one reply held it."""


@dataclasses.dataclass(kw_only=True)
class ForecastAgent(Agent):
    """An agent that asks its policy how far to look ahead, imagines that far, and then acts."""

    settings: ItpIConfig

    def act(self, history: History) -> Program[Decision]:
        encode, policy, forecast = self.prompts.chat.encode, self.policy, Forecast()
        if horizon := (yield from self.horizon(history)):
            is_prompted = isinstance(self.world_model, PromptedWorldModel)
            forecast = yield from (self.foresee if is_prompted else self.roll_out)(history, horizon)
        shown = encode(_FORECAST) + forecast.tokens if forecast.tokens else ()
        prompt = policy.prompt(history, shown + encode(_ACT))
        reply = yield policy.request(prompt, self.settings.reply_tokens, purpose=DRAFTS)
        said = self.prompts.parse(reply.tokens, reasoned=True)
        action = self.prompts.without_thought(said)._replace(thought=said.thought)
        return Decision(action, forecast.draft, forecast.imagined, info={"horizon": horizon})

    def horizon(self, history: History) -> Program[int]:
        """The first number that the policy gives, within the limit; 1 if it gives none."""
        chat, most = self.prompts.chat, self.settings.max_horizon
        prompt = self.policy.prompt(history, chat.encode(_HORIZON.format(most)))
        reply = yield self.policy.request(prompt, _ANSWER_TOKENS)
        number = re.search(r"\d{1,9}", chat.decode(reply.tokens))
        return min(int(number[0]) if number else 1, most)

    def foresee(self, history: History, horizon: int) -> Program[Forecast]:
        """A prompted world model writes all the steps in one reply."""
        prompt = self.policy.prompt(history, self.prompts.chat.encode(_FORESEE.format(horizon)))
        tokens = (yield Generate(POLICY, prompt, self.settings.forecast_tokens)).tokens
        return Forecast(tokens, imagined=tokens)

    def roll_out(self, history: History, horizon: int) -> Program[Forecast]:
        """A trained world model knows single transitions, so it takes turns with the policy."""
        assert self.world_model
        chat, limit = self.prompts.chat, self.settings.forecast_tokens
        tokens, first = Tokens(), None
        for _ in range(horizon):
            if (
                len(tokens) >= limit
                or not (draft := (yield from self.policy.sample(history))).action
            ):
                break
            imagined = yield from self.world_model.predict(history, draft)
            tokens += chat.encode(f"> {draft.action}\n{chat.decode(imagined)}\n")
            first = first or Forecast((), draft, imagined)
            history = self.prompts.extend(history, draft.tokens, chat.decode(imagined))
        return (first or Forecast())._replace(tokens=tokens[:limit])


class ItpI(ImaginingMethod):
    """A frozen policy chooses how far to look ahead, reads a forecast, reflects, and acts."""

    sections: Sections = {"itp_i": ItpIConfig}

    def extra_context_tokens(self) -> int:
        settings, encode = self.config.itp_i, self.harness.chat.encode
        texts = _HORIZON, _FORESEE, _FORECAST, _ACT
        fixed = max(len(encode(text.format(settings.max_horizon))) for text in texts)
        fixed += len(encode(_FORECAST)) + _ANSWER_TOKENS
        return fixed + settings.forecast_tokens + settings.reply_tokens

    def agent(self, initial_observation: str) -> ForecastAgent:
        policy = self.few_shot_policy(initial_observation)
        return ForecastAgent(policy, self.world_model(policy), settings=self.config.itp_i)

    def episode_metrics(self, episodes: Sequence[Episode]) -> Record:
        horizons = (step.info["horizon"] for episode in episodes for step in episode.steps)
        return super().episode_metrics(episodes) | {"mean_horizon": metrics.mean(horizons)}
