"""Settings of the whole process, made before JAX is imported."""

import ctypes
import os
import platform

import platformdirs
from ml_collections import ConfigDict

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # From glibc's malloc.h.


def prepare(config: ConfigDict) -> None:
    """The user's own environment variables win."""
    defaults = {
        "JAX_NUM_CPU_DEVICES": str(config.mesh.cpu_devices),
        "JAX_COMPILATION_CACHE_DIR": str(platformdirs.user_cache_path("comap_jax") / "compiled"),
        "TRANSFORMERS_NO_ADVISORY_WARNINGS": "1",  # It would warn that PyTorch is missing.
    }
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
    _reuse_freed_memory()


def _reuse_freed_memory() -> None:
    """On a CPU, XLA allocates each call's scratch memory anew.

    By default glibc gives such large blocks straight back to the system, and faulting them in
    again takes up to a third of a small model's train step.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 2**30)
        mallopt(_M_TRIM_THRESHOLD, 2**30)
