"""The devices that a train step runs on."""

from collections.abc import Sequence

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from comap_jax.model.transformer import Variables


def make_mesh(devices: Sequence[jax.Device] | None = None) -> Mesh:
    """Returns a data-parallel mesh, of all devices by default. One device is a mesh of one."""
    return Mesh(np.array(devices or jax.devices()), ("data",), (jax.sharding.AxisType.Auto,))


def by_rows(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec("data"))


def everywhere(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def on_first_device(variables: Variables) -> Variables:
    """Hands weights from the training mesh to the device that plays episodes."""
    return jax.device_put(variables, jax.local_devices()[0])
