"""Saves each role's own weights with Orbax. The frozen backbone is never saved."""

import contextlib
import re
from collections.abc import Iterator, Sequence

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import traverse_util

from comap_jax import storage
from comap_jax.errors import UserError, causes, explained, is_bad_path
from comap_jax.types import RoleParams

# TensorStore and XLA name their status only in the message.
_OUTAGE = re.compile(r"\b(ABORTED|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|UNAVAILABLE):|\bEIO\b")


def save(folder: storage.Location, state: RoleParams) -> None:
    """A checkpoint that was cut short is never taken for a whole one."""
    with writing(folder), ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(storage.absolute(folder), state, force=True)


def restore(folder: storage.Location, like: RoleParams) -> RoleParams:
    """Reads a state with the shapes and shardings of `like`, whichever mesh it was saved from."""
    first = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])

    def target(x: jax.Array) -> jax.ShapeDtypeStruct:
        sharding = getattr(x, "sharding", None) or first
        return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding)

    with reading(folder), ocp.StandardCheckpointer() as checkpointer:
        return checkpointer.restore(storage.absolute(folder), jax.tree.map(target, like))


def restore_part(
    folder: storage.Location, role: str, paths: Sequence[str]
) -> dict[str, np.ndarray]:
    """Reads only these weights of one role, into host memory."""
    as_numpy = ocp.RestoreArgs(restore_type=np.ndarray)
    wanted = {role: traverse_util.unflatten_dict(dict.fromkeys(paths, as_numpy), sep="/")}
    args = ocp.args.PyTreeRestore(jax.tree.map(lambda _: 0, wanted), wanted, partial_restore=True)
    with reading(folder), ocp.PyTreeCheckpointer() as checkpointer:
        restored = checkpointer.restore(storage.absolute(folder), args)
    values = traverse_util.flatten_dict(restored[role], sep="/")
    if missing := [path for path in paths if not isinstance(values.get(path), np.ndarray)]:
        raise UserError(f"The checkpoint {folder} lacks {role}/{missing[0]}.")
    return values


@contextlib.contextmanager
def reading(folder: storage.Location) -> Iterator[None]:
    """A damaged or missing checkpoint is a UserError, and a failing disk or bucket an OSError."""
    try:
        yield
    except Exception as error:  # Orbax raises a bare Exception for a damaged array.
        failure = f"Cannot read the checkpoint {folder}"
        with explained(failure):
            storage.exists(folder)  # It raises if the bucket is still down.
        kind = OSError if any(map(_is_outage, causes(error))) else UserError
        raise kind(f"{failure}: {str(error)[:300]}") from error


def _is_outage(error: BaseException) -> bool:
    if isinstance(error, OSError | MemoryError):
        return not is_bad_path(error)
    status = getattr(error, "code", None)  # Of gcsfs's HttpError.
    is_busy = isinstance(status, int) and (status in (408, 429) or status >= 500)
    return is_busy or bool(_OUTAGE.search(str(error)))


@contextlib.contextmanager
def writing(folder: storage.Location) -> Iterator[None]:
    storage.check_writable(folder)
    try:
        yield
    except Exception as error:  # TensorStore reports a full disk as a ValueError.
        raise OSError(f"Cannot save the checkpoint {folder}: {str(error)[:500]}") from error
