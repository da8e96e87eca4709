"""Settings of the whole process, made before JAX starts its devices, and its part in a run."""

import contextlib
import ctypes
import importlib.util
import os
import platform
from collections.abc import Iterator

import jax
import platformdirs

from comap_jax.errors import UserError
from comap_jax.schema import Config
from comap_jax.training import hosts, stopping
from comap_jax.workdir import Workdir

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # From glibc's malloc.h.


def prepare(config: Config) -> None:
    """The user's own environment variables win."""
    cache = str(platformdirs.user_cache_path("comap_jax") / "compiled")
    settings = {"jax_num_cpu_devices": config.mesh.cpu_devices, "jax_compilation_cache_dir": cache}
    for name, value in settings.items():
        if name.upper() not in os.environ:
            with contextlib.suppress(RuntimeError):  # A notebook may have started its devices.
                jax.config.update(name, value)
    if not importlib.util.find_spec("jax_plugins"):  # A GPU's compiler needs many arenas.
        _reuse_freed_memory()


def join(config: Config, coordinator: str | None, count: int | None, index: int | None) -> None:
    """Connects to the other hosts. Only their paths may differ from this one's config."""
    prepare(config)
    try:
        hosts.join(coordinator, count, index, config.mesh.heartbeat_seconds)
    except ValueError as error:
        raise UserError(
            f"Cannot find the other hosts: {error} Give --coordinator, --hosts and --host."
        ) from error
    values = {key: "a path" if os.path.isabs(str(v)) else v for key, v in config.values.items()}
    hosts.check_same(values | {"env.data_dir": None, "env.url": None})


@contextlib.contextmanager
def locked_run(config: Config, workdir: Workdir) -> Iterator[bool]:
    """Yields whether this is the primary host, once that has locked the workdir."""
    prepare(config)
    with workdir.lock() if hosts.is_primary() else contextlib.nullcontext(), stopping.deferred():
        hosts.gather()
        yield hosts.is_primary()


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
