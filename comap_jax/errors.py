"""The errors that end a command without a traceback."""

import contextlib
import difflib
import errno
import importlib.metadata
import re
import shlex
import unicodedata
from collections.abc import Iterable, Iterator

SURROGATE = re.compile(r"[\ud800-\udfff]")
"""Half of a character, which JSON can spell and no tokenizer takes."""

_BAD_PATH = (
    FileExistsError,
    FileNotFoundError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
)
_BAD_PATH_CODES = errno.ELOOP, errno.ENAMETOOLONG, errno.EROFS


class UserError(Exception):
    """Bad input. The command line prints the message, without a traceback, and exits with 2."""


class EnvFault(OSError):
    """A simulator or a server failed. That is never the agent's failure."""


class Stopped(KeyboardInterrupt):
    """A signal asked the run to stop, and it has saved its work."""

    def __init__(self, signal: int) -> None:
        super().__init__(signal)
        self.signal = signal


def is_bad_path(error: BaseException) -> bool:
    """Whether a path is wrong or forbidden, so that trying again cannot help."""
    return isinstance(error, _BAD_PATH) or getattr(error, "errno", None) in _BAD_PATH_CODES


@contextlib.contextmanager
def explained(failure: str) -> Iterator[None]:
    """Puts `failure` before an OSError's message. Only a bad path becomes a UserError."""
    try:
        yield
    except OSError as error:
        raise (UserError if is_bad_path(error) else OSError)(f"{failure}: {error}") from error


def causes(error: BaseException) -> list[BaseException]:
    """Returns `error` and all that it was raised from, outermost first."""
    return [error, *causes(error.__cause__)] if error.__cause__ else [error]


def missing_extra(feature: str, extra: str) -> UserError:
    """Builds the error for a package that only an extra installs. It may not be in a checkout."""
    listed = (line.partition(";") for line in importlib.metadata.requires("comap_jax") or ())
    packages = [package.strip() for package, _, marker in listed if f'"{extra}"' in marker]
    return UserError(
        f"{feature} needs the {extra} extra. Run: pip install {shlex.join(packages)}\n"
        f'Or, in the checkout: pip install -e ".[{extra}]"'
    )


def printable(text: object) -> str:
    """Spells out control and other invisible characters, except the line break."""

    def spelled(found: re.Match[str]) -> str:
        hidden = unicodedata.category(found[0]) in ("Cc", "Cf", "Cs")
        return ascii(found[0])[1:-1] if hidden else found[0]

    return re.sub(r"[^\n -~]", spelled, str(text))


def check_version(found: object, current: int, source: object) -> None:
    """Refuses a stored file of another format version."""
    if found != current:
        raise UserError(f"{source} has format version {found!r}, and this release reads {current}.")


def shortened(text: str, length: int) -> str:
    """Keeps both ends. An error may quote a part of a file, of any length."""
    half = length // 2
    return text if len(text) <= length else f"{text[:half]} ... {text[-half:]}"


def unknown(kind: str, name: object, known: Iterable[str]) -> UserError:
    """Builds the error for a name that is not among `known`, with the nearest one as a hint."""
    known = list(known)
    nearest = difflib.get_close_matches(str(name), known, n=1)
    hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
    return UserError(f"Unknown {kind} {name!r}. {hint}Choose from: {', '.join(known)}.")
