"""The bases of methods that prompt a frozen policy with worked examples."""

import dataclasses
import functools
import random
from collections.abc import Sequence
from typing import Literal

from comap_jax.core import worked_examples
from comap_jax.core.agent import (
    POLICY,
    PREDICT,
    WORLD_MODEL,
    Agent,
    Policy,
    PromptedWorldModel,
    WorldModel,
)
from comap_jax.core.examples import NllLoss
from comap_jax.core.harness import Harness
from comap_jax.core.method import Method, RoleLoss, Sections, Source, StartingPoint
from comap_jax.core.warm_start import WarmStartConfig, fit_world_model, state_room
from comap_jax.data.episodes import Episode
from comap_jax.data.tasks import draw_tasks, seed_of
from comap_jax.data.tokens import Tokens
from comap_jax.errors import UserError
from comap_jax.evaluation import metrics
from comap_jax.inference.imagined import real_game
from comap_jax.schema import Config, NonNegativeInt, PositiveInt, Section
from comap_jax.types import Record, RoleParams

_OWN_TASK = "Now your own task:\n"
_THINK = "Before each action, think briefly about what you know and what to do next.\n\n"


class FewShotConfig(Section):
    """The worked examples that a frozen policy is shown."""

    examples: NonNegativeInt = 2  #: Worked examples before each task
    pool: PositiveInt = 48  #: Demonstrations that they are chosen from
    example_tokens: PositiveInt = 1024  #: Most tokens of one example


class FewShotMethod(Method):
    """A method with one stage, in which the policy learns nothing.

    Its prefix and its questions come on top of `prompt.context_length`, so they take no room from
    the history.
    """

    sections: Sections = {"prompting": FewShotConfig}

    def __init__(self, harness: Harness) -> None:
        super().__init__(harness)
        chat, settings = harness.chat, self.config.prompting
        fixed = sum(len(chat.encode(text)) for text in (_OWN_TASK, _THINK, PREDICT))
        prefix = settings.examples * settings.example_tokens
        harness.widen_context(fixed + len(chat.to_agent) + prefix + self.extra_context_tokens())
        self._as_turns = functools.cache(
            lambda episode: worked_examples.as_turns(self.prompts, episode, settings.example_tokens)
        )

    @classmethod
    def stages(cls, config: Config) -> list[str]:
        return ["warm_start" if cls.trained_roles(config) else "prompting"]

    @classmethod
    def roles(cls, config: Config) -> tuple[str, ...]:
        return (
            () if config.model.url else tuple(dict.fromkeys([POLICY, *cls.trained_roles(config)]))
        )

    @classmethod
    def losses(cls, config: Config) -> dict[str, RoleLoss]:
        return {}

    @classmethod
    def uses_demonstrations(cls, config: Config) -> bool:
        return super().uses_demonstrations(config) or config.prompting.examples > 0

    @classmethod
    def init_from(cls, config: Config, source: Source) -> StartingPoint:
        """It takes any method's weights, which stay frozen, and none of its stages."""
        if source.config.get("model.url"):
            raise UserError("init_from names a run on model.url, which has no weights.")
        roles = {role: role for role in cls.roles(config) if role in source.plan.roles}
        return StartingPoint(source.stage, roles, counts_as_finished=False)

    def reserve(self) -> int:
        """One transition, whatever the method, so that all train the same world model."""
        return super().reserve() + state_room(self)

    def extra_context_tokens(self) -> int:
        """Returns the most tokens that its requests add to a history, beyond one transition."""
        return 0

    def prompting(self, params: RoleParams) -> RoleParams:
        """Keeps the demonstrations that worked examples are chosen from."""
        h, settings = self.harness, self.config.prompting
        size = max(settings.pool, settings.examples) if settings.examples else 0
        seed = seed_of(self.config.seed, "examples")  # The same ones, whatever the stage's name.
        if self.config.data.demonstrations == "expert" and size and real_game(h.env).has_expert:
            tasks, limit = h.env.tasks("train"), max(h.max_steps, h.env.max_steps)
            draws = draw_tasks(tasks, min(size, len(tasks)), seed)
            play = functools.partial(worked_examples.by_expert, max_steps=limit)
            with h.playing(real_game(h.env)):  # They are demonstrations, and so are real.
                pool = h.rollout("examples", {}, draws, play, Episode, privileged=True)
        else:
            pool = random.Random(seed).sample(h.demonstrations, len(h.demonstrations))
            pool.sort(key=lambda e: (any(step.random for step in e.steps), not e.success))
        self.memory = {"examples": [episode.to_json() for episode in pool[:size]]}
        return params

    def few_shot_policy(
        self, initial_observation: str, notes: Tokens = (), most: int | None = None
    ) -> Policy:
        """Returns the evaluated policy, with `notes` and at `most` so many nearest examples."""
        config, encode = self.config, self.harness.chat.encode
        pool = [self._as_turns(Episode.from_json(e)) for e in self.memory.get("examples", ())]
        nearest = worked_examples.nearest(pool, initial_observation, config.prompting.examples)
        prefix = sum((example.tokens for example in nearest[:most]), Tokens()) + notes
        heading = encode(_OWN_TASK) if prefix else ()
        prefix += (encode(_THINK) if config.prompt.thoughts else ()) + heading
        return dataclasses.replace(self.policy(config.eval), few_shot_prefix=prefix)

    def agent(self, initial_observation: str) -> Agent:
        return Agent(self.few_shot_policy(initial_observation))

    def episode_metrics(self, episodes: Sequence[Episode]) -> Record:
        return super().episode_metrics(episodes) | metrics.imagination(episodes, self.harness.env)


class ImaginingConfig(FewShotConfig):
    """The worked examples, and the kind of world model."""

    #: Which world model imagines; else `trained`, but `prompted` on a server
    world_model: Literal["trained", "prompted"] | None = None


class ImaginingMethod(FewShotMethod):
    """A few-shot method that also imagines, with a trained world model or with its own policy."""

    sections: Sections = {"prompting": ImaginingConfig, "warm_start": WarmStartConfig}

    @classmethod
    def losses(cls, config: Config) -> dict[str, RoleLoss]:
        kind = config.prompting.world_model or ("prompted" if config.model.url else "trained")
        return {WORLD_MODEL: RoleLoss(NllLoss())} if kind == "trained" else {}

    @classmethod
    def warm_start_key(cls, config: Config) -> object:
        """The examples count because the policy's rollouts are learned."""
        shown = config.prompting.examples, config.prompting.pool, config.prompting.example_tokens
        return ("prompting", *shown) if cls.trained_roles(config) else None

    def warm_start(self, params: RoleParams) -> RoleParams:
        """Trains the world model on the demonstrations and on the policy's own play."""
        self.prompting(params)
        if WORLD_MODEL in self.inherited_roles or WORLD_MODEL not in params:
            return params

        def agent(initial_observation: str) -> Agent:
            prefix = self.few_shot_policy(initial_observation).few_shot_prefix
            policy = self.policy(self.config.rollout)
            return Agent(dataclasses.replace(policy, few_shot_prefix=prefix))

        start, shown = params[WORLD_MODEL], self.harness.demonstrations
        return params | {WORLD_MODEL: fit_world_model(self, start, params[POLICY], shown, agent)}

    def world_model(self, policy: Policy) -> WorldModel:
        """Returns the trained world model, or else one that asks `policy`."""
        is_trained = WORLD_MODEL in self.trained_roles(self.config)
        return WorldModel(self.prompts) if is_trained else PromptedWorldModel(self.prompts, policy)
