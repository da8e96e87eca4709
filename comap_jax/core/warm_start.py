"""The supervised warm start that methods share, and the base of those that then learn in rounds."""

import abc
from collections.abc import Callable, Sequence

from comap_jax.core.agent import POLICY, Agent
from comap_jax.core.examples import NllLoss
from comap_jax.core.method import Method, Sections, Source, StartingPoint
from comap_jax.data.episodes import Episode
from comap_jax.errors import UserError
from comap_jax.schema import Config, FitConfig, NonNegativeFloat, NonNegativeInt, Section
from comap_jax.types import Params, RoleParams


class ImitationConfig(Section):
    """The warm start of a policy alone."""

    policy: FitConfig = FitConfig()


class JointConfig(ImitationConfig):
    """The warm start of a policy that may learn to predict states too."""

    joint: bool = False  #: One network learns actions and states, and is then copied to each role
    state_weight: NonNegativeFloat = 1.0  #: Weight of the states' loss in that network


class WarmStartConfig(JointConfig):
    """The warm start of a policy and a world model."""

    rollouts: NonNegativeInt = 1000  #: Episodes that the new policy plays for the world model
    world_model: FitConfig = FitConfig()


def state_room(method: Method) -> int:
    """Returns the most tokens that a next state adds after a response."""
    return len(method.harness.chat.to_user) + method.config.prompt.max_observation_tokens


def fit_policy(method: Method, start: Params) -> Params:
    """Imitates the demonstrations and, with `warm_start.joint`, learns their states too."""
    h, settings = method.harness, method.config.warm_start
    if POLICY in method.inherited_roles or method.config.data.demonstrations is None:
        return start
    episodes, fit = method.passes(h.demonstrations, settings.policy)
    data = [method.examples.from_episode(e, True, settings.joint) for e in episodes]
    loss = NllLoss(state_weight=settings.state_weight)
    return h.fit("policy", start, data, loss, fit)


def fit_world_model(
    method: Method,
    start: Params,
    policy: Params,
    demonstrations: Sequence[Episode],
    agent: Callable[[str], Agent] | None = None,
) -> Params:
    """Learns the states of the `demonstrations`, and of episodes that `policy` plays."""
    h, settings = method.harness, method.config.warm_start
    played = method.collect(
        "rollouts", {POLICY: policy}, h.training_tasks(settings.rollouts), agent
    )
    data = list(map(method.examples.states, [*played, *demonstrations]))
    return h.fit("world_model", start, data, NllLoss(), settings.world_model)


class IterativeMethod(Method):
    """A method that imitates first, and then improves its policy in rounds of play.

    One of its sections has a field `rounds`, which counts them.
    """

    sections: Sections = {"warm_start": JointConfig}

    @classmethod
    def stages(cls, config: Config) -> list[str]:
        count = config.values[cls._rounds_key(config)]
        return ["warm_start", *(f"round_{n}" for n in range(1, count + 1))]

    @classmethod
    def init_from(cls, config: Config, source: Source) -> StartingPoint:
        key, is_own = cls._rounds_key(config), source.config["method.name"] == config.method.name
        if is_own and source.stage not in cls.stages(config):
            raise UserError(f"init_from is at {source.stage}, but {key} is {config.values[key]}.")
        return super().init_from(config, source)

    @classmethod
    def privileges(cls, config: Config) -> list[str]:
        return ["reward"] if len(cls.stages(config)) > 1 else []

    @classmethod
    def warm_start_key(cls, config: Config) -> object:
        is_usual = all(getattr(cls, f) is getattr(IterativeMethod, f) for f in _OF_WARM_START)
        return "imitation" if is_usual else None

    def reserve(self) -> int:
        """One transition, whatever the method, so that all have the same warm start."""
        return super().reserve() + state_room(self)

    def train(self, stage: str, params: RoleParams) -> RoleParams:
        if stage == "warm_start":
            return self.warm_start(params)
        changed = self.train_round(int(stage.removeprefix("round_")), params)
        if not (isinstance(changed, dict) and changed.keys() <= params.keys()):
            raise UserError(f"train_round must return a dict of weights by role: {list(params)}.")
        return params | changed

    def warm_start(self, params: RoleParams) -> RoleParams:
        """Imitates the demonstrations, and gives every role those weights."""
        return dict.fromkeys(params, fit_policy(self, params[POLICY]))

    @abc.abstractmethod
    def train_round(self, number: int, params: RoleParams) -> RoleParams:
        """Runs round `number`, counted from 1, and returns the roles that it has changed."""

    @classmethod
    def _rounds_key(cls, config: Config) -> str:
        if not (keys := [key for key in config.keys if key.partition(".")[2] == "rounds"]):
            raise UserError(f"{config.method.name} needs a field `rounds` in one of its sections.")
        return keys[-1]


_OF_WARM_START = "warm_start", "passes", "reserve", "train"
