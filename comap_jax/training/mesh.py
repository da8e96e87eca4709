"""Training is global and playing is local: the two meshes, and the handover between them."""

import functools
import math
from collections.abc import Sequence

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding

from comap_jax.errors import UserError
from comap_jax.model import sharding
from comap_jax.model.sharding import DATA, FSDP, ROWS, TENSOR, AnyMesh, Tree
from comap_jax.model.transformer import Transformer
from comap_jax.schema import MeshConfig
from comap_jax.types import Params

Shape = tuple[int, int, int]
"""The sizes of the data, FSDP and tensor axes."""


def make_mesh(devices: Sequence[jax.Device] | None = None, shape: Shape = (-1, 1, 1)) -> Mesh:
    """By default it is data-parallel over all devices. One device is a mesh of one."""
    by_host = sorted(devices or jax.devices(), key=lambda device: device.process_index)
    return _mesh(np.reshape(np.array(by_host), shape), DATA, FSDP, TENSOR)


def choose_shape(
    settings: MeshConfig, kv_heads: int, platform: str, devices: int, per_host: int
) -> Shape:
    """Fills in the axes that the config's `mesh` section leaves open, so as to use every device.

    An update is only a row or two of trees, so accelerators split heads before they split rows:
    GPUs within a host, and TPUs across hosts too.
    """
    sizes = {axis: getattr(settings, axis) for axis in (DATA, FSDP, TENSOR)}

    def spare() -> int:
        return max(devices // math.prod(filter(None, sizes.values())), 1)

    if not sizes[TENSOR] and not (sizes[DATA] and sizes[FSDP]):
        near = {"cpu": 1, "gpu": per_host}.get(platform, devices)
        sizes[TENSOR] = math.gcd(kv_heads, near, spare())
    for axis in (DATA, FSDP, TENSOR) if platform == "cpu" else (FSDP, DATA, TENSOR):
        sizes[axis] = sizes[axis] or spare()

    if math.prod(sizes.values()) != devices:
        shape = ", ".join(f"mesh.{axis} = {size}" for axis, size in sizes.items())
        raise UserError(f"The product of {shape} must be the number of devices, {devices}.")
    if kv_heads % sizes[TENSOR]:
        raise UserError(f"mesh.tensor = {sizes[TENSOR]} must divide the {kv_heads} key heads.")
    return sizes[DATA], sizes[FSDP], sizes[TENSOR]


def local_mesh(mesh: Mesh, kv_heads: int, devices: Sequence[jax.Device] | None = None) -> Mesh:
    """The mesh that this host plays on. A CPU that was only split for rows plays as one device."""
    devices = devices or mesh.local_devices
    if devices[0].platform == "cpu" and sharding.ways(mesh, FSDP, TENSOR) == 1:
        devices = devices[:1]
    return _mesh(np.array(devices).reshape(-1, math.gcd(len(devices), kv_heads)), FSDP, TENSOR)


def by_rows(mesh: AnyMesh) -> NamedSharding:
    return NamedSharding(mesh, sharding.spec(mesh, [ROWS]))


def split_rows(mesh: Mesh, batch: Tree) -> Tree:
    """Every host holds the whole batch, and gives its own devices their rows."""
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(x.shape, by_rows(mesh), x.__getitem__), batch
    )


def reshard_for_rollout(model: Transformer, variables: Params, mesh: Mesh, local: Mesh) -> Params:
    """Gives each host a whole copy of weights from the training mesh. All hosts call it in step."""
    variables = laid_out(model, sharding.place(mesh, variables), mesh)
    copies = _mesh(mesh.devices.reshape(-1, *local.devices.shape), "copies", FSDP, TENSOR)

    def own_copy(x: jax.Array, target: NamedSharding) -> jax.Array:
        parts = [part.data for part in x.addressable_shards if part.device in target.device_set]
        return jax.make_array_from_single_device_arrays(x.shape, target, parts)

    targets = sharding.of_weights(local, variables)
    return jax.tree.map(own_copy, sharding.place(copies, variables), targets)


def laid_out(model: Transformer, variables: Params, mesh: Mesh) -> Params:
    """`model.lay_out` for weights on a mesh. Those that it would not change are not copied."""

    def kinds(tree: Params) -> Params:
        return jax.tree.map(lambda x: x.dtype, tree)

    with jax.set_mesh(mesh):
        changes = kinds(_lay_out.eval_shape(model, variables)) != kinds(variables)
        return _lay_out(model, variables) if changes else variables


@functools.partial(jax.jit, static_argnames="model")
def _lay_out(model: Transformer, variables: Params) -> Params:
    return model.lay_out(variables)


def _mesh(devices: np.ndarray, *axes: str) -> Mesh:
    return Mesh(devices, axes, (AxisType.Auto,) * len(axes))
