"""The processes of a run. One host is a pod of one, and needs no network.

Hosts talk through the key-value store of `jax.distributed`. Unlike a collective it has no time
limit, so a slow host is waited for. A dead one misses its heartbeat, and JAX ends the others.
"""

import itertools
import json
import os
import time
from collections.abc import Mapping

import jax
from jax._src.distributed import global_state  # JAX has no public name for its store.

from comap_jax.errors import UserError

_JOIN_SECONDS = 1800
_LONGEST_PAUSE = 0.1
_turns = itertools.count()


def join(coordinator: str | None, count: int | None, index: int | None, heartbeat: int) -> None:
    """Without a coordinator, JAX asks the cluster: a TPU's metadata server, GKE or Slurm."""
    jax.config.update("jax_enable_preemption_service", False)  # It would take SIGTERM from us.
    jax.distributed.initialize(
        coordinator,
        count,
        index,
        cluster_detection_method="deactivate" if coordinator else None,
        coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", coordinator),
        initialization_timeout=_JOIN_SECONDS,
        heartbeat_timeout_seconds=heartbeat,
    )


def is_primary() -> bool:
    """Whether this is the host that writes the run's results."""
    return global_state.process_id == 0


def gather(message: bytes = b"here") -> list[bytes]:
    """Waits for every host, and returns all their messages. Hosts must call it in step."""
    if global_state.num_processes == 1:
        return [message]
    turn, own = next(_turns), global_state.process_id
    post(f"{turn}/{own}", message)
    messages = [_wait_for(f"{turn}/{host}") for host in range(global_state.num_processes)]
    if turn:  # Whoever has reached this turn has read the last.
        global_state.client.key_value_delete(f"comap_jax/{turn - 1}/{own}")  # type: ignore[union-attr]
    return messages


def check_same(values: Mapping[str, object]) -> None:
    first, *others = map(json.loads, gather(json.dumps(values).encode()))
    if names := [name for name in first if any(o.get(name) != first[name] for o in others)]:
        raise UserError(f"The hosts differ in their {', '.join(names)}.")


def post(key: str, message: bytes) -> None:
    if client := global_state.client:
        client.key_value_set_bytes(f"comap_jax/{key}", message, allow_overwrite=True)


def look_up(key: str) -> bytes | None:
    """Returns what any host has posted."""
    try:
        client = global_state.client
        return client.key_value_try_get_bytes(f"comap_jax/{key}") if client else None
    except jax.errors.JaxRuntimeError as error:
        if str(error).startswith("NOT_FOUND"):
            return None
        raise


def _wait_for(key: str) -> bytes:
    """It polls, since a blocking call would keep signal handlers waiting too."""
    pause = 0.001
    while (message := look_up(key)) is None:
        time.sleep(pause)
        pause = min(1.2 * pause, _LONGEST_PAUSE)
    return message
