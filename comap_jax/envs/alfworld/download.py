"""Fetches the official games into the user's cache."""

import tempfile
import zipfile
import zlib
from pathlib import Path

import platformdirs
import pooch

from comap_jax.envs.alfworld.game_file import FILE_NAME, GAMES_FOLDER
from comap_jax.errors import UserError

GAMES_URL = "https://github.com/alfworld/alfworld/releases/download/0.4.0/json_2.1.2_tw-pddl.zip"


def cached_games() -> Path:
    """Returns a data folder, after fetching it if need be. It appears whole or not at all."""
    cache = platformdirs.user_cache_path("comap_jax") / "alfworld"
    if not (cache / GAMES_FOLDER).is_dir():
        try:
            _fetch(cache)
        except (OSError, zipfile.BadZipFile, zlib.error) as error:  # OSError covers the network.
            raise UserError(
                f"The ALFWorld games could not be fetched ({error}).\n"
                f"Download {GAMES_URL} and unpack it into {cache}, or unpack it anywhere and "
                "name that folder in env.data_dir or $ALFWORLD_DATA."
            ) from error
    return cache


def _fetch(cache: Path) -> None:
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        unzip = pooch.Unzip(extract_dir="unpacked")
        pooch.retrieve(GAMES_URL, None, "games.zip", scratch, processor=unzip, progressbar=True)
        games = next(Path(scratch).glob(f"unpacked/*/*/*/*/{FILE_NAME}"), None)
        if games is None:
            raise zipfile.BadZipFile("the archive holds no games")
        try:
            games.parents[3].rename(cache / GAMES_FOLDER)
        except OSError:
            if not (cache / GAMES_FOLDER).is_dir():  # Otherwise another process was first.
                raise
