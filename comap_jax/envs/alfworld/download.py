"""Fetches the official games into the user's cache."""

import shutil
import tempfile
from pathlib import Path

import platformdirs
import pooch

from comap_jax.envs.alfworld.game_file import FILE_NAME, GAMES_FOLDER
from comap_jax.envs.bars import Bar
from comap_jax.errors import UserError, is_bad_path

GAMES_URL = "https://github.com/alfworld/alfworld/releases/download/0.4.0/json_2.1.2_tw-pddl.zip"
GAMES_SHA256 = "eea90499df27b9cb3147d1d1927264146d38194b575e25f70a82875545742dcb"
"""ALFWorld publishes none. Several independent projects record this one, for 36,493,542 bytes."""


def cached_games() -> Path:
    """Returns a data folder, after fetching it if need be. It appears whole or not at all."""
    cache = platformdirs.user_cache_path("comap_jax") / "alfworld"
    if not (cache / GAMES_FOLDER).is_dir():
        try:
            _fetch(cache)
        except (OSError, UserError) as error:  # OSError covers the network.
            is_mistake = isinstance(error, UserError) or is_bad_path(error)
            raise (UserError if is_mistake else OSError)(
                f"The ALFWorld games could not be fetched ({error}).\n"
                f"Download {GAMES_URL} and unpack it into {cache}, or unpack it anywhere and "
                "name that folder in env.data_dir or $ALFWORLD_DATA."
            ) from error
    return cache


def _fetch(cache: Path) -> None:
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        archive = Path(scratch, "games.zip")
        pooch.HTTPDownloader(progressbar=Bar("ALFWorld", None, "bytes"))(
            GAMES_URL, str(archive), None
        )
        if (found := pooch.file_hash(str(archive), "sha256")) != GAMES_SHA256:
            raise UserError(f"the archive's SHA-256 is {found}, not the official {GAMES_SHA256}")
        shutil.unpack_archive(archive, scratch)
        game = next(Path(scratch).glob(f"*/*/*/*/{FILE_NAME}"))
        try:
            game.parents[3].rename(cache / GAMES_FOLDER)
        except OSError:
            if not (cache / GAMES_FOLDER).is_dir():  # Otherwise another process was first.
                raise
