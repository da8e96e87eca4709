import os
import subprocess
import sys

import chex
import jax
import pytest

from comap_jax.config import resolve
from comap_jax.errors import UserError
from comap_jax.model import huggingface
from comap_jax.training.mesh import choose_shape, make_mesh, replica_meshes, reshard_for_rollout
from tests import tiny
from tests.checkpoints import save_random_qwen3


@pytest.mark.pod
def test_every_mesh_gives_the_loss_gradient_and_tokens_of_one_device_and_replicates_no_matrix():
    command = [sys.executable, "-m", "tests.training.eight_devices"]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "8", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stdout.count("agrees") == 5, done.stderr


@pytest.mark.parametrize(
    ("given", "kv_heads", "machine", "shape"),
    [
        ({}, 8, ("cpu", 2, 2), (2, 1, 1)),
        ({"fsdp": 2}, 8, ("cpu", 8, 8), (4, 2, 1)),
        ({}, 8, ("gpu", 1, 1), (1, 1, 1)),
        ({}, 8, ("gpu", 16, 4), (1, 4, 4)),
        ({}, 8, ("tpu", 16, 4), (1, 2, 8)),
        ({}, 3, ("tpu", 8, 8), (1, 8, 1)),
        ({"data": 4}, 8, ("tpu", 16, 4), (4, 1, 4)),
        ({"fsdp": 1}, 8, ("tpu", 16, 4), (2, 1, 8)),
        ({"data": 2, "fsdp": 2}, 8, ("tpu", 16, 4), (2, 2, 4)),
    ],
)
def test_open_axes_take_all_the_devices(given, kv_heads, machine, shape):
    assert choose_shape(resolve({"mesh": given}).mesh, kv_heads, *machine) == shape


@pytest.mark.parametrize(
    ("given", "cause"), [({"fsdp": 3}, "number of devices, 16"), ({"tensor": 16}, "8 key heads")]
)
def test_a_mesh_that_cannot_be_is_refused(given, cause):
    with pytest.raises(UserError, match=cause):
        choose_shape(resolve({"mesh": given}).mesh, 8, "tpu", 16, 4)


def test_each_replica_gets_all_the_weights_on_its_own_device():
    mesh, (frozen, role) = make_mesh(jax.devices()[:2], (1, 1, 2)), tiny.weights(0, lora_rank=2)
    replicas = replica_meshes(mesh, tiny.ARCH.kv_heads, 2)
    copies = reshard_for_rollout(tiny.MODEL, frozen | role, mesh, replicas)
    for device, copy in zip(jax.devices(), copies, strict=False):
        assert {d for x in jax.tree.leaves(copy) for d in x.devices()} == {device}
        chex.assert_trees_all_equal(*jax.device_get((copy, frozen | role)))
    with pytest.raises(UserError, match="3 must divide a host's 2 devices"):
        replica_meshes(mesh, tiny.ARCH.kv_heads, 3)


def test_weights_load_straight_into_their_shards(tmp_path):
    checkpoint = huggingface.locate(str(save_random_qwen3(tmp_path, dtype="bfloat16")))
    params = huggingface.read_params(checkpoint, "float32", make_mesh(jax.devices()[:2], (1, 1, 2)))
    whole = huggingface.read_params(checkpoint, "float32")
    chex.assert_trees_all_equal(*jax.device_get((params, whole)))
    for x in jax.tree.leaves(params):
        assert x.addressable_data(0).size == x.size // x.ndim
