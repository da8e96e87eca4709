"""Local folders in place of a bucket's, for libraries that know only a disk."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from comap_jax import storage
from comap_jax.storage import Location, gcs
from comap_jax.storage.periodic import every

UPLOAD_SECONDS = 30.0


@contextlib.contextmanager
def fetched(folder: Location) -> Iterator[Path]:
    """Yields a local folder with the files of `folder`."""
    if isinstance(folder, Path):
        yield folder
        return
    with tempfile.TemporaryDirectory() as local:
        for name in gcs.names(folder):
            storage.replace(Path(local, name), storage.read(folder / name))
        yield Path(local)


@contextlib.contextmanager
def staged(folder: Location) -> Iterator[Path]:
    """Yields an empty local folder. Its files replace their namesakes in `folder` at the end."""
    with tempfile.TemporaryDirectory() as local:
        yield Path(local)
        _copy_grown(Path(local), folder, {})


@contextlib.contextmanager
def mirrored(folder: Location) -> Iterator[Path]:
    """Empties `folder`, and yields a local one for files that grow, which `folder` follows."""
    storage.remove(folder)
    if isinstance(folder, Path):
        folder.mkdir(parents=True)
        yield folder.absolute()
        return
    sizes: dict[Path, int] = {}
    with tempfile.TemporaryDirectory() as local:
        try:
            with every(UPLOAD_SECONDS, lambda: _copy_grown(Path(local), folder, sizes)):
                yield Path(local)
        finally:
            _copy_grown(Path(local), folder, sizes)


def _copy_grown(source: Path, target: Location, sizes: dict[Path, int]) -> None:
    """`sizes` remembers how much of each file has been copied."""
    for path in sorted(source.rglob("*")):
        if path.is_file() and path.stat().st_size != sizes.get(path):
            storage.replace(target / path.relative_to(source).as_posix(), data := path.read_bytes())
            sizes[path] = len(data)
