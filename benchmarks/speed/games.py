"""Finds ALFWorld's games. `make bench` runs this first, so that it fails early without them."""

import os
import sys
import tarfile
from pathlib import Path

from comap_jax import UserError, make_env
from comap_jax.envs import Environment

UNPACKED = Path(__file__).parents[2] / ".venv/alfworld"


def open_alfworld() -> Environment:
    """Takes `$ALFWORLD_DATA`, or the tests' archive in `$COMAP_TEST_DATA`, or else downloads."""
    if os.environ.get("ALFWORLD_DATA") or not (data := os.environ.get("COMAP_TEST_DATA")):
        return make_env("alfworld")
    with tarfile.open(Path(data, "alfworld/alfworld-games.tar.xz")) as archive:
        archive.extractall(UNPACKED, filter="data")
    return make_env("alfworld", data_dir=str(UNPACKED))


if __name__ == "__main__":
    try:
        open_alfworld().check("tuning")
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
