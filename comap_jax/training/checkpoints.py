"""Saves each role's own weights with Orbax. The frozen backbone is never saved."""

import contextlib
from collections.abc import Iterator

import jax
import orbax.checkpoint as ocp

from comap_jax import storage
from comap_jax.errors import UserError
from comap_jax.model.transformer import Variables

State = dict[str, Variables]
"""Weights, by role."""


def save(folder: storage.Location, state: State) -> None:
    """A checkpoint that was cut short is never taken for a whole one."""
    with writing(folder), ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(storage.absolute(folder), state, force=True)


def restore(folder: storage.Location, like: State) -> State:
    """Reads a state with the shapes and shardings of `like`, whichever mesh it was saved from."""
    first = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])

    def target(x: jax.Array) -> jax.ShapeDtypeStruct:
        sharding = getattr(x, "sharding", None) or first
        return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding)

    with reading(folder), ocp.StandardCheckpointer() as checkpointer:
        return checkpointer.restore(storage.absolute(folder), jax.tree.map(target, like))


@contextlib.contextmanager
def reading(folder: storage.Location) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Orbax raises a bare Exception for a damaged array.
        raise UserError(f"Cannot read the checkpoint {folder}: {str(error)[:300]}") from error


@contextlib.contextmanager
def writing(folder: storage.Location) -> Iterator[None]:
    storage.check_writable(folder)
    try:
        yield
    except Exception as error:  # TensorStore reports a full disk as a ValueError.
        raise OSError(f"Cannot save the checkpoint {folder}: {str(error)[:500]}") from error
