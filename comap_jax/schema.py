"""The config keys that all methods share, as typed sections.

A key's `#:` comment is its entry in the manual. Defaults are COMAP's, where its paper has one.
"""

import sys
import typing
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Meta

from comap_jax.errors import UserError

T = TypeVar("T")
_FINITE = sys.float_info.max

Text = Annotated[str, Meta(min_length=1, description="text")]
Names = Annotated[tuple[str, ...], Meta(min_length=1, description="one or more different names")]
Seed = Annotated[int, Meta(ge=0, lt=2**31, description="a whole number from 0 to 2147483647")]
NonNegativeInt = Annotated[int, Meta(ge=0, description="a whole number, 0 or more")]
PositiveInt = Annotated[int, Meta(ge=1, description="a whole number, 1 or more")]
NonNegativeFloat = Annotated[float, Meta(ge=0, le=_FINITE, description="a number, 0 or more")]
PositiveFloat = Annotated[float, Meta(gt=0, le=_FINITE, description="a number above 0")]
Fraction = Annotated[float, Meta(ge=0, le=1, description="a number from 0 to 1")]
PositiveFraction = Annotated[float, Meta(gt=0, le=1, description="a number above 0, up to 1")]
ProperFraction = Annotated[float, Meta(ge=0, lt=1, description="a number from 0 to below 1")]

Runtime = Annotated[T, "runtime"]
"""A key that does not define a run, and so may change when the run resumes."""
LocalPath = Annotated[Text, "path", "local"]
"""A path on this machine. It is stored as an absolute one."""
PathOrBucket = Annotated[Text, "path"]
HubIdOrFolder = Annotated[Text, "path", "local", "hub", "fingerprinted"]

_FROZEN: dict[str, Any] = {"frozen": True}  # Spelled out, mypy would want it on every subclass.


class Section(msgspec.Struct, **_FROZEN):
    """A group of config keys. Each field needs a default, and may be a section itself."""


class Key(NamedTuple):
    """A config key's annotation and default."""

    type: Any
    default: Any

    @property
    def marks(self) -> list[Any]:
        """Everything that the annotation holds, at any depth."""

        def parts(annotation: Any) -> Iterator[Any]:
            yield annotation
            for argument in typing.get_args(annotation):
                yield from parts(argument)

        return list(parts(self.type))


def keys_of(section: msgspec.Struct, prefix: str = "") -> dict[str, Key]:
    """Returns a section's keys by dotted name, with its values as their defaults."""
    keys: dict[str, Key] = {}
    for field in msgspec.structs.fields(section):
        name, value = prefix + field.name, getattr(section, field.name)
        is_section = isinstance(value, msgspec.Struct)
        keys |= keys_of(value, f"{name}.") if is_section else {name: Key(field.type, value)}
    return keys


class FitConfig(Section):
    """How one role is trained on one set of examples."""

    epochs: PositiveInt = 3  #: Passes over the data
    batch_size: PositiveInt = 16  #: Decision steps per update
    learning_rate: PositiveFloat = 2e-5  #: Peak learning rate


class EnvConfig(Section):
    """The environment to play: its tasks, its step limit, and the files and servers it needs."""

    name: Text = "household"  #: A built-in environment, or your own `module:factory`
    code_dir: Runtime[LocalPath | None] = None  #: The folder of that module; else the current one
    data_dir: Runtime[LocalPath | None] = None  #: The benchmark's files
    engine: Runtime[Text | None] = None  #: ALFWorld's engine: `fast` or `official`
    max_steps: PositiveInt | None = None  #: Step limit; else the benchmark's usual one
    scheme: Text | None = None  #: Which splits, where a benchmark has several
    task_types: Names | None = None  #: ScienceWorld's tasks, or `short`; else all
    goals: Text | None = None  #: WebShop's goals: `synthetic` or `human`
    seed: Seed | None = None  #: Seed of generated tasks and of WebShop's prices; else 0
    game: Text | None = None  #: AgentGym's or `gym`'s game, or `tau_bench`'s domain
    url: Runtime[Text | None] = None  #: The server of the games, their tools or their search
    workers: Runtime[PositiveInt | None] = None  #: Simulators or requests at work at once
    timeout: Runtime[PositiveFloat | None] = None  #: Seconds that a call to a game may take
    cache_dir: Runtime[LocalPath | None] = None  #: Recorded replies of tools or customers
    simulator_url: Runtime[Text | None] = None  #: A chat server that plays those
    simulator_model: Text | None = None  #: The simulator's model
    simulator_options: Text | None = None  #: The simulator's `model.options`
    judge_url: Runtime[Text | None] = None  #: A chat server that judges StableToolBench
    judge_model: Runtime[Text | None] = None  #: The judge's model
    judge_options: Runtime[Text | None] = None  #: The judge's `model.options`
    options: Text | None = None  #: A JSON object of further arguments for the environment
    imagined: bool = False  #: Train inside a world model of the game; `env.name=imagined` sets it
    world_model: PathOrBucket | None = None  #: Its run, checkpoint or export; else `init_from`


class ModelConfig(Section):
    """The language model: a local backbone with its adapters, or a model on a server."""

    name: HubIdOrFolder = "Qwen/Qwen3-4B"  #: Hub id, folder, or a `scratch-` preset
    revision: Text | None = None  #: Hub branch, tag or commit
    dtype: Literal["float32", "bfloat16"] = "bfloat16"  #: Type of activations and frozen weights
    lora_rank: NonNegativeInt = 8  #: LoRA rank; 0 trains every weight
    lora_alpha: PositiveFloat = 16.0  #: Adapters are scaled by alpha / rank
    lora_dropout: ProperFraction = 0.05  #: Dropout on the adapters' inputs
    url: Runtime[Text | None] = None  #: An OpenAI-compatible server of `model.name`
    options: Text | None = None  #: A JSON object of further request fields; null omits a field
    concurrency: Runtime[PositiveInt] = 8  #: Requests that each host has open at once
    timeout: Runtime[PositiveFloat] = 120.0  #: Seconds that one try of a request may take
    retries: Runtime[NonNegativeInt] = 5  #: Retries of a failed request

    @property
    def from_scratch(self) -> bool:
        return self.name.startswith("scratch-")


class DataConfig(Section):
    """The source of the demonstrations, and which of them are learned from."""

    #: `expert`, a dataset's folder, a file of episodes, or `none` to learn from reward alone
    demonstrations: Annotated[PathOrBucket | None, "fingerprinted"] = "expert"
    episodes: PositiveInt = 3119  #: Demonstrations that the expert plays
    min_reward: float | None = None  #: Reward from which a lost episode in a file is imitated
    unlisted: bool = False  #: Also train on a file's tasks that are in no split
    noise: ProperFraction = 0.0  #: Share of random actions in them, which are not imitated


class PromptConfig(Section):
    """What a prompt shows, and the token budgets of its parts."""

    context_length: PositiveInt = 2048  #: Most tokens that one decision step reads and writes
    thoughts: bool = False  #: Ask for a thought before each action
    instruction: bool = True  #: Show the game's rules, which a trained model can do without
    condense: bool = False  #: Drop the filler from observations
    markov: bool = False  #: Show only the latest observation, where that holds the whole state
    cut: Runtime[bool] = False  #: Truncate overlong tasks and demonstrated actions; else refuse
    max_action_tokens: PositiveInt = 64  #: Most tokens of a draft, thought included
    max_observation_tokens: PositiveInt = 192  #: Most tokens of a real or imagined observation
    max_reflection_tokens: PositiveInt = 128  #: Most tokens of a reflection


class MethodConfig(Section):
    """The method to run, and the parts of it that are ablated."""

    name: Text = "comap"  #: A built-in method, or your own `module:Class`
    code_dir: Runtime[LocalPath | None] = None  #: The folder of that module; else the current one
    ablations: Names | None = None  #: Parts of the method to leave out


class OptimizerConfig(Section):
    """The update rule, with its learning-rate schedule, weight decay and gradient clipping."""

    name: Literal["adamw", "muon"] = "adamw"  #: Muon leaves embeddings and vectors to AdamW
    adam_ratio: PositiveFloat = 0.3  #: With Muon, AdamW's share of the learning rate
    schedule: Literal["cosine", "trapezoid"] = "cosine"  #: A trapezoid falls over the last 40%
    warmup_ratio: ProperFraction = 0.03  #: Share of a phase over which the rate rises
    weight_decay: NonNegativeFloat = 0.0  #: Decoupled weight decay, on matrices
    clip_norm: PositiveFloat = 1.0  #: Largest global gradient norm


class TrainConfig(Section):
    """The shape of a microbatch, and how a training step trades memory for time."""

    row_length: Runtime[PositiveInt] = 4096  #: Tokens in a row; at least the context length
    rows: Runtime[PositiveInt] = 1  #: Rows in a microbatch, rounded up to the devices
    fill_rows: bool = False  #: Round batches up to full rows; the two keys above then define a run
    row_step: Runtime[PositiveInt | None] = None  #: Rows are padded to a multiple; else about 512
    attention: Runtime[Literal["auto", "blockwise", "pallas"]] = "auto"  #: A kernel, or plain JAX
    block: Runtime[PositiveInt] = 256  #: Tokens in a block of attention; divides the row length
    loss_chunk: Runtime[PositiveInt] = 128  #: Targets whose logits are held at once; divides it too
    remat: Runtime[bool | None] = None  #: Recompute whole layers; else only if memory is short

    def __post_init__(self) -> None:
        for name in "block", "loss_chunk":
            if self.row_length % getattr(self, name):
                raise UserError(f"train.{name} must divide train.row_length ({self.row_length}).")
        if self.row_step and (self.row_length % self.row_step or self.row_step % self.block):
            raise UserError(
                "train.row_step must divide train.row_length and be a multiple of train.block."
            )


class MeshConfig(Section):
    """The setup of the devices, and their division among data, FSDP and tensor parallelism."""

    data: Runtime[PositiveInt | None] = None  #: Devices that split rows and copy the weights
    fsdp: Runtime[PositiveInt | None] = None  #: Devices that split rows and weights
    tensor: Runtime[PositiveInt | None] = None  #: Devices that split heads; divides the key heads
    replicas: Runtime[PositiveInt | None] = None  #: Copies that play on a host; else by the device
    scan_layers: Runtime[bool | None] = None  #: Compile one layer and loop; else by the device
    heartbeat_seconds: Runtime[PositiveInt] = 100  #: Silence after which a host is given up
    cpu_devices: Runtime[PositiveInt] = 1  #: Devices that a CPU is split into


class CheckpointConfig(Section):
    """The intervals at which training and play are saved within a stage."""

    seconds: Runtime[NonNegativeFloat] = 300.0  #: Time between checkpoints while a role trains
    episodes: Runtime[PositiveInt | None] = None  #: Episodes between a host's saves; else 8 a slot


class RolloutConfig(Section):
    """The sampling of training episodes, and the batch sizes of generation."""

    temperature: NonNegativeFloat = 0.7  #: The policy's temperature in training episodes
    top_p: PositiveFraction = 0.9  #: The policy's top-p in training episodes
    slots: Runtime[PositiveInt] = 32  #: Episodes in play at once, on each replica
    rows: Runtime[PositiveInt] = 16  #: Rows in a decoding or prefill batch
    chunk: Runtime[PositiveInt] = 64  #: Tokens in a prefill row
    guesses: Runtime[NonNegativeInt] = 3  #: Speculative tokens, copied from the context, per pass
    attention: Runtime[Literal["auto", "blockwise"]] = "auto"  #: cuDNN on a GPU, or plain JAX


class EvalConfig(Section):
    """The splits that are evaluated, after which stages, and with what sampling."""

    splits: Runtime[Names] = ("valid_seen", "valid_unseen")  #: The splits that a run reports on
    stages: Runtime[Literal["every", "last"]] = "last"  #: Which stages play those splits
    watch: Runtime[bool] = True  #: Play `tuning` after each stage, if there are several
    watch_episodes: Runtime[PositiveInt | None] = None  #: Tasks watched; else `max_episodes`
    best: Runtime[bool] = True  #: Name the stage that is best on `tuning`, and load that one
    max_episodes: Runtime[PositiveInt | None] = None  #: Tasks per split; else all
    temperature: Runtime[NonNegativeFloat] = 0.7  #: The policy's temperature in evaluation
    top_p: Runtime[PositiveFraction] = 0.9  #: The policy's top-p in evaluation
    held_out_episodes: Runtime[PositiveInt] = 64  #: Expert episodes for the held-out losses

    def episodes_of(self, split: str) -> int | None:
        """Returns the most tasks of a split that are played."""
        return (
            self.max_episodes if split in self.splits else self.watch_episodes or self.max_episodes
        )


class SharedConfig(Section):
    """The root of the keys that every method has: a few of its own, and the sections."""

    seed: Seed = 0  #: Decides every random choice of a run
    init_from: PathOrBucket | None = None  #: Another run's `checkpoints/<stage>`, to go on from
    #: Where the curves are shown; nothing leaves the machine unless you ask
    trackers: Runtime[tuple[Literal["tensorboard", "wandb", "mlflow"], ...] | None] = (
        "tensorboard",
    )
    env: EnvConfig = EnvConfig()
    model: ModelConfig = ModelConfig()
    data: DataConfig = DataConfig()
    prompt: PromptConfig = PromptConfig()
    method: MethodConfig = MethodConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    train: TrainConfig = TrainConfig()
    mesh: MeshConfig = MeshConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    rollout: RolloutConfig = RolloutConfig()
    eval: EvalConfig = EvalConfig()


SHARED_KEYS = keys_of(SharedConfig())


def shapes_warm_start(key: str) -> bool:
    """Whether a key may change any method's warm start. `Method.warm_start_key` has the rest."""
    sections = "seed", "init_from", "env", "model", "data", "prompt", "warm_start", "optimizer"
    sampling = "rollout.temperature", "rollout.top_p"
    return key in sampling or key.split(".")[0] in (*sections, "train")


class Config(SharedConfig):
    """A resolved config. The shared sections and those of its method are its attributes."""

    values: dict[str, Any] = {}
    """Every key's value by dotted name, those of other methods too."""
    keys: dict[str, Key] = {}
    """The shared keys, and its method's."""
    sections: dict[str, Any] = {}

    def __getattr__(self, section: str) -> Any:
        if section not in self.sections:
            raise AttributeError(f"{self.method.name} declares no config section {section!r}.")
        return self.sections[section]

    def defining_keys(self) -> list[str]:
        """Returns the keys that define the run, and so may not change when it resumes."""
        rows = ("train.rows", "train.row_length") if self.train.fill_rows else ()
        return [k for k, key in self.keys.items() if "runtime" not in key.marks or k in rows]
