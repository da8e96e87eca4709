"""What a trial reads off the machine: its peak memory."""

import resource
import sys
from typing import NamedTuple

import jax


class Memory(NamedTuple):
    """In bytes. `limit` is None where `peak` is the whole process's, not a device's."""

    peak: int
    limit: int | None


def peak_memory() -> Memory:
    """Of this host's fullest device. A CPU keeps no such figures."""
    if stats := [s for device in jax.local_devices() if (s := device.memory_stats())]:
        fullest = max(stats, key=lambda s: s["peak_bytes_in_use"])
        return Memory(fullest["peak_bytes_in_use"], fullest["bytes_limit"])
    unit = 1 if sys.platform == "darwin" else 1024
    return Memory(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit, None)
