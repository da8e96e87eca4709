"""All that the author of a method needs. `docs/adding_a_method.md` shows how the parts fit."""

from comap_jax.core.agent import (
    POLICY,
    WORLD_MODEL,
    Agent,
    Decision,
    Policy,
    Reflector,
    WorldModel,
    run_episode,
    step_in_fork,
)
from comap_jax.core.examples import ExampleBuilder, NllLoss
from comap_jax.core.few_shot import FewShotMethod, ImaginingMethod
from comap_jax.core.harness import Harness
from comap_jax.core.method import Method, RoleLoss, Sections, Source, StartingPoint
from comap_jax.core.warm_start import IterativeMethod, WarmStartConfig
from comap_jax.data.episodes import Episode, Step
from comap_jax.data.prompt_builder import History, PromptBuilder, Response
from comap_jax.data.tokens import Tokens
from comap_jax.data.trees import Example, StepExamples
from comap_jax.envs.base import Environment, Outcome
from comap_jax.errors import UserError
from comap_jax.evaluation import metrics
from comap_jax.inference.requests import Act, AskExpert, Fork, Generate, Program, Start
from comap_jax.schema import (
    Config,
    FitConfig,
    Fraction,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveFraction,
    PositiveInt,
    Runtime,
    Section,
)
from comap_jax.training.losses import ModelOutputs, Scalar
from comap_jax.types import Params, Record, RoleParams
