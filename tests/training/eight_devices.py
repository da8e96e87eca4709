"""Holds mesh shapes against one device. `test_mesh.py` runs it in a process with eight devices."""

import dataclasses
import functools
import math

import chex
import jax
import numpy as np

from comap_jax.config import resolve
from comap_jax.data.packing import Packer
from comap_jax.inference import scheduler
from comap_jax.inference.engine import Capacity, Engine
from comap_jax.inference.requests import Generate
from comap_jax.model import roles, sharding
from comap_jax.model.architecture import Mixture
from comap_jax.model.transformer import Transformer
from comap_jax.training import steps
from comap_jax.training.ema import ema
from comap_jax.training.mesh import make_mesh, replica_meshes, reshard_for_rollout, split_rows
from comap_jax.training.optimizers import make_optimizer
from tests import tiny
from tests.inference.test_engine import ask
from tests.training.test_trainer import WORLD_MODEL, episodes

ARCH = dataclasses.replace(tiny.ARCH, heads=16, kv_heads=8, head_width=4)
MIXTURE = dataclasses.replace(ARCH, layers=1, kv_heads=4, mixture=Mixture(8, 2, True))
OPTIMIZER = make_optimizer(resolve().optimizer)
BATCH = next(Packer(8, 64, WORLD_MODEL.terms).exact(episodes(WORLD_MODEL), 100)).batches[0]
OPENING = tiny.tokens(np.random.default_rng(0), 70)
# The mesh, the adapters' rank, and whether layers are scanned.
CASES = [((8, 1, 1), 2, False), ((1, 8, 1), 0, True), ((1, 1, 8), 0, False), ((2, 2, 2), 2, True)]


def weights(arch, rank):
    token = np.zeros((1, 1), int)
    init = jax.eval_shape(
        lambda: Transformer(arch).init(jax.random.key(0), token, token, tiny.causal)
    )
    frozen, role = roles.split(tiny.randomised(init["params"], 0), rank, 0)
    return frozen, tiny.randomised(role, 1), tiny.randomised(role, 2)


def run(shape, rank, scan, arch=ARCH):
    mesh = make_mesh(jax.devices()[: math.prod(shape)], shape)
    model = Transformer(arch, lora_scale=0.5, remat=scan, scan=scan)
    frozen, student, teacher = sharding.place(mesh, weights(arch, rank))
    with jax.set_mesh(mesh):
        read, batch = steps.Forward(model, 16, 16), split_rows(mesh, BATCH)
        gradient, terms = steps.gradient(read, WORLD_MODEL, frozen, student, teacher, batch, 0)

    (local,) = replica_meshes(mesh, arch.kv_heads)
    if not rank:  # As a GPU plays.
        model = dataclasses.replace(model, scan=False)
    (playing,) = reshard_for_rollout(model, frozen | student, mesh, [local])
    engine = Engine(model, {"a": playing}, Capacity(2, 96, 1, 32, 2), (), mesh=local)
    jobs = [scheduler.Job(ask(Generate("a", (*OPENING, i), 12)), 0) for i in range(2)]
    tokens = [reply.tokens for _, (reply,) in sorted(scheduler.run(engine, jobs))]

    if not rank and mesh.size > 1:
        with jax.set_mesh(mesh):
            state = steps.begin(OPTIMIZER, student)
            student = jax.tree.map(jax.numpy.copy, student)  # The update donates it.
            student, state, _ = steps.update(OPTIMIZER, student, state, gradient, 0.1)
            held = student, ema(teacher, student, 0.9), state, gradient, playing
        for path, x in jax.tree.leaves_with_path(held):
            assert (
                parts(x) == 8 or any(n in str(path) for n in ("scale", "router")) or x.ndim < 2
            ), path
    assert {parts(x) for x in jax.tree.leaves(engine._caches)} == {local.shape[sharding.TENSOR]}
    return jax.device_get((terms, gradient)), tokens


def parts(x):
    return x.size // x.addressable_data(0).size


if __name__ == "__main__":
    assert jax.device_count() == 8
    alone = functools.cache(functools.partial(run, (1, 1, 1), scan=False))
    for shape, rank, scan, arch in [*((*c, ARCH) for c in CASES), ((1, 2, 4), 0, False, MIXTURE)]:
        (figures, tokens), expected = run(shape, rank, scan, arch), alone(rank, arch=arch)
        chex.assert_trees_all_close(figures, expected[0], atol=2e-5, rtol=1e-4)
        assert tokens == expected[1], shape
        print(shape, "agrees")
