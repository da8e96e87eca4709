"""The shipped configs. Each file's `get_config()` changes some of the defaults."""

from pathlib import Path


def shipped() -> dict[str, Path]:
    """Returns the file of each config, by name."""
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("[!_]*.py"))}
