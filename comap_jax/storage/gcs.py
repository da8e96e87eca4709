"""Objects in Cloud Storage, through gcsfs. It is imported with the first request."""

import contextlib
import importlib.util
import logging
import os
import re
from collections.abc import Iterator
from typing import Any

from etils import epath

from comap_jax.errors import UserError, causes, missing_extra

SCHEME = "gs://"


def locate(text: str) -> epath.Path:
    # gcsfs would expand wildcards, also when deleting, and Orbax would cut the path at # or ?.
    if not re.fullmatch(r"gs://[a-z0-9][a-z0-9._-]*(/[^][*?#]*)?", text):
        raise UserError(f"{text} is not gs://BUCKET/FOLDER, with none of * ? # [ ] in it.")
    if not importlib.util.find_spec("gcsfs"):
        raise missing_extra(text, "gcs")
    import fsspec.config

    # gcsfs keeps listings for ever, which hides what other hosts write. This is epath's gcsfs too.
    fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False
    # Without a handler, the tracebacks that it logs before it raises would be printed.
    if not (logger := logging.getLogger("gcsfs")).handlers:
        logger.addHandler(logging.NullHandler())
    return epath.Path(text)


def exists(path: epath.Path) -> bool:
    with _request(path) as gcs:
        return gcs.exists(os.fspath(path))


def read(path: epath.Path) -> bytes:
    """One request, so it is one version of the object even while that is being replaced."""
    with _request(path) as gcs:
        return gcs.cat_file(os.fspath(path))


def names(folder: epath.Path) -> list[str]:
    """Returns the paths of all files below `folder`, relative to it."""
    prefix = f"{os.fspath(folder).removeprefix(SCHEME)}/"
    with _request(folder) as gcs:
        found = gcs.find(os.fspath(folder))
    # A name that ends in a slash is the marker that some tools leave for a folder.
    return [name.removeprefix(prefix) for name in found if not name.endswith("/")]


def generation(path: epath.Path) -> int:
    """Returns a number that changes with every write, or 0 if there is no such object."""
    with contextlib.suppress(FileNotFoundError), _request(path) as gcs:
        return int(gcs.info(os.fspath(path))["generation"])
    return 0


def write(path: epath.Path, data: bytes) -> None:
    """An object appears when its upload is complete, and not before."""
    with _request(path) as gcs:
        gcs.pipe_file(os.fspath(path), data)


def write_if_unchanged(path: epath.Path, data: bytes, seen: int) -> bool:
    """Writes only if the object's generation is still `seen`, which the server decides."""
    from gcsfs.retry import GenerationMismatchError

    with _request(path) as gcs:
        try:
            gcs.pipe_file(os.fspath(path), data, if_generation_match=seen)
        except (FileExistsError, GenerationMismatchError):
            return False
    return True


def remove(folder: epath.Path) -> None:
    with contextlib.suppress(FileNotFoundError), _request(folder) as gcs:
        gcs.rm(os.fspath(folder), recursive=True)


@contextlib.contextmanager
def _request(path: epath.Path) -> Iterator[Any]:
    """Yields the file system. Whatever fails after its retries is an OSError that names `path`."""
    import fsspec

    try:
        yield fsspec.filesystem("gcs", finalize_on_close=True)  # The instance that epath uses.
    except FileNotFoundError as error:
        raise FileNotFoundError(f"No such bucket or object: {path}") from error
    except Exception as error:  # gcsfs, aiohttp and google-auth each have their own classes.
        kind = PermissionError if _is_refusal(error) else OSError
        raise kind(f"{path}: {type(error).__name__}: {error}") from error


def _is_refusal(error: Exception) -> bool:
    """Whether the user's credentials or settings were refused, which no retry would change."""
    from gcsfs.retry import HttpError, NonRetryableError
    from google.auth.exceptions import TransportError

    chain = causes(error)
    # gcsfs reports a 401 also when the server that renews a token is down.
    if any(isinstance(e, TransportError) or getattr(e, "retryable", False) for e in chain):
        return False
    return (
        isinstance(error, NonRetryableError)
        or str(error).startswith("Forbidden")  # It has no class for a 403.
        or any(isinstance(e, HttpError) and e.code in (400, 401) for e in chain)
    )
