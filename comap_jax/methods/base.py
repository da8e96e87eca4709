"""What the runner asks of a method."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import ClassVar

from ml_collections import ConfigDict

from comap_jax.data.episodes import Episode
from comap_jax.data.transcript import Transcript
from comap_jax.inference.requests import Program
from comap_jax.methods.acting import POLICY, WORLD_MODEL, Actor
from comap_jax.methods.harness import Harness
from comap_jax.methods.teaching import Writer
from comap_jax.training.checkpoints import State
from comap_jax.workdir import Record


class Method(abc.ABC):
    """Each stage takes the roles' weights and returns new ones, and is then evaluated."""

    phrases: ClassVar[Sequence[str]] = ()
    """Its fixed prompts. A tokenizer that is built from scratch makes one token of each."""
    twins: ClassVar[Sequence[str]] = ()
    """The roles that its warm start leaves as copies of the policy, so that any other will do."""

    def __init__(self, harness: Harness) -> None:
        self.harness, self.config = harness, harness.config
        self.transcript = Transcript(harness.chat, harness.env, self.config.prompt, self.reserve())
        self.memory: Record = {}
        """What it knows besides weights, as JSON. It is saved and restored with each stage."""

    @classmethod
    @abc.abstractmethod
    def stages(cls, config: ConfigDict) -> list[str]:
        """Returns the names of its stages, in order."""

    @classmethod
    def evaluated_splits(cls, config: ConfigDict, stage: str) -> list[str]:
        """Returns the splits that are played after a stage."""
        settings, stages = config.eval, cls.stages(config)
        reported = settings.splits if settings.stages == "every" or stage == stages[-1] else ()
        watches = settings.watch and len(stages) > 1 and "tuning" not in reported
        return ["tuning", *reported] if watches else list(reported)

    @classmethod
    def roles(cls, config: ConfigDict) -> tuple[str, ...]:
        return (POLICY,)

    @classmethod
    def warm_start_recipe(cls, config: ConfigDict) -> object:
        """Returns None, or a value that only methods with the very same `warm_start` stage return.

        It need not cover the keys that every warm start reads: see `config.shapes_warm_start`.
        """
        return None

    def reserve(self) -> int:
        """Returns how much of the context must stay free after the history."""
        return self.config.prompt.max_action_tokens + 1

    def train(self, stage: str, state: State) -> State:
        """Calls the method that is named as the stage is."""
        return getattr(self, stage)(state)

    @abc.abstractmethod
    def episode(self, task: str, opening: str) -> Program[Episode]:
        """Plays one task under evaluation, with no fork and no expert."""

    def actor(self, sampling: ConfigDict) -> Actor:
        """`sampling` is the config's `rollout` or `eval` section."""
        return Actor(self.transcript, self.config, sampling.temperature, sampling.top_p)

    def evaluate(
        self, state: State, split: str, tasks: Sequence[str]
    ) -> tuple[Record, list[Episode]]:
        """Returns a split's figures and episodes."""
        h, samples = self.harness, [(task, 0) for task in tasks]
        episodes = h.play(f"{split}/episodes", state, samples, self.episode, kind=Episode)
        return self.task_figures(episodes), episodes

    def task_figures(self, episodes: Sequence[Episode]) -> Record:
        """What it reports, besides success, of the episodes that the harness has just played."""
        return {"acting_costs": dataclasses.asdict(self.harness.last_costs)}

    def held_out_losses(self, state: State, episodes: Sequence[Episode]) -> Record:
        """Each role's NLL per token on expert episodes."""
        write, losses = Writer(self.transcript), {}
        for role in (role for role in (POLICY, WORLD_MODEL) if role in state):
            lessons = [write.from_episode(e, role == POLICY, role != POLICY) for e in episodes]
            examples = [[example for (example,) in episode] for episode in lessons]
            losses[f"{role}_nll"] = self.harness.trainer.nll(state[role], examples)
        return losses
