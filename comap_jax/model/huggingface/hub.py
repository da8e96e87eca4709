"""Downloads files from the Hugging Face hub, and tells a user's mistake from an outage."""

from collections.abc import Sequence
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from comap_jax.errors import UserError, causes, is_bad_path


def download(
    name: str, revision: str | None, patterns: list[str], expected: Sequence[str] = ()
) -> Path:
    """Returns the snapshot's folder, whose name is its commit.

    In an outage the hub's client answers with whatever is cached. So if one of the `expected`
    files is absent, this returns only once the hub is known to be up.
    """
    try:
        folder = Path(
            huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=patterns)
        )
        is_whole = all((folder / file).exists() for file in expected)
        if not is_whole and not huggingface_hub.constants.HF_HUB_OFFLINE:
            huggingface_hub.HfApi().model_info(name, revision=revision)
    except Exception as error:  # Its HTTP client and Xet have classes of their own.
        at = f" at revision {revision}" if revision else ""
        failure = f"could not be fetched{at} from the Hugging Face hub"
        cause = f"{type(error).__name__}: {next(iter(str(error).splitlines()), '')}"
        if any(map(_is_mistake, causes(error))):
            raise UserError(
                f"{name!r} is not a folder, and {failure}. "
                f"Check the name and your access, or give a downloaded folder.\n{cause}"
            ) from error
        raise OSError(f"{name!r} {failure}. Try again, or give a folder.\n{cause}") from error
    return folder


def _is_mistake(error: BaseException) -> bool:
    if isinstance(error, errors.HfHubHTTPError):
        return error.response.status_code in (400, 401, 403, 404, 410, 451)
    if isinstance(error, errors.LocalEntryNotFoundError):  # A FileNotFoundError, for any cause.
        return False
    is_setting = isinstance(error, errors.HFValidationError | errors.OfflineModeIsEnabled)
    return is_setting or is_bad_path(error)
