"""Saves each role's own weights with Orbax. The frozen backbone is never saved."""

from pathlib import Path

import jax
import orbax.checkpoint as ocp

from comap_jax.errors import UserError
from comap_jax.model.transformer import Variables

State = dict[str, Variables]
"""Weights, by role."""


def save(folder: Path, state: State) -> None:
    """The folder appears whole or not at all."""
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder.absolute(), state, force=True)


def restore(folder: Path, like: State) -> State:
    """Reads a state with the shapes of `like` onto this host's first device."""
    sharding = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
    target = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), like)
    try:
        with ocp.StandardCheckpointer() as checkpointer:
            return checkpointer.restore(folder.absolute(), target)
    except Exception as error:  # Orbax raises a bare Exception for a damaged array.
        raise UserError(f"Cannot read the checkpoint {folder}: {str(error)[:300]}") from error
