"""Settings that JAX reads once, when it is imported. The user's own environment variables win."""

import os

import platformdirs
from ml_collections import ConfigDict


def prepare(config: ConfigDict) -> None:
    defaults = {
        "JAX_NUM_CPU_DEVICES": str(config.mesh.cpu_devices),
        "JAX_COMPILATION_CACHE_DIR": str(platformdirs.user_cache_path("comap_jax") / "compiled"),
    }
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
