"""Tells a hub id from a folder. It imports no JAX, so a mistyped path is refused at once."""

import os
import re
from pathlib import Path

from comap_jax.errors import UserError


def local_folder(name: str) -> Path | None:
    """Returns None for a hub id: `owner/model`, unless `owner` exists here as a relative path."""
    if (match := re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*", name)) and not os.path.exists(match[1]):
        return None
    folder = Path(os.path.expanduser(name)).absolute()
    if not folder.is_dir():
        raise UserError(
            f"There is no model folder {folder}. Give a folder that holds config.json, "
            "or a hub id such as Qwen/Qwen3-4B."
        )
    return folder
