"""Takes a method through its stages, and opens finished ones again."""

import contextlib
import importlib.metadata
import os
from collections.abc import Mapping
from typing import Any

import jax
from ml_collections import ConfigDict

from comap_jax import storage
from comap_jax.config import PROMPTING, REFINING
from comap_jax.envs import Environment
from comap_jax.errors import UserError
from comap_jax.inference.server import ServedModel
from comap_jax.methods import method_class
from comap_jax.methods.acting import POLICY
from comap_jax.methods.base import Method
from comap_jax.methods.comap.stages import Comap, players
from comap_jax.methods.comap.trained import TrainedAgent
from comap_jax.methods.prompting.base import Prompting
from comap_jax.modes import assembly, inputs, trust
from comap_jax.modes.ledger import Ledger
from comap_jax.training import checkpoints, hosts, stopping
from comap_jax.training.checkpoints import State
from comap_jax.workdir import Record, Workdir

_PACKAGES = "comap_jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "transformers"


def train(
    config: ConfigDict, env: Environment, workdir: Workdir, fingerprints: Mapping[str, str]
) -> None:
    """Runs every stage that the workdir has not finished."""
    stages, finished = method_class(config.method.name).stages(config), workdir.finished_stages()
    if (
        finished and finished[-1] in stages and hosts.leads()
    ):  # A kill may have come just after that stage's last write.
        storage.remove(workdir.progress / finished[-1])
    if finished and finished[-1] == stages[-1]:
        return
    earlier: Workdir | None = None
    if finished:
        earlier, last = workdir, finished[-1]
    elif config.init_from:
        earlier, last = inputs.origin(config)
        check_inherited(config, last)

    checkpoint = assembly.locate_model(config, workdir if workdir.holds_run else earlier)
    revision = checkpoint.revision if checkpoint else None
    hosts.check_same({**fingerprints, "model revision": revision, "finished stages": finished})
    demonstrations = assembly.load_demonstrations(config, env)
    stopping.stop_if_asked()
    method, state, tokenizer = assembly.assemble(config, env, checkpoint, earlier, demonstrations)
    assembly.check_prompts(method)
    if config.model.url and not workdir.holds_run:
        with contextlib.closing(ServedModel(config.model)) as model:
            model.greet(config.prompt.max_action_tokens)
    if earlier and isinstance(method, Prompting):
        state |= _borrow(method, state, earlier, last)
    elif earlier:
        state = restore(method, state, earlier, last)
        stages = stages[stages.index(last) + 1 :]

    ledger = Ledger(method, workdir)
    stopping.stop_if_asked()  # Every host has read the workdir before the leader writes to it.
    if hosts.leads():
        _write_manifest(workdir, config, {"model_revision": revision, "fingerprints": fingerprints})
        workdir.forget_unfinished()
        if not finished and tokenizer is not None:
            workdir.save_tokenizer(tokenizer)
    if not finished:
        ledger.begin(state, inherited=last if earlier else None, origin=earlier)
    for stage in stages:
        with ledger.recording(stage):
            state = method.train(stage, state)
            ledger.finish(state)


def evaluate(config: ConfigDict, env: Environment, workdir: Workdir) -> None:
    """Evaluates the last finished stage, and adds to the run's results."""
    method, state = reopen(config, env, workdir, inputs.finished_stage(workdir))
    ledger = Ledger(method, workdir)
    for split in config.eval.splits:
        ledger.evaluate(state, split)
    ledger.save()


def load_agent(
    path: str | os.PathLike[str], stage: str | None, overrides: Mapping[str, Any]
) -> TrainedAgent:
    workdir = Workdir(os.fspath(path))
    config = workdir.config_with(named := inputs.with_absolute_paths(overrides))
    trust.require(config, named)
    inputs.require_comap(config, "load_agent")
    stage, env = inputs.finished_stage(workdir, stage), inputs.open_env(config, splits=())
    inputs.check_unchanged(workdir, inputs.fingerprints(config, env, training=False))
    method, state = reopen(config, env, workdir, stage)
    assert isinstance(method, Comap)
    return by_hand(method, state)


def by_hand(method: Comap, state: State) -> TrainedAgent:
    engine = method.harness.engine(players(state), slots=1)
    return TrainedAgent(method.actor(method.config.eval), engine)


def check_inherited(config: ConfigDict, stage: str) -> None:
    stages = method_class(config.method.name).stages(config)
    if stage not in stages and config.method.name not in PROMPTING:
        section = REFINING.get(config.method.name)
        count = f"{section}.rounds" if section else "rounds.count"
        raise UserError(
            f"init_from is at {stage}, but with this method and {count} the stages are "
            f"{', '.join(stages)}."
        )


def restore(method: Method, like: State, source: Workdir, stage: str) -> State:
    """Gives `method` the memory that a run had after `stage`, and returns the weights."""
    theirs = source.read_config()
    roles = method_class(theirs.method.name).roles(theirs)
    twins = dict.fromkeys(method.twins if stage == "warm_start" else (), POLICY)
    if missing := like.keys() - {*roles, *twins}:
        raise UserError(f"The {theirs.method.name} run in {source.path} has no {min(missing)}.")
    method.memory = source.read_memory(stage)
    if not like:
        return {}
    stored = checkpoints.restore(source.checkpoint(stage), dict.fromkeys(roles, like[POLICY]))
    return {role: stored[twins.get(role, role)] for role in like}


def _borrow(method: Prompting, like: State, source: Workdir, stage: str) -> State:
    """Returns the weights of those roles that another run has too. They stay frozen."""
    theirs = source.read_config()
    method.borrowed = like.keys() & method_class(theirs.method.name).roles(theirs)
    return restore(method, {role: like[role] for role in sorted(method.borrowed)}, source, stage)


def reopen(
    config: ConfigDict, env: Environment, workdir: Workdir, stage: str
) -> tuple[Method, State]:
    """Returns a run's method and weights, as they were after `stage`."""
    method, like, _ = assembly.assemble(
        config, env, assembly.locate_model(config, workdir), workdir
    )
    method.harness.stage = stage
    return method, restore(method, like, workdir, stage)


def _write_manifest(workdir: Workdir, config: ConfigDict, sources: Record) -> None:
    """A resumed run keeps the packages and devices that it began with, and lists any others."""
    now = {
        "packages": {name: importlib.metadata.version(name) for name in _PACKAGES},
        "devices": [device.device_kind for device in jax.devices()],
    }
    manifest: Record = workdir.read_manifest() if workdir.holds_run else {**now, "resumed_with": []}
    if now not in [{key: manifest[key] for key in now}, *manifest["resumed_with"]]:
        manifest["resumed_with"].append(now)
    workdir.write_manifest({**manifest, **sources, "config": config.to_dict()})
