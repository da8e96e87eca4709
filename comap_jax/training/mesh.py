"""Training is global and playing is local: the two meshes, and the handover between them."""

import functools
import math
import os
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


def replica_meshes(
    mesh: Mesh, kv_heads: int, replicas: int = 1, devices: Sequence[jax.Device] | None = None
) -> list[Mesh]:
    """Those that this host plays on. On a CPU that was only split for rows, each is one device."""
    devices = devices or mesh.local_devices
    if len(devices) % replicas:
        raise UserError(f"mesh.replicas = {replicas} must divide a host's {len(devices)} devices.")
    if devices[0].platform == "cpu" and sharding.ways(mesh, FSDP, TENSOR) == 1:
        devices = devices[:replicas]
    tensor = math.gcd(len(devices) // replicas, kv_heads)
    return [
        _mesh(own, FSDP, TENSOR) for own in np.reshape(np.array(devices), (replicas, -1, tensor))
    ]


def device_memory(device: jax.Device) -> int:
    """The bytes that JAX may use. A CPU's devices share their host's."""
    if limit := (device.memory_stats() or {}).get("bytes_limit"):
        return limit
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // jax.local_device_count()


def by_rows(mesh: AnyMesh) -> NamedSharding:
    return NamedSharding(mesh, sharding.spec(mesh, [ROWS]))


def split_rows(mesh: Mesh, batch: Tree) -> Tree:
    """Every host holds the whole batch, and gives its own devices their rows."""
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(x.shape, by_rows(mesh), x.__getitem__), batch
    )


def reshard_for_rollout(
    model: Transformer, variables: Params, mesh: Mesh, replicas: Sequence[Mesh]
) -> list[Params]:
    """Gives each replica a whole copy of weights from the training mesh. Hosts call it in step."""
    shape = replicas[0].devices.shape
    copies = _mesh(mesh.devices.reshape(-1, *shape), "copies", FSDP, TENSOR)
    variables = sharding.place(copies, laid_out(model, sharding.place(mesh, variables), mesh))

    def own_copy(x: jax.Array, target: NamedSharding) -> jax.Array:
        parts = [part.data for part in x.addressable_shards if part.device in target.device_set]
        return jax.make_array_from_single_device_arrays(x.shape, target, parts)

    return [jax.tree.map(own_copy, variables, sharding.of_weights(r, variables)) for r in replicas]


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
