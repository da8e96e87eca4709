"""The interface between a method and the runner. A method states every fact about itself here."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from comap_jax.core.agent import POLICY, WORLD_MODEL, Agent, Policy, run_episode
from comap_jax.core.examples import ExampleBuilder, NllLoss
from comap_jax.core.harness import Harness
from comap_jax.data.episodes import Episode
from comap_jax.data.prompt_builder import PromptBuilder
from comap_jax.envs.base import Environment
from comap_jax.errors import UserError
from comap_jax.inference.requests import Program
from comap_jax.schema import Config, EvalConfig, FitConfig, RolloutConfig, Section
from comap_jax.training.losses import Objective
from comap_jax.types import Record, RoleParams
from comap_jax.workdir import RunPlan, Workdir

Sections = Mapping[str, type[Section]]


class RoleLoss(NamedTuple):
    """A role's costliest loss, and whether a teacher or reference is read beside it."""

    loss: Objective
    has_teacher: bool = False


class Source(NamedTuple):
    """The stage of another run that `init_from` names."""

    stage: str
    plan: RunPlan
    config: Mapping[str, Any]
    """By dotted key."""


class StartingPoint(NamedTuple):
    """What a run takes from its source: the weights after `stage`, as `roles` maps them."""

    stage: str
    roles: Mapping[str, str]
    """For each of the run's roles that is inherited, the source's role."""
    counts_as_finished: bool = True
    """Whether the run goes on after that stage. If not, it runs all of its own."""


class Method(abc.ABC):
    """A way to train and to act. Each stage takes the roles' weights and returns new ones."""

    sections: Sections = {}
    """Its config sections by name, besides those of its base classes."""
    ablations: ClassVar[Sequence[str]] = ()
    """The names that `method.ablations` may hold."""
    phrases: ClassVar[Sequence[str]] = ()
    """Its fixed prompts. A tokenizer that is built from scratch makes one token of each."""
    policy_copies: ClassVar[Sequence[str]] = ()
    """Roles that start as copies of the warm-started policy, such as GRPO's reference model."""

    def __init__(self, harness: Harness) -> None:
        self.harness, self.config = harness, harness.config
        self.prompts = PromptBuilder(harness.chat, harness.env, self.config.prompt, self.reserve())
        self.examples = ExampleBuilder(self.prompts)
        self.memory: Record = {}
        """What it knows besides weights, as JSON. It is saved and restored with each stage.
        An entry whose name begins with `_` serves training alone, and is not exported."""
        self.inherited_roles: Sequence[str] = ()
        """The roles that `init_from` has given it, and that its warm start leaves as they are."""

    @classmethod
    def all_sections(cls) -> list[tuple[str, type[Section]]]:
        """Returns its sections and its base classes'. A subclass's replaces one of that name."""
        declared = (vars(base).get("sections", {}) for base in reversed(cls.__mro__))
        return list({name: kind for each in declared for name, kind in each.items()}.items())

    @classmethod  # noqa: B027
    def validate(cls, config: Config, env: Environment) -> None:
        """Raises `UserError` for a config that it cannot train, before any model is loaded."""

    @classmethod  # noqa: B027
    def validate_demonstrations(
        cls, config: Config, env: Environment, episodes: Sequence[Episode]
    ) -> None:
        """Does the same for the episodes of the user's file."""

    @classmethod
    @abc.abstractmethod
    def stages(cls, config: Config) -> list[str]:
        """Returns the names of its stages, in order."""

    @classmethod
    def evaluated_splits(cls, config: Config, stage: str) -> list[str]:
        """Returns the splits that are played after a stage."""
        settings, stages = config.eval, cls.stages(config)
        reported = settings.splits if settings.stages == "every" or stage == stages[-1] else ()
        watches = settings.watch and len(stages) > 1 and "tuning" not in reported
        return ["tuning", *reported] if watches else list(reported)

    @classmethod
    def roles(cls, config: Config) -> tuple[str, ...]:
        """Returns the names of the weights that it holds."""
        return POLICY, *cls.policy_copies

    @classmethod
    def trained_roles(cls, config: Config) -> tuple[str, ...]:
        """Returns the roles that it updates. With none, it may run on a server."""
        return tuple(cls.losses(config))

    @classmethod
    def acting_roles(cls, config: Config) -> tuple[str, ...]:
        """Returns the roles that its agent plays with, which are those that are exported."""
        return tuple(role for role in cls.roles(config) if role not in cls.policy_copies)

    @classmethod
    def losses(cls, config: Config) -> dict[str, RoleLoss]:
        """Returns each trained role's loss, in the order of training. A plan compiles them."""
        return dict.fromkeys(cls.acting_roles(config), RoleLoss(NllLoss()))

    @classmethod
    def uses_demonstrations(cls, config: Config) -> bool:
        """Whether a run needs an expert, or else the user's own episodes."""
        return bool(cls.trained_roles(config))

    @classmethod
    def extras(cls, config: Config) -> list[str]:
        """Returns the package's extras that it needs, which the launchers install."""
        return []

    @classmethod
    def privileges(cls, config: Config) -> list[str]:
        """Returns what training reads besides demonstrations and its own play, such as `forks`."""
        return []

    @classmethod
    def describe(cls, config: Config) -> Record:
        """Returns entries for the top of `results.json`."""
        return {}

    @classmethod
    def warm_start_key(cls, config: Config) -> object:
        """Returns None, or a value that only methods with the very same warm start return.

        A sweep then trains that stage once. The keys of `shapes_warm_start` are compared anyway.
        """
        return None

    @classmethod
    def init_from(cls, config: Config, source: Source) -> StartingPoint:
        """Says what to take from another run: any method's warm start, or its own later stage."""
        theirs, is_warm_start = source.config["method.name"], source.stage == "warm_start"
        is_shared = is_warm_start and POLICY in source.plan.trained_roles
        if theirs != config.method.name and not is_shared:
            raise UserError(f"init_from has method.name = {theirs!r}, not {config.method.name!r}.")
        if source.stage not in (stages := cls.stages(config)):
            raise UserError(
                f"init_from is at {source.stage}, but this config's stages are {', '.join(stages)}."
            )
        copies = cls.policy_copies if is_warm_start else ()
        roles = {role: POLICY if role in copies else role for role in cls.roles(config)}
        if is_shared and not set(roles.values()).issubset(source.plan.roles):
            # Its own warm start runs, and leaves the policy as it is.
            return StartingPoint(source.stage, {POLICY: POLICY}, counts_as_finished=False)
        return StartingPoint(source.stage, roles)

    def reopen(self, run: Workdir) -> None:  # noqa: B027
        """Is told of its own stored run, before that is resumed, evaluated or played."""

    def document(self) -> str | None:
        """Returns its memory as Markdown, for the report and the export, if it is worth reading."""
        return None

    def reserve(self) -> int:
        """Returns how many tokens of the context must stay free after the history."""
        return self.config.prompt.max_action_tokens + 1

    def train(self, stage: str, params: RoleParams) -> RoleParams:
        """Runs one stage. By default it calls the method that is named as the stage is."""
        return getattr(self, stage)(params)

    def policy(self, sampling: RolloutConfig | EvalConfig) -> Policy:
        """Returns the policy, sampling as the config's `rollout` or `eval` section says."""
        return Policy(self.prompts, sampling.temperature, sampling.top_p)

    def agent(self, initial_observation: str) -> Agent:
        """Returns the agent for one evaluated episode, as it is after `harness.stage`."""
        return Agent(self.policy(self.config.eval))

    def collect(
        self,
        phase: str,
        params: RoleParams,
        tasks: Sequence[tuple[str, int]],
        agent: Callable[[str], Agent] | None = None,
    ) -> list[Episode]:
        """Plays episodes, with no fork and no expert.

        Args:
            phase: Names the work in progress bars, metrics and checkpoints.
            params: The roles' weights. Those that only train are left out.
            tasks: Pairs of a task and a sample's number, which seeds the episode.
            agent: Makes an agent from a first observation. By default the policy plays alone,
                and samples as in training.
        """
        make = agent or (lambda _: Agent(self.policy(self.config.rollout)))

        def play(task: str, observation: str) -> Program[Episode]:
            return run_episode(make(observation), task, observation, self.harness.max_steps)

        return self.harness.rollout(phase, self.acting(params), tasks, play, Episode)

    def passes(
        self, episodes: Sequence[Episode], fit: FitConfig
    ) -> tuple[Sequence[Episode], FitConfig]:
        """Returns what a warm start learns in place of `episodes`, for a method that augments."""
        return episodes, fit

    def acting(self, params: RoleParams) -> RoleParams:
        """Returns the weights of the roles that play."""
        return {role: params[role] for role in self.acting_roles(self.config) if role in params}

    def evaluate(
        self, params: RoleParams, split: str, tasks: Sequence[str]
    ) -> tuple[Record, list[Episode]]:
        """Returns its own metrics on a split, and the episodes, whose success the runner adds."""
        episodes = self.collect(f"{split}/episodes", params, [(t, 0) for t in tasks], self.agent)
        return self.episode_metrics(episodes), episodes

    def episode_metrics(self, episodes: Sequence[Episode]) -> Record:
        """Returns what it reports of the episodes that the harness has just played."""
        return {"acting_costs": dataclasses.asdict(self.harness.last_costs)}

    def held_out_losses(self, params: RoleParams, episodes: Sequence[Episode]) -> Record:
        """Returns each role's NLL per token on expert episodes."""
        builders = {POLICY: self.examples.actions, WORLD_MODEL: self.examples.states}
        return {
            f"{role}_nll": self.harness.nll(params[role], [[x for (x,) in of(e)] for e in episodes])
            for role, of in builders.items()
            if role in params
        }
