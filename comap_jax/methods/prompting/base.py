"""What the prompting methods share: worked examples, a frozen world model, and their figures."""

import abc
import functools
import random
from collections.abc import Collection, Sequence

from ml_collections import ConfigDict

from comap_jax.config import trains
from comap_jax.data.episodes import Episode
from comap_jax.data.tasks import draw_tasks, seed_of
from comap_jax.data.tokens import Tokens
from comap_jax.errors import UserError
from comap_jax.inference.requests import Program
from comap_jax.methods.acting import POLICY, WORLD_MODEL
from comap_jax.methods.base import Method
from comap_jax.methods.figures import imagination_figures
from comap_jax.methods.harness import Harness
from comap_jax.methods.prompting import examples
from comap_jax.methods.prompting.agent import PREDICT, Agent
from comap_jax.methods.warm_starts import fit_world_model, state_room
from comap_jax.training.checkpoints import State
from comap_jax.workdir import Record

_OWN_TASK = "Now your own task:\n"
_THINK = "Before each action, think briefly about what you know and what to do next.\n\n"


class Prompting(Method):
    """It has one stage, in which the policy learns nothing.

    Its briefing and its branches come on top of `prompt.context_length`, so they take no room from
    the history.
    """

    borrowed: Collection[str] = ()
    """The roles whose weights are another run's."""

    def __init__(self, harness: Harness) -> None:
        super().__init__(harness)
        chat, settings = harness.chat, self.config.prompting
        fixed = sum(len(chat.encode(text)) for text in (_OWN_TASK, _THINK, PREDICT))
        briefing = settings.examples * settings.example_tokens
        harness.widen_context(fixed + len(chat.to_agent) + briefing + self.own_room())
        self._as_turns = functools.cache(
            lambda episode: examples.as_turns(self.transcript, episode, settings.example_tokens)
        )
        self._showable = self._own_demonstrations()

    @classmethod
    def stages(cls, config: ConfigDict) -> list[str]:
        return ["warm_start" if trains(config) else "prompting"]

    @classmethod
    def roles(cls, config: ConfigDict) -> tuple[str, ...]:
        if config.model.url:
            return ()
        return (POLICY, WORLD_MODEL) if trains(config) else (POLICY,)

    @classmethod
    def warm_start_recipe(cls, config: ConfigDict) -> object:
        """The examples count because the policy's rollouts are learned."""
        settings = config.prompting
        recipe = "prompting", settings.examples, settings.pool, settings.example_tokens
        return recipe if trains(config) else None

    def reserve(self) -> int:
        """One transition, whatever the method, so that all train the same world model."""
        return super().reserve() + state_room(self)

    @abc.abstractmethod
    def own_room(self) -> int:
        """Returns the most tokens that its requests add to a history, beyond one transition."""

    def prompting(self, state: State) -> State:
        """Keeps the demonstrations that worked examples are chosen from."""
        h, settings = self.harness, self.config.prompting
        size = max(settings.pool, settings.examples) if settings.examples else 0
        seed = seed_of(self.config.seed, "examples")  # The same ones, whatever the stage's name.
        if self.config.data.demonstrations == "expert" and size:
            tasks = h.env.tasks("train")
            draws = draw_tasks(tasks, min(size, len(tasks)), seed)
            play = functools.partial(
                examples.by_expert, max_steps=max(h.max_steps, h.env.max_steps)
            )
            pool = h.play("examples", {}, draws, play, privileged=True, kind=Episode)
        else:
            pool = random.Random(seed).sample(self._showable, len(self._showable))
            pool.sort(key=lambda e: (any(step.random for step in e.steps), not e.success))
        self.memory = {"examples": [episode.to_json() for episode in pool[:size]]}
        return state

    def warm_start(self, state: State) -> State:
        """The world model learns the transitions of the demonstrations and of the policy's play."""
        h = self.harness
        self.prompting(state)
        if WORLD_MODEL in self.borrowed:
            return state

        def rollout(task: str, opening: str) -> Program[Episode]:
            agent = self.agent(opening, sampling=self.config.rollout)
            return agent.play(task, opening, h.max_steps, agent.decide_at_once)

        world = fit_world_model(self, state[WORLD_MODEL], state[POLICY], rollout, h.demonstrations)
        return {**state, WORLD_MODEL: world}

    def agent(self, opening: str, notes: Tokens = (), sampling: ConfigDict | None = None) -> Agent:
        """Returns the agent for one task, briefed with the examples nearest to it."""
        config, encode = self.config, self.harness.chat.encode
        pool = [self._as_turns(Episode.from_json(e)) for e in self.memory.get("examples", ())]
        briefing: Tokens = ()
        for example in examples.nearest(pool, opening, config.prompting.examples):
            briefing += example.tokens
        heading = encode(_OWN_TASK) if briefing or notes else ()
        briefing += notes + (encode(_THINK) if config.prompt.thoughts else ()) + heading
        sampling = sampling or config.eval
        return Agent(self.transcript, config, sampling.temperature, sampling.top_p, briefing)

    def task_figures(self, episodes: Sequence[Episode]) -> Record:
        imagination = imagination_figures(self.actor(self.config.eval), episodes)
        return {**super().task_figures(episodes), **imagination}

    def _own_demonstrations(self) -> list[Episode]:
        """Those of a user's that may be worked examples: none solves a task that is held out."""
        h, source = self.harness, self.config.data.demonstrations
        if source == "expert" or not (h.demonstrations and self.config.prompting.examples):
            return []
        if episodes := examples.without_held_out(h.demonstrations, h.env):
            return episodes
        raise UserError(
            f"Every episode in {source} is of a held-out task, so none may be a worked example. "
            "Give episodes of training tasks, or set prompting.examples to 0."
        )
