import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """A git repository with one commit of what an installation is built from."""
    folder = tmp_path_factory.mktemp("repository")
    for name in "comap_jax", "configs":
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "setup.py", "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@invalid", "-c", "commit.gpgsign=0"]
    for command in ["init", "-q"], ["add", "."], ["commit", "-qm", "All"]:
        subprocess.run([*git, *command], cwd=folder, check=True)
    return folder
