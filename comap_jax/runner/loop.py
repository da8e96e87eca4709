"""Takes a method through its stages, and opens finished ones again."""

import functools
import importlib.metadata
from collections.abc import Mapping

import jax
import msgspec

from comap_jax import storage
from comap_jax.core import Method, StartingPoint
from comap_jax.core.backends import ServerBackend
from comap_jax.envs import Environment
from comap_jax.runner import build, provenance, stored
from comap_jax.runner.clock import RunClock
from comap_jax.runner.recorder import Imagination, RunRecorder
from comap_jax.runner.stored import Origin
from comap_jax.runner.wording import Wording
from comap_jax.schema import Config
from comap_jax.training import checkpoints, hosts, stopping
from comap_jax.types import Record, RoleParams, nest
from comap_jax.workdir import Workdir

_PACKAGES = "comap_jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "transformers"


def train(
    config: Config,
    env: Environment,
    workdir: Workdir,
    fingerprints: Mapping[str, str],
    began: float | None = None,
    imagination: Imagination | None = None,
) -> None:
    """Runs every stage that the workdir has not finished. Its clock counts from `began`."""
    plan, finished = stored.plan_of(config), workdir.finished_stages()
    if finished and finished[-1] in plan.stages and hosts.is_primary():
        storage.remove(workdir.progress / finished[-1])  # A kill may have left it.
    if finished[-1:] == plan.stages[-1:]:
        return
    origin = _own_stage(config, workdir, finished[-1]) if finished else stored.origin(config)
    earlier = origin.workdir if origin else None

    checkpoint = build.locate_model(config, workdir if workdir.holds_run else earlier)
    revision = checkpoint.revision if checkpoint else None
    hosts.check_same({**fingerprints, "model revision": revision, "finished stages": finished})
    clock = RunClock(workdir, began)
    with clock.stopwatch.timing("demonstrations"):
        demonstrations = build.load_demonstrations(config, env)
    stopping.stop_if_asked()
    method, params, tokenizer = build.build_method(config, env, checkpoint, earlier, demonstrations)
    method.harness.status.stopwatch = clock.stopwatch
    build.check_prompts(method)
    if isinstance(backend := method.harness.backend, ServerBackend) and not workdir.holds_run:
        backend.greet(config.prompt.max_action_tokens)
    params = restore(method, params, origin)

    recorder = RunRecorder(method, workdir)
    stopping.stop_if_asked()  # Every host has read the workdir before the primary writes to it.
    if hosts.is_primary():
        sources = {"model_revision": revision, "fingerprints": fingerprints}
        known = msgspec.to_builtins({"plan": plan, "wording": Wording.of(env)})
        _write_manifest(workdir, config, sources | known)
        workdir.forget_unfinished()
        if not finished and tokenizer is not None:
            workdir.save_tokenizer(tokenizer)
    with clock.running(), recorder.tracking(clock.started):
        if not finished:
            recorder.begin(params, origin, imagination)
        for stage in remaining_stages(method, origin):
            recorder.start(stage)
            with method.harness.playing(imagination.env if imagination else env):
                params = method.train(stage, params)
            recorder.finish(params, functools.partial(_restore_own, method, params, workdir))


def evaluate(
    config: Config, env: Environment, workdir: Workdir, stage: str, began: float | None = None
) -> None:
    """Evaluates a finished stage, and adds to the run's results."""
    clock = RunClock(workdir, began)
    clock.stopwatch.begin("later evaluations")
    method, params = reopen(config, env, workdir, stage)
    method.harness.status.stopwatch = clock.stopwatch
    recorder = RunRecorder(method, workdir)
    with clock.running():
        for split in config.eval.splits:
            recorder.evaluate(params, split)
        recorder.save()


def reopen(
    config: Config, env: Environment, workdir: Workdir, stage: str
) -> tuple[Method, RoleParams]:
    """Returns a run's method and weights, as they were after `stage`."""
    method, like, _ = build.build_method(config, env, build.locate_model(config, workdir), workdir)
    method.harness.stage = stage
    method.reopen(workdir)
    return method, restore(method, like, _own_stage(config, workdir, stage))


def remaining_stages(method: Method, origin: Origin | None) -> list[str]:
    stages = method.stages(method.config)
    if origin and origin.start.counts_as_finished:
        return stages[stages.index(origin.start.stage) + 1 :]
    return stages


def restore(method: Method, untrained: RoleParams, origin: Origin | None) -> RoleParams:
    """Gives `method` the memory that its origin has, and returns the weights."""
    if not origin:
        return untrained
    workdir, (stage, roles, counts_as_finished) = origin.workdir, origin.start
    method.memory = workdir.read_memory(stage) if counts_as_finished else {}
    if workdir.read_config().get("env.imagined") and not method.config.env.imagined:
        # What only training reads holds imagined episodes, which must not pass for real ones.
        method.memory = {name: x for name, x in method.memory.items() if name[:1] != "_"}
    method.inherited_roles = () if counts_as_finished else list(roles)
    if not roles:
        return untrained
    like = dict.fromkeys(stored.read_plan(workdir).roles, untrained[min(roles)])
    theirs = checkpoints.restore(workdir.checkpoint(stage), like)
    return untrained | {role: theirs[source] for role, source in roles.items()}


def _restore_own(method: Method, like: RoleParams, workdir: Workdir, stage: str) -> RoleParams:
    return restore(method, like, _own_stage(method.config, workdir, stage))


def _own_stage(config: Config, workdir: Workdir, stage: str) -> Origin:
    return Origin(workdir, StartingPoint(stage, {r: r for r in stored.plan_of(config).roles}))


def _write_manifest(workdir: Workdir, config: Config, sources: Record) -> None:
    """A resumed run keeps the code and devices that it began with, and lists any others."""
    now = {
        "commit": provenance.commit(),
        "packages": {name: importlib.metadata.version(name) for name in _PACKAGES},
        "devices": [device.device_kind for device in jax.devices()],
    }
    manifest: Record = workdir.read_manifest() if workdir.holds_run else {**now, "resumed_with": []}
    if now not in [{key: manifest.get(key) for key in now}, *manifest["resumed_with"]]:
        manifest["resumed_with"].append(now)
    workdir.write_manifest({**manifest, **sources, "config": nest(config.values)})
