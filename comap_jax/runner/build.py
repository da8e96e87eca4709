"""Puts a method together from a config: demonstrations, tokenizer, backbone and harness."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from comap_jax import methods
from comap_jax.config import method_of
from comap_jax.core.backends import LocalBackend, ServerBackend
from comap_jax.core.harness import Harness
from comap_jax.core.method import Method
from comap_jax.data.chat import Chat
from comap_jax.data.demonstrations import expert_demonstrations
from comap_jax.data.episodes import Episode
from comap_jax.data.prompt_builder import as_shown, stock_phrases, truncate_text
from comap_jax.envs import Environment
from comap_jax.errors import EnvFault, UserError
from comap_jax.model import huggingface, roles, scratch, sharding
from comap_jax.model.architecture import Architecture
from comap_jax.model.tokenizer import Tokenizer, load_tokenizer
from comap_jax.model.transformer import Transformer
from comap_jax.runner import inputs
from comap_jax.schema import Config, MethodConfig
from comap_jax.training.mesh import choose_shape, device_memory, laid_out, make_mesh
from comap_jax.training.trainer import Trainer
from comap_jax.types import RoleParams
from comap_jax.workdir import Workdir

_CHECKED_TASKS = 4096  # Of each split. It covers all of ALFWorld.
_CHECKED_SLOW_TASKS = 4
_FOR_PRODUCTS, _FOR_PLAY = 0.25, 0.9  # Shares of memory.


class Built(NamedTuple):
    """A method that is ready to run, with its initial weights and its tokenizer."""

    method: Method
    params: RoleParams
    """Every role, untrained."""
    tokenizer: Tokenizer | None
    """None on a server."""


def load_demonstrations(config: Config, env: Environment) -> list[Episode]:
    """Reads the user's file, or has the expert play. The same config gives the same episodes."""
    if config.data.demonstrations is None:
        return []
    if config.data.demonstrations == "expert" and not inputs.learns_demonstrations(config):
        return []  # Worked examples are played by the method that shows them.
    return inputs.read_demonstrations(config, env) or expert_demonstrations(config, env)


def locate_model(config: Config, earlier: Workdir | None) -> huggingface.Checkpoint | None:
    """Returns the pretrained checkpoint, at the revision that `earlier` used; None for a preset."""
    name = config.model.name
    if config.model.from_scratch or config.model.url:
        return None
    revision = earlier.read_manifest()["model_revision"] if earlier else config.model.revision
    checkpoint = huggingface.locate(name, revision)
    if config.prompt.context_length > (limit := checkpoint.arch.max_positions):
        raise UserError(f"prompt.context_length is more than the model's {limit} positions.")
    return checkpoint


def build_method(
    config: Config,
    env: Environment,
    checkpoint: huggingface.Checkpoint | None,
    earlier: Workdir | None,
    demonstrations: Sequence[Episode] = (),
    new_harness: Callable[..., Harness] = Harness,
) -> Built:
    """`earlier` is the run whose weights will be restored, if any: its tokenizer is kept."""
    settings = config.model
    if settings.url:
        served = new_harness(config, env, ServerBackend(settings), demonstrations)
        return Built(method_of(config)(served), {}, None)
    if earlier:
        with earlier.tokenizer_folder() as folder:
            tokenizer = load_tokenizer(folder)
    elif checkpoint:
        tokenizer = load_tokenizer(checkpoint.folder)
    else:
        tokenizer = _new_tokenizer(config, env, demonstrations)

    arch = checkpoint.arch if checkpoint else scratch.architecture(settings.name, tokenizer)
    chat = _checked_chat(tokenizer, arch)
    platform, devices = jax.default_backend(), (jax.device_count(), jax.local_device_count())
    mesh = make_mesh(shape=choose_shape(config.mesh, arch.kv_heads, platform, *devices))
    if arch.mlp_width % mesh.shape[sharding.TENSOR]:
        raise UserError(f"mesh.tensor must divide the model's {arch.mlp_width} MLP features.")
    if checkpoint:
        dtype = settings.dtype if settings.lora_rank else "float32"
        params = huggingface.read_params(checkpoint, dtype, mesh)
    else:
        matching = settings.name == "scratch-matcher"
        params = scratch.initial_params(arch, tokenizer, config.seed, matching)
    memory = device_memory(mesh.local_devices[0])
    model = transformer(config, arch, platform, memory)
    frozen, weights = sharding.place(mesh, roles.split(params, settings.lora_rank, config.seed))
    frozen = laid_out(model, frozen, mesh)

    trainer = Trainer(model, frozen, mesh, config)
    playing = player(config, model, platform, memory * jax.local_device_count())
    backend = LocalBackend(chat, playing, frozen, trainer, config.mesh.replicas)
    method = method_of(config)(new_harness(config, env, backend, demonstrations))
    return Built(method, dict.fromkeys(method.roles(config), weights), tokenizer)


def transformer(config: Config, arch: Architecture, platform: str, memory: float) -> Transformer:
    """`memory` is a device's, in bytes.

    Stacking a mixture's layers would double its weights for a moment, so it is not scanned.
    """
    settings, scan, remat = config.model, config.mesh.scan_layers, config.train.remat
    return Transformer(
        arch,
        settings.dtype,
        lora_scale=settings.lora_alpha / max(settings.lora_rank, 1),
        lora_dropout=settings.lora_dropout,
        remat=remat is not False,
        scan=platform != "cpu" and not arch.mixture if scan is None else scan,
        keep_products=remat is None and _products_fit(config, arch, memory),
    )


def _products_fit(config: Config, arch: Architecture, memory: float) -> bool:
    """Keeping them spares a third of the arithmetic. Full training and experts need the room."""
    heads = 2 * (arch.heads + arch.kv_heads) * arch.head_width
    features = heads + 2 * (arch.width + arch.mlp_width)
    tokens, size = config.train.rows * config.train.row_length, jnp.dtype(config.model.dtype)
    is_small = tokens * arch.layers * features * size.itemsize <= _FOR_PRODUCTS * memory
    return is_small and bool(config.model.lora_rank) and not arch.mixture


def player(config: Config, model: Transformer, platform: str, memory: float) -> Transformer:
    """A GPU plays with a copy of the layers, unrolled: a loop would copy them in every pass.

    `memory` is that of all a host's devices. Without room for the copy, the loop stays.
    """
    arch, roles = model.arch, len(method_of(config).acting_roles(config))
    weights = sum(map(math.prod, huggingface.param_shapes(arch).values()))
    tokens = roles * config.rollout.slots * config.prompt.context_length
    caches = tokens * 2 * arch.layers * arch.kv_heads * arch.head_width
    fits = (2 * weights + caches) * jnp.dtype(model.dtype).itemsize <= _FOR_PLAY * memory
    unrolls = platform == "gpu" and config.mesh.scan_layers is None and fits
    return dataclasses.replace(model, scan=False) if unrolls else model


def check_prompts(method: Method) -> None:
    """Fails now, before anything is written, if a task or an action is too long to be read."""
    env, demonstrations = method.harness.env, method.harness.demonstrations
    learned = ("train", "tuning") if method.trained_roles(method.config) else ()
    splits = dict.fromkeys([*learned, *method.config.eval.splits])
    count = _CHECKED_SLOW_TASKS if env.workers else _CHECKED_TASKS
    observations = [episode.initial_observation for episode in demonstrations]
    for task in (task for split in splits for task in env.tasks(split)[:count]):
        # A task that cannot start is retried, and counted, when its turn comes.
        with contextlib.suppress(EnvFault), contextlib.closing(env.start(task)) as game:
            observations.append(game.observation)
    for observation in dict.fromkeys(observations):
        method.prompts.start(observation)
    for action in dict.fromkeys(step.action for e in demonstrations for step in e.steps):
        method.prompts.encode_action(action)


def _checked_chat(tokenizer: Tokenizer, arch: Architecture) -> Chat:
    """JAX would read an id past the embedding as another token. An unused added one is harmless."""
    if not tokenizer.is_fast:
        raise UserError(f"Unsupported tokenizer: {type(tokenizer).__name__} has no tokenizer.json.")
    chat, words = Chat(tokenizer), tokenizer.backend_tokenizer.get_vocab(with_added_tokens=False)
    largest = max(*words.values(), *chat.begin, *chat.after_system, *chat.to_user, *chat.to_agent)
    if largest >= arch.vocab_size:
        raise UserError(
            f"The tokenizer has the id {largest}, but the model's vocab_size is {arch.vocab_size}."
        )
    return chat


def _new_tokenizer(
    config: Config, env: Environment, demonstrations: Sequence[Episode]
) -> Tokenizer:
    shown, limits = functools.partial(as_shown, env, config.prompt), config.prompt
    texts = []
    for episode in demonstrations:
        texts.append(truncate_text(shown(episode.initial_observation), limits.context_length))
        for step in episode.steps:
            state = truncate_text(shown(step.observation), limits.max_observation_tokens)
            texts += step.action, state, step.thought or ""
    # With the default method's phrases in all vocabularies, those that add none start alike.
    both = methods.load(MethodConfig().name), method_of(config)
    phrases = stock_phrases(env, config.prompt)
    phrases += [phrase for method in both for phrase in method.phrases]
    return scratch.build_tokenizer(texts, phrases, env.pieces)
